"""mlmatrix run and mlmatrix report"""

import secrets
import sys
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.cli.history import History, only_failed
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
    if failed:
        narrowed = only_failed(options, given if given and given.has_run else history.latest())
        if narrowed is None:
            print("Everything passed last time, so there is nothing to run again.", file=sys.stderr)
            return ExitCode.PASSED
        options = narrowed
    folder = given or (history.latest() if resume else None) or history.new_folder(run_id)
    earlier = folder.plan() if resume and folder.has_run else None
    space = Workspace(resumed_options(options, earlier) if earlier else options)
    if resume and not earlier:
        space.board.warn("there is no run to resume, so a new one starts.")
    with folder.held():
        execute(space, folder, run_id, earlier, jobs)
        code = conclude(folder)
        history.learn(folder)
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
        planned = unfinished(folder, earlier, planned) if earlier else planned
        try:
            Dispatch(space, folder, plan, planned, backend).build_and_run(maker, jobs or backend.default_jobs)
        finally:
            clean_up(backend, plan, folder, space.board)


def report(path: Path) -> ExitCode:
    folder = RunFolder(path)
    folder.plan()
    with folder.held():
        return write_reports(folder)
