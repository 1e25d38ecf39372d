"""mlmatrix run and mlmatrix report"""

import secrets
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.backends.protocol import Backend
from orchestrator.cli.options import Options
from orchestrator.cli.workspace import Workspace
from orchestrator.environments.environment import Environment, Maker
from orchestrator.errors import ExitCode, MlmatrixError, UsageError
from orchestrator.report.progress import Board
from orchestrator.report.write import write_reports
from orchestrator.resolve.lockfile import LockFile, merged
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import Outcome, RunPlan
from orchestrator.schedule.orders import check_inputs, orders_for
from orchestrator.schedule.pipeline import Queue, Workers, build_all, run_all
from orchestrator.schedule.planning import Planned
from orchestrator.schedule.tasks import TaskRunner
from orchestrator.support.files import digest_of, write_text
from orchestrator.support.processes import STOP

RUNS = Path(".mlmatrix/runs")
_NO_SUITE = Outcome("no-tests", "no suite matches this cell. Widen a suite's `when`, or exclude the cell.")


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def run(options: Options, out: Path | None, jobs: int | None, *, resume: bool) -> ExitCode:
    run_id = new_run_id()
    runs = options.file.parent / RUNS
    if resume and not out:
        out = max(
            (path.parent for path in runs.glob("*/plan.json")),
            default=None,
            key=lambda path: (path / "plan.json").stat().st_mtime,
        )
    folder = RunFolder(out or runs / run_id)
    earlier = folder.plan() if resume and folder.has_run else None
    space = Workspace(_resumed(options, earlier) if earlier else options)
    if resume and not earlier:
        space.board.warn("there is no run to resume, so a new one starts.")
    name = space.backend_name
    space.refuse_idle_flags(name)
    maker = space.maker(name)
    backend = space.backend(name, rendered=bool(earlier and earlier.rendered))
    if not out:
        write_text(runs.parent / ".gitignore", "*\n")

    with folder.held():
        with space.working():
            if earlier:
                _check_spec(space, earlier)
                space.locker.keep(folder.locks())
            planned = space.plan(maker.target_of, backend.check, backend.offered())
            prepare(space, planned, with_secrets=not (earlier and earlier.rendered))
            plan = earlier or begin(space, folder, run_id, planned)
            if earlier:
                planned = _carry_over(folder, earlier, planned)
            tasks = TaskRunner(backend, folder, space.board)
            try:
                run_all(
                    lambda queue, workers: build_and_queue(space, folder, plan, planned, maker, queue, workers),
                    tasks.run,
                    jobs or backend.default_jobs,
                )
            finally:
                clean_up(backend, plan, folder, space.board)
        return conclude(folder)


def prepare(space: Workspace, planned: list[Planned], *, with_secrets: bool) -> None:
    """The last checks before anything is written or built."""
    for each in planned:
        if not each.locked or each.record.outcome:
            continue
        check_inputs(space.spec, each.locked.settings, space.backend_name, with_secrets=with_secrets)
        each.record.identity = digest_of(each.locked.entry.input, space.contents.identity(each.locked))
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
    )
    locks = LockFile(merged(each.locked.entry for each in planned if each.locked), space.locker.releases)
    folder.begin(plan, [each.record for each in planned], locks)
    space.board.say(f"Run {run_id}: {len(planned)} {'cell' if len(planned) == 1 else 'cells'} on {name}")
    for each in planned:
        if each.record.outcome:
            space.board.done(each.record.id, each.record.outcome)
    return plan


def build_and_queue(
    space: Workspace,
    folder: RunFolder,
    plan: RunPlan,
    planned: list[Planned],
    maker: Maker,
    queue: Queue,
    workers: Workers,
) -> None:
    def built(each: Planned, environment: Environment | None) -> None:
        assert each.locked is not None
        orders = (
            list(orders_for(space.spec, plan.run, each.locked, environment, each.record.suites, space.options.args))
            if environment
            else []
        )
        for order in orders:
            folder.write_note(order.cell, order.task.suite, "order", order.as_json())
        folder.write_record(each.record)
        for order in orders:
            queue(order, environment or Environment())

    build_all(planned, maker, space.board, built, workers)


def clean_up(backend: Backend, plan: RunPlan, folder: RunFolder, board: Board) -> None:
    try:
        backend.clean(plan.run)
    except MlmatrixError as error:
        board.warn(f"something may be left of this run: {error} Remove it with `mlmatrix clean --out {folder.path}`.")


def conclude(folder: RunFolder) -> ExitCode:
    code = write_reports(folder)
    return ExitCode.INTERRUPTED if STOP.is_set() else code


def report(path: Path) -> ExitCode:
    folder = RunFolder(path)
    folder.plan()
    with folder.held():
        return write_reports(folder)


def _resumed(options: Options, earlier: RunPlan) -> Options:
    for name, stored in earlier.options.items():
        given = getattr(options, name)
        if given and stored != given:
            flag = "the arguments after --" if name == "args" else f"--{name}"
            raise UsageError(
                f"run {earlier.run} was started with {flag} as {stored or 'unset'}, and cannot be resumed with {given}."
            )
    return replace(options, **earlier.options)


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
        if old.outcome or not old.suites or not all(folder.result(old.id, suite) for suite in old.suites)
    ]
    for each in left:
        folder.write_record(each.record)
    return left
