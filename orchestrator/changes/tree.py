"""The project's files at one moment."""

import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from orchestrator.changes.outline import Outline
from orchestrator.changes.parsing import outline_of, parsed
from orchestrator.support.cache import Cache
from orchestrator.support.files import digest_of, file_digest
from orchestrator.support.once import Once

# What pyproject.toml says to other tools, and to readers. The dependencies are compared in the lock.
_OTHER_TOOLS = frozenset(
    (
        *("ruff", "black", "isort", "flake8", "pylint", "mypy", "pyright", "pyrefly", "ty", "codespell", "typos"),
        *("pyink", "tox", "uv", "pixi", "towncrier", "cibuildwheel", "bumpversion", "gha-update"),
    )
)
_FOR_READERS = frozenset(
    (
        *("description", "readme", "authors", "maintainers", "license", "license-files", "keywords", "classifiers"),
        *("urls", "requires-python", "dependencies", "optional-dependencies"),
    )
)


@cache
def reader_digest() -> str:
    """Stands for this Python's syntax tree, and for the code that makes outlines and records of it."""
    return digest_of(sys.version_info[:2], [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))])


class Outlines:
    """Makes each file's outline once, and keeps it in the cache for as long as a record may be compared with it."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._once = cache, Once()

    def get(self, digest: str, file: Path | None) -> Outline | None:
        """Returns None where the file does not compile, or is an earlier one whose outline is gone."""
        return self._once((digest, bool(file)), partial(self._load, digest, file))

    def compiles(self, digest: str, file: Path, minor: int) -> bool:
        return self._once(("compiles", digest, minor), lambda: parsed(file.read_bytes(), minor) is not None)

    def _load(self, digest: str, file: Path | None) -> Outline | None:
        entry = self._cache.entry("records", digest_of("outline", reader_digest(), digest))
        if stored := self._cache.read_record(entry):
            return Outline.from_json(stored)
        outline = outline_of(file.read_bytes()) if file else None
        if outline:
            self._cache.write_record(entry, vars(outline))
        return outline


@dataclass(frozen=True)
class Tree:
    """Today's tree has its files. That of a record has only their digests."""

    digests: Mapping[str, str]  # by the path from the spec's folder
    links: list[str]
    settings: dict[str, str]  # of each pyproject.toml: a digest of what it says to the build and to the tests
    outlines: Outlines
    files: Mapping[str, Path] = field(default_factory=dict)

    def outline(self, path: str) -> Outline | None:
        if path not in self.digests:
            return Outline()
        return self.outlines.get(self.digests[path], self.files.get(path))

    def compiles(self, path: str, minor: int) -> bool:
        """Whether a file has the syntax of Python 3.minor, as far as this Python can tell."""
        return path in self.files and self.outlines.compiles(self.digests[path], self.files[path], minor)


def settings_in(files: Mapping[str, Path]) -> dict[str, str]:
    return {path: _settings(file) for path, file in files.items() if path.rpartition("/")[2] == "pyproject.toml"}


def _settings(file: Path) -> str:
    try:
        keys: dict[str, Any] = tomllib.loads(file.read_text("utf-8"))
        keys["tool"] = {name: table for name, table in keys.get("tool", {}).items() if name not in _OTHER_TOOLS}
        keys["project"] = {name: value for name, value in keys.get("project", {}).items() if name not in _FOR_READERS}
    except (ValueError, AttributeError):
        return digest_of(file.read_bytes())
    return digest_of({name: value for name, value in keys.items() if name != "dependency-groups"})
