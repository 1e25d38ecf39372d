"""A folder as uv sees it: its workspace, and where its pyproject.toml says that each dependency comes from."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from orchestrator.errors import UsageError
from orchestrator.resolve.projects import pyproject_of
from orchestrator.resolve.pyproject import SourceTable, ToolUv, read_tool_uv
from orchestrator.resolve.sources import Index, location
from orchestrator.support.once import Once
from orchestrator.support.text import suggestion, without_logins


@dataclass(frozen=True)
class Origin:
    """Where one package comes from: a path, a URL or an index of its own."""

    file: Path = field(compare=False)  # that says so
    path: Path | None = None
    url: str = ""
    index: Index | None = None
    typed: str = field(default="", compare=False)  # the index's address, free of this machine's paths and logins
    editable: bool = field(default=False, compare=False)
    package: bool | None = field(default=None, compare=False)  # False: only its dependencies are installed

    def __str__(self) -> str:
        return without_logins(str(self.path or self.url or self.typed))


class Project:
    """A folder, which need not be a package nor have a pyproject.toml."""

    def __init__(self, folder: Path, projects: "Projects") -> None:
        self.folder, self.file, self._projects = folder, folder / "pyproject.toml", projects
        self.pyproject = pyproject_of(folder)
        name = self.pyproject.get("project", {}).get("name")
        self.name = str(canonicalize_name(name)) if name else None

    @cached_property
    def uv(self) -> ToolUv:
        return read_tool_uv(self.pyproject.get("tool", {}).get("uv", {}), self.file)

    @property
    def _has_workspace(self) -> bool:
        return "workspace" in self.pyproject.get("tool", {}).get("uv", {})

    @cached_property
    def root(self) -> "Project":
        """The root of its workspace, or else itself. uv looks no further than the next pyproject.toml above."""
        if self._has_workspace or not self.name:
            return self
        above = next((folder for folder in self.folder.parents if (folder / "pyproject.toml").is_file()), None)
        parent = self._projects.at(above) if above else self
        return parent if parent._has_workspace and self.folder in parent._member_folders else self

    @cached_property
    def _member_folders(self) -> list[Path]:
        def matches(patterns: list[str]) -> set[Path]:
            found = (glob.glob(text, root_dir=self.folder, recursive=True, include_hidden=True) for text in patterns)
            return {(self.folder / path).resolve() for paths in found for path in paths}

        keys = self.uv.workspace
        chosen = matches(keys.members) - matches(keys.exclude) if keys else set()
        return sorted(folder for folder in {self.folder, *chosen} if (folder / "pyproject.toml").is_file())

    @cached_property
    def members(self) -> dict[str, "Project"]:
        """The packages of its workspace by name, the root among them."""
        if self.root is not self:
            return self.root.members
        members: dict[str, Project] = {}
        for member in map(self._projects.at, self._member_folders):
            if member.name and member.uv.managed and members.setdefault(member.name, member) is not member:
                raise UsageError(
                    f"{self.file}: the members {members[member.name].folder} and {member.folder} are both called "
                    f"{member.name}. Rename one, or list it under tool.uv.workspace.exclude."
                )
        return members

    @cached_property
    def declared(self) -> set[str]:
        """The names that it depends on in any way. uv heeds a source for no other."""
        table = self.pyproject.get("project", {})
        lists: list[list[Any]] = [
            table.get("dependencies", []),
            *table.get("optional-dependencies", {}).values(),
            *self.pyproject.get("dependency-groups", {}).values(),
            *(self.uv.dev_dependencies, self.uv.constraint_dependencies, self.uv.override_dependencies),
        ]
        return {name_in(line) for lines in lists for line in lines if isinstance(line, str)}

    @property
    def build_requirements(self) -> list[str]:
        return [name_in(line) for line in self.pyproject.get("build-system", {}).get("requires", [])]

    @property
    def build_constraints(self) -> tuple[str, ...]:
        """The limits that its workspace puts on build requirements."""
        lines = self.root.uv.build_constraint_dependencies
        if not all(isinstance(line, str) for line in lines):
            raise UsageError(f"{self.root.file}: tool.uv.build-constraint-dependencies: write each entry as text.")
        return tuple(map(str, lines))

    def origins(self, name: str, markers: dict[str, str], extra: str = "", group: str = "") -> Iterator[Origin]:
        """The sources that hold for a dependency of this project, or of one of its extras or groups."""
        owner = self if name in self.uv.sources else self.root
        sources = owner.uv.sources.get(name, [])
        if name in self.members and name != self.name and not (sources and all(s.workspace is True for s in sources)):
            raise UsageError(
                f"{self.file}: {name} is a member of the workspace, so uv needs "
                f"`{name} = {{ workspace = true }}` under [tool.uv.sources]."
            )
        return (self._origin(name, source, owner) for source in sources if source.holds(markers, extra, group))

    def _origin(self, name: str, source: SourceTable, owner: "Project") -> Origin:
        where = f"{owner.file}: tool.uv.sources.{name}"
        if source.index:
            return self._index_origin(source.index, where)
        if source.git and (source.lfs or source.path):
            raise UsageError(
                f"{where}: a git source with `lfs` or `path` is not supported. {advice_to_use_published(name)}"
            )
        if source.git or source.url:
            return Origin(owner.file, url=source.direct_url)
        if source.path is not None:
            path = (owner.folder / source.path).resolve()
            return Origin(owner.file, path, editable=source.editable, package=source.package)
        other = source.workspace
        members = (self._projects.at(owner.folder / other) if isinstance(other, str) else self).members
        if name not in members:
            raise UsageError(f"{where}: the workspace has no member {name}.{suggestion(name, members)}")
        return Origin(owner.file, members[name].folder, editable=source.editable)

    def _index_origin(self, name: str, where: str) -> Origin:
        for project in (self, self.root):
            for entry in project.uv.index:
                if entry.name == name:
                    index = Index(location(entry.url, project.folder), name, is_flat=entry.format == "flat")
                    return Origin(project.file, index=index, typed=without_logins(entry.url))
        raise UsageError(f'{where}: no [[tool.uv.index]] is called "{name}". Declare it in this file.')


class Projects:
    """Reads each folder once."""

    def __init__(self) -> None:
        self._once = Once()

    def at(self, folder: Path) -> Project:
        folder = folder.resolve()
        return self._once(folder, lambda: Project(folder, self))


def name_in(line: str) -> str:
    """The package that a requirement names."""
    return canonicalize_name(re.split(r"[^\w.-]", line.strip(), maxsplit=1)[0])


def advice_to_use_published(name: str) -> str:
    return f"To use the published package, set resolve.no-sources-package: [{name}]."
