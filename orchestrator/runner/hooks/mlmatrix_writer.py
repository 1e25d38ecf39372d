"""Writes a pytest process's journal, whatever its tests have done to `os`, `json`, `time` or the file system."""

from __future__ import annotations

import faulthandler
import io
import json
import os
import signal
import sys
import time
from contextlib import contextmanager
from typing import TYPE_CHECKING, Iterator

if TYPE_CHECKING:
    from ..records.events import Event, Texts
    from ..records.settings import PluginSettings
    from .mlmatrix_mask import Mask
else:
    from mlmatrix_mask import Mask

MAX_TEXT = 1 << 15

# What the plugin uses at the end of a session, when a mock that no test has undone may still be in place.
_RELIED_ON = (
    *("builtins", "csv", "io", "json", "os", "posixpath", "genericpath", "re", "traceback", "warnings"),
    *("mlmatrix_probe", "mlmatrix_pytest", "mlmatrix_recorder"),
)


def _shortened(text: str, limit: int = MAX_TEXT) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"


def open_journals(folder: str) -> set[int]:
    """The processes in which a call of pytest has begun and not ended."""
    names = set(os.listdir(folder))
    stems = (name[: -len(".jsonl")] for name in names if name.endswith(".jsonl"))
    return {int(stem.rpartition("-")[2]) for stem in stems if f"{stem}.fatal" not in names}


class Writer:
    """Appends events to this process's journal.

    All that it calls is held in attributes, since tools such as pyfakefs also replace a module's own imports.
    """

    def __init__(self, settings: PluginSettings) -> None:
        self.pid, self._getpid = os.getpid(), os.getpid
        self._quote = json.encoder.encode_basestring_ascii
        self.mask = Mask(settings["secrets"])
        self._places = settings["places"]
        self._originals = [(vars(sys.modules[name]), dict(vars(sys.modules[name]))) for name in _RELIED_ON]
        self._stem = os.path.join(settings["folder"], f"{time.time_ns()}-{self.pid}")
        self._file = io.FileIO(f"{self._stem}.jsonl", "a")
        self._stacks = os.open(f"{self._stem}.stacks", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        faulthandler.register(signal.SIGUSR2, file=self._stacks, all_threads=True)

    @property
    def is_forked(self) -> bool:
        """Whether this is a child of the process that the journal belongs to."""
        return self._getpid() != self.pid

    def name(self, nodeid: str) -> str:
        """A test's id as it is in every task: without secrets, and without the paths of this task's own folders."""
        if "/" in nodeid.partition("[")[2]:
            for path, replacement in self._places:
                nodeid = nodeid.replace(path, replacement)
        return str(self.mask.value(nodeid))

    def write(self, event: Event) -> None:
        """Appends one event. After a failed write the journal stays unfinished, so the task cannot pass."""
        if self.is_forked or self._file.closed:
            return
        line = (self._encode(event) + "\n").encode()
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError:
            self._file.close()

    def texts(self, message: str, text: str, output: str = "") -> Texts:
        """Masks and shortens the texts of a result. Masking comes first, since a cut could split a secret."""
        message, text, output = self.mask.value([message, text, output])
        return {"message": _shortened(message, 2000), "text": _shortened(text), "output": _shortened(output)}

    def _encode(self, value: object) -> str:
        """Encodes a value as JSON. Python's own encoder looks its parts up at each call, and would meet mocks."""
        if isinstance(value, str):
            return self._quote(value)
        if isinstance(value, dict):
            return "{" + ",".join(f"{self._quote(key)}:{self._encode(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._encode, value)) + "]"
        if value is None:
            return "null"
        return str(value).lower()  # a number or a boolean

    def dump_stacks(self) -> None:
        faulthandler.dump_traceback(file=self._stacks, all_threads=True)

    def close(self) -> None:
        self.write({"event": "close"})
        self._file.close()
        # A crash while the interpreter exits leaves its mark here, whatever hides the exit code.
        faulthandler.enable(file=os.open(f"{self._stem}.fatal", os.O_WRONLY | os.O_CREAT), all_threads=True)

    @contextmanager
    def unmocked(self) -> Iterator[None]:
        """Puts the standard library back as it was before the tests, and then again as they have left it."""
        changed = [
            (names, name, original, names[name])
            for names, originals in self._originals
            for name, original in originals.items()
            if names.get(name, original) is not original
        ]
        for names, name, original, _ in changed:
            names[name] = original
        try:
            yield
        finally:
            for names, name, _, replacement in changed:
                names[name] = replacement
