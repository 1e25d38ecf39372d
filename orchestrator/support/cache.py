"""The cache folder, which several runs may use at once."""

import fcntl
import itertools
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import platformdirs

from orchestrator.support.cache_claims import claim
from orchestrator.support.files import digest_of, file_digest, read_json, remove, remove_tree, write_text
from orchestrator.support.flocks import try_lock, wait_for_lock
from orchestrator.support.operation import current_operation

FORMAT = 2  # in the names of entries, so that releases which store them differently can share a cache

# venvs come before the wheels whose files they link to, so that each file is counted when its last link goes.
KINDS = (
    "bases",
    "blobs",
    "builds",
    "digests",
    "layers",
    "locks",
    "objects",
    "passes",
    "records",
    "scratch",
    "venvs",
    "wheels",
)
ENTRY_NAME = re.compile(r"[0-9a-f]{64}|mlmatrix-\w+$")


class Cache:
    def __init__(self, root: Path | None = None) -> None:
        chosen = root or os.environ.get("MLMATRIX_CACHE_DIR") or platformdirs.user_cache_dir("mlmatrix")
        self.root = Path(chosen).expanduser().resolve()
        self.usage = self.root / "mlmatrix-usage"  # its record has the running total of the size

    def folder(self, kind: str) -> Path:
        path = self.root / kind
        self._make_folder(path)
        return path

    def _make_folder(self, path: Path) -> None:
        if os.path.lexists(path) and not path.is_dir():
            self.discard(path)
        path.mkdir(parents=True, exist_ok=True)

    def entry(self, kind: str, key: str) -> Path:
        """Returns the path of an entry. Its record, a JSON file beside it, says what the entry should hold."""
        return self.named(kind, f"{key}-{FORMAT}")

    def named(self, kind: str, name: str) -> Path:
        """Returns the path of an entry with this very name.

        Every path to an entry must come from here, which keeps the size limit from dropping it while it is in use.
        """
        folder = self.folder(kind)
        claim(self.root, kind, name)
        return folder / name

    def discard(self, path: Path) -> None:
        """Warns of a damaged entry and removes it, with its record."""
        report_damage(path)
        remove(_record_path(path))
        remove(path)

    def write_record(self, entry: Path, value: Any) -> None:
        """Stores JSON-like values about an entry, with a checksum."""
        write_text(_record_path(entry), json.dumps({"value": value, "checksum": digest_of(entry.name, value)}))

    def read_record(self, entry: Path) -> Any:
        """Returns what `write_record` stored, or None. A damaged record is reported and removed."""
        path = _record_path(entry)
        if not os.path.lexists(path):
            return None
        record = read_json(path)
        if isinstance(record, dict) and record.get("checksum") == digest_of(entry.name, record.get("value")):
            os.utime(path)  # `clean` goes by the time of last use
            return record["value"]
        report_damage(path)
        remove(path)
        return None

    def file_digest(self, path: Path) -> str:
        """Returns the SHA-256 of a large file, which is read again only once it has been touched."""
        entry, stamp = self._entry_for_digest(path), _stamp_of(path)
        record = self.read_record(entry)
        if not record or record["stamp"] != stamp:
            record = {"stamp": stamp, "sha256": file_digest(path)}
            self.write_record(entry, record)
        return str(record["sha256"])

    def record_digest(self, path: Path, sha256: str) -> None:
        """Spares `file_digest` the reading of a file that has just been written."""
        self.write_record(self._entry_for_digest(path), {"stamp": _stamp_of(path), "sha256": sha256})

    def _entry_for_digest(self, path: Path) -> Path:
        """Returns the entry that records a file's digest. A blob is its own, which tells `prune` when it was used."""
        return path if path.parent == self.root / "blobs" else self.entry("digests", digest_of(path))

    def lock_file(self, name: str) -> IO[str]:
        path = self.named("locks", name)
        if path.is_dir():
            self.discard(path)
        return path.open("w")

    @contextmanager
    def in_use(self, *, alone: bool = False) -> Iterator[None]:
        """Marks the cache as in use. Pruning needs it `alone`, and gets BlockingIOError while any run has it."""
        with self.lock_file("in-use") as file:
            if alone:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            else:
                wait_for_lock(file, fcntl.LOCK_SH)
            yield

    def prune(self, unused_since: float) -> int:
        """Removes the entries that were last used before a time, and returns the bytes freed.

        Only entries named as mlmatrix names them are touched.
        """
        freed = 0
        remove(_record_path(self.usage))
        for kind in KINDS:
            for path in sorted(self.folder(kind).iterdir()):  # an entry comes before its record
                if ENTRY_NAME.match(path.name) and last_used(path) < unused_since:
                    stats = (file.lstat() for file in (path, *path.rglob("*")))
                    freed += sum(stat.st_size for stat in stats if stat.st_nlink == 1)
                    remove(path)
        return freed

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yields a temporary folder on the cache's file system, so that results can be renamed or linked into place."""
        path = self.named("scratch", f"mlmatrix-{secrets.token_hex(6)}")
        path.mkdir(mode=0o700)
        try:
            yield path
        finally:
            remove_tree(path)

    @contextmanager
    def borrowed(self, key: str, kind: str = "venvs") -> Iterator[tuple[Path, int]]:
        """Yields the first folder for this key that nobody else has, and the descriptor whose lock holds it."""
        for number in itertools.count():
            name = f"mlmatrix-{key[:16]}_{number}"  # short, since it goes into shebangs
            with self.lock_file(name) as file:
                if try_lock(file, fcntl.LOCK_EX):
                    folder = self.named(kind, name)
                    self._make_folder(folder)
                    folder.touch()  # `clean` goes by the time of last use
                    yield folder, file.fileno()
                    return

    @contextmanager
    def exclusive(self, key: str) -> Iterator[None]:
        """Keeps other threads and processes from making the same entry at the same time."""
        with self.lock_file(key) as file:
            wait_for_lock(file, fcntl.LOCK_EX)
            yield


def report_damage(path: Path) -> None:
    current_operation().warn(f"the cache entry {path} is damaged or altered, and is made again.")


def _stamp_of(path: Path) -> list[int]:
    stat = path.stat()
    return [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def _record_path(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.json")


def last_used(entry: Path) -> float:
    record = _record_path(entry)
    return (record if record.exists() else entry).lstat().st_mtime
