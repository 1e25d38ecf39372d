"""What a project's last build leaves for the next: which files it never opened, and the objects that it compiled."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from orchestrator.environments.entries import Entry
from orchestrator.environments.sources.folder import BuildSource
from orchestrator.support.cache import Cache
from orchestrator.support.files import digest_of, file_digest, read_json, remove

UNREAD = "unread.json"  # in a build's output, as is the next
OBJECTS = "objects"

# A build can learn a file's size without opening it. So only those files are let off whose size no build has a use for.
_PROSE_OR_PYTHON = re.compile(
    r"(^|/)(docs?|tests?|testing|examples?|benchmarks?|\.github)/|(^|/)(README|CHANGE|NEWS)[^/]*$|\.(pyi?|rst|md|ipynb)$"
)


def files_to_watch(files: Sequence[Entry], subfolder: str) -> list[str]:
    """Returns the files that may turn out not to matter, and those of git, by their paths from the project's folder."""
    paths = (os.path.relpath(entry.path, subfolder) for entry in files if entry.content is not None)
    return [path for path in paths if _PROSE_OR_PYTHON.search(path) or _is_of_git(path)]


def unread_files(out: Path, watched: Collection[str]) -> set[str]:
    """Returns the files on whose content one call of the build back end cannot have depended."""
    unread = set(read_json(out / UNREAD) or ())
    if not all(path in unread for path in watched if _is_of_git(path)):  # git knows of files that nothing opens
        return set()
    return {path for path in watched if path in unread and not _is_of_git(path)}


def _is_of_git(path: str) -> bool:
    return ".git" in path.split("/")


class LastBuild:
    """The latest build of one folder with one toolchain. It stands for a new one if only unread files have changed."""

    def __init__(self, cache: Cache, source: BuildSource, conditions: object) -> None:
        self.cache, self.source = cache, source
        self._entry = cache.entry("builds", digest_of("last", source.folder, conditions))

    def key_if_current(self) -> str | None:
        record = self.cache.read_record(self._entry)
        return record["key"] if record and record["inputs"] == self._inputs(record["unread"]) else None

    def remember(self, key: str, folder: Path) -> None:
        unread = read_json(folder / UNREAD) or []
        self.cache.write_record(self._entry, {"key": key, "unread": unread, "inputs": self._inputs(unread)})

    def _inputs(self, unread: Collection[str]) -> str:
        """A digest of all that a build was given, but for the content of the unread files. Their names count."""
        unread = set(unread)
        outlines = {
            entry.path: [entry.executable, entry.content.stat().st_size == 0]
            for entry in self.source.entries
            if entry.path in unread and isinstance(entry.content, Path)
        }
        return digest_of(self.source.circumstances, {**self.source.digests, **outlines})


@contextmanager
def kept_objects(cache: Cache, key: str, out: Path) -> Iterator[list[Entry]]:
    """Yields the objects of the last build. Those that the block's build leaves in `out` then take their place."""
    with cache.exclusive(key):
        folder = cache.entry("objects", key)
        known = cache.read_record(folder)
        if known is not None and known != digests_in(folder):
            cache.discard(folder)
            known = None
        yield [Entry(name, folder / name) for name in known or ()]
        if any((out / OBJECTS).glob("*")):
            digests = digests_in(out / OBJECTS)
            remove(folder)
            (out / OBJECTS).rename(folder)
            cache.write_record(folder, digests)
        remove(out / OBJECTS)


def digests_in(folder: Path) -> dict[str, str]:
    paths = folder.rglob("*") if folder.is_dir() else ()
    return {str(path.relative_to(folder)): file_digest(path) if path.is_file() else "" for path in paths}
