"""Records which of the project's functions run, and who calls them."""

from __future__ import annotations

import _lsprof
import sys
import threading
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .mlmatrix_paths import ProjectPaths

LIBRARY = -1  # in place of a function's number: any code that is not the project's


class Calls:
    """Gathers pairs of a caller and a function, by their numbers, until `take` is called."""

    def __init__(self, paths: ProjectPaths) -> None:
        self.functions: dict[tuple[str, int, str], int] = {}
        self._paths, self._frame = paths, sys._getframe
        self._pairs: set[tuple[int, int]] = set()
        self._numbering = threading.RLock()

    def number(self, code: CodeType) -> int:
        path = self._paths.of_code(code.co_filename)
        if path is None:
            return LIBRARY
        key = path, code.co_firstlineno, code.co_name
        if key not in self.functions:
            with self._numbering:
                self.functions.setdefault(key, len(self.functions))
        return self.functions[key]

    def nearest(self, frame: FrameType | None) -> int:
        """The innermost of the project's functions on a stack."""
        while frame is not None:
            number = self.number(frame.f_code)
            if number != LIBRARY:
                return number
            frame = frame.f_back
        return LIBRARY

    def _note(self, frame: FrameType, number: int) -> None:
        """A call through a library gives two pairs: one with the library, and one with the library's caller."""
        caller = self.number(frame.f_back.f_code) if frame.f_back else LIBRARY
        self._pairs.add((caller, number))
        if caller == LIBRARY:
            self._pairs.add((self.nearest(frame.f_back), number))

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def watch(self, code: CodeType) -> None:
        """Is told of each code object before it can run."""

    def take(self) -> set[tuple[int, int]]:
        pairs, self._pairs = self._pairs, set()
        return pairs


class MonitoredCalls(Calls):
    """From Python 3.12. Only the project's code raises events, and each function only once until `take`."""

    _TOOLS = (3, 4)  # the others are meant for debuggers, coverage, profilers and optimisers

    def start(self) -> None:
        self._monitoring: Any = vars(sys)["monitoring"]
        self._tool = min(self._TOOLS, key=lambda tool: self._monitoring.get_tool(tool) is not None)
        self._monitoring.use_tool_id(self._tool, "mlmatrix")
        events = self._monitoring.events
        self._events, self._switch = events.PY_START | events.PY_RESUME, self._monitoring.set_local_events
        self._silenced: list[CodeType] = []
        for event in (events.PY_START, events.PY_RESUME):
            self._monitoring.register_callback(self._tool, event, self._on_start)

    def stop(self) -> None:
        for event in (self._monitoring.events.PY_START, self._monitoring.events.PY_RESUME):
            self._monitoring.register_callback(self._tool, event, None)
        self._monitoring.free_tool_id(self._tool)

    def watch(self, code: CodeType) -> None:
        if self._paths.of_code(code.co_filename) is not None:
            self._switch(self._tool, code, self._events)
            for constant in code.co_consts:
                if type(constant) is CodeType:
                    self.watch(constant)

    def _on_start(self, code: CodeType, _offset: int) -> None:
        self._switch(self._tool, code, 0)
        self._silenced.append(code)
        self._note(self._frame(1), self.number(code))

    def take(self) -> set[tuple[int, int]]:
        pairs = super().take()
        silenced, self._silenced = self._silenced, []
        for code in silenced:
            self._switch(self._tool, code, self._events)
        return pairs


class _Profiler(_lsprof.Profiler):
    def __call__(self, *_: object) -> None:
        """A test that profiles something may hand this back to sys.setprofile, which then calls it."""


class ProfiledCalls(Calls):
    """Before Python 3.12. cProfile's C code costs less than a profile function, but it serves only one thread."""

    def start(self) -> None:
        self._profiler = _Profiler()
        threading.setprofile(self._in_thread)
        self._profiler.enable(subcalls=True, builtins=False)

    def stop(self) -> None:
        self._profiler.disable()
        threading.setprofile(None)

    def _in_thread(self, frame: FrameType, event: str, _argument: object) -> None:
        if event == "call":
            number = self.number(frame.f_code)
            if number != LIBRARY:
                self._note(frame, number)

    def take(self) -> set[tuple[int, int]]:
        """It is not known which function a library has called back for. So it may be any that has called a library."""
        self._profiler.disable()
        pairs, entries = super().take(), self._profiler.getstats()
        self._profiler.clear()
        calls_by_libraries: dict[int, int] = {}
        for entry in entries:
            caller = self.number(entry.code) if type(entry.code) is CodeType else LIBRARY
            if caller != LIBRARY:
                calls_by_libraries[caller] = calls_by_libraries.get(caller, 0) + entry.callcount
                for call in entry.calls or ():
                    function = self.number(call.code) if type(call.code) is CodeType else LIBRARY
                    pairs.add((caller, function))
                    calls_by_libraries[function] = calls_by_libraries.get(function, 0) - call.callcount
        pairs.update((LIBRARY, function) for function, count in calls_by_libraries.items() if count > 0)
        self._profiler.enable(subcalls=True, builtins=False)
        return pairs


def calls_for_this_python(paths: ProjectPaths) -> Calls:
    return MonitoredCalls(paths) if hasattr(sys, "monitoring") else ProfiledCalls(paths)
