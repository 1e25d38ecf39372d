"""The part of the pytest plugin that records what each test depends on, for `run --changed`."""

from __future__ import annotations

import inspect
import json
import os
import sys
from array import array
from contextlib import contextmanager, suppress
from types import CodeType
from typing import TYPE_CHECKING, Any, Iterator

import pytest

if TYPE_CHECKING:
    from ..records.trace import Span, Trace, TraceSettings
    from .mlmatrix_access import CHILD, Access, Uses
    from .mlmatrix_calls import LIBRARY, calls_for_this_python
    from .mlmatrix_owners import Owners
    from .mlmatrix_paths import ProjectPaths
    from .mlmatrix_writer import Writer
else:
    from mlmatrix_access import CHILD, Access, Uses
    from mlmatrix_calls import LIBRARY, calls_for_this_python
    from mlmatrix_owners import Owners
    from mlmatrix_paths import ProjectPaths

IDLE, ENDED = "idle", "ended"  # in a mark, in place of a span's number


class _Span(Uses):
    def __init__(self, number: int, kind: Any) -> None:
        super().__init__(number)
        self.kind, self.test, self.file = kind, "", ""
        self.item: Any = "function"
        self.calls = array("I")  # a large suite has millions in all


class Tracer:
    def __init__(self, settings: TraceSettings, writer: Writer, is_worker: bool) -> None:
        self._settings, self._writer, self._is_worker = settings, writer, is_worker
        self._paths = ProjectPaths(settings["roots"])
        self._calls = calls_for_this_python(self._paths)
        self._pairs: dict[tuple[int, int], int] = {}
        self._spans = [_Span(0, "session")]
        self._current = self._session = self._spans[0]
        self._fixtures: dict[Any, int] = {}  # the span in which each wider fixture was last set up
        self._access = Access(self._paths, self._calls, self._session)
        self._collects_any_file = self._is_indivisible = self._is_between_tests = False
        self._rename, self._wait = os.rename, getattr(os, "waitid", None)
        self._name = f"{os.getpid()}-{os.urandom(4).hex()}"
        self._last_mark = os.path.join(settings["marks"], self._name)
        os.mkdir(self._last_mark)
        self._mark(0)
        self._note_earlier_imports()
        self._calls.start()
        self._access.start()

    def _note_earlier_imports(self) -> None:
        for name, module in list(sys.modules.items()):
            self._session.installed.add(name.partition(".")[0])
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and self._paths.of(os.path.abspath(file)):
                self._session.untraced = f"{name}, which was imported before pytest began"

    def _mark(self, state: int | str) -> None:
        """Tells the runner which span runs. One queue brings it that and the opened files, in their order."""
        if not self._writer.is_forked:
            mark = f"{self._settings['marks']}/{self._name}.{state}"
            with suppress(OSError):
                self._rename(self._last_mark, mark)
                self._last_mark = mark

    def _switch_to(self, span: _Span) -> None:
        pairs = self._pairs
        self._current.calls.extend([pairs.setdefault(pair, len(pairs)) for pair in self._calls.take()])
        self._current = self._access.uses = span
        # Between tests, what is opened is the business of xdist's other workers.
        self._mark(IDLE if span is self._session and self._is_between_tests else span.number)

    @contextmanager
    def _span(self, kind: str) -> Iterator[_Span]:
        outer, span = self._current, _Span(len(self._spans), kind)
        self._spans.append(span)
        self._switch_to(span)
        if self._has_children():  # such as a pool or a server, which an earlier test has started
            span.untraced = f"{CHILD} that is still alive"
        try:
            yield span
        finally:
            if self._has_children():
                span.untraced = span.untraced or CHILD
            self._switch_to(outer)

    def _has_children(self) -> bool:
        if self._wait is None:  # macOS, before Python 3.13
            return any(span.untraced.startswith(CHILD) for span in self._spans)
        try:
            self._wait(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> Iterator[None]:
        config = session.config
        collectors = {hook.plugin_name for hook in config.pluginmanager.hook.pytest_collect_file.get_hookimpls()}
        has_doctests = any(getattr(config.option, name, None) for name in ("doctestmodules", "doctestglob"))
        self._collects_any_file = has_doctests or bool(collectors - {"python", "doctest"})
        yield

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        """The workers trace themselves."""
        self._mark(IDLE)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Iterator[None]:
        self._is_between_tests = self._is_worker
        with self._span("test") as span:
            span.test = self._writer.name(item.nodeid)
            span.file = self._paths.of_code(str(getattr(item, "path", None) or item.fspath)) or ""
            self._note_own_code(item, span)
            yield

    def _note_own_code(self, item: Any, span: _Span) -> None:
        """A test depends on its own function even if it is skipped."""
        if not isinstance(item, pytest.Function):
            span.item = "doctest" if type(item).__name__ == "DoctestItem" else "other"
            return
        code = getattr(inspect.unwrap(item.obj), "__code__", None)
        number = self._calls.number(code) if isinstance(code, CodeType) else LIBRARY
        if number == LIBRARY:
            span.item = "hidden"
        else:
            span.calls.append(self._pairs.setdefault((LIBRARY, number), len(self._pairs)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: Any) -> Iterator[None]:
        declared = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        self._follow(definition for definitions in declared.values() for definition in definitions)
        self._follow(getattr(getattr(item, "_request", None), "_fixture_defs", {}).values())
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Iterator[None]:
        if request.scope == "function":
            yield
            return
        with self._span("fixture") as span:
            yield
            self._follow(request._fixture_defs.values())
        self._fixtures[fixturedef] = span.number
        self._current.follows.add(span.number)

    def _follow(self, definitions: Any) -> None:
        self._current.follows.update(self._fixtures.get(definition, 0) for definition in definitions)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> Iterator[None]:
        """Writes a worker's trace here, since xdist may end it in this hook."""
        coverage = getattr(session.config.pluginmanager.get_plugin("_cov"), "options", None)
        self._is_indivisible = bool(getattr(coverage, "cov_fail_under", None))
        if self._is_worker:
            self.close()
        else:
            self._mark(0)
        yield

    def close(self) -> None:
        if self._last_mark.endswith(ENDED) or self._writer.is_forked:
            return
        self._switch_to(self._session)
        self._access.stop()
        self._calls.stop()
        with self._writer.unmocked():
            owners = Owners(sys.path)
            self._session.installed.update(owners.always_used)
            trace: Trace = {
                "name": self._name,
                "functions": list(self._calls.functions),
                "calls": list(self._pairs),
                "spans": [_as_record(span, owners) for span in self._spans],
                "collects_any_file": self._collects_any_file,
                "is_indivisible": self._is_indivisible,
            }
            with suppress(OSError), open(f"{self._settings['folder']}/pytest-{self._name}.json", "w") as file:
                file.write(json.dumps(trace, separators=(",", ":")))
        self._mark(ENDED)


def _as_record(span: _Span, owners: Owners) -> Span:
    return {
        "kind": span.kind,
        "test": span.test,
        "file": span.file,
        "item": span.item,
        "calls": sorted(set(span.calls)),
        "compiled": list(span.compiled),
        "reads": list(span.reads),
        "lasting_reads": list(span.lasting_reads),
        "listings": list(span.listings),
        "packages": owners.of(span.installed),
        "follows": sorted(span.follows - {0, span.number}),
        "untraced": span.untraced,
    }
