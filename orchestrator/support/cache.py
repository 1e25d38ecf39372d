"""The cache folder, which several runs may use at once."""

import fcntl
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from orchestrator.support.files import remove_tree
from orchestrator.support.processes import pause

_KINDS = ("bases", "blobs", "builds", "layers", "locks", "passes", "scratch", "wheels")
_ENTRY = re.compile(r"[0-9a-f]{64}|mlmatrix-\w+$")


class Cache:
    def __init__(self, root: Path | None = None) -> None:
        chosen = root or os.environ.get("MLMATRIX_CACHE_DIR") or platformdirs.user_cache_dir("mlmatrix")
        self.root = Path(chosen).expanduser().resolve()

    def folder(self, kind: str) -> Path:
        path = self.root / kind
        path.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def in_use(self, *, alone: bool = False) -> Iterator[None]:
        """Runs share the cache. Pruning needs it `alone`, and raises BlockingIOError while any run has it."""
        with (self.folder("locks") / "in-use").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
            yield

    def prune(self, unused_since: float) -> int:
        """Returns the bytes freed. Only entries named as mlmatrix names them are touched."""
        freed = 0
        for kind in _KINDS:
            for path in self.folder(kind).iterdir():
                index = path.with_name(f"{path.name}.json")
                if _ENTRY.match(path.name) and (index if index.exists() else path).stat().st_mtime < unused_since:
                    freed += sum(file.lstat().st_size for file in (path, *path.rglob("*")))
                    remove_tree(path) if path.is_dir() else path.unlink()
        return freed

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the cache's file system, so that results can be renamed or linked into place."""
        path = Path(tempfile.mkdtemp(prefix="mlmatrix-", dir=self.folder("scratch")))
        try:
            yield path
        finally:
            remove_tree(path)

    @contextmanager
    def exclusive(self, key: str) -> Iterator[None]:
        """Keeps other threads and processes from making the same entry at the same time."""
        with (self.folder("locks") / key).open("w") as file:
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    pause(0.02)
            yield
