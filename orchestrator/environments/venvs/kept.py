"""A virtual environment's folder, which is kept in the cache for the next task with the same packages.

Copying and then removing thousands of files for each task costs more than comparing them does.
"""

import json
import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.environments.entries import Entry, folders_of, is_shared, write_folder
from orchestrator.support.cache import report_damage
from orchestrator.support.files import read_json, remove_tree
from orchestrator.support.operation import many_files_lock

Keeps = Callable[[os.DirEntry[str], Entry], bool]

_STAMPS = ".copies.json"  # of each copied file: where it came from, and its state when it was made


class KeptFolder:
    """The folder of a reused virtual environment.

    Whatever an earlier task did to it, after `fill` it holds the entries and nothing else.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files: dict[str, Entry] = {}
        self._folders: set[str] = set()

    def fill(self, entries: Sequence[Entry]) -> None:
        with many_files_lock():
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
        if stat.S_IMODE(os.stat(folder).st_mode) != 0o755:
            os.chmod(folder, 0o755)
        for child in list(os.scandir(folder)):
            path, is_folder = prefix + child.name, child.is_dir(follow_symlinks=False)
            if is_folder and path in self._folders:
                self._sweep_folder(f"{path}/", keeps, kept)
            elif is_folder:
                remove_tree(Path(child))
            elif path in self._files and keeps(child, self._files[path]):
                kept.add(path)
            elif path != _STAMPS or child.is_symlink():
                os.unlink(child)


def _is_from_store(entry: Entry) -> bool:
    return bool(entry.inode) and isinstance(entry.content, Path)


def _is_current(found: os.DirEntry[str], entry: Entry, stamps: dict[str, str]) -> bool:
    """Whether a file can stay as it is.

    A hard link's content is the store's to check. The few files that are not the store's are written again.
    """
    if not _is_from_store(entry):
        return False
    return found.inode() == entry.inode or stamps.get(entry.path) == _stamp(entry, found.stat(follow_symlinks=False))


def _origin(entry: Entry) -> str:
    return f"{entry.store_key[:16]}:{entry.inode} "


def _stamp(entry: Entry, state: os.stat_result) -> str:
    """Describes a file's state so that any change shows.

    A process can set a file's other times back, but not the time of its last change.
    """
    return f"{_origin(entry)}{state.st_ino} {state.st_ctime_ns} {state.st_mtime_ns} {state.st_size} {state.st_mode}"
