"""The files that a project's build might read besides its own: ignored ones, and those beside its folder."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from orchestrator.environments.entries import Entry, folders_of
from orchestrator.environments.sources.folder import BuildSource
from orchestrator.environments.sources.selection import Skipped, git

MAX_UNTRACKED_FILES = 2000  # in one folder, beyond which it is taken for a data set or for node_modules
MAX_UNTRACKED_PACKAGE_FILES = 50_000  # the same, where the folder looks like a part of the package

_UPWARDS = re.compile(r"(?<![\w./])(?:\.\./)+[\w-][\w./-]*")
_SOURCE_CODE = re.compile(r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inc|in|pyx|pxd|pxi|f|f90|rs|cmake|a)$|(^|/)Cargo\.lock$")
_OUTPUT = re.compile(r"^(\.\./)*(build|dist|target)/|\.(cpython-[^/]*\.so|abi3\.so|o|pyc|log|swp|DS_Store)$")
_BACK_ENDS = ("uv.build-backend", "hatch.build", "setuptools", "maturin", "scikit-build", "poetry", "pdm.build", "flit")


@dataclass
class Nearby:
    """The files near a project that its build might read. All paths are from the project's folder."""

    sizes: dict[str, int] = field(default_factory=dict)  # of each file
    tracked: set[str] = field(default_factory=set)
    crowded: list[str] = field(default_factory=list)  # folders with too many untracked files, which are left out


def find_nearby(own: BuildSource, spec_folder: Path, without: Collection[Path]) -> Nearby:
    """Looks through the project's checkout, or else the spec's folder, and wherever its settings point with ../."""
    folder, nearby = own.folder, Nearby()
    top, tracked = _top_and_tracked(own, spec_folder)
    given = {f"{folder}/{entry.path}" for entry in own.entries}
    parents = {str(folder), *map(os.path.dirname, tracked | given)}
    inhabited = parents | folders_of(map(Entry, parents))
    parts = _parts_of(own)

    def visit(path: str, skipped: Skipped) -> None:
        if path in given or skipped.holds(_below(skipped.folder, path)):
            return
        if path in inhabited and os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                visit(f"{path}/{name}", skipped)
            return
        limit = _limit_for(os.path.relpath(path, folder), parts)
        files = list(islice(_files_under(path, skipped), limit + 1))
        if len(files) > limit:
            nearby.crowded.append(os.path.relpath(path, folder))
            return
        sizes = {os.path.relpath(file, folder): size for file, size in files}
        nearby.sizes.update(sizes)
        nearby.tracked.update(sizes if path in tracked else ())

    visit(str(top), Skipped(top, without))
    for place in {Path(os.path.normpath(folder / path)) for path in _paths_upwards(own)}:
        if not place.is_relative_to(top) and not top.is_relative_to(place):
            visit(str(place), Skipped(place.parent, without))
    return nearby


def _top_and_tracked(own: BuildSource, spec_folder: Path) -> tuple[Path, set[str]]:
    """Returns the folder to search, and the files that git tracks there.

    A repository that tracks nothing of the project, such as one for a home folder, is not the project's.
    """
    if own.checkout:
        listed = git(own.checkout.top, "ls-files", "-z", "--recurse-submodules") or ""
        tracked = {f"{own.checkout.top}/{path}" for path in listed.split("\0") if path}
        if any(path.startswith(f"{own.folder}/") for path in tracked):
            return own.checkout.top, tracked
    return spec_folder if own.folder.is_relative_to(spec_folder) else own.folder, set()


def _limit_for(path: str, parts: tuple[str, ...]) -> int:
    is_part = f"{path}/".startswith(parts) or any(part.startswith(f"{path}/") for part in parts)
    return MAX_UNTRACKED_PACKAGE_FILES if is_part and "node_modules" not in path else MAX_UNTRACKED_FILES


def _below(folder: Path, path: str) -> str:
    return path.removeprefix(str(folder)).lstrip("/")


def _files_under(path: str, skipped: Skipped) -> Iterator[tuple[str, int]]:
    """Each readable file with its size. Links are followed, but not to a folder above them."""
    if not os.access(path, os.R_OK):
        return
    if os.path.isfile(path):
        yield path, os.path.getsize(path)
    elif os.path.isdir(path) and not Path(path).parent.resolve().is_relative_to(os.path.realpath(path)):
        for child in (f"{path}/{name}" for name in os.listdir(path)):
            if not skipped.holds(_below(skipped.folder, child)):
                yield from _files_under(child, skipped)


def _paths_upwards(own: BuildSource) -> list[str]:
    texts = map(own.text_of, ("pyproject.toml", "MANIFEST.in", "Cargo.toml", *own.scripts))
    return [path for text in texts for path in _UPWARDS.findall(text)]


def _parts_of(own: BuildSource) -> tuple[str, ...]:
    """The paths that look like a part of the package, each with a slash: packages, links' targets and named ones."""
    packages = [os.path.dirname(entry.path) for entry in own.entries if entry.path.endswith("/__init__.py")]
    targets = [os.path.join(os.path.dirname(entry.path), entry.link) for entry in own.entries if entry.link]
    paths = ("src", *packages, *targets, *_paths_upwards(own), *_named_paths(own.pyproject))
    return tuple({f"{os.path.normpath(path)}/" for path in paths})


def likely_inputs(own: BuildSource, nearby: Nearby) -> set[str]:
    """Guesses what an untraceable build reads: all tracked files, and others that look like a part of the package."""
    parts = _parts_of(own)
    named_output = tuple(part for part in parts if _OUTPUT.search(part) or _OUTPUT.search(part[:-1]))

    def is_likely(path: str) -> bool:
        if _OUTPUT.search(path):
            return f"{path}/".startswith(named_output)
        return f"{path}/".startswith(parts) or bool(_SOURCE_CODE.search(path))

    return nearby.tracked.union(filter(is_likely, nearby.sizes))


def _named_paths(pyproject: dict[str, Any]) -> Iterator[str]:
    """The texts in the build's settings, each as far as its first wildcard."""
    tables = [{key: pyproject.get("project", {}).get(key) for key in ("readme", "license", "license-files")}]
    for name in _BACK_ENDS:
        table = pyproject.get("tool", {})
        for key in name.split("."):
            table = table.get(key, {}) if isinstance(table, dict) else {}
        tables.append(table)
    return (re.split(r"[*?\[]", text)[0].lstrip("/") for text in _texts_in(tables))


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, inner in value.items():
            if "exclude" not in key:
                yield from _texts_in([*inner, inner] if key == "force-include" else inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _texts_in(inner)
