"""Everything that decides a cell's lock, gathered from the spec, the project and the files that they name."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.errors import CellError, SpecError
from orchestrator.resolve.device import Device, device_builds, device_of
from orchestrator.resolve.dist import Dist, is_source_folder, read_dist
from orchestrator.resolve.limits import Limits
from orchestrator.resolve.needs import Needs
from orchestrator.resolve.project_choice import ProjectChoice, ProjectChooser
from orchestrator.resolve.projects import Describe, Local, Metadata, read_metadata
from orchestrator.resolve.requirements import BadRequirement, Line, Requirements, canonical_requirement
from orchestrator.resolve.sources import Index, Sources, location, user_sources
from orchestrator.resolve.target import Target
from orchestrator.resolve.unreleased import with_unreleased
from orchestrator.resolve.workspaces import Origin, Project, Projects, advice_to_use_published, name_in
from orchestrator.spec.builds import pytorch_packages, table
from orchestrator.spec.frameworks import Framework
from orchestrator.spec.load import Spec
from orchestrator.spec.model import Resolve
from orchestrator.spec.references import strings_in
from orchestrator.spec.settings import Settings
from orchestrator.spec.toolkits import TOOLKITS
from orchestrator.spec.versions import parse_specifier, parse_version
from orchestrator.support.files import digest_of
from orchestrator.support.once import Once
from orchestrator.support.text import without_logins

PYTORCH_INDEX = "pytorch"  # the name of PyTorch's own indexes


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
    project_extras: tuple[str, ...] = ()
    release: str = ""  # the requirement that a rule gives as the project. `project` is then empty
    has_other_project: bool = False  # whether a rule has replaced the project under test, with another or with none
    dist: Dist | None = None  # the release's files, where the project is one of them
    torch_for: str = "cpu"  # the accelerator whose build of torch is wanted
    preset_index: Index | None = None  # the address of torch's builds, with {build} in place of a label such as cu126
    toolkit: str = ""  # the version of CUDA or ROCm that the builds must be for
    device: Device = field(default_factory=Device)
    device_builds: Mapping[str, str] = field(default_factory=dict)  # for what is under on-device and is no axis
    torch_label: str = ""  # of the torch that was locked, whose index has what goes with it
    build_python: str | None = None  # the cell's Python on this machine, for reading the metadata of sdists
    identity: tuple[object, ...] = ()  # what else decides the lock, free of this machine's paths and logins
    limits: Limits = field(default_factory=Limits)
    unreached: Mapping[str, Origin] = field(default_factory=dict)  # sources that the cell does not follow

    without_limits: bool = False  # for a matrix.lock whose digests leave the limits out
    as_spelt: bool = False  # for a matrix.lock whose digests are of the requirements' own spelling

    @cached_property
    def digest(self) -> str:
        """A digest of the input. It is the same on any machine, with any mirror, and for a folder as for its wheel."""
        requirements = dict.fromkeys([*self.requirements, *self.device_builds.values()])
        lines: list[Iterable[str]] = [requirements, self.constraints]
        pythons = [(local.metadata.name, local.metadata.requires_python) for local in self.locals]
        if not self.as_spelt:
            lines = [set(map(canonical_requirement, listed)) for listed in lines]
            pythons = [(name, str(parse_specifier(text) or "")) for name, text in pythons]
        return digest_of(
            [sorted(map(without_logins, listed)) for listed in lines],
            [
                (framework.distribution, framework.extras, framework.wanted.pick, framework.wanted.specifier)
                for framework in self.frameworks
            ],
            without_logins(self.options.model_dump_json(exclude_defaults=True)),
            pythons,
            [self.prereleases, self.torch_for, self.target.installed, self.identity],
            *([] if self.without_limits or self.limits == Limits() else [self.limits.digest]),
            *([self.toolkit] if self.toolkit else []),
        )[:16]

    @property
    def project_name(self) -> str:
        """The name of the cell's project, whether that is on disk or a release."""
        return self.project or name_in(self.release)

    def cutoff(self, package: str) -> str | None:
        cutoff = self.options.exclude_newer_package.get(package) or self.options.exclude_newer
        return None if cutoff == "false" else cutoff


class Requests:
    """Makes the requests of one spec. `project` is the value of --project, which is relative to the current folder."""

    def __init__(
        self, spec: Spec, describe: Describe, find_python: Callable[[str], str | None], project: str | None = None
    ) -> None:
        self.spec, self.describe, self.find_python, self.project = spec, describe, find_python, project
        self._once, self._projects = Once(), Projects()
        self.chooser = ProjectChooser(spec, project, self._projects)

    def make(self, settings: Settings, target: Target) -> Request:
        sources = self.sources(settings, lines := self.read_lines(settings))
        needs = self._needs(settings, target, sources)
        self._check_frameworks(settings, needs)
        choice = self.chooser.of(settings)
        self._check_other_project(settings, choice, needs, target)
        locals_ = [local for name, local in needs.locals.items() if name not in needs.virtual]
        options = _options(settings.keys.resolve, needs)

        torch_for, keys = settings.torch_build
        index = Index(self.address(keys.index), torch_for) if keys.index else None
        if index and "{build}" not in index.url:
            sources = replace(sources, pinned={**dict.fromkeys(pytorch_packages(), index), **sources.pinned})
        own_indexes = {
            name: origin for name, origin in needs.origins.items() if origin.index and name not in sources.pinned
        }
        sources = _with_project_indexes(sources, {**needs.build_origins, **own_indexes}, settings)
        has_own_indexes = torch_for in ("cpu", *TOOLKITS) and target.os == "linux"
        if has_own_indexes and not (keys.given("index") or sources.is_mirror or "torch" in own_indexes):
            index = Index(table()["pytorch"]["index"], PYTORCH_INDEX)
        request = Request(
            target=target,
            sources=sources,
            requirements=tuple(dict.fromkeys(needs.requirements)),
            constraints=tuple(needs.constraints),
            frameworks=settings.frameworks,
            options=options,
            prereleases="--pre" in lines.options,
            locals=tuple(locals_),
            project=locals_[0].metadata.name if choice.path else "",
            project_extras=choice.extras,
            release=choice.release,
            has_other_project=choice.is_other,
            dist=self.dist(settings),
            torch_for=torch_for,
            preset_index=index if index and "{build}" in index.url else None,
            toolkit=settings.toolkit,
            device=device_of(settings, target),
            device_builds=device_builds(settings),
            build_python=self.find_python(target.short_name) if options.build else None,
            identity=(
                settings.cell.python,
                lines.portable_options,
                without_logins(keys.index) if keys.index else keys.given("index") or torch_for not in ("cpu", "rocm"),
                *(f"{name} {origin.typed}" for name, origin in sorted(own_indexes.items())),
                *([f"a release of {name_in(choice.release)}"] if choice.release else []),
            ),
            limits=needs.limits,
            unreached={name: origin for name, origin in needs.unreached.items() if name not in sources.pinned},
        )
        return with_unreleased(request, self)

    def address(self, index: str) -> str:
        return location(index, self.spec.folder).replace("%7Bbuild%7D", "{build}")

    def _needs(self, settings: Settings, target: Target, sources: Sources) -> Needs:
        """Returns what a cell needs, which is gathered once for all the cells that ask the same."""
        keys, choice = settings.keys, self.chooser.of(settings)
        axes = [framework.distribution for framework in settings.frameworks]
        names = sorted({*axes, *map(name_in, device_builds(settings).values())})

        def metadata(path: Path) -> Metadata:
            return self._once(path, lambda: read_metadata(path, self.describe, sources))

        def gather() -> Needs:
            # Today's sources and workspace do not hold for a built package that a rule names.
            has_project = bool(choice.path and is_source_folder(choice.path)) if choice.is_other else not choice.is_off
            options, dist, line = keys.resolve, self.dist(settings), None
            if choice.path:
                line = Line(path=dist.file_for(target) if dist else choice.path, extras=choice.extras)
            elif choice.release:
                published = [*options.no_sources_package, name_in(choice.release)]
                options, line = options.model_copy(update={"no_sources_package": published}), Line(choice.release)
            needs = Needs(self._projects, metadata, self._home(settings), has_project, options, target.markers)
            return needs.gather(line, self.read_lines(settings), names)

        asked = (settings.project_key, *map(tuple, (keys.requirements, keys.constraints, names)))
        return self._once((asked, target, keys.resolve.model_dump_json()), gather)

    def _check_frameworks(self, settings: Settings, needs: Needs) -> None:
        for framework in settings.frameworks:
            name = framework.distribution
            if (origin := needs.origins.get(name)) and not origin.index:
                advice = advice_to_use_published(name)
                message = f"{origin.file} takes {name} from {origin}, so its releases cannot be an axis. {advice}"
            elif name in needs.locals:
                message = f"{name} is also a local package. Set project: false to test its releases."
            else:
                continue
            raise SpecError([self.spec.document.describe(("frameworks", framework.axis), message)])

    def _check_other_project(self, settings: Settings, choice: ProjectChoice, needs: Needs, target: Target) -> None:
        """Raises where a package of the same name would be tested in place of a rule's project."""
        if not choice.is_other or choice.is_off:
            return
        name = name_in(choice.release) or next(iter(needs.locals))
        if choice.release and name in needs.locals:
            message = (
                f"cell {settings.cell.id} also gets {name} from {needs.locals[name].path}, through `requirements`. "
                "Move that requirement into a rule for the other cells."
            )
            raise SpecError([self.spec.document.describe(settings.place_of_project, message)])
        version = (target.installed or {}).get(name)
        if version and not (choice.release and is_met_by(choice.release, version)):
            raise CellError(
                "mismatch",
                f"the environment has its own {name} {version}, which would be tested in place of "
                f"{without_logins(settings.rule_project)}. Use one that lacks {name}, or name that version.",
            )

    def _home(self, settings: Settings) -> Project:
        """The project's folder. Where a wheel is under test, that is the folder which the spec names or lies in."""

        def find() -> Project:
            folders = filter(None, [self.chooser.of(settings).path, self.chooser.named_path(settings)])
            return self._projects.at(next(filter(is_source_folder, folders), self.spec.folder))

        return self._once(("home", settings.project_key), find)

    def _problem(self, keys: tuple[str, ...], text: str, error: Exception) -> SpecError:
        document = self.spec.document
        places = [(place, typed) for place, typed in strings_in(document.data) if set(keys) & set(place)]
        place = next((place for place, typed in places if typed == text), keys[:1])
        return SpecError([document.describe(place, str(error))])

    def dist(self, settings: Settings) -> Dist | None:
        path = self.chooser.of(settings).path
        return self._once(("dist", path), lambda: read_dist(path)) if path else None

    def read_lines(self, settings: Settings) -> Requirements:
        key = ("lines", settings.project_key, tuple(settings.keys.requirements), tuple(settings.keys.constraints))
        return self._once(key, lambda: self._read_lines(settings))

    def _read_lines(self, settings: Settings) -> Requirements:
        folder = self.spec.folder
        has_own = (folder / "pyproject.toml").is_file()
        lines = Requirements(folder, group_home=folder if has_own else self._home(settings).folder)
        for key, texts in (("requirements", settings.keys.requirements), ("constraints", settings.keys.constraints)):
            for text in texts:
                try:
                    lines.add(text, constraint=key == "constraints")
                except (BadRequirement, ValueError) as error:
                    raise self._problem((key,), text, error) from None
        return lines

    def sources(self, settings: Settings, lines: Requirements) -> Sources:
        keys, folder, options = settings.keys.resolve, self.spec.folder, lines.options
        roots = (self._projects.at(folder).root.folder, self._home(settings).root.folder)
        sources = self._once(roots, lambda: user_sources(roots))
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


def is_met_by(release: str, version: str) -> bool:
    """Whether a version proves that a package is this release. None does so for a URL."""
    requirement = Requirement(release)
    return not requirement.url and bool(parse_version(version)) and requirement.specifier.contains(version, True)


def _options(typed: Resolve, needs: Needs) -> Resolve:
    """The keys under `resolve`, less those that `needs` has acted on. A source that needs a build allows it."""
    from_source = [name for name, origin in needs.origins.items() if origin.url and ".whl" not in origin.url]
    return typed.model_copy(
        update={
            "build": [*typed.build, *sorted(set(from_source) - set(typed.build))],
            "omit": [*typed.omit, *sorted(needs.virtual)],
            "no_sources": False,
            "no_sources_package": [],
            "ignore_uv": [],
        }
    )


def _with_project_indexes(sources: Sources, origins: Mapping[str, Origin], settings: Settings) -> Sources:
    """Adds the project's own indexes. One of the same name under resolve.indexes stands in, as a mirror would."""
    mirrors = {index.name: index for index in (*reversed(sources.extras), *sources.pinned.values())}
    given = settings.keys.resolve.indexes
    pins = {
        name: mirrors[index.name] if given.get(str(index.name)) else index
        for name, origin in origins.items()
        if (index := origin.index)
    }
    return replace(sources, pinned={**pins, **sources.pinned})
