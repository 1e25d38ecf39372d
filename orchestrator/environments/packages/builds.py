"""Builds wheels from source: the project's, and those under resolve.build.

Build requirements are resolved and fetched on this machine, so that no index login ever enters a container.
"""

import json
import re
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

from packaging.requirements import InvalidRequirement
from packaging.version import Version

from orchestrator.environments import pythons
from orchestrator.environments.entries import Entry
from orchestrator.environments.packages.rebuilds import (
    UNREAD,
    LastBuild,
    digests_in,
    files_to_watch,
    kept_objects,
    unread_files,
)
from orchestrator.environments.packages.store import FileSet
from orchestrator.environments.packages.toolchains import HostToolchain, ToolCall, Toolchain, ToolFailed
from orchestrator.environments.sources.folder import BuildSource
from orchestrator.errors import CellError, UsageError
from orchestrator.resolve.limits import Limits
from orchestrator.resolve.listing import Listing
from orchestrator.resolve.lock import Package
from orchestrator.resolve.projects import Metadata, applicable, wheel_metadata
from orchestrator.resolve.request import Request
from orchestrator.resolve.solver import solve
from orchestrator.resolve.sources import Sources
from orchestrator.resolve.target import Target
from orchestrator.spec.model import Resolve
from orchestrator.spec.versions import parse_version
from orchestrator.support.cache import Cache
from orchestrator.support.files import digest_of, read_json, remove, remove_tree, write_json
from orchestrator.support.once import Once
from orchestrator.support.text import last_lines

BUILD_TOOLS_KEPT_SECONDS = 7 * 86400
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx")
_LEGACY = {"requires": ["setuptools>=40.8.0"], "build-backend": "setuptools.build_meta:__legacy__"}


@dataclass(frozen=True)
class BuildTrace:
    """What a build on this machine did with the files that it was given."""

    read: frozenset[str]  # not those that it first wrote itself, such as a module with the version
    ran: frozenset[str]
    started_program: bool  # it was stopped there, since what another program reads cannot be seen
    failed: bool = False


class Builder:
    """Builds each wheel once for its source, its Python and the frameworks that it is compiled against."""

    def __init__(self, cache: Cache, listing: Listing, unpacked: Callable[[Package, Request], FileSet]) -> None:
        self.cache, self.listing, self.unpacked = cache, listing, unpacked
        self._once = Once()

    @property
    def host(self) -> HostToolchain:
        return self._once("host", self._describe_host)

    def _describe_host(self) -> HostToolchain:
        facts = pythons.describe(sys.executable)
        assert facts is not None
        return HostToolchain(self.cache, facts)

    def metadata_request(self, sources: Sources) -> Request:
        return Request(Target.observed(self.host.facts, existing=False), sources, ())

    def trace(self, source: BuildSource, request: Request, *, metadata_only: bool) -> BuildTrace:
        """Builds on this machine, only to learn which files the build reads."""
        with self.cache.scratch() as scratch:
            log, out = scratch / "trace", scratch / "out"
            log.touch()
            with suppress(CellError):  # the real build will report it
                self._call(source, _without_cutoff(request), self.host, out, metadata_only=metadata_only, trace=log)
            events = [json.loads(line) for line in log.read_text().splitlines()]
            started_program = any(kind == "program" for kind, _ in events)
            first_uses = {path: kind for kind, path in reversed(events)}
            return BuildTrace(
                read=frozenset(path for path, kind in first_uses.items() if kind in ("read", "ran")),
                ran=frozenset(path for kind, path in events if kind == "ran"),
                started_program=started_program,
                failed=not (started_program or _holds_result(out)),
            )

    def metadata(self, source: BuildSource, sources: Sources) -> Metadata:
        request = self.metadata_request(sources)
        build = partial(self._call, source, request, self.host, metadata_only=True)
        out = self._last_or_cached(source, ("metadata", self.host.identity), ("metadata", source.key), build)
        found = next(out.glob("*.dist-info/METADATA"), None)
        return Metadata.parse(found.read_text("utf-8", "replace")) if found else wheel_metadata(_wheel_in(out))

    def project_wheel(
        self, source: BuildSource, request: Request, pins: Mapping[str, str], toolchain: Callable[[], Toolchain]
    ) -> Path:
        """Returns the project's wheel.

        It is built once on this machine if that gives a pure wheel, and else with the cell's Python and frameworks.
        """
        request = _without_cutoff(request)
        failure: CellError | None = None
        try:
            wheel = self._own_wheel(source, request, {}, self.host)
            if is_pure(wheel):
                return wheel
        except CellError as error:
            failure = error
        try:
            own = toolchain()
        except CellError as error:
            raise failure or error from None
        version = wheel_metadata(wheel).version if not failure else None
        return self._own_wheel(source, request, pins, own, version)

    def _own_wheel(
        self,
        source: BuildSource,
        request: Request,
        pins: Mapping[str, str],
        toolchain: Toolchain,
        version: str | None = None,
    ) -> Path:
        """Builds a local package's wheel. A folder is built again and again, so it keeps its compiled objects."""
        if not source.circumstances:
            return self.wheel(source.key, lambda _: source, request, pins, toolchain, version)
        tools = toolchain.identity, sorted(pins.items())

        def build(out: Path) -> None:
            place = digest_of("objects", source.folder, tools)
            with kept_objects(self.cache, place, out) as objects:
                self._call(
                    source, _pinned(request, pins), toolchain, out, version=version, place=place, objects=objects
                )

        return _wheel_in(self._last_or_cached(source, ("wheel", tools, version), ("wheel", source.key, *tools), build))

    def wheel(
        self,
        key: str,
        fetch: Callable[[Path], BuildSource],
        request: Request,
        pins: Mapping[str, str],
        toolchain: Toolchain,
        version: str | None = None,
    ) -> Path:
        """Builds a wheel, unless the cache has it.

        `fetch` gets a scratch folder. `pins` are the cell's frameworks, which an extension is compiled against.
        """

        def build(out: Path) -> None:
            with self.cache.scratch() as scratch:
                self._call(fetch(scratch), _pinned(request, pins), toolchain, out, version=version)

        return _wheel_in(self._cached(("wheel", key, toolchain.identity, sorted(pins.items())), build))

    def _last_or_cached(
        self, source: BuildSource, conditions: object, inputs: tuple[object, ...], make: Callable[[Path], None]
    ) -> Path:
        """Returns the folder's last build if that never opened what has changed since, or else that for `inputs`."""

        def find() -> Path:
            last = LastBuild(self.cache, source, conditions)
            if key := last.key_if_current():
                with self.cache.exclusive(key):
                    if self._is_intact(folder := self.cache.entry("builds", key)):
                        return folder
            folder = self._cached(inputs, make)
            last.remember(digest_of(inputs), folder)
            return folder

        return self._once(("last", digest_of(inputs)), find) if source.circumstances else self._cached(inputs, make)

    def _is_intact(self, folder: Path) -> bool:
        """Whether the cache holds this build whole. A damaged one is removed."""
        known = self.cache.read_record(folder)
        if known is not None and known != digests_in(folder):
            self.cache.discard(folder)
            return False
        return known is not None

    def _cached(self, inputs: tuple[object, ...], make: Callable[[Path], None]) -> Path:
        key = digest_of(inputs)
        folder = self.cache.entry("builds", key)

        def ensure() -> Path:
            with self.cache.exclusive(key):
                if not self._is_intact(folder):
                    remove(folder)
                    with self.cache.scratch() as scratch:
                        make(scratch / "out")
                        (scratch / "out").rename(folder)
                    if _holds_result(folder):
                        self.cache.write_record(folder, digests_in(folder))
            return folder

        return self._once(key, ensure)

    def _call(
        self,
        source: BuildSource,
        request: Request,
        toolchain: Toolchain,
        out: Path,
        *,
        metadata_only: bool = False,
        version: str | None = None,
        trace: Path | None = None,
        place: str = "",
        objects: Sequence[Entry] = (),
    ) -> None:
        system = {**_LEGACY, **source.pyproject.get("build-system", {})}
        env = dict(source.version_variables)
        if version:  # an image may have no git
            env.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", version)
        order = {
            "backend": system["build-backend"],
            "backend_path": system.get("backend-path", []),
            "subfolder": source.subfolder,
            "metadata_only": metadata_only,
            "trace": str(trace or ""),
            "env": env,
            "keeps_objects": bool(place),
        }
        compiles = any(entry.path.endswith(_COMPILED) for entry in source.entries)
        requires = list(system["requires"])
        with self.cache.scratch() as scratch:
            files = source.laid_out(scratch, on_this_machine=isinstance(toolchain, HostToolchain))
            watched = files_to_watch(files, source.subfolder) if source.circumstances else []
            unread = set(watched)
            files.append(Entry(".mlmatrix-generated", json.dumps(sorted(source.generated)).encode()))
            files.append(Entry(".mlmatrix-watched", json.dumps(watched).encode()))
            for ask in (True, False):
                packages = self._build_tools(source, requires, request, toolchain)
                argument = json.dumps({**order, "ask": ask})
                call = ToolCall("build_project", argument, files, packages, compiles, source.calls_git, objects, place)
                self._run(source, call, toolchain, out)
                unread &= unread_files(out, watched)
                if not (out / "requires.json").exists():
                    write_json(out / UNREAD, sorted(unread))
                    return
                requires += read_json(out / "requires.json")
                shutil.rmtree(out)

    def _run(self, source: BuildSource, call: ToolCall, toolchain: Toolchain, out: Path) -> None:
        try:
            toolchain.run(call, out)
        except ToolFailed as failure:
            if not call.needs_compiler and re.search(r"\b(gcc|cc|g\+\+|c\+\+)\b", str(failure)):
                remove_tree(out)
                return self._run(source, replace(call, needs_compiler=True), toolchain, out)
            lines = [line for line in str(failure).splitlines() if not re.match(r'  File "|    \S|\s+[~^]+$', line)]
            text = last_lines("\n".join(lines))
            detail = f"{source.folder.name} does not build with Python {toolchain.facts['python']}:\n{text}"
            if missed := source.left_out_in(text):
                detail += f"\nThe build was not given {missed}. If it needs that, name it under files.include."
            raise CellError("install", detail) from None
        return None

    def _build_tools(
        self, source: BuildSource, requires: list[str], request: Request, toolchain: Toolchain
    ) -> list[Entry]:
        target = Target.observed(toolchain.facts, existing=False)
        try:
            lines = tuple(map(str, applicable(requires, target.markers)))
        except InvalidRequirement as error:
            raise UsageError(f"{source.folder / 'pyproject.toml'}: a build requirement is not valid: {error}") from None
        dates = request.options.model_dump(include={"exclude_newer", "exclude_newer_package"})
        request = Request(
            target,
            request.sources,
            lines,
            request.constraints,
            options=Resolve().model_copy(update=dates),
            torch_for=request.torch_for,
            preset_index=request.preset_index,
            toolkit=request.toolkit,
            limits=Limits(constraints=source.build_constraints),
        )
        packages = self._resolved(request) if lines else []
        return [entry for package in packages for entry in self.unpacked(package, request).entries]

    def _resolved(self, request: Request) -> list[Package]:
        """Resolves the build requirements.

        The result is cached for a week, so that a change to the project's source needs no index.
        """
        places = [index.url for index in request.sources.indexes]
        entry = self.cache.entry("builds", digest_of(request.digest, astuple(request.target), places))
        known = self.cache.read_record(entry)
        if known and time.time() - known["time"] < BUILD_TOOLS_KEPT_SECONDS:
            return [Package(*fields) for fields in known["packages"]]
        lock = solve(request, self.listing)
        if lock.infeasible and request.constraints:  # such as building with numpy 2 to run with numpy 1
            lock = solve(replace(request, constraints=()), self.listing)
        if lock.infeasible:
            raise CellError("install", f"the build requirements cannot be installed: {lock.infeasible}")
        self.cache.write_record(entry, {"time": time.time(), "packages": list(map(astuple, lock.packages))})
        return list(lock.packages)


def with_locked_version(package: Package, wheel: Path, build_on_this_machine: Callable[[], Path]) -> Path:
    """Returns a commit's wheel. In an image without git, some build tools make up a version such as 0.0.1."""
    if _has_release_of(package, wheel):
        return wheel
    with suppress(CellError):
        second = build_on_this_machine()
        if not _has_release_of(package, second):  # the image is not to blame: the version may be today's date
            return wheel
        if is_pure(second):
            return second
    raise CellError(
        "install",
        f"the commit of {package.name} builds version {wheel_metadata(wheel).version}, and not the locked "
        f"{package.version}. If its build asks git for the version, add git to image.apt.",
    )


def _has_release_of(package: Package, wheel: Path) -> bool:
    built = parse_version(wheel_metadata(wheel).version or "")
    return built is not None and built.release == Version(package.version).release


def _pinned(request: Request, pins: Mapping[str, str]) -> Request:
    return replace(request, constraints=tuple(f"{name}=={pinned}" for name, pinned in pins.items()))


def _without_cutoff(request: Request) -> Request:
    """Drops the spec's `resolve` options.

    A cutoff date for the dependencies does not hold for the project's own build tools.
    """
    return replace(request, options=Resolve())


def _holds_result(folder: Path) -> bool:
    return any(folder.glob("*.whl")) or any(folder.glob("*.dist-info/METADATA"))


def is_pure(wheel: Path) -> bool:
    return bool(re.search(r"-(py2\.)?py3-none-any\.whl$", wheel.name))


def _wheel_in(folder: Path) -> Path:
    wheel = next(folder.glob("*.whl"), None)
    if wheel is None:
        raise CellError("install", "the build back end ended without an error, and without a wheel.")
    return wheel
