"""A virtual environment's folder, which is kept in the cache for the next task with the same packages.

Copying and then removing thousands of files for each task costs more than comparing them does.
"""

import json
import os
import stat
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.environments.entries import EPOCH, Entry, folders_of, is_shared, mode_of, write_folder
from orchestrator.support.cache import report_damage
from orchestrator.support.files import read_json, remove_tree
from orchestrator.support.operation import many_files_lock

Keeps = Callable[[os.DirEntry[str], Entry], bool]

_STAMPS = ".copies.json"  # of each copied file: where it came from, and its state when it was made
_CLOCK_TICK_NS = 2 * 10**9  # of the coarsest file systems. Two changes within one tick can leave the same time


class _Swept(NamedTuple):
    """A folder as `fill` found it. Its time of last change moves whenever a name in it comes or goes."""

    changed_ns: int
    subfolders: list[str]


class KeptFolder:
    """The folder of a reused virtual environment.

    Whatever an earlier task did to it, after `fill` it holds the entries and nothing else.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files: dict[str, Entry] = {}
        self._folders: set[str] = set()
        self._swept: dict[str, _Swept] = {}  # by prefix. It spares `tidy` the reading of untouched folders

    def fill(self, entries: Sequence[Entry]) -> None:
        with many_files_lock():
            self._swept.clear()
            self._files, self._folders = {entry.path: entry for entry in entries}, folders_of(entries)
            stamps = read_json(self.root / _STAMPS)
            is_damaged = not isinstance(stamps, dict) and os.path.lexists(self.root / _STAMPS)
            stamps = stamps if isinstance(stamps, dict) else {}
            present = self._sweep(lambda found, entry: _is_current(found, entry, stamps))
            lacking = [entry for path, entry in self._files.items() if path not in present]
            stored = [entry for entry in lacking if _is_from_store(entry)]
            if is_damaged or any(str(stamps.get(entry.path)).startswith(_origin(entry)) for entry in stored):
                report_damage(self.root)
            linked = {entry.path: entry for entry in stored if is_shared(entry.path)}
            write_folder(linked.values(), self.root, link=True)
            write_folder([entry for entry in lacking if entry.path not in linked], self.root, link=False)
            if stored or is_damaged:
                self._write_stamps({path: stamps[path] for path in present if path in stamps}, stored)

    def _write_stamps(self, stamps: dict[str, str], written: Sequence[Entry]) -> None:
        for entry in written:
            state = os.stat(f"{self.root}/{entry.path}")
            if state.st_ino != entry.inode:
                stamps[entry.path] = _stamp(entry, state)
        (self.root / _STAMPS).write_text(json.dumps(stamps))

    def tidy(self) -> None:
        """Removes what the task has added, which may be large or secret."""
        with many_files_lock():
            self._sweep(lambda *_: True)

    def _sweep(self, keeps: Keeps) -> set[str]:
        """Removes all but the entries' folders, and those of their files that `keeps` accepts. Returns the files."""
        kept: set[str] = set()
        if self.root.is_symlink():  # what it leads to is not ours to sweep
            self.root.unlink()
        try:
            self._sweep_folder("", keeps, kept)
        except OSError:  # as where a test has removed the folder itself
            remove_tree(self.root)
            return set()
        return kept

    def _sweep_folder(self, prefix: str, keeps: Keeps, kept: set[str]) -> None:
        folder = f"{self.root}/{prefix}"
        state, earlier = os.stat(folder), self._swept.get(prefix)
        if earlier and earlier.changed_ns == state.st_ctime_ns:
            subfolders = earlier.subfolders
        else:
            if stat.S_IMODE(state.st_mode) != 0o755:
                os.chmod(folder, 0o755)
            is_settled = state.st_ctime_ns < time.time_ns() - _CLOCK_TICK_NS
            subfolders = self._sweep_names(prefix, keeps, kept)
            if is_settled:
                self._swept[prefix] = _Swept(state.st_ctime_ns, subfolders)
        for subfolder in subfolders:
            self._sweep_folder(subfolder, keeps, kept)

    def _sweep_names(self, prefix: str, keeps: Keeps, kept: set[str]) -> list[str]:
        """Sweeps one folder, and returns the prefixes of the folders that stay in it."""
        subfolders = []
        for child in list(os.scandir(f"{self.root}/{prefix}")):
            path, is_folder = prefix + child.name, child.is_dir(follow_symlinks=False)
            if is_folder and path in self._folders:
                subfolders.append(f"{path}/")
            elif is_folder:
                remove_tree(Path(child))
            elif path in self._files and keeps(child, self._files[path]):
                kept.add(path)
            elif path != _STAMPS or child.is_symlink():
                os.unlink(child)
        return subfolders


def _is_from_store(entry: Entry) -> bool:
    return bool(entry.inode) and isinstance(entry.content, Path)


def _is_current(found: os.DirEntry[str], entry: Entry, stamps: dict[str, str]) -> bool:
    """Whether a file can stay as it is.

    A hard link's content is the store's to check. The few files that are not the store's are read.
    """
    if _is_from_store(entry):
        return found.inode() == entry.inode or stamps.get(entry.path) == _stamp(
            entry, found.stat(follow_symlinks=False)
        )
    if entry.link:
        return found.is_symlink() and os.readlink(found) == entry.link
    return isinstance(entry.content, bytes) and _holds(found, entry.content, mode_of(entry.executable))


def _holds(found: os.DirEntry[str], content: bytes, mode: int) -> bool:
    """Whether this is a plain file with no other name, just as `write_folder` would make it."""
    state = found.stat(follow_symlinks=False)
    if (state.st_mode, state.st_nlink, state.st_size, state.st_mtime) != (stat.S_IFREG | mode, 1, len(content), EPOCH):
        return False
    with open(found, "rb") as stream:
        return stream.read() == content


def _origin(entry: Entry) -> str:
    return f"{entry.store_key[:16]}:{entry.inode} "


def _stamp(entry: Entry, state: os.stat_result) -> str:
    """Describes a file's state so that any change shows.

    A process can set a file's other times back, but not the time of its last change.
    """
    return f"{_origin(entry)}{state.st_ino} {state.st_ctime_ns} {state.st_mtime_ns} {state.st_size} {state.st_mode}"
