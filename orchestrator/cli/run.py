"""mlmatrix run and mlmatrix report"""

import secrets
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator import __version__
from orchestrator.backends.protocol import Backend, Order
from orchestrator.cli.history import History, only_failed
from orchestrator.cli.options import Options
from orchestrator.cli.workspace import Workspace
from orchestrator.environments.environment import Environment, Maker
from orchestrator.environments.sourcetree import git
from orchestrator.errors import ExitCode, MlmatrixError, UsageError
from orchestrator.report.progress import Board
from orchestrator.report.write import write_reports
from orchestrator.resolve.lockfile import LockFile, merged
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, Outcome, RunPlan, TaskResult
from orchestrator.schedule.durations import Durations
from orchestrator.schedule.orders import check_inputs, orders_for
from orchestrator.schedule.pipeline import Queue, Workers, build_all, run_all
from orchestrator.schedule.planning import Planned
from orchestrator.schedule.reuse import Passes
from orchestrator.schedule.subject import artifact_name, subject_of
from orchestrator.schedule.tasks import TaskRunner
from orchestrator.support.files import digest_of
from orchestrator.support.processes import SIGNALLED, STOP

_NO_SUITE = Outcome("no-tests", "no suite matches this cell. Widen a suite's `when`, or exclude the cell.")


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
    space = Workspace(_resumed(options, earlier) if earlier else options)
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
            _check_spec(space, earlier)
            space.locker.keep(folder.locks())
        planned = space.plan(maker.target_of, backend.check, backend.offered())
        prepare(space, planned, with_secrets=not (earlier and earlier.rendered))
        plan = earlier or begin(space, folder, run_id, planned)
        planned = _carry_over(folder, earlier, planned) if earlier else planned
        try:
            _carry_out(space, folder, plan, planned, maker, backend, jobs or backend.default_jobs)
        finally:
            clean_up(backend, plan, folder, space.board)


def _carry_out(
    space: Workspace,
    folder: RunFolder,
    plan: RunPlan,
    planned: list[Planned],
    maker: Maker,
    backend: Backend,
    jobs: int,
) -> None:
    records = {each.record.id: each.record for each in planned}
    passes = Passes(space.cache, folder)
    environments: dict[str, str] = {}  # by cell

    def check(cell: str, outcome: Outcome | None) -> None:
        if space.options.fail_fast and outcome and outcome.status == "failed" and not records[cell].optional:
            space.board.say(f"Cancelling the rest, since {cell} has failed.")
            STOP.set()

    def finished(order: Order, result: TaskResult) -> None:
        passes.keep(order, environments[order.cell], result)
        check(order.cell, result.outcome)

    def produce(queue: Queue, workers: Workers) -> None:
        def built(record: CellRecord, orders: list[Order], environment: Environment) -> None:
            check(record.id, record.outcome)
            environments[record.id] = digest_of(record.identity, environment.interpreter, plan.backend, __version__)
            for order in orders:
                tasks.note_queued(order)
                if space.options.reuse:
                    passes.restore(order, environments[record.id])
            queue(orders, environment)

        build_and_queue(space, folder, plan, planned, maker, built, workers)

    tasks = TaskRunner(backend, folder, space.board, finished=finished)
    for record in records.values():
        check(record.id, record.outcome)
    run_all(produce, tasks.run, jobs, Durations.read(folder.path / "durations.json").of_task)


def prepare(space: Workspace, planned: list[Planned], *, with_secrets: bool) -> None:
    """The last checks before anything is written or built."""
    for each in planned:
        if not each.locked or each.record.outcome:
            continue
        check_inputs(space.spec, each.locked.settings, space.backend_name, with_secrets=with_secrets)
        each.record.identity = digest_of(each.locked.entry.input, space.contents.identity(each.locked))
        each.record.subject = subject_of(each.locked, space.contents)
        each.record.artifact = artifact_name(each.locked, space.contents)
        each.record.outcome = None if each.record.suites else _NO_SUITE
        for local in set(each.locked.request.locals) - set(space.contents.locals_of(each.locked)):
            each.record.warnings.append(
                f"the environment has its own {local.metadata.name}, which is tested in place of {local.path.name}"
            )


def begin(
    space: Workspace, folder: RunFolder, run_id: str, planned: list[Planned], *, rendered: bool = False
) -> RunPlan:
    options, name = space.options, space.backend_name
    place = {"context": space.context, "namespace": space.namespace}
    if name == "kubernetes" and not rendered:
        place = {"context": space.api.context, "namespace": space.api.namespace}
    stored = {**asdict(options), "backend": name, "registry": space.registry if name != "local" else None}
    stored.update(place if name == "kubernetes" else {})
    stored.update({"address": space.ray_address} if name == "ray" else {})
    del stored["file"]
    plan = RunPlan(
        run=run_id,
        name=space.spec.name,
        backend=name,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        spec=digest_of(space.spec.document.data),
        options=stored,
        cells=[each.record.id for each in planned],
        partial=bool(space.selection or options.args),
        variables=dict(space.spec.variables),
        rendered=rendered,
        file=str(options.file),
        commit=(git(space.spec.folder, "rev-parse", "HEAD") or "").strip() or None,
        dirty=bool(git(space.spec.folder, "status", "--porcelain", "--untracked-files=no")),
        left_out=space.left_out,
        sources={"spec": str(space.spec.folder), "project": str(_project_folder(planned) or space.spec.folder)},
    )
    locks = LockFile(merged(each.locked.entry for each in planned if each.locked), space.locker.releases)
    history = History(options.file)
    folder.begin(plan, [each.record for each in planned], locks, asdict(history.durations()))
    if not options.test:
        history.note_latest(folder)
    space.board.say(f"Run {run_id}: {len(planned)} {'cell' if len(planned) == 1 else 'cells'} on {name}")
    for each in planned:
        if each.record.outcome:
            space.board.done(each.record.id, each.record.outcome)
    return plan


def _project_folder(planned: list[Planned]) -> Path | None:
    requests = (each.locked.request for each in planned if each.locked)
    return next((each.locals[0].path for each in requests if each.project and each.locals[0].path.is_dir()), None)


def build_and_queue(
    space: Workspace,
    folder: RunFolder,
    plan: RunPlan,
    planned: list[Planned],
    maker: Maker,
    queue: Callable[[CellRecord, list[Order], Environment], None],
    workers: Workers,
) -> None:
    """The cells with the longest tasks are built first."""
    durations = Durations.read(folder.path / "durations.json")

    def built(each: Planned, environment: Environment | None) -> None:
        record, orders = each.record, []
        if environment and each.locked:
            orders = list(
                orders_for(space.spec, plan.run, each.locked, environment, record.suites, space.options.args, durations)
            )
        for order in orders:
            order.task.only = space.options.test
            folder.write_note(order.cell, order.part, "order", order.as_json())
        folder.write_record(record)
        queue(record, orders, environment or Environment())

    build_all(sorted(planned, key=lambda each: -durations.of_cell(each.cell.id)), maker, space.board, built, workers)


def clean_up(backend: Backend, plan: RunPlan, folder: RunFolder, board: Board) -> None:
    try:
        backend.clean(plan.run)
    except MlmatrixError as error:
        board.warn(f"something may be left of this run: {error} Remove it with `mlmatrix clean --out {folder.path}`.")


def conclude(folder: RunFolder) -> ExitCode:
    code = write_reports(folder)
    return ExitCode.INTERRUPTED if SIGNALLED.is_set() else code


def report(path: Path) -> ExitCode:
    folder = RunFolder(path)
    folder.plan()
    with folder.held():
        return write_reports(folder)


def _resumed(options: Options, earlier: RunPlan) -> Options:
    flags = {name: stored for name, stored in earlier.options.items() if name != "address"}
    for name, stored in flags.items():
        given = getattr(options, name)
        if given and stored != given:
            flag = "the arguments after --" if name == "args" else f"--{name.replace('_', '-')}"
            raise UsageError(
                f"run {earlier.run} was started with {flag} as {stored or 'unset'}, and cannot be resumed with {given}."
            )
    return replace(options, **flags)


def _check_spec(space: Workspace, earlier: RunPlan) -> None:
    if digest_of(space.spec.document.data) != earlier.spec:
        raise UsageError(
            f"{space.options.file} has changed since run {earlier.run} began. Restore it, or start a new run."
        )


def _carry_over(folder: RunFolder, earlier: RunPlan, planned: list[Planned]) -> list[Planned]:
    """The cells that still have work to do."""
    pairs = [(each, folder.record(each.record.id)) for each in planned if each.record.id in earlier.cells]
    if any(each.record.identity and old.identity and each.record.identity != old.identity for each, old in pairs):
        raise UsageError(
            f"the project, its files or its requirements have changed since run {earlier.run} began. "
            "Restore them, or start a new run."
        )
    left = [
        each
        for each, old in pairs
        if old.outcome
        or not old.suites
        or not all(folder.result(old.id, part) for suite in old.suites for part in old.parts(suite))
    ]
    for each in left:
        folder.write_record(each.record)
    return left
