"""Finds a local package's source in the working directory, and keeps it from standing in for what was installed."""

from __future__ import annotations

import filecmp
import os
import re
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from .modules import is_for_developers

MAX_DEPTH = 6  # of the folders in which a package is looked for
_TEST_FILE = re.compile(r"(^|/)(tests/|(conftest|test_[^/]*|[^/]*_test)\.py$)")


@dataclass
class Copy:
    """The source of one of a wheel's top-level packages or modules."""

    top: str  # its name in the wheel, such as mylib or helper.py
    path: Path
    files: list[str]  # all that the wheel has of it

    @property
    def is_importable(self) -> bool:
        """Whether it has its installed name, which it lacks where the build renames the folder."""
        return self.path.name == self.top

    def source_of(self, name: str) -> Path:
        """Where a path in the wheel lies in this copy."""
        return self.path.joinpath(*name.split("/")[1:])


def find_copies(home: Path, files: Sequence[str], tops: set[str], project: Path, others: Sequence[Path]) -> list[Copy]:
    """Finds the source of the top-level modules `tops`, anywhere in `project` or directly in one of `others`.

    `files` are those that the wheel installed in `home`.
    """
    by_top: dict[str, list[str]] = {}
    for name in files:
        if name.split("/")[0].partition(".")[0] in tops and (name.endswith(".py") or "/" in name):
            by_top.setdefault(name.split("/")[0], []).append(name)
    usual = dict.fromkeys(base / inner for base in (project, *others) for inner in (".", "src"))
    copies = []
    for top, names in by_top.items():
        sources = [name for name in names if name.endswith(".py")]
        paths = [base / top for base in usual if any((base / name).is_file() for name in sources)]
        copies += [Copy(top, path, names) for path in paths or _search(home, top, sources, project)]
    return copies


def _search(home: Path, top: str, sources: list[str], project: Path) -> list[Path]:
    """Finds the one place, if any, with most of a package's files, as in lib/ or python/.

    In a folder of another name, only the files with the installed contents count.
    """
    by_name: dict[str, list[str]] = {}
    for name in sources:
        by_name.setdefault(name.rpartition("/")[2], []).append(name)
    votes: Counter[Path] = Counter()
    for path in _python_files(project):
        for name in by_name.get(path.name, []):
            inner = name.split("/")[1:]
            if list(path.parts[len(path.parts) - len(inner) :]) == inner:
                place = path.parents[len(inner) - 1] if inner else path
                is_equal = path.stat().st_size > 0 and filecmp.cmp(path, home / name, shallow=False)
                votes[place] += (place.name == top) + 2 * is_equal
    inside = [place for place in votes if votes[place] and project in (place, *place.parents)]
    return sorted(inside, key=lambda place: (-votes[place], len(place.parts), place))[:1]


def _python_files(project: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(project):
        is_deep = len(Path(folder).relative_to(project).parts) >= MAX_DEPTH
        folders[:] = [name for name in folders if not (is_deep or name.startswith(".") or is_for_developers(name))]
        yield from (Path(folder, name) for name in names if name.endswith(".py") and Path(folder, name).is_file())


def complete(copy: Copy, home: Path, *, overwrite: bool) -> None:
    """Gives a copy the installed files, such as compiled extensions. It keeps its tests, and nothing is deleted.

    `python -m pytest`, a tests/__init__.py and pytest's `pythonpath` all put a copy before the installed package.
    """
    for name in copy.files:
        target = copy.source_of(name)
        if target.is_file() and (not overwrite or _TEST_FILE.search(name) or filecmp.cmp(target, home / name, False)):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(target):  # never through a link
            target.unlink()
        shutil.copy(home / name, target)
    libraries = f"{copy.top}.libs"  # auditwheel's, which the extensions look for beside their package
    if (home / libraries).is_dir() and not os.path.lexists(copy.path.with_name(libraries)):
        copy.path.with_name(libraries).symlink_to(home / libraries)
