"""The cache folder, which several runs may use at once."""

import fcntl
import itertools
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import platformdirs

from orchestrator.support.files import remove, remove_tree
from orchestrator.support.processes import pause

# venvs come before the wheels whose files they link to, so that each file is counted when its last link goes.
_KINDS = ("bases", "blobs", "builds", "layers", "locks", "passes", "scratch", "venvs", "wheels")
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
                    stats = (file.lstat() for file in (path, *path.rglob("*")))
                    freed += sum(stat.st_size for stat in stats if stat.st_nlink == 1)
                    remove(path)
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
    def borrowed(self, key: str) -> Iterator[tuple[Path, int]]:
        """The first folder for this key that nobody else has, and the descriptor whose lock holds it."""
        for number in itertools.count():
            name = f"mlmatrix-{key[:16]}_{number}"  # short, since it goes into shebangs
            with (self.folder("locks") / name).open("w") as file:
                if _try_lock(file):
                    folder = self.folder("venvs") / name
                    folder.mkdir(exist_ok=True)
                    folder.touch()  # `clean` goes by the time of last use
                    yield folder, file.fileno()
                    return

    @contextmanager
    def exclusive(self, key: str) -> Iterator[None]:
        """Keeps other threads and processes from making the same entry at the same time."""
        with (self.folder("locks") / key).open("w") as file:
            while not _try_lock(file):
                pause(0.02)
            yield


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
