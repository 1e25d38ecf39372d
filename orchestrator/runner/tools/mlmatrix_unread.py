"""Finds the files that no program of a build opens. It asks the kernel, so it sees compilers and scripts alike."""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from typing import Sequence

_IN_OPEN, _IN_ONESHOT = 0x20, 0x80000000
_EVENT = struct.Struct("iIII")  # no name follows, since only files are watched
_OVERFLOW = -1


class Watch:
    """Watches files with inotify. Where that is missing or falls short, every file counts as opened.

    A watch is on the file itself, so it also sees the file opened through a link or under a new name.
    """

    def __init__(self, paths: Sequence[str], probe: str) -> None:
        """`probe` is a new file, opened again at the end, to show that the file system reports such things."""
        self._probe = probe
        with open(probe, "w"):
            pass
        self._watches: dict[str, int] = {}
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            libc = ctypes.CDLL(None)
            self._events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            mask = ctypes.c_uint32(_IN_OPEN | _IN_ONESHOT)
            self._watches = {
                path: libc.inotify_add_watch(self._events, os.fsencode(os.path.abspath(path)), mask)
                for path in (probe, *paths)
            }

    def unread(self) -> list[str]:
        if not self._watches or min(self._watches.values()) < 0:
            return []
        with open(self._probe):
            pass
        seen: set[int] = set()
        with suppress(BlockingIOError):
            while True:
                seen.update(event[0] for event in _EVENT.iter_unpack(os.read(self._events, 4096 * _EVENT.size)))
        if _OVERFLOW in seen or self._watches[self._probe] not in seen:
            return []
        return [path for path, watch in self._watches.items() if watch not in seen]
