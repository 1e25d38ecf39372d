"""A run's own copies of the user's files. Each is read once, so an edit during the run reaches no cell."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from orchestrator.environments.entries import Entry
from orchestrator.support.cache import Cache
from orchestrator.support.operation import check_stop


class Snapshots:
    """Copies each of the user's files once. The copies last until `close`."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._stack = ExitStack()
        self._guard = threading.RLock()
        self._copies: dict[Path, tuple[Path, str]] = {}  # by the user's file: its copy, and the SHA-256 of that

    @cached_property
    def _home(self) -> Path:
        return self._stack.enter_context(self.cache.scratch())

    def new_folder(self) -> Path:
        with self._guard:
            return Path(tempfile.mkdtemp(dir=self._home))

    def copies(self, entries: Iterable[Entry]) -> list[Entry]:
        """Returns the same entries, with their content in the copies and with its digest."""
        copied = []
        with self._guard:
            for entry in entries:
                if isinstance(entry.content, Path):
                    copy, sha256 = self._copies.get(entry.content) or self._copy(entry.content)
                    entry = replace(entry, content=copy, sha256=sha256)
                copied.append(entry)
        return copied

    def _copy(self, file: Path) -> tuple[Path, str]:
        copy, digest = self._home / "files" / os.path.normpath(file).lstrip("/"), hashlib.sha256()
        if copy.exists():  # the same file under another spelling
            copy = self.new_folder() / file.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        with file.open("rb") as source, copy.open("wb") as sink:
            while piece := source.read(1 << 20):
                check_stop()
                digest.update(piece)
                sink.write(piece)
        self._copies[file] = copy, digest.hexdigest()
        return self._copies[file]

    def close(self) -> None:
        self._stack.close()
