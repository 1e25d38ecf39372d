"""A run, from its request to its reports. `run_stages` is the place to start reading."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.backends.base import Backend
from orchestrator.backends.protocol import Executor
from orchestrator.errors import UsageError
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.history.failed import Rerun
from orchestrator.pipeline.history.folder import History
from orchestrator.pipeline.history.resume import adopt_locks, unfinished
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.results import RunResult
from orchestrator.pipeline.setup import Setup, open_backend, open_setup, using_cache
from orchestrator.pipeline.stages.checking import check_cells
from orchestrator.pipeline.stages.choosing import Chooser
from orchestrator.pipeline.stages.dispatch import Dispatcher
from orchestrator.pipeline.stages.linking import lock_selection
from orchestrator.pipeline.stages.locking import LockedMatrix, expand
from orchestrator.pipeline.stages.recording import new_run_id, record_plan
from orchestrator.pipeline.stages.reporting import clean_up, report
from orchestrator.pipeline.stages.splitting import Splitter
from orchestrator.pipeline.stored_request import resumed_request
from orchestrator.report.write import write_split_junit
from orchestrator.resolve.locker import TargetOf
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import RunPlan
from orchestrator.results.parts import Part
from orchestrator.spec.parts import parse_part
from orchestrator.support.operation import despite_stop


def run_stages(
    setup: Setup,
    backend: Backend,
    folder: RunFolder,
    run_id: str,
    earlier: RunPlan | None = None,
    jobs: int | None = None,
    on_recorded: Callable[[], object] = lambda: None,
) -> None:
    """Locks, builds, runs and gathers, into a folder that the caller holds. `earlier` is the run to resume."""
    backend.refuse_unused_settings()
    builder = backend.environment_builder(setup.contents)
    executor = backend.executor
    with using_cache(setup):
        if earlier:
            adopt_locks(setup, folder, earlier)
        matrix, part = select_and_lock(setup, builder.target_of, executor, earlier)
        check_cells(setup, backend, matrix.selected)
        plan = earlier or record_plan(setup, backend, folder, run_id, matrix, part)
        on_recorded()
        cells = unfinished(setup, folder, earlier, matrix.selected) if earlier else matrix.selected
        chooser = Chooser(setup, backend, folder, plan.run)
        try:
            waiting = chooser.choose(cells, builder) if setup.request.is_traced and not earlier else cells
            dispatcher = Dispatcher(setup, backend, builder, folder, plan.run, is_resumed=bool(earlier))
            dispatcher.build_and_run(waiting, jobs or executor.default_jobs)
        finally:
            clean_up(executor, plan.run, folder, setup.progress)
        with despite_stop():  # a stopped run still withdraws its failed tests, and goes on to its reports
            chooser.learn(matrix.selected)


def select_and_lock(
    setup: Setup, target_of: TargetOf, executor: Executor, earlier: RunPlan | None
) -> tuple[LockedMatrix, Part | None]:
    if setup.request.part is None:
        return lock_selection(setup, target_of, executor.check, executor.offered()), None
    splitter = Splitter(setup, target_of, executor.check, executor.offered())
    return (splitter.lock_part(earlier.cells), earlier.part) if earlier else splitter.take(setup.request.part)


def run(
    request: Request,
    progress: Progress,
    *,
    out: Path | None,
    jobs: int | None,
    resume: bool,
    failed: bool,
    junit_bytes: int | None = None,
) -> RunResult:
    """Chooses the run's folder and what it takes from earlier runs, and then goes through the stages."""
    _check_flags(request, resume=resume, failed=failed)
    run_id, history = new_run_id(), History(request.spec_file)
    given = RunFolder(out) if out else None
    rerun = Rerun(request, given) if failed else None
    folder = given or (history.latest() if resume else None) or history.new_folder(run_id)
    earlier = folder.plan() if resume and folder.has_run else None
    if rerun:
        request = rerun.request
    elif earlier and earlier.merged:
        raise UsageError(f"{folder.path} is a merged run. Resume its parts in their own folders, and merge them again.")
    elif earlier:
        request = resumed_request(request, earlier)

    is_rendered = bool(earlier and earlier.rendered)
    with open_setup(request, progress) as setup, open_backend(setup, is_rendered=is_rendered) as backend:
        if resume and not earlier:
            progress.warn("there is no run to resume, so a new one starts.")
        if rerun:
            narrowed = rerun.narrow(setup, expand(setup, backend.executor.offered()))
            setup = replace(setup, request=narrowed, selection=replace(setup.selection, tasks=narrowed.suites_by_cell))
        with folder.held():
            try:
                run_stages(setup, backend, folder, run_id, earlier, jobs)
            except OSError:
                _report_what_there_is(folder, earlier.run if earlier else run_id, progress)
                raise
            result = report(folder, progress)
            if junit_bytes:
                write_split_junit(folder, junit_bytes)
            history.learn(folder)
            if rerun:
                rerun.mention_left_open(folder.run_result(), progress)
            return result


def _check_flags(request: Request, *, resume: bool, failed: bool) -> None:
    if failed and resume:
        raise UsageError("--failed starts a new run, and --resume carries on with an old one. Give one of them.")
    _check_tracing_flags(request, resume=resume)
    if request.part is not None:
        parse_part(request.part)
        if failed:
            raise UsageError("--failed goes by this machine's runs, so it cannot be split by --part. Give one of them.")
    elif request.keeps_to_platform:
        raise UsageError("--this-platform is for a part. Give --part too, as in --part 1/1, or select with --only.")


def _check_tracing_flags(request: Request, *, resume: bool) -> None:
    flag = "--changed" if request.runs_only_affected else "--record"
    if request.runs_only_affected and request.renews_records:
        raise UsageError("--record runs every test, and --changed only some. Both renew the records, so give one.")
    if request.is_traced and request.reuses_passes:
        raise UsageError(f"{flag} traces the tests that run, and --reuse would keep them from running. Give one.")
    if request.is_traced and request.single_test:
        raise UsageError(f"--test runs one test whatever has changed. Leave out {flag}, or select after -- with -k.")
    if request.explains and not (request.runs_only_affected or resume):
        raise UsageError("--explain says why --changed runs each test. Give --changed too.")


def _report_what_there_is(folder: RunFolder, run_id: str, progress: Progress) -> None:
    """A disk that is full need not be the one that the reports go to."""
    with suppress(OSError):
        if folder.has_run and folder.plan().run == run_id:
            report(folder, progress)


def report_again(path: Path, progress: Progress, *, junit_bytes: int | None = None) -> RunResult:
    folder = RunFolder(path)
    folder.plan()  # refuses a folder without a run
    with folder.held():
        result = report(folder, progress)
        if junit_bytes:
            write_split_junit(folder, junit_bytes)
        return result
