"""The part of the pytest plugin that records when a class, a module or the session is torn down.

pytest blames a failure there on whichever test happens to be running. A retry must know which tests were behind it.
"""

from __future__ import annotations

from typing import Any, Iterator

import pytest


class Scopes:
    def __init__(self, writer: Any) -> None:
        self.writer = writer
        self.parameters: dict[str, tuple[Any, Any]] = {}  # of each wider fixture that has one, with its scope's node

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Iterator[None]:
        if request.scope != "function" and hasattr(request, "param"):
            self.parameters[fixturedef.argname] = request.param, request.node
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> Iterator[None]:
        """A wider fixture is torn down when a test needs it with another parameter."""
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

    def _note(self, item: Any, when: str, node: Any) -> None:
        self.writer.write("closes", id=self.writer.name(item.nodeid), when=when, scope=self.writer.name(node.nodeid))
