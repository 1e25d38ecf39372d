"""mlmatrix run and mlmatrix report"""

import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.cli.failed import Rerun
from orchestrator.cli.history import History
from orchestrator.cli.options import Options
from orchestrator.cli.resume import check_unchanged, resumed_options, unfinished
from orchestrator.cli.stages import Dispatch, begin, clean_up, conclude, prepare
from orchestrator.cli.workspace import Workspace
from orchestrator.errors import ExitCode, UsageError
from orchestrator.report.write import write_reports
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import RunPlan


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def run(options: Options, out: Path | None, jobs: int | None, *, resume: bool, failed: bool = False) -> ExitCode:
    run_id, history = new_run_id(), History(options.file)
    given = RunFolder(out) if out else None
    if failed and resume:
        raise UsageError("--failed starts a new run, and --resume carries on with an old one. Give one of them.")
    rerun = Rerun(options, given) if failed else None
    options = rerun.options if rerun else options
    folder = given or (history.latest() if resume else None) or history.new_folder(run_id)
    earlier = folder.plan() if resume and folder.has_run else None
    space = Workspace(resumed_options(options, earlier) if earlier else options)
    if resume and not earlier:
        space.board.warn("there is no run to resume, so a new one starts.")
    if rerun and not rerun.narrow(space):
        return rerun.explain_idle(space)
    with folder.held():
        try:
            execute(space, folder, run_id, earlier, jobs)
        except OSError:  # such as a full disk, which need not be the one that the reports go to
            with suppress(OSError):
                if folder.has_run and (earlier or folder.plan().run == run_id):
                    write_reports(folder)
            raise
        code = conclude(folder)
        history.learn(folder)
        if rerun:
            rerun.mention_left_open(space, folder.run_result())
        return code


def execute(space: Workspace, folder: RunFolder, run_id: str, earlier: RunPlan | None, jobs: int | None) -> None:
    """Locks, builds, runs and gathers, into a folder that the caller holds."""
    name = space.backend_name
    space.refuse_idle_flags(name)
    maker = space.maker(name)
    backend = space.backend(name, rendered=bool(earlier and earlier.rendered))
    with space.working():
        if earlier:
            check_unchanged(space, earlier)
            space.locker.keep(folder.locks())
        planned = space.plan(maker.target_of, backend.check, backend.offered())
        prepare(space, planned, with_secrets=not (earlier and earlier.rendered))
        plan = earlier or begin(space, folder, run_id, planned)
        planned = unfinished(space, folder, earlier, planned) if earlier else planned
        try:
            dispatch = Dispatch(space, folder, plan, planned, backend, is_resumed=bool(earlier))
            dispatch.build_and_run(maker, jobs or backend.default_jobs)
        finally:
            clean_up(backend, plan, folder, space.board)


def report(path: Path) -> ExitCode:
    folder = RunFolder(path)
    folder.plan()
    with folder.held():
        return write_reports(folder)
