"""Builds wheels from source: the project's, and those under resolve.build.

Build requirements are resolved and fetched on this machine, so that no index login ever enters a container.
"""

import json
import re
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement

from orchestrator.environments import pythons
from orchestrator.environments.entries import Entry, under
from orchestrator.environments.sourcetree import SourceTree, git
from orchestrator.environments.store import Tree
from orchestrator.environments.workshops import HostWorkshop, ToolCall, ToolFailed, Workshop
from orchestrator.errors import CellError, UsageError
from orchestrator.resolve.listing import Listing
from orchestrator.resolve.lock import Package
from orchestrator.resolve.projects import Metadata, applicable, pyproject_of, wheel_metadata
from orchestrator.resolve.request import Request
from orchestrator.resolve.solver import solve
from orchestrator.resolve.sources import Sources
from orchestrator.resolve.target import Target
from orchestrator.spec.model import Resolve
from orchestrator.support.cache import Cache
from orchestrator.support.files import digest_of, read_json, remove_tree, write_json
from orchestrator.support.once import Once
from orchestrator.support.text import last_lines

BUILD_TOOLS_KEPT_SECONDS = 7 * 86400
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx")
_LEGACY = {"requires": ["setuptools>=40.8.0"], "build-backend": "setuptools.build_meta:__legacy__"}


@dataclass(frozen=True)
class Source:
    """A folder to build. Builds work on a copy, so they leave nothing in it and pick up no stale output."""

    folder: Path
    tree: SourceTree
    key: str

    @classmethod
    def of_project(cls, folder: Path, tree: SourceTree) -> "Source":
        has_version = "version" in pyproject_of(folder).get("project", {})
        commit = None if has_version else git(folder, "describe", "--always", "--tags", "--long")
        return cls(folder, tree, digest_of(tree.digest, commit))

    def surroundings(self) -> tuple[str, list[Entry]]:
        """The folder's place in its repository, and links to what lies around it, such as .git and ../README.md."""
        top = Path((git(self.folder, "rev-parse", "--show-toplevel") or "").strip() or self.folder)
        if not self.folder.is_relative_to(top):
            top = self.folder
        above = [parent for parent in self.folder.parents if parent.is_relative_to(top)]
        links = [child for parent in above for child in parent.iterdir() if child != self.folder and child not in above]
        if top == self.folder and (top / ".git").exists():
            links.append(top / ".git")
        return str(self.folder.relative_to(top)), [Entry(str(path.relative_to(top)), link=str(path)) for path in links]


class Builder:
    """Builds each wheel once for its source, its Python and the frameworks that it is compiled against."""

    def __init__(self, cache: Cache, listing: Listing, unpacked: Callable[[Package, Request], Tree]) -> None:
        self.cache, self.listing, self.unpacked = cache, listing, unpacked
        self._once = Once()

    @cached_property
    def host(self) -> HostWorkshop:
        facts = pythons.describe(sys.executable)
        assert facts is not None
        return HostWorkshop(self.cache, facts)

    def metadata(self, source: Source, sources: Sources) -> Metadata:
        request = Request(Target.observed(self.host.facts, existing=False), sources, ())
        out = self._cached(
            ("metadata", source.key), lambda out: self._call(source, request, self.host, out, metadata_only=True)
        )
        found = next(out.glob("*.dist-info/METADATA"), None)
        return Metadata.parse(found.read_text("utf-8", "replace")) if found else wheel_metadata(_wheel_in(out))

    def project_wheel(
        self, source: Source, request: Request, pins: Mapping[str, str], workshop: Callable[[], Workshop]
    ) -> Path:
        """Built once on this machine if that gives a pure wheel, and else with the cell's Python and frameworks."""
        request = replace(request, options=Resolve())  # a date for the dependencies is not one for today's project
        failure: CellError | None = None
        try:
            wheel = self.wheel(source.key, lambda _: source, request, {}, self.host)
            if is_pure(wheel):
                return wheel
        except CellError as error:
            failure = error
        try:
            own = workshop()
        except CellError as error:
            raise failure or error from None
        version = wheel_metadata(wheel).version if not failure else None
        return self.wheel(source.key, lambda _: source, request, pins, own, version)

    def wheel(
        self,
        key: str,
        fetch: Callable[[Path], Source],
        request: Request,
        pins: Mapping[str, str],
        workshop: Workshop,
        version: str | None = None,
    ) -> Path:
        """`fetch` gets a scratch folder. `pins` are the cell's frameworks, which an extension is compiled against."""

        def build(out: Path) -> None:
            with self.cache.scratch() as scratch:
                constraints = tuple(f"{name}=={pinned}" for name, pinned in pins.items())
                self._call(fetch(scratch), replace(request, constraints=constraints), workshop, out, version=version)

        return _wheel_in(self._cached(("wheel", key, workshop.identity, sorted(pins.items())), build))

    def _cached(self, inputs: tuple[object, ...], make: Callable[[Path], None]) -> Path:
        key = digest_of(inputs)
        folder = self.cache.folder("builds") / key

        def ensure() -> Path:
            with self.cache.exclusive(key):
                if not (any(folder.glob("*.whl")) or any(folder.glob("*.dist-info/METADATA"))):
                    remove_tree(folder)
                    with self.cache.scratch() as scratch:
                        make(scratch / "out")
                        (scratch / "out").rename(folder)
                folder.touch()
            return folder

        return self._once(key, ensure)

    def _call(
        self,
        source: Source,
        request: Request,
        workshop: Workshop,
        out: Path,
        *,
        metadata_only: bool = False,
        version: str | None = None,
    ) -> None:
        system = {**_LEGACY, **pyproject_of(source.folder).get("build-system", {})}
        subfolder, links = source.surroundings()
        files = list(source.tree.entries) if subfolder == "." else under(subfolder, source.tree.entries)
        order = {
            "backend": system["build-backend"],
            "backend_path": system.get("backend-path", []),
            "subfolder": subfolder,
            "metadata_only": metadata_only,
            "env": {"SETUPTOOLS_SCM_PRETEND_VERSION": version} if version else {},  # a container has no .git
        }
        compiles = any(entry.path.endswith(_COMPILED) for entry in files)
        requires = list(system["requires"])
        for ask in (True, False):
            packages = self._build_tools(source, requires, request, workshop)
            call = ToolCall("build_project", json.dumps({**order, "ask": ask}), [*links, *files], packages, compiles)
            self._run(source, call, workshop, out)
            if not (out / "requires.json").exists():
                return
            requires += read_json(out / "requires.json")
            shutil.rmtree(out)

    def _run(self, source: Source, call: ToolCall, workshop: Workshop, out: Path) -> None:
        try:
            workshop.run(call, out)
        except ToolFailed as failure:
            if not call.needs_compiler and re.search(r"\b(gcc|cc|g\+\+|c\+\+)\b", str(failure)):
                remove_tree(out)
                return self._run(source, replace(call, needs_compiler=True), workshop, out)
            lines = [line for line in str(failure).splitlines() if not re.match(r'  File "|    \S|\s+[~^]+$', line)]
            text = last_lines("\n".join(lines))
            raise CellError(
                "install", f"{source.folder.name} does not build with Python {workshop.facts['python']}:\n{text}"
            ) from None
        return None

    def _build_tools(self, source: Source, requires: list[str], request: Request, workshop: Workshop) -> list[Entry]:
        target = Target.observed(workshop.facts, existing=False)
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
        )
        packages = self._resolved(request) if lines else []
        return [entry for package in packages for entry in self.unpacked(package, request).entries]

    def _resolved(self, request: Request) -> list[Package]:
        """Remembered for a week, so that a change to the project's source needs no index."""
        places = [index.url for index in request.sources.indexes]
        path = self.cache.folder("builds") / f"{digest_of(request.digest, astuple(request.target), places)}.json"
        known = read_json(path)
        if isinstance(known, list) and time.time() - path.stat().st_mtime < BUILD_TOOLS_KEPT_SECONDS:
            return [Package(*fields) for fields in known]
        lock = solve(request, self.listing)
        if lock.infeasible and request.constraints:  # such as building with numpy 2 to run with numpy 1
            lock = solve(replace(request, constraints=()), self.listing)
        if lock.infeasible:
            raise CellError("install", f"the build requirements cannot be installed: {lock.infeasible}")
        write_json(path, [astuple(package) for package in lock.packages])
        return list(lock.packages)


def is_pure(wheel: Path) -> bool:
    return bool(re.search(r"-(py2\.)?py3-none-any\.whl$", wheel.name))


def _wheel_in(folder: Path) -> Path:
    wheel = next(folder.glob("*.whl"), None)
    if wheel is None:
        raise CellError("install", "the build back end ended without an error, and without a wheel.")
    return wheel
