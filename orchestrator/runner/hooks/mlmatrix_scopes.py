"""The part of the pytest plugin that records when a class, a module or the session is torn down.

pytest blames a failure there on whichever test happens to be running. A retry must know which tests were behind it.
In a shard another test comes last, and its xfail mark must not excuse that failure.
"""

from __future__ import annotations

import traceback
from typing import TYPE_CHECKING, Any, Generator, Iterator

import pytest

if TYPE_CHECKING:
    from .mlmatrix_writer import Writer


class Scopes:
    def __init__(self, writer: Writer, *, is_part: bool) -> None:
        """`is_part` says that this process runs only some of the suite's tests."""
        self.writer, self.is_part = writer, is_part
        self.parameters: dict[str, tuple[Any, Any]] = {}  # of each wider fixture that has one, with its scope's node

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Iterator[None]:
        if request.scope != "function" and hasattr(request, "param"):
            self.parameters[fixturedef.argname] = request.param, request.node
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> Iterator[None]:
        """Records each wider fixture that is torn down because this test needs it with another parameter."""
        wanted = getattr(getattr(item, "callspec", None), "params", {})
        for name in getattr(item, "fixturenames", ()):
            if name in self.parameters and wanted.get(name) is not self.parameters[name][0]:
                self._note(item, "setup", self.parameters.pop(name)[1])
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: Any, nextitem: Any) -> Iterator[None]:
        staying = nextitem.listchain() if nextitem else []
        ending = [node for node in item.listchain()[:-1] if node not in staying]
        if ending:
            self._note(item, "teardown", ending[0])
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        outcome = yield
        report = None if outcome.excinfo else outcome.get_result()
        is_excused = hasattr(report, "wasxfail") and call.excinfo is not None
        if report and self.is_part and is_excused and _is_from_a_wider_teardown(call.excinfo.value):
            report.outcome = "failed"
            del report.wasxfail

    def _note(self, item: Any, when: str, node: Any) -> None:
        test, scope = self.writer.name(item.nodeid), self.writer.name(node.nodeid)
        self.writer.write({"event": "closes", "id": test, "when": when, "scope": scope})


def _is_from_a_wider_teardown(error: BaseException) -> bool:
    """Whether a wider fixture raised this in its teardown, which pytest runs in `FixtureDef.finish`."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        definition = frame.f_locals.get("self") if frame.f_code.co_name == "finish" else None
        if type(definition).__name__ == "FixtureDef" and getattr(definition, "scope", None) != "function":
            return True
    return any(map(_is_from_a_wider_teardown, getattr(error, "exceptions", ())))
