"""The commands as methods. Each imports its work only when it is called, so that the others start quickly."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from orchestrator.errors import UsageError
from orchestrator.pipeline import arguments
from orchestrator.pipeline.arguments import Names, Only, PathLike
from orchestrator.pipeline.events import Listener
from orchestrator.pipeline.perform import perform
from orchestrator.pipeline.request import DEFAULT_SPEC, Request

if TYPE_CHECKING:
    from orchestrator.pipeline.commands.listing import ListResult
    from orchestrator.pipeline.results import (
        BisectResult,
        BoundsResult,
        BuildResult,
        CleanResult,
        DoctorResult,
        InitResult,
        LockResult,
        QualifyResult,
        RenderResult,
        RunResult,
        ShellResult,
        UpgradeResult,
    )

Project = PathLike | Literal[False] | None


class Matrix:
    """A spec with values for its `vars`. It holds no state: each call reads the file afresh.

    A method's keywords are its command's flags. `progress` is called with each event, and setting `cancel` stops the
    call. A method prints nothing, installs no signal handler and never exits. Calls may run in several threads at once.
    """

    def __init__(self, file: PathLike = DEFAULT_SPEC, *, variables: Mapping[str, str] | None = None) -> None:
        self.file = arguments.path("file", file)
        self.variables = arguments.variables(variables)

    def __repr__(self) -> str:
        return f"Matrix({str(self.file)!r}, variables={self.variables!r})"

    def _request(
        self,
        *,
        only: Only = None,
        cell: Names = None,
        suite: Names = None,
        profile: str | None = None,
        sample: str | None = None,
        project: Project = None,
        locked: bool = False,
        upgrade: bool = False,
        backend: str | None = None,
        registry: str | None = None,
        namespace: str | None = None,
        context: str | None = None,
        run: PathLike | None = None,
        args: Iterable[str] = (),
    ) -> Request:
        return Request(
            spec_file=self.file,
            variables=dict(self.variables),
            project=arguments.project_text(project),
            axis_conditions=arguments.axis_conditions(only),
            cell_ids=arguments.names("cell", cell),
            suites=arguments.names("suite", suite),
            profile=profile,
            sample=sample,
            requires_current_lock=arguments.switch("locked", locked),
            resolves_afresh=arguments.switch("upgrade", upgrade),
            locks_of_run=arguments.optional_path("run", run),
            backend=backend,
            backend_settings=arguments.backend_settings(registry=registry, namespace=namespace, context=context),
            pytest_args=arguments.strings("args", args),
        )

    def init(
        self,
        *,
        from_: PathLike | None = None,
        job: Names = None,
        env: Names = None,
        ci: str | None = None,
        source: str | None = None,
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> InitResult:
        """Writes the spec from the project's metadata or from the file `from_`, and with `ci` the CI files."""
        from orchestrator.pipeline.commands.init import init

        imported = arguments.optional_path("from_", from_)
        jobs, environments = arguments.names("job", job), arguments.names("env", env)
        write_spec = partial(init, self.file, imported, jobs, environments)
        if ci is None and source is None:
            return perform(lambda _: write_spec(), progress, cancel)

        from orchestrator.pipeline.ci.files import init_with_ci

        is_import = bool(imported or jobs or environments)
        work = partial(init_with_ci, self._request(), write_spec, ci, source, is_import=is_import)
        return perform(work, progress, cancel)

    def list(
        self,
        *,
        only: Only = None,
        cell: Names = None,
        profile: str | None = None,
        sample: str | None = None,
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> ListResult:
        """Expands the matrix into its cells."""
        from orchestrator.pipeline.commands.listing import list_cells

        request = self._request(only=only, cell=cell, profile=profile, sample=sample)
        return perform(partial(list_cells, request), progress, cancel)

    def lock(
        self,
        *,
        only: Only = None,
        cell: Names = None,
        profile: str | None = None,
        project: Project = None,
        backend: str | None = None,
        check: bool = False,
        upgrade: bool = False,
        upgrade_package: Names = None,
        platform: Names = None,
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> LockResult:
        """Resolves every cell and writes matrix.lock. With `check`, it only says whether the file is up to date."""
        from orchestrator.pipeline.commands.lock import lock

        request = self._request(
            only=only,
            cell=cell,
            profile=profile,
            project=project,
            backend=backend,
            locked=arguments.switch("check", check),
            upgrade=upgrade,
        )
        platforms, upgrades = arguments.names("platform", platform), arguments.names("upgrade_package", upgrade_package)
        return perform(partial(lock, request, platforms=platforms, upgrades=upgrades), progress, cancel)

    def build(
        self,
        *,
        only: Only = None,
        cell: Names = None,
        profile: str | None = None,
        sample: str | None = None,
        project: Project = None,
        registry: str | None = None,
        locked: bool = False,
        upgrade: bool = False,
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> BuildResult:
        """Makes each cell's image: in the registry, or else in the engine."""
        from orchestrator.pipeline.commands.build import build

        request = self._request(
            only=only,
            cell=cell,
            profile=profile,
            sample=sample,
            project=project,
            registry=registry,
            locked=locked,
            upgrade=upgrade,
        )
        return perform(partial(build, request), progress, cancel)

    def run(
        self,
        *,
        only: Only = None,
        cell: Names = None,
        suite: Names = None,
        profile: str | None = None,
        sample: str | None = None,
        project: Project = None,
        backend: str | None = None,
        registry: str | None = None,
        namespace: str | None = None,
        context: str | None = None,
        locked: bool = False,
        upgrade: bool = False,
        out: PathLike | None = None,
        jobs: int | None = None,
        resume: bool = False,
        failed: bool = False,
        fail_fast: bool = False,
        reuse: bool = False,
        changed: bool = False,
        watch: bool = False,
        explain: bool = False,
        record: bool = False,
        test: str | None = None,
        live: bool = False,
        part: str | None = None,
        this_platform: bool = False,
        split_junit: str | None = None,
        run: PathLike | None = None,
        args: Iterable[str] = (),
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> RunResult:
        """Locks, builds, runs, gathers and reports. `args` go to pytest. Failing tests are a result, not an error.

        With `watch` it returns only once it is cancelled, and each run's result goes to `progress` as `Reported`.
        """
        from orchestrator.pipeline.commands.run import run as run_cells
        from orchestrator.pipeline.commands.watch import watch as run_after_each_save

        request = self._request(
            only=only,
            cell=cell,
            suite=suite,
            profile=profile,
            sample=sample,
            project=project,
            backend=backend,
            registry=registry,
            namespace=namespace,
            context=context,
            locked=locked,
            upgrade=upgrade,
            run=run,
            args=args,
        )
        request = replace(
            request,
            stops_at_first_failure=arguments.switch("fail_fast", fail_fast),
            reuses_passes=arguments.switch("reuse", reuse),
            runs_only_affected=arguments.switch("changed", changed) | arguments.switch("watch", watch),
            renews_records=arguments.switch("record", record),
            explains=arguments.switch("explain", explain),
            single_test=arguments.test_id(test),
            shows_output=arguments.switch("live", live),
            part=None if part is None else arguments.text("part", part),
            keeps_to_platform=arguments.switch("this_platform", this_platform),
        )
        work = partial(
            run_cells,
            request,
            out=arguments.optional_path("out", out),
            jobs=arguments.count("jobs", jobs),
            resume=arguments.switch("resume", resume),
            failed=arguments.switch("failed", failed),
            junit_bytes=arguments.size("--split-junit", split_junit),
        )
        if watch and (resume or failed):
            raise UsageError("--watch starts a new run after each save, so leave out --resume and --failed.")
        return run_after_each_save(request, work, progress, cancel) if watch else perform(work, progress, cancel)

    def render(
        self,
        *,
        out: PathLike,
        only: Only = None,
        cell: Names = None,
        suite: Names = None,
        profile: str | None = None,
        sample: str | None = None,
        project: Project = None,
        registry: str | None = None,
        namespace: str | None = None,
        context: str | None = None,
        locked: bool = False,
        upgrade: bool = False,
        args: Iterable[str] = (),
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> RenderResult:
        """Builds, records the run in `out`, and returns its Jobs for kubectl."""
        from orchestrator.pipeline.commands.render import render

        request = self._request(
            only=only,
            cell=cell,
            suite=suite,
            profile=profile,
            sample=sample,
            project=project,
            registry=registry,
            namespace=namespace,
            context=context,
            locked=locked,
            upgrade=upgrade,
            args=args,
        )
        return perform(partial(render, request, out=arguments.path("out", out)), progress, cancel)

    def collect(
        self,
        *,
        out: PathLike,
        namespace: str | None = None,
        context: str | None = None,
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> RunResult:
        """Waits for the Jobs of a rendered run, and gathers them."""
        from orchestrator.pipeline.commands.render import collect

        settings = arguments.backend_settings(namespace=namespace, context=context)
        return perform(partial(collect, arguments.path("out", out), settings), progress, cancel)

    def merge(
        self,
        folders: PathLike | Iterable[PathLike],
        *,
        out: PathLike,
        split_junit: str | None = None,
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> RunResult:
        """Makes one run in `out` from the folders of its parts, which stay as they are."""
        from orchestrator.pipeline.commands.merge import merge

        paths, junit_bytes = arguments.paths("folders", folders), arguments.size("--split-junit", split_junit)
        return perform(partial(merge, paths, out=arguments.path("out", out), junit_bytes=junit_bytes), progress, cancel)

    def report(
        self,
        folder: PathLike,
        *,
        split_junit: str | None = None,
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> RunResult:
        """Writes a run's reports again from its stored results."""
        from orchestrator.pipeline.commands.run import report_again

        junit_bytes = arguments.size("--split-junit", split_junit)
        work = partial(report_again, arguments.path("folder", folder), junit_bytes=junit_bytes)
        return perform(work, progress, cancel)

    def qualify(
        self,
        folders: PathLike | Iterable[PathLike],
        *,
        baseline: PathLike | None = None,
        project: Project = None,
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> QualifyResult:
        """Applies the gate to runs of one artifact, and writes the evidence into the first folder."""
        from orchestrator.pipeline.commands.qualify import qualify

        request = self._request(project=project)
        work = partial(
            qualify,
            request,
            paths=arguments.paths("folders", folders),
            baseline=arguments.optional_path("baseline", baseline),
        )
        return perform(work, progress, cancel)

    def bisect(
        self,
        test: str,
        *,
        good: str,
        bad: str,
        package: str | None = None,
        run: PathLike | None = None,
        suite: str | None = None,
        project: Project = None,
        backend: str | None = None,
        registry: str | None = None,
        namespace: str | None = None,
        context: str | None = None,
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> BisectResult:
        """Finds the release of a package that broke `test`, between the cells `good` and `bad`."""
        from orchestrator.pipeline.commands.bisect import bisect

        request = self._request(
            cell=[good, bad],
            run=run,
            suite=suite,
            project=project,
            backend=backend,
            registry=registry,
            namespace=namespace,
            context=context,
        )
        return perform(partial(bisect, request, test=test, package=package), progress, cancel)

    def upgrade(
        self,
        *,
        only: Only = None,
        cell: Names = None,
        suite: Names = None,
        profile: str | None = None,
        sample: str | None = None,
        project: Project = None,
        backend: str | None = None,
        registry: str | None = None,
        namespace: str | None = None,
        context: str | None = None,
        write: bool = False,
        out: PathLike | None = None,
        against: PathLike | None = None,
        resume: bool = False,
        max_trials: int | None = None,
        max_time: str | None = None,
        repeats: int | None = None,
        jobs: int | None = None,
        part: str | None = None,
        this_platform: bool = False,
        args: Iterable[str] = (),
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> UpgradeResult:
        """Runs the cells with their newest packages, and finds the releases behind what newly fails."""
        from orchestrator.pipeline.commands.upgrade import REPEATS, UpgradeOptions, upgrade
        from orchestrator.pipeline.searching.laboratory import Budget

        request = self._request(
            only=only,
            cell=cell,
            suite=suite,
            profile=profile,
            sample=sample,
            project=project,
            backend=backend,
            registry=registry,
            namespace=namespace,
            context=context,
            args=args,
        )
        request = replace(
            request,
            part=None if part is None else arguments.text("part", part),
            keeps_to_platform=arguments.switch("this_platform", this_platform),
        )
        options = UpgradeOptions(
            write=arguments.switch("write", write),
            out=arguments.optional_path("out", out),
            against=arguments.optional_path("against", against),
            resume=arguments.switch("resume", resume),
            budget=Budget(arguments.count("max_trials", max_trials, 0), arguments.duration("--max-time", max_time)),
            repeats=arguments.count("repeats", repeats) or REPEATS,
            jobs=arguments.count("jobs", jobs),
        )
        return perform(partial(upgrade, request, options=options), progress, cancel)

    def bounds(
        self,
        *,
        package: Names = None,
        only: Only = None,
        cell: Names = None,
        suite: Names = None,
        profile: str | None = None,
        project: Project = None,
        backend: str | None = None,
        registry: str | None = None,
        namespace: str | None = None,
        context: str | None = None,
        args: Iterable[str] = (),
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> BoundsResult:
        """Finds the lowest release of each of the project's dependencies with which the suites pass."""
        from orchestrator.pipeline.commands.bounds import bounds

        request = self._request(
            only=only,
            cell=cell,
            suite=suite,
            profile=profile,
            project=project,
            backend=backend,
            registry=registry,
            namespace=namespace,
            context=context,
            args=args,
        )
        return perform(partial(bounds, request, packages=arguments.names("package", package)), progress, cancel)

    def shell(
        self,
        cell: str,
        command: Iterable[str] = (),
        *,
        suite: str | None = None,
        project: Project = None,
        backend: str | None = None,
        run: PathLike | None = None,
        checkout: bool = False,
        capture: bool = True,
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> ShellResult:
        """Runs a command in a cell's environment. Without `capture`, it has this process's input and output."""
        from orchestrator.pipeline.commands.shell import shell

        request = self._request(cell=[cell], suite=suite, project=project, backend=backend, run=run)
        work = partial(
            shell,
            request,
            arguments=arguments.strings("command", command),
            capture=capture,
            checkout=arguments.switch("checkout", checkout),
        )
        return perform(work, progress, cancel)

    def doctor(
        self,
        *,
        backend: str | None = None,
        registry: str | None = None,
        namespace: str | None = None,
        context: str | None = None,
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> DoctorResult:
        """Checks this machine, the engine, the registry, the cluster and the accelerators."""
        from orchestrator.pipeline.commands.doctor import doctor

        request = self._request(backend=backend, registry=registry, namespace=namespace, context=context)
        return perform(partial(doctor, request), progress, cancel)

    def clean(
        self,
        *,
        out: PathLike | None = None,
        namespace: str | None = None,
        context: str | None = None,
        older_than: str | None = None,
        progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> CleanResult:
        """Removes what runs have left, and prunes the cache and the images. With `out`, only that run's leftovers."""
        from orchestrator.pipeline.commands.clean import clean

        settings = arguments.backend_settings(namespace=namespace, context=context)
        work = partial(
            clean, self.file.parent, out=arguments.optional_path("out", out), settings=settings, older_than=older_than
        )
        return perform(work, progress, cancel)
