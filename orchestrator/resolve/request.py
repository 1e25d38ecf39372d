"""Everything that decides a cell's lock, gathered from the spec, the project and the files that they name."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.errors import SpecError, UsageError
from orchestrator.resolve.projects import Describe, Local, applicable, is_installable, read_metadata
from orchestrator.resolve.requirements import BadRequirement, Requirements, parse_local
from orchestrator.resolve.sources import Index, Sources, location, user_sources
from orchestrator.resolve.target import Target
from orchestrator.spec.load import Spec
from orchestrator.spec.model import Resolve
from orchestrator.spec.presets import PYTORCH_PACKAGES, build_of
from orchestrator.spec.references import strings_in
from orchestrator.spec.settings import Framework, Settings
from orchestrator.spec.versions import parse_specifier
from orchestrator.support.files import digest_of
from orchestrator.support.once import Once
from orchestrator.support.text import suggestion, without_logins


@dataclass(frozen=True)
class Request:
    """What uv is asked for one cell."""

    target: Target
    sources: Sources
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    frameworks: tuple[Framework, ...] = ()
    options: Resolve = field(default_factory=Resolve)
    prereleases: bool = False
    locals: tuple[Local, ...] = ()
    project: str = ""  # the name of the one among `locals` that is under test
    torch_for: str = "cpu"  # the accelerator whose build of torch is wanted
    preset_index: str | None = None  # PyTorch's own, for use where the user has no other source of its builds
    build_python: str | None = None  # the cell's Python on this machine, for reading the metadata of sdists
    identity: tuple[object, ...] = ()  # what else decides the lock, free of this machine's paths and logins

    as_spelt: bool = False  # for a matrix.lock whose digests are of the requirements' own spelling

    @cached_property
    def digest(self) -> str:
        """Equal for equal input: on any machine, with any mirror, and for a project's folder as for its wheel."""
        lines: list[Iterable[str]] = [self.requirements, self.constraints]
        pythons = [(local.metadata.name, local.metadata.requires_python) for local in self.locals]
        if not self.as_spelt:
            lines = [set(map(_one_spelling, each)) for each in lines]
            pythons = [(name, str(parse_specifier(text) or "")) for name, text in pythons]
        return digest_of(
            [sorted(map(without_logins, each)) for each in lines],
            [(each.distribution, each.extras, each.wanted.pick, each.wanted.specifier) for each in self.frameworks],
            without_logins(self.options.model_dump_json(exclude_defaults=True)),
            pythons,
            [self.prereleases, self.torch_for, self.target.installed, self.identity],
        )[:16]

    def cutoff(self, package: str) -> str | None:
        cutoff = self.options.exclude_newer_package.get(package) or self.options.exclude_newer
        return None if cutoff == "false" else cutoff


def _one_spelling(line: str) -> str:
    """Build back ends respell a project's requirements, as PyYAML to pyyaml."""
    requirement = Requirement(line)
    requirement.name = canonicalize_name(requirement.name)
    requirement.extras = set(map(canonicalize_name, requirement.extras))
    requirement.specifier = SpecifierSet(",".join(map(_as_range, requirement.specifier)).lower())
    return str(requirement)


def _as_range(clause: Specifier) -> str:
    """~=1.2.3 as Poetry writes it into a wheel: >=1.2.3,<1.3.0."""
    if clause.operator != "~=":
        return str(clause)
    *fixed, raised, _ = Version(clause.version).release
    return f">={clause.version},<{'.'.join(map(str, [*fixed, raised + 1, 0]))}"


class Requests:
    """Makes the requests of one spec. `project` is the value of --project, which is relative to the current folder."""

    def __init__(
        self, spec: Spec, describe: Describe, find_python: Callable[[str], str | None], project: str | None = None
    ) -> None:
        self.spec, self.describe, self.find_python, self.project = spec, describe, find_python, project
        self._once = Once()

    @cached_property
    def user_sources(self) -> Sources:
        return user_sources(self.spec.folder)

    def make(self, settings: Settings, target: Target) -> Request:
        project = self._project(settings)
        lines = self.read_lines(settings)
        sources = self.sources(settings, lines)
        paths = [*filter(None, [project]), *lines.locals]
        locals_, requirements = _with_locals(
            [(self._local(path, sources), extras) for path, extras in paths], lines.requirements, target
        )
        for framework in settings.frameworks:
            if framework.distribution in locals_:
                message = f"{framework.distribution} is also a local package. Set project: false to test its releases."
                raise SpecError([self.spec.document.describe(("frameworks", framework.axis), message)])
        requirements += _device_builds(settings)

        torch_for, index, named = settings.torch_build
        if index and named:
            pins = dict.fromkeys(PYTORCH_PACKAGES, Index(location(index, self.spec.folder), torch_for))
            sources = replace(sources, pinned={**pins, **sources.pinned})
        return Request(
            target=target,
            sources=sources,
            requirements=tuple(dict.fromkeys(requirements)),
            constraints=tuple(map(str, applicable(lines.constraints, target.markers))),
            frameworks=settings.frameworks,
            options=settings.keys.resolve,
            prereleases="--pre" in lines.options,
            locals=tuple(locals_.values()),
            project=next(iter(locals_)) if project else "",
            torch_for=torch_for,
            preset_index=index if not named and target.os == "linux" and not sources.is_mirror else None,
            build_python=self.find_python(target.minor) if settings.keys.resolve.build else None,
            identity=(
                settings.cell.python,
                lines.typed_options,
                without_logins(index or "") if named else index is None,
            ),
        )

    def _problem(self, keys: tuple[str, ...], text: str, error: Exception) -> SpecError:
        document = self.spec.document
        places = [(place, typed) for place, typed in strings_in(document.data) if set(keys) & set(place)]
        place = next((place for place, typed in places if typed == text), keys[:1])
        return SpecError([document.describe(place, str(error))])

    def _project(self, settings: Settings) -> tuple[Path, tuple[str, ...]] | None:
        text = self.project or settings.root.project
        if not text or text.lower() == "true":
            return (self.spec.folder, ()) if is_installable(self.spec.folder) else None
        if text.lower() in ("false", "no", "off"):
            return None
        try:
            path, extras = parse_local(text, Path.cwd() if self.project else self.spec.folder)
        except BadRequirement as error:
            raise (
                UsageError(f"--project: {error}") if self.project else self._problem(("project",), text, error)
            ) from None
        if self.project and not extras:  # a wheel in place of the folder keeps the spec's extras
            extras = tuple(
                filter(None, (settings.root.project or "").partition("[")[2].rstrip("] ").replace(" ", "").split(","))
            )
        return path, tuple(map(canonicalize_name, extras))

    def read_lines(self, settings: Settings) -> Requirements:
        project = self._project(settings)
        folder = self.spec.folder
        has_own = (folder / "pyproject.toml").is_file()
        lines = Requirements(group_home=project[0] if project and project[0].is_dir() and not has_own else folder)
        for key, texts in (("requirements", settings.keys.requirements), ("constraints", settings.keys.constraints)):
            for text in texts:
                try:
                    lines.add(text, folder, constraint=key == "constraints")
                except (BadRequirement, ValueError) as error:
                    raise self._problem((key,), text, error) from None
        return lines

    def _local(self, path: Path, sources: Sources) -> Local:
        return self._once(path, lambda: Local(path, read_metadata(path, self.describe, sources)))

    def sources(self, settings: Settings, lines: Requirements) -> Sources:
        keys, folder, options = settings.keys.resolve, self.spec.folder, lines.options
        sources = self.user_sources
        if defaults := [location(keys.index, folder)] if keys.index else options.get("--index-url"):
            default = Index(defaults[-1], "default")
            sources = Sources(default, transport=sources.transport, certificates=sources.certificates)
        extras = [Index(url) for url in options.get("--extra-index-url", [])]
        pinned: dict[str, Index] = {}
        for name, entry in keys.indexes.items():
            if entry:
                index = Index(location(entry.url, folder), name)
                pinned.update(dict.fromkeys(entry.packages, index))
                if not entry.packages:
                    extras.append(index)
        transport: Mapping[str, object] = sources.transport
        if hosts := options.get("--trusted-host"):
            transport = {
                **transport,
                "allow-insecure-host": [*sources.transport.get("allow-insecure-host", []), *hosts],
            }
        return replace(
            sources,
            extras=(*extras, *sources.extras),
            find_links=(
                *(location(link, folder) for link in keys.find_links),
                *options.get("--find-links", []),
                *sources.find_links,
            ),
            no_index=sources.no_index or "--no-index" in options,
            best_match=sources.best_match or "--extra-index-url" in options,
            pinned=pinned,
            transport=transport,
        )


def _device_builds(settings: Settings) -> list[str]:
    """For the frameworks under `on-device` that are no axis."""
    cell, axes = settings.cell, {framework.distribution for framework in settings.frameworks}
    if cell.accelerator == "cpu" or settings.is_existing:
        return []
    return [build_of(name, cell.accelerator, cell.os, cell.arch) for name in settings.on_device if name not in axes]


def _with_locals(
    named: list[tuple[Local, tuple[str, ...]]], lines: list[str], target: Target
) -> tuple[dict[str, Local], list[str]]:
    """The local packages by name, and the requirements with theirs added. None of them is looked for on an index."""
    locals_: dict[str, Local] = {}
    pending = applicable(lines, target.markers)
    for local, extras in named:
        locals_.setdefault(local.metadata.name, local)
        if unknown := min(set(extras) - local.metadata.extras, default=None):
            advice = suggestion(unknown, local.metadata.extras)
            raise UsageError(f'{local.metadata.name} has no extra "{unknown}".{advice}')
        pending.append(Requirement(f"{local.metadata.name}[{','.join(extras)}]"))
    requirements: dict[str, None] = {}
    while pending:
        requirement = pending.pop(0)
        if str(requirement) not in requirements and (found := locals_.get(canonicalize_name(requirement.name))):
            pending += applicable(found.metadata.requires, target.markers, requirement.extras)
        requirements[str(requirement)] = None
    return locals_, [line for line in requirements if canonicalize_name(Requirement(line).name) not in locals_]
