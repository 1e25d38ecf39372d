"""Everything that goes into a cell's environment, whatever form that environment then takes."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import astuple
from functools import partial
from pathlib import Path

from orchestrator.environments.entries import Entry, digests_by_path
from orchestrator.environments.packages.builds import Builder, is_pure, with_locked_version
from orchestrator.environments.packages.downloads import install_file, install_locked
from orchestrator.environments.packages.inputs import BuildInputs
from orchestrator.environments.packages.origins import source_key, stored, stored_commit
from orchestrator.environments.packages.sdists import check_built_from, direct_url, fetch_source, unpack_project
from orchestrator.environments.packages.store import FileSet, Installed, Store
from orchestrator.environments.packages.toolchains import Toolchain
from orchestrator.environments.pythons import Pythons
from orchestrator.environments.sources.checkouts import checkout_for_tests
from orchestrator.environments.sources.folder import BuildSource
from orchestrator.environments.sources.selection import SelectedFiles, select_files, wants_checkout
from orchestrator.environments.sources.snapshots import Snapshots
from orchestrator.errors import CellError, UsageError
from orchestrator.resolve.archives import Archive, is_wheel, read_archive
from orchestrator.resolve.listing import Listing
from orchestrator.resolve.lock import Package
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.projects import Local, Metadata, read_metadata, wheel_metadata
from orchestrator.resolve.pytorch import sources_for
from orchestrator.resolve.request import Request
from orchestrator.resolve.sources import Sources
from orchestrator.spec.checks import mapping_at
from orchestrator.spec.fields import as_list
from orchestrator.spec.load import Spec
from orchestrator.support.cache import Cache
from orchestrator.support.files import digest_of, file_digest
from orchestrator.support.once import Once
from orchestrator.support.operation import ThreadPool
from orchestrator.support.processes import cpu_count


class Contents:
    """Fetches, builds and compiles each thing once, however many cells ask for it and when."""

    def __init__(self, spec: Spec, cache: Cache) -> None:
        self.spec, self.cache = spec, cache
        self.store, self.listing, self.pythons = Store(cache), Listing(), Pythons()
        self.builder = Builder(cache, self.listing, self._unpacked)
        self.pool = ThreadPool(cpu_count() + 2, "wheels")  # its work never waits for other work in it
        self.resources = ExitStack()  # the builders' connections, which are closed with it
        self._once = Once()
        self._own = {spec.folder / spec.path.name, spec.folder / spec.lock_path.name, spec.durations_path, cache.root}
        self._snapshots = Snapshots(cache)
        self._inputs = BuildInputs(self.builder, self._snapshots, spec.folder, self._own)

    def describe(self, path: Path, sources: Sources) -> Metadata:
        """Asks the build back end of a folder or an sdist for its metadata."""
        if path.is_dir():
            return self._describe_folder(path, sources)
        try:  # as for the folder that it was made from, so that one lock fits both
            _, source = self._sdist(path)
            return read_metadata(source.folder, lambda *_: self.builder.metadata(source, sources), sources)
        except UsageError as error:  # it may begin with the path of the run's copy
            _, name, rest = str(error).partition(path.name)
            raise (UsageError(f"{path}{rest}") if name else error) from None

    def _describe_folder(self, folder: Path, sources: Sources) -> Metadata:
        """There is no cell yet, so those of the spec's `files` that depend on one do not count."""
        request, keys = self.builder.metadata_request(sources), mapping_at(self.spec.document.data, "files")
        include, exclude = (
            [str(pattern) for pattern in as_list(keys.get(key)) if pattern and "${{" not in str(pattern)]
            for key in ("include", "exclude")
        )
        find_inputs = partial(self._inputs.source, folder, request, include, exclude, metadata_only=True)
        return self.builder.metadata(self._once(("metadata", folder), find_inputs), sources)

    def _source(self, folder: Path, locked: Locked) -> BuildSource:
        keys = locked.settings.root.files
        return self._once(
            ("source", folder, tuple(keys.include), tuple(keys.exclude)),
            lambda: self._inputs.source(folder, locked.request, keys.include, keys.exclude),
        )

    def archive(self, local: Local) -> Entry:
        """Returns the run's own copy of a wheel or an sdist. It must be the one that the lock was made for."""

        def copy() -> Entry:
            entry = self._copy_of(local.path)
            if is_wheel(local.path) and wheel_metadata(Path(str(entry.content))) != local.metadata:
                raise UsageError(f"{local.path} was replaced while it was being read. Run this again.")
            return entry

        return self._once(("archive", local.path), copy)

    def _copy_of(self, file: Path) -> Entry:
        return self._snapshots.copies([Entry(file.name, file)])[0]

    def _sdist(self, path: Path) -> tuple[Archive, BuildSource]:
        """Checks and unpacks the run's own copy of an sdist."""

        def unpack() -> tuple[Archive, BuildSource]:
            entry = self._copy_of(path)
            copy = Path(str(entry.content))
            return read_archive(copy), unpack_project(copy, entry.sha256, self._snapshots.new_folder())

        return self._once(("sdist", path), unpack)

    def files(self, locked: Locked) -> SelectedFiles:
        """Returns the files of the tests' working directory."""
        keys, folder, dist = locked.settings.root.files, self.spec.folder, locked.request.dist

        def select() -> SelectedFiles:
            # With all of a dist among them, every image would carry every wheel, and a new one would outdate all runs.
            without = {*self._own, *(dist.paths if dist else ())}
            entries = self._snapshots.copies(select_files(folder, without, keys.include, keys.exclude).entries)
            if wants_checkout(keys.include, keys.exclude):
                entries += checkout_for_tests(folder, entries, self._snapshots.new_folder())
            return SelectedFiles(tuple(entries))

        return self._once(("files", tuple(keys.include), tuple(keys.exclude), dist), select)

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)
        self._snapshots.close()
        self.resources.close()

    def locals_of(self, locked: Locked) -> list[Local]:
        """Returns the local packages to install. An existing environment keeps its own copy of a local package."""
        return [
            local
            for local in locked.request.locals
            if local.metadata.name not in (locked.request.target.installed or {})
        ]

    def identity(self, locked: Locked) -> str:
        """Returns a digest that changes whenever the contents would.

        It is known without fetching or compiling any of them.
        """
        packages = [astuple(package) for package in locked.lock.packages]
        keys = [
            self._source(local.path, locked).key if local.path.is_dir() else self.archive(local).sha256
            for local in self.locals_of(locked)
        ]
        return digest_of(packages, keys, self.files(locked).digest)

    def source_digests(self, locked: Locked) -> list[str]:
        """Returns a digest of each local package, the project first: of its archive, or of the files of its build."""
        return [
            self._source(local.path, locked).subject if local.path.is_dir() else self.archive(local).sha256
            for local in self.locals_of(locked)
        ]

    def asks_git(self, local: Local, locked: Locked) -> bool:
        """Whether a local folder's build may take its version from git."""
        return local.path.is_dir() and self._source(local.path, locked).calls_git

    def file_digests(self, locked: Locked) -> dict[str, str]:
        """A digest of each file that the tests or a local package's build get, by its path from the spec's folder."""
        digests = digests_by_path(self.files(locked).entries)
        for local in self.locals_of(locked):
            inputs = (
                self._source(local.path, locked).digests if local.path.is_dir() else {"": self.archive(local).sha256}
            )
            digests.update({os.path.relpath(local.path / path, self.spec.folder): inputs[path] for path in inputs})
        return digests

    def dependencies(
        self, locked: Locked, toolchain: Callable[[], Toolchain], compiler: Toolchain | None
    ) -> list[Installed]:
        """Fetches or builds the locked packages.

        `toolchain` is called only for a build from source. Without a `compiler` there is no bytecode.
        """

        def install(package: Package) -> Installed:
            file_set = (
                self._unpacked(package, locked.request) if package.is_wheel else self._built(package, locked, toolchain)
            )
            return Installed(file_set, self.store.bytecode(file_set, compiler) if compiler else None)

        return list(self.pool.map(install, locked.lock.packages))

    def projects(
        self, locked: Locked, toolchain: Callable[[], Toolchain], compiler: Toolchain | None
    ) -> list[Installed]:
        """Builds the local packages. They are in the order of their installation, with the project last."""
        installed = []
        for local in reversed(self.locals_of(locked)):
            wheel, sha256 = self._wheel_of(local, locked, toolchain)
            file_set = self._unpacked_file(local.metadata.name, wheel, locked.request, sha256)
            installed.append(Installed(file_set, self.store.bytecode(file_set, compiler) if compiler else None))
        return installed

    def _wheel_of(self, local: Local, locked: Locked, toolchain: Callable[[], Toolchain]) -> tuple[Path, str]:
        """Returns a local package's wheel, and its SHA-256 if that is known already."""
        build = partial(self.builder.project_wheel, request=locked.request, pins=_pins(locked), toolchain=toolchain)
        if local.path.is_dir():
            return build(self._source(local.path, locked)), ""
        if is_wheel(local.path):
            copy = self.archive(local)
            return Path(str(copy.content)), copy.sha256
        sdist, source = self._sdist(local.path)
        check_built_from(sdist, wheel := build(source))
        return wheel, ""

    def _unpacked(self, package: Package, request: Request) -> FileSet:
        def install(prefix: Path) -> None:
            sources = sources_for(package, request, self.listing)
            url = direct_url(package, request) if package.url else ""
            install_locked(package, url, sources, request.target, self.listing, prefix)

        return stored(self.store, package, request, package.sha256, install)

    def _unpacked_file(self, name: str, wheel: Path, request: Request, sha256: str = "") -> FileSet:
        if request.target.rank(wheel.name) is None:
            raise CellError(
                "install",
                f"{wheel.name} does not install on Python {request.target.short_name} on {request.target.platform}.",
            )
        sha256 = sha256 or file_digest(wheel)
        return self.store.wheel(name, sha256, partial(install_file, name, wheel, sha256, request.target))

    def _built(self, package: Package, locked: Locked, toolchain: Callable[[], Toolchain]) -> FileSet:
        def fetch(scratch: Path) -> BuildSource:
            folder = fetch_source(package, locked.request, self.listing, scratch)
            return BuildSource.fetched(folder, scratch / "source", package.sha256)

        build = partial(self.builder.wheel, source_key(package), fetch, locked.request)
        try:
            own = toolchain()
        except CellError:  # no engine, which a pure package does not need
            wheel = build({}, self.builder.host)
            if not is_pure(wheel):
                raise
        else:
            wheel = build(_pins(locked), own, package.version)
            if package.file == "git":
                wheel = with_locked_version(package, wheel, lambda: build({}, self.builder.host))
        if package.file == "git":
            return stored_commit(self.store, package, locked.request, wheel)
        return self._unpacked_file(package.name, wheel, locked.request)


def _pins(locked: Locked) -> dict[str, str]:
    versions = {**locked.lock.versions, **(locked.request.target.installed or {})}
    return {
        framework.distribution: versions[framework.distribution]
        for framework in locked.request.frameworks
        if framework.distribution in versions
    }
