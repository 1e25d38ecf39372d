"""Learns from Linux which of the project's files are opened, by compiled code and by other programs too."""

from __future__ import annotations

import ctypes
import os
import select
import struct
import threading
from pathlib import Path

from ..hooks.mlmatrix_paths import ProjectPaths

_OPEN, _MOVED_TO, _OVERFLOW, _IS_FOLDER = 0x20, 0x80, 0x4000, 0x40000000
_HEADER = struct.Struct("iIII")  # the watch, the kind of event, a cookie, and the length of the name
OUTSIDE = ""  # in place of a span, while no pytest runs


class Opens:
    """Notes each opened file for the spans that were running then. Each pytest names its span by renaming a mark."""

    def __init__(self, marks: Path) -> None:
        self.opened: dict[str, set[str]] = {}
        self.is_complete = False
        self._folders: dict[int, str] = {}
        self._states: dict[str, str] = {}  # of each pytest that runs
        self._is_listening = True
        self._reading = threading.Lock()
        self._libc = ctypes.CDLL(None)
        self._queue: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if self._has_inotify else -1
        if self._queue >= 0:
            self.is_complete = True
            self._marks = self._add(str(marks), _MOVED_TO)
            threading.Thread(target=self._follow, daemon=True).start()

    @property
    def _has_inotify(self) -> bool:
        return hasattr(self._libc, "inotify_init1")

    def _add(self, folder: str, events: int) -> int:
        watch: int = self._libc.inotify_add_watch(self._queue, os.fsencode(folder), events)
        self.is_complete &= watch >= 0
        return watch

    def watch(self, top: str, paths: ProjectPaths) -> None:
        """Adds a folder with all those in it, or one file."""
        if self._queue < 0:
            return
        for folder in [folder for folder, _, _ in os.walk(top)] or [top]:
            with self._reading:
                self._folders[self._add(folder, _OPEN)] = paths.of(folder) or "."

    def listen(self, is_on: bool) -> None:
        """The runner turns it off for its own work. All that has happened until now is noted first."""
        self._read()
        self._is_listening = is_on

    def _follow(self) -> None:
        while select.select([self._queue], [], []):
            self._read()
            threading.Event().wait(0.01)  # the queue holds thousands of events, and the tests need the processor

    def _read(self) -> None:
        with self._reading:
            while self._queue >= 0:
                try:
                    events = os.read(self._queue, 1 << 16)
                except BlockingIOError:
                    return
                offset = 0
                while offset < len(events):
                    watch, kind, _, length = _HEADER.unpack_from(events, offset)
                    offset += _HEADER.size + length
                    self._note(watch, kind, os.fsdecode(events[offset - length : offset].rstrip(b"\0")))

    def _note(self, watch: int, kind: int, name: str) -> None:
        if kind & _OVERFLOW:
            self.is_complete = False
        elif watch == self._marks:
            process, _, self._states[process] = name.partition(".")
            if name.endswith(".ended"):
                del self._states[process]
        elif self._is_listening and kind & _OPEN and watch in self._folders:
            path = os.path.normpath(os.path.join(self._folders[watch], name)) + ("/" if kind & _IS_FOLDER else "")
            for span in [f"{process}.{state}" for process, state in self._states.items()] or [OUTSIDE]:
                self.opened.setdefault(span, set()).add(path)
