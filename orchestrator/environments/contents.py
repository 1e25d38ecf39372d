"""Everything that goes into a cell's environment, whatever form that environment then takes."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path

from orchestrator.environments.builds import Builder, Source, is_pure
from orchestrator.environments.entries import Entry, digests_by_path, write_folder
from orchestrator.environments.pythons import Pythons
from orchestrator.environments.sdists import direct_url, fetch_source
from orchestrator.environments.sourcetree import SourceTree, select_files
from orchestrator.environments.store import Store, Tree
from orchestrator.environments.workshops import Workshop
from orchestrator.errors import CellError
from orchestrator.resolve.listing import Listing
from orchestrator.resolve.lock import Package
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.projects import Local, Metadata
from orchestrator.resolve.request import Request
from orchestrator.resolve.solver import with_preset_index
from orchestrator.resolve.sources import Sources
from orchestrator.spec.load import Spec
from orchestrator.support.cache import Cache
from orchestrator.support.files import digest_of, file_digest
from orchestrator.support.once import Once
from orchestrator.support.processes import cpu_count


@dataclass(frozen=True)
class Installed:
    """One package, ready to go into an environment."""

    wheel: Tree
    bytecode: Tree | None

    @property
    def trees(self) -> list[Tree]:
        return [self.wheel, *filter(None, [self.bytecode])]


class Contents:
    """Fetches, builds and compiles each thing once, however many cells ask for it and when."""

    def __init__(self, spec: Spec, cache: Cache) -> None:
        self.spec, self.cache = spec, cache
        self.store, self.listing, self.pythons = Store(cache), Listing(), Pythons()
        self.builder = Builder(cache, self.listing, self._unpacked)
        self.pool = ThreadPoolExecutor(cpu_count() + 2, "wheels")  # its work never waits for other work in it
        self._once = Once()
        self._scratch = ExitStack()
        self._own = {spec.folder / spec.path.name, spec.folder / spec.lock_path.name, spec.durations_path, cache.root}

    def describe(self, folder: Path, sources: Sources) -> Metadata:
        return self.builder.metadata(self._source(folder), sources)

    def _source(self, folder: Path) -> Source:
        return self._once(folder, lambda: Source.of_project(folder, self._snapshot(folder)))

    def files(self, locked: Locked) -> SourceTree:
        keys = locked.settings.root.files
        return self._snapshot(self.spec.folder, tuple(keys.include), tuple(keys.exclude))

    def _snapshot(self, folder: Path, include: tuple[str, ...] = (), exclude: tuple[str, ...] = ()) -> SourceTree:
        """A copy that lasts until `close`, so that an edit during the run reaches no cell and no cache entry."""

        def copy() -> SourceTree:
            entries = select_files(folder, self._own, include, exclude).entries
            home = self._scratch.enter_context(self.cache.scratch())
            write_folder(entries, home, link=False)

            def copied(entry: Entry) -> Entry:
                return replace(entry, content=home / entry.path, sha256=file_digest(home / entry.path))

            return SourceTree(tuple(copied(entry) if entry.content else entry for entry in entries))

        return self._once((folder, include, exclude), copy)

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)
        self._scratch.close()

    def locals_of(self, locked: Locked) -> list[Local]:
        """An existing environment keeps its own copy of a local package."""
        return [
            local
            for local in locked.request.locals
            if local.metadata.name not in (locked.request.target.installed or {})
        ]

    def identity(self, locked: Locked) -> str:
        """Changes whenever the contents would. It is known without fetching or building anything."""
        packages = [astuple(package) for package in locked.lock.packages]
        return digest_of(packages, self.source_digests(locked), self.files(locked).digest)

    def source_digests(self, locked: Locked) -> list[str]:
        """Of each local package, the project first: a wheel's SHA-256, or a digest of a folder's files."""
        paths = (each.path for each in self.locals_of(locked))
        return [
            self._once((path,), partial(file_digest, path)) if path.is_file() else self._source(path).key
            for path in paths
        ]

    def file_digests(self, locked: Locked) -> dict[str, str]:
        """A digest of each file that the tests or a local package's build get, by its path from the spec's folder."""
        digests = digests_by_path(self.files(locked).entries)
        for local, digest in zip(self.locals_of(locked), self.source_digests(locked), strict=True):
            inputs = digests_by_path(self._source(local.path).tree.entries) if local.path.is_dir() else {"": digest}
            digests.update({os.path.relpath(local.path / path, self.spec.folder): inputs[path] for path in inputs})
        return digests

    def dependencies(
        self, locked: Locked, workshop: Callable[[], Workshop], compiler: Workshop | None
    ) -> list[Installed]:
        """`workshop` is called only for a build from source. Without a `compiler` there is no bytecode."""

        def install(package: Package) -> Installed:
            tree = (
                self._unpacked(package, locked.request) if package.is_wheel else self._built(package, locked, workshop)
            )
            return Installed(tree, self.store.bytecode(tree, compiler) if compiler else None)

        return list(self.pool.map(install, locked.lock.packages))

    def projects(self, locked: Locked, workshop: Callable[[], Workshop], compiler: Workshop | None) -> list[Installed]:
        installed = []
        for local in self.locals_of(locked):
            wheel = local.path
            if wheel.is_dir():
                wheel = self.builder.project_wheel(self._source(wheel), locked.request, _pins(locked), workshop)
            tree = self._unpacked_file(local.metadata.name, wheel, locked.request)
            installed.append(Installed(tree, self.store.bytecode(tree, compiler) if compiler else None))
        return installed

    def _unpacked(self, package: Package, request: Request) -> Tree:
        def source() -> tuple[str, Sources]:
            line = (
                f"{package.name} @ {direct_url(package, request)}"
                if package.url
                else f"{package.name}==={package.version}"
            )
            is_plain = "+" not in package.version  # the default index has it, and PyTorch's own may not
            return line, (request if is_plain else with_preset_index(request, self.listing)).sources.of(package.name)

        return self.store.wheel(package.name, package.sha256, source, request.target)

    def _unpacked_file(self, name: str, wheel: Path, request: Request) -> Tree:
        if request.target.rank(wheel.name) is None:
            raise CellError(
                "install",
                f"{wheel.name} does not install on Python {request.target.minor} on {request.target.platform}.",
            )
        return self.store.wheel(
            name, file_digest(wheel), lambda: (f"{name} @ {wheel.as_uri()}", Sources(no_index=True)), request.target
        )

    def _built(self, package: Package, locked: Locked, workshop: Callable[[], Workshop]) -> Tree:
        def fetch(scratch: Path) -> Source:
            folder = fetch_source(package, locked.request, self.listing, scratch)
            return Source(folder, select_files(folder, include=["**"]), package.sha256)

        build = partial(self.builder.wheel, package.sha256, fetch, locked.request)
        try:
            own = workshop()
        except CellError:  # no engine, which a pure package does not need
            wheel = build({}, self.builder.host)
            if not is_pure(wheel):
                raise
        else:
            wheel = build(_pins(locked), own, package.version)
        return self._unpacked_file(package.name, wheel, locked.request)


def _pins(locked: Locked) -> dict[str, str]:
    versions = {**locked.lock.versions, **(locked.request.target.installed or {})}
    return {
        each.distribution: versions[each.distribution]
        for each in locked.request.frameworks
        if each.distribution in versions
    }
