"""Finds out which files a project's build needs. It is then given exactly those, and they make its key.

The project's own files are those that git does not ignore. Where there are others within reach, one build on this
machine is given them all and is watched.
"""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pathspec import GitIgnoreSpec

from orchestrator.environments.entries import Entry, digest_of_entries, digests_by_path, entry_for
from orchestrator.environments.packages.builds import Builder, BuildTrace
from orchestrator.environments.sources.checkouts import Checkout
from orchestrator.environments.sources.folder import BuildSource
from orchestrator.environments.sources.nearby import Nearby, find_nearby, likely_inputs
from orchestrator.environments.sources.selection import git, included_paths, is_sdist, select_files
from orchestrator.environments.sources.snapshots import Snapshots
from orchestrator.resolve.request import Request
from orchestrator.resolve.workspaces import Projects
from orchestrator.support.files import digest_of

LARGE_BYTES = 32 << 20  # a file of this size is copied only for a build that needs it; so are nearby files beyond it


@dataclass(frozen=True)
class _Project:
    """A folder's files, before it is known which of them its build needs."""

    own: BuildSource  # without the large files
    large: dict[str, Entry]  # its own too, but not copied
    nearby: Nearby
    described: str | None  # by `git describe`, where the version is not written down

    def file(self, path: str) -> Entry:
        return self.large.get(path) or entry_for(path, Path(os.path.normpath(self.own.folder / path)))

    @cached_property
    def optional(self) -> dict[str, int]:
        """The size of each file that the build is given only if it needs it."""
        return {**self.nearby.sizes, **{path: _size(entry) for path, entry in self.large.items()}}


@dataclass(frozen=True)
class BuildInputs:
    builder: Builder
    snapshots: Snapshots
    spec_folder: Path
    without: Collection[Path]  # mlmatrix's own files

    def source(
        self,
        folder: Path,
        request: Request,
        include: Sequence[str],
        exclude: Sequence[str],
        *,
        metadata_only: bool = False,
    ) -> BuildSource:
        """Returns a folder with the files that its build needs.

        `include` and `exclude` are the spec's. They settle what cannot be seen of a build that starts programs.
        """
        project = self._project(folder)
        if not project.optional and not project.nearby.crowded:
            return self._source_with(project, ())
        trace = self._trace(project, request, metadata_only=metadata_only)
        included = {
            os.path.relpath(self.spec_folder / path, folder) for path in included_paths(self.spec_folder, include)
        }
        crowded = tuple(f"{path}/" for path in project.nearby.crowded)
        needed = {path for path in trace.read if path in project.optional}
        needed.update(path for path in included if path.startswith(crowded))
        if trace.started_program or trace.failed:
            needed.update(included.intersection(project.optional), self._guessed(project, exclude))
        return self._source_with(project, needed)

    def _guessed(self, project: _Project, exclude: Sequence[str]) -> set[str]:
        """The files that a build is likely to need, less the large ones that the spec excludes."""
        excluded = GitIgnoreSpec.from_lines(exclude)

        def is_excluded(path: str) -> bool:
            in_spec = os.path.relpath(project.own.folder / path, self.spec_folder)
            return project.optional[path] >= LARGE_BYTES and excluded.match_file(in_spec)

        return {path for path in (*likely_inputs(project.own, project.nearby), *project.large) if not is_excluded(path)}

    def _project(self, folder: Path) -> _Project:
        entries = list(select_files(folder, self.without).entries)
        if shipped := is_sdist(folder):  # setuptools finds the data files of an sdist in its SOURCES.txt
            lists = (*folder.glob("*.egg-info/SOURCES.txt"), *folder.glob("*/*.egg-info/SOURCES.txt"))
            entries += [entry_for(str(path.relative_to(folder)), path) for path in lists]
        large = {entry.path: entry for entry in entries if _size(entry) >= LARGE_BYTES}
        copies = self.snapshots.copies(entry for entry in entries if entry.path not in large)
        checkout = None if shipped else Checkout.around(folder)
        own = BuildSource(folder, tuple(copies), checkout, build_constraints=Projects().at(folder).build_constraints)
        whole = replace(own, entries=(*copies, *large.values()))
        nearby = Nearby() if shipped else find_nearby(whole, self.spec_folder, self.without)
        is_described = own.checkout and "version" not in own.pyproject.get("project", {})
        described = git(folder, "describe", "--always", "--tags", "--long") if is_described else None
        return _Project(own, large, nearby, described)

    def _source_with(self, project: _Project, needed: Iterable[str]) -> BuildSource:
        """The project's source with these of its optional files."""
        own = project.own
        added = {entry.path: entry for entry in self.snapshots.copies(map(project.file, sorted(needed)))}
        unread = [
            replace(entry, sha256=self.snapshots.cache.file_digest(own.folder / path))
            for path, entry in project.large.items()
            if path not in added
        ]
        counted = [*own.entries, *added.values(), *unread]
        subject = digest_of(digest_of_entries(counted), project.described)
        given_large = sorted(added.keys() & project.large.keys())
        besides = [own.calls_git and own.checkout and own.checkout.digest, own.version_variables, given_large]
        besides.append(list(own.build_constraints))
        generated = frozenset(added.keys() - project.nearby.tracked - project.large.keys())
        return replace(
            own,
            entries=(*own.entries, *added.values()),
            key=digest_of(subject, besides) if any(besides) else subject,
            subject=subject,
            circumstances=digest_of(project.described, besides, sorted(generated)),
            digests=digests_by_path(counted),
            generated=generated,
            left_out=(*project.nearby.crowded, *sorted(project.optional.keys() - added.keys())),
        )

    def _trace(self, project: _Project, request: Request, *, metadata_only: bool) -> BuildTrace:
        """Finds out which files the build reads.

        The answer is cached until a file comes or goes, or one changes that the build has run or taken settings from.
        """
        own, cache = project.own, self.snapshots.cache
        names = sorted([*project.optional, *(entry.path for entry in own.entries)])
        entry = cache.entry("builds", digest_of("trace", own.folder, names, metadata_only))
        record = cache.read_record(entry)
        if record and record["steering"] == self._digests(project, record["steering"]):
            return BuildTrace(frozenset(record["read"]), frozenset(), record["started_program"])
        trace = self._traced_build(project, request, metadata_only=metadata_only)
        if trace.failed:  # it may yet build in a cell's image, or once an index answers
            return trace
        read = trace.read.intersection(names)
        build_settings = {path for path in read if not path.endswith(".py") or path in trace.ran}
        build_settings.update({"pyproject.toml", *own.scripts}.intersection(names))
        record = {"read": sorted(read), "started_program": trace.started_program}
        cache.write_record(entry, {**record, "steering": self._digests(project, build_settings)})
        return trace

    def _digests(self, project: _Project, paths: Collection[str]) -> dict[str, str]:
        own = [entry for entry in project.own.entries if entry.path in paths]
        return digests_by_path([*own, *self.snapshots.copies(map(project.file, project.optional.keys() & paths))])

    def _traced_build(self, project: _Project, request: Request, *, metadata_only: bool) -> BuildTrace:
        """Runs the build and records what it reads.

        The larger files are empty at first. If the build opens one, it starts again with the real one.
        """
        sizes, real, room = project.optional, set(), LARGE_BYTES
        for path in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[path]
            if room > 0:
                real.add(path)
        while True:
            files = self.snapshots.copies(map(project.file, real))
            files += [Entry(path, b"") for path in sizes.keys() - real]
            generated = frozenset(project.nearby.sizes.keys() - project.nearby.tracked)
            source = replace(project.own, entries=(*project.own.entries, *files), generated=generated)
            trace = self.builder.trace(source, request, metadata_only=metadata_only)
            opened = trace.read.intersection(sizes)
            if opened <= real:
                return trace
            real |= opened


def _size(entry: Entry) -> int:
    return entry.content.stat().st_size if isinstance(entry.content, Path) else 0
