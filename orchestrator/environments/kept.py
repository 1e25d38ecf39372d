"""A virtual environment's folder, which is kept in the cache for the next task with the same packages.

Linking and then removing thousands of files for each task costs more than comparing them does.
"""

import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.environments.entries import Entry, folders_of, write_folder
from orchestrator.support.files import MANY_FILES, remove_tree

Keeps = Callable[[os.DirEntry[str], Entry], bool]


class KeptFolder:
    """Whatever an earlier task did to it, after `fill` it is what `write_folder` would make of an empty one."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._files: dict[str, Entry] = {}
        self._folders: set[str] = set()

    def fill(self, entries: Sequence[Entry]) -> None:
        with MANY_FILES:
            self._files, self._folders = {entry.path: entry for entry in entries}, folders_of(entries)
            present = self._sweep(_is_hard_link)
            write_folder([entry for entry in entries if entry.path not in present], self.root, link=True)

    def tidy(self) -> None:
        """Removes what the task has added, which may be large or secret."""
        with MANY_FILES:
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
            else:
                os.unlink(child)


def _is_hard_link(found: os.DirEntry[str], entry: Entry) -> bool:
    """Its content is then the store's to check. The few files that are no links are simply written again."""
    return bool(entry.inode) and found.inode() == entry.inode
