"""Keeps the project's source in the working directory from standing in for the installed project."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import Any, Iterable

_FOR_TESTS = re.compile(r"(^|[/_])(conf)?test")


def mirror_project(owned: dict[str, Any], files: list[str], roots: Iterable[Path]) -> list[str]:
    """Makes each copy of the project's package equal to the installed one, but for its tests.

    `python -m pytest`, a tests/__init__.py and pytest's `pythonpath` all put that copy first on the path. It must have
    the compiled extensions, and must lack what the wheel lacks. Returns how the paths of all true copies start.
    """
    tops, installed = {name.split("/")[0] for name in files}, set(files)
    copies = [owned["home"] + os.sep]
    for folder in {base / inner for base in (*roots, Path.cwd()) for inner in (".", "src")}:
        present = {top for top in tops if (folder / top).exists() and not (folder / top).is_symlink()}
        for package in present.intersection(owned["modules"][:1]):
            for path in sorted((folder / package).rglob("*"), reverse=True):
                name = str(path.relative_to(folder))
                if path.is_file() and name not in installed and not _FOR_TESTS.search(name[len(package) :]):
                    path.unlink()
                elif path.is_dir() and not path.is_symlink() and not os.listdir(path):  # or it would still import
                    path.rmdir()
        for name in files:
            if name.split("/")[0] not in present:
                continue
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(folder / name):
                (folder / name).unlink()
            shutil.copy(os.path.join(owned["home"], name), folder / name)
        copies += [os.path.realpath(folder / top) for top in present]
    return copies
