"""Follows a cell's requirements through the packages on disk, to what is left for uv to resolve."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.errors import UsageError
from orchestrator.resolve.downloads import has_hash
from orchestrator.resolve.limits import Hashes, Limits, scoped_to
from orchestrator.resolve.projects import Local, Metadata, applicable, is_installable
from orchestrator.resolve.requirements import BadRequirement, Line, Requirements, parse_line
from orchestrator.resolve.workspaces import Origin, Project, Projects, advice_to_use_published, name_in
from orchestrator.spec.model import Resolve
from orchestrator.support.text import suggestion


@dataclass(frozen=True)
class Need:
    """A requirement that holds in the cell, and who has it."""

    requirement: Requirement
    project: Project | None  # whose sources hold for it
    extra: str = ""
    group: str = ""
    is_from_spec: bool = False

    @property
    def name(self) -> str:
        return canonicalize_name(self.requirement.name)


@dataclass
class Needs:
    """What one cell needs. `home` is the project's folder, also where its wheel is under test."""

    projects: Projects
    read_metadata: Callable[[Path], Metadata]
    home: Project
    has_project: bool  # False where the spec tests published packages
    options: Resolve
    markers: dict[str, str]

    limits: Limits = field(default_factory=Limits)
    locals: dict[str, Local] = field(default_factory=dict)  # with those in `virtual`
    virtual: set[str] = field(default_factory=set)  # their dependencies are installed, and they are not
    origins: dict[str, Origin] = field(default_factory=dict)  # the sources that were followed
    build_origins: dict[str, Origin] = field(default_factory=dict)  # the indexes of build requirements
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    _pending: deque[Need] = field(default_factory=deque)
    _followed: set[tuple[str, str]] = field(default_factory=set)  # local packages, and their extras
    _constrained: dict[str, Origin] = field(default_factory=dict)  # by constraints that name a path
    _given_by_url: set[str] = field(default_factory=set)

    def gather(self, project: Line | None, typed: Requirements, frameworks: Iterable[str]) -> "Needs":
        lines = [line for line in typed.lines if self._holds(line)]
        self.limits = Limits.of(self.home.root, self.options)
        self._add_constraints([line for line in lines if line.constraint])
        self._given_by_url = {name_in(line.text) for line in lines if not line.path and Requirement(line.text).url}
        for line in [*filter(None, [project]), *lines]:
            if line.path and not line.constraint:
                self._add_named(line, line.path)
            elif not line.constraint:
                owner, group = (self.projects.at(line.group[0]), line.group[1]) if line.group else (None, "")
                (requirement,) = applicable([line.text], self.markers)
                self._pending.append(Need(requirement, owner, group=group, is_from_spec=not line.group))
        for name in frameworks:
            self._follow(Need(Requirement(name), None, is_from_spec=True))
        self.requirements = self._walk()
        self._settle_limits(lines, typed.all_need_hashes, frameworks)
        return self

    def _holds(self, line: Line) -> bool:
        if line.path:
            return line.marker is None or line.marker.evaluate({**self.markers, "extra": ""})
        return bool(applicable([line.text], self.markers))

    def _add_constraints(self, lines: list[Line]) -> None:
        self.constraints = [
            str(found) for line in lines if not line.path for found in applicable([line.text], self.markers)
        ]
        self._constrained = {name_in(line.text): Origin(Path("a constraint"), line.path) for line in lines if line.path}

    def _add_named(self, line: Line, path: Path) -> None:
        """Adds a package that the spec names by its path. It wins over every source. The first of one name stays."""
        metadata = self._metadata(path, name_in(line.text))
        local = self.locals.setdefault(metadata.name, Local(path, metadata))
        if line.editable and local.path == path:
            self.locals[metadata.name] = replace(local, editable=True)
        if line.hashes and not (path.is_file() and has_hash(path, line.hashes)):
            raise UsageError(f"{path} does not have the hash that its requirement gives. Correct the file or --hash.")
        if unknown := min(set(line.extras) - metadata.extras, default=None):
            raise UsageError(f'{metadata.name} has no extra "{unknown}".{suggestion(unknown, metadata.extras)}')
        self._pending.append(Need(Requirement(f"{metadata.name}[{','.join(line.extras)}]"), None))

    def _metadata(self, path: Path, name: str) -> Metadata:
        metadata = self.read_metadata(path)
        if name and metadata.name != name:
            raise UsageError(f"{path} is given as {name}, but it holds {metadata.name}. Correct the name or the path.")
        return metadata

    def _walk(self) -> list[str]:
        """Follows the pending requirements, and returns those on packages that are not on disk.

        A package on disk may turn up after it was asked for.
        """
        seen: list[Need] = []
        while self._pending:
            while self._pending:
                for need in self._overridden(self._pending.popleft()):
                    self._follow(need)
                    seen.append(need)
            for need in seen:
                if need.name in self.locals:
                    self._add_dependencies(self.locals[need.name], need.requirement.extras)
        for need in seen:
            self._check_version(need)
        return [self._with_origin(need.requirement) for need in seen if need.name not in self.locals]

    def _overridden(self, need: Need) -> list[Need]:
        """Applies the overrides to one requirement.

        uv applies overrides to what it resolves. Here they decide which packages on disk are wanted.
        """
        if need.name in self.limits.excludes and need.name not in self.locals:
            return []
        lines = [line for line in self.limits.overrides if name_in(line) == need.name]
        if not lines or (need.project is None and need.name in self.locals):
            return [need]
        replacements = [Need(requirement, self.home.root) for requirement in applicable(lines, self.markers)]
        return [need, *replacements] if need.is_from_spec else replacements

    def _add_dependencies(self, local: Local, extras: Iterable[str]) -> None:
        metadata, project = local.metadata, self._project_of(local)
        overrides = scoped_to(self.limits.scoped_overrides, metadata.name, metadata.version)
        excludes = scoped_to(self.limits.scoped_excludes, metadata.name, metadata.version)
        dropped = set(map(name_in, [*overrides, *excludes]))
        requires = [*(line for line in metadata.requires if name_in(line) not in dropped), *overrides]
        optional = [line for line in requires if not applicable([line], self.markers)]
        for extra in ("", *map(canonicalize_name, sorted(extras))):
            if (metadata.name, extra) not in self._followed:
                self._followed.add((metadata.name, extra))
                found = applicable(optional if extra else requires, self.markers, [extra])
                self._pending += [Need(requirement, project, extra) for requirement in found]
                if project and not extra:
                    self._follow_build(project, local)

    def _project_of(self, local: Local) -> Project | None:
        """Returns the project whose sources hold for a local package.

        A wheel has the sources of the folder that it is built from, so that one lock fits both.
        """
        if local.path.is_dir():
            project = self.projects.at(local.path)
            return project if project.name else None  # uv reads sources only beside a [project]
        return self.home.members.get(local.metadata.name) if self.has_project else None

    def _heeds_sources(self, name: str) -> bool:
        settings = (self.options, self.home.root.uv)
        return not any(keys.no_sources or name in keys.no_sources_package for keys in settings)

    def _origins(self, need: Need) -> list[Origin]:
        name, project = need.name, need.project
        heeded = (
            project.origins(name, self.markers, need.extra, need.group) if project and self._heeds_sources(name) else ()
        )
        if origins := list(heeded):
            return origins
        if need.requirement.url:
            return list(filter(None, [self._on_disk(need)]))
        return [self._shared_origins[name]] if name in self._shared_origins and name not in self._given_by_url else []

    def _on_disk(self, need: Need) -> Origin | None:
        project = need.project or self.home
        if "://" in str(need.requirement.url) and not str(need.requirement.url).startswith("file:"):
            return None
        try:
            return Origin(project.file, parse_line(str(need.requirement), [project.folder], Line()).path)
        except BadRequirement as error:
            raise UsageError(f"{project.file}: {need.name}: {error}") from None

    def _follow(self, need: Need) -> None:
        name = need.name
        if name in self.locals and name not in self.origins:
            return
        for origin in self._origins(need):
            if (first := self.origins.setdefault(name, origin)) != origin:
                raise UsageError(
                    f"{name} has two sources in one cell: {first} ({first.file}) and {origin} ({origin.file}). "
                    "Choose extras and groups that agree."
                )
            if origin.path:
                self._add_from_disk(name, origin, origin.path)

    def _add_from_disk(self, name: str, origin: Origin, path: Path) -> None:
        is_project = path.is_dir() and (is_installable(path) or self.projects.at(path).name)
        if not (is_project or (path.is_file() and path.suffix == ".whl")):
            problem = "is neither a wheel nor a package's folder" if path.exists() else "does not exist"
            raise UsageError(f"{origin.file}: the source of {name}, {path}, {problem}. {advice_to_use_published(name)}")
        if origin.editable and path.is_file():
            raise UsageError(f"{origin.file}: the source of {name} is a wheel, and only a folder can be editable.")
        local = self.locals.setdefault(name, Local(path, self._metadata(path, name)))
        if origin.editable:
            self.locals[name] = replace(local, editable=True)
        elif (
            path.is_dir() and (self.projects.at(path).uv.package if origin.package is None else origin.package) is False
        ):
            self.virtual.add(name)

    def _follow_build(self, project: Project, local: Local) -> None:
        for name in filter(self._heeds_sources, project.build_requirements):
            for origin in project.origins(name, self.markers):
                if origin.index:
                    self.build_origins[name] = origin
                elif local.path.is_dir():
                    raise UsageError(
                        f"{project.file}: the build requirement {name} comes from {origin}, and only an index is "
                        f"supported for that. Build the wheel with `uv build` and name it in the spec. "
                        f"{advice_to_use_published(name)}"
                    )

    def _check_version(self, need: Need) -> None:
        """Raises if a package on disk is not the version that the spec asks for.

        A source replaces the version that a project asks for. It must not replace one that the spec asks for.
        """
        if need.is_from_spec and need.name in self.origins and need.name in self.locals:
            version = self.locals[need.name].metadata.version
            if version and not need.requirement.specifier.contains(version, prereleases=True):
                raise UsageError(
                    f"the spec asks for {need.requirement}, but {self.origins[need.name].file} takes it from "
                    f"{self.origins[need.name]}, which is version {version}. {advice_to_use_published(need.name)}"
                )

    def _with_origin(self, requirement: Requirement) -> str:
        origin = self.origins.get(canonicalize_name(requirement.name))
        if not (origin and origin.url):
            return str(requirement)
        return str(Requirement(f"{requirement.name}[{','.join(requirement.extras)}] @ {origin.url}"))

    def _settle_limits(self, lines: list[Line], all_need_hashes: bool, frameworks: Iterable[str]) -> None:
        remote = [line for line in lines if not line.path and name_in(line.text) not in self.locals]
        last = {(name_in(line.text), line.constraint): line.hashes for line in remote if line.hashes}
        needing = [line.text for line in remote if line.needs_hashes and not line.constraint]
        self.limits = replace(
            self.limits,
            constraints=tuple(
                str(line) for line in applicable(self.limits.constraints, self.markers) if self._is_remote(line)
            ),
            overrides=tuple(
                self._with_origin(line) for line in map(Requirement, self.limits.overrides) if self._is_remote(line)
            ),
            hashes=tuple(Hashes(name, tuple(sorted(hashes))) for (name, _), hashes in sorted(last.items())),
            need_hashes=tuple(sorted([*self.requirements, *frameworks] if all_need_hashes else needing)),
        )

    def _is_remote(self, requirement: Requirement) -> bool:
        return canonicalize_name(requirement.name) not in self.locals

    @cached_property
    def _shared_origins(self) -> dict[str, Origin]:
        """The sources that hold whoever asks for the package, since uv locks a workspace as a whole."""
        found: dict[str, Origin] = {}
        root, members = self.home.root, self.home.members
        for project in [root, *members.values(), self.home] if self.has_project else []:
            with_source = project.declared & {*project.uv.sources, *root.uv.sources}
            for name in filter(self._heeds_sources, with_source - members.keys()):
                found.update((name, origin) for origin in project.origins(name, self.markers))
            if project.name and self._heeds_sources(project.name):
                found[project.name] = Origin(root.file, project.folder)
        return found | self._constrained

    @cached_property
    def unreached(self) -> dict[str, Origin]:
        """The packages that have a source, although nothing on disk asks for them in this cell."""
        reached = {*self.origins, *self.locals, *self._given_by_url}
        return {name: origin for name, origin in self._shared_origins.items() if name not in reached}
