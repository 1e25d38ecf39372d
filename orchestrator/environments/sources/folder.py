"""A folder to build, with all that its build is given."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.environments.entries import Entry, under
from orchestrator.environments.sources.checkouts import Checkout
from orchestrator.environments.sources.selection import all_files
from orchestrator.resolve.projects import pyproject_of

_SCRIPT = re.compile(r"setup\.(py|cfg)|[^/]*build[^/]*\.(py|rs)|meson\.build|CMakeLists\.txt")
_GIT_TOOL = re.compile(r"scm|vcs|git|version|pbr", re.IGNORECASE)
_GIT_CALL = re.compile(r"(?<!\.)\bgit\b(?!\+)|versioneer|scm|pbr", re.IGNORECASE)
_VERSION_VARIABLE = re.compile(r"PRETEND_(VERSION|METADATA)|_VERSIONING_|^PDM_BUILD_SCM_VERSION$|^PBR_VERSION$")


@dataclass(frozen=True)
class BuildSource:
    """A folder to build, with exactly the files that its build is given.

    Builds work on a copy, so they leave nothing in the folder and pick up no stale output.
    """

    folder: Path
    entries: tuple[Entry, ...]  # by their paths from the folder, so those beside it start with ../
    checkout: Checkout | None = None
    key: str = ""  # changes whenever the wheel would
    subject: str = ""  # the same, but for what git says of uncommitted changes, such as a waiver added to the spec
    circumstances: str = ""  # what the key has besides the files. Only a folder of the user's has any.
    digests: Mapping[str, str] = field(default_factory=dict)  # of the files in the subject, by their paths
    generated: frozenset[str] = frozenset()  # the entries that git does not have
    left_out: tuple[str, ...] = ()  # files and folders that are there, and that the build is not given
    build_constraints: tuple[str, ...] = ()  # those of its uv workspace

    @classmethod
    def fetched(cls, folder: Path, top: Path, key: str) -> "BuildSource":
        """A package in an unpacked sdist or a fresh clone at `top`, all of which its build is given."""
        entries = tuple(replace(entry, path=os.path.relpath(top / entry.path, folder)) for entry in all_files(top))
        return cls(folder, entries, Checkout.around(top) if (top / ".git").exists() else None, key)

    @cached_property
    def _files(self) -> dict[str, Path]:
        return {entry.path: entry.content for entry in self.entries if isinstance(entry.content, Path)}

    def text_of(self, path: str) -> str:
        return self._files[path].read_text("utf-8", "replace") if path in self._files else ""

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        copy = self._files.get("pyproject.toml")
        return pyproject_of(copy.parent if copy else self.folder)

    @property
    def scripts(self) -> list[str]:
        """The files beside pyproject.toml that say how to build."""
        return list(filter(_SCRIPT.fullmatch, self._files))

    @cached_property
    def calls_git(self) -> bool:
        """Whether the build looks as if it asks git, for the version or for the list of files."""
        tools = str(self.pyproject.get("build-system", {}).get("requires", ""))
        tools += " scm" if "'source': 'scm'" in str(self.pyproject.get("tool")) else ""  # pdm's
        names = re.sub(r"python_version|git\+\S+", "", tools)
        return bool(_GIT_TOOL.search(names)) or any(_GIT_CALL.search(self.text_of(path)) for path in self.scripts)

    @property
    def version_variables(self) -> dict[str, str]:
        """The user's variables that tell such a build its version."""
        names = filter(_VERSION_VARIABLE.search, os.environ) if self.calls_git else ()
        return {name: os.environ[name] for name in names}

    @cached_property
    def _top(self) -> Path:
        """The nearest folder that holds the entries and the checkout."""
        climbs = max((entry.path.split("/").count("..") for entry in self.entries), default=0)
        tops = [self.folder.parents[climbs - 1] if climbs else self.folder]
        return Path(os.path.commonpath([*tops, self.checkout.top] if self.checkout else tops))

    @property
    def subfolder(self) -> str:
        return str(self.folder.relative_to(self._top))

    def laid_out(self, scratch: Path, *, on_this_machine: bool) -> list[Entry]:
        """The files as they lie around the folder, which is `subfolder` among them, with the checkout's .git."""
        files = self._entries_from(self._top)
        if self.checkout is None or not (on_this_machine or self.calls_git):
            return files
        inside = self._entries_from(self.checkout.top)
        history = self.checkout.entries(inside, scratch, for_tests=False, standalone=not on_this_machine)
        place = str(self.checkout.top.relative_to(self._top))
        return files + (history if place == "." else under(place, history))

    def _entries_from(self, top: Path) -> list[Entry]:
        return [replace(entry, path=os.path.relpath(self.folder / entry.path, top)) for entry in self.entries]

    def left_out_in(self, text: str) -> str | None:
        """A file or folder that the build was not given, and that its output names."""
        words = set(re.findall(r"[\w.@+-]+", text))
        return next((path for path in self.left_out if os.path.basename(path) in words), None)
