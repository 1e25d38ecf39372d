"""Measures the cache's entries on disk. A file with several hard links counts once."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.errors import Interrupted
from orchestrator.support.cache import ENTRY_NAME, KINDS, Cache, last_used
from orchestrator.support.operation import current_operation


@dataclass(frozen=True)
class Measured:
    """An entry with its record, either of which may be missing."""

    kind: str
    name: str
    used: float
    sizes: dict[int, int]  # by inode

    @property
    def claim(self) -> str:
        return f"{self.kind}/{self.name}"


class Total:
    """The bytes of some entries, from which entries can be taken away."""

    def __init__(self, entries: Iterable[Measured]) -> None:
        self._holders: Counter[int] = Counter()
        sizes: dict[int, int] = {}
        for entry in entries:
            self._holders.update(entry.sizes.keys())
            sizes.update(entry.sizes)
        self.bytes = sum(sizes.values())

    def take_away(self, entry: Measured) -> None:
        self._holders.subtract(entry.sizes.keys())
        self.bytes -= sum(size for inode, size in entry.sizes.items() if not self._holders[inode])


def measure(cache: Cache) -> list[Measured]:
    """Visits every file of every entry. Other commands may be changing them."""
    entries = []
    for kind in KINDS:
        folder = cache.folder(kind)
        for name in {name.removesuffix(".json") for name in os.listdir(folder) if ENTRY_NAME.match(name)}:
            with suppress(FileNotFoundError):
                sizes = sizes_under([f"{folder}/{name}", f"{folder}/{name}.json"])
                entries.append(Measured(kind, name, last_used(folder / name), sizes))
    return entries


def sizes_under(paths: Iterable[str]) -> dict[int, int]:
    """Returns the bytes on disk of each file and folder, by its inode."""
    return {state.st_ino: state.st_blocks * 512 for state in _states_under(paths)}


def _states_under(paths: Iterable[str]) -> Iterator[os.stat_result]:
    waiting, operation = list(paths), current_operation()
    while waiting:
        path = waiting.pop()
        if operation.is_cancelled:  # not on any stop, since a run that fail-fast has ended keeps to the limit too
            raise Interrupted("interrupted")
        try:
            yield (state := os.lstat(path))
            if stat.S_ISDIR(state.st_mode):
                waiting += [f"{path}/{name}" for name in os.listdir(path)]
        except OSError:
            continue


def size_text(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
