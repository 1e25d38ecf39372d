"""The stages of a run after its cells are locked, in their order. `run` and `render` share them."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.backends.protocol import Executor, Order
from orchestrator.cli.failed import note_start
from orchestrator.cli.history import History
from orchestrator.cli.workspace import Workspace
from orchestrator.environments.environment import Environment, EnvironmentBuilder
from orchestrator.environments.sources.selection import git
from orchestrator.errors import ExitCode, MlmatrixError
from orchestrator.pipeline.conditions import Conditions, Unseen
from orchestrator.pipeline.durations import Durations
from orchestrator.pipeline.orders import check_inputs, orders_for
from orchestrator.pipeline.planning import Planned
from orchestrator.pipeline.reuse import Passes
from orchestrator.pipeline.subject import artifact_name, subject_of
from orchestrator.pipeline.tasks import TaskRunner
from orchestrator.pipeline.workers import Queue, Workers, build_all, run_all
from orchestrator.report.progress import Board
from orchestrator.report.write import write_reports
from orchestrator.resolve.lockfile import LockFile, merged
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, Outcome, RunPlan, TaskResult
from orchestrator.support.files import digest_of
from orchestrator.support.operation import current_operation
from orchestrator.support.text import counted

_NO_SUITE = Outcome("no-tests", "no suite matches this cell. Widen a suite's `when`, or exclude the cell.")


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
    """Writes the plan, the cells and their locks into the run's folder."""
    options, name = space.options, space.backend_name
    plan = RunPlan(
        run=run_id,
        name=space.spec.name,
        backend=name,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        spec=digest_of(space.spec.document.data),
        options=_stored_options(space, rendered=rendered),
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
    for cell in {cell.record.files_key: cell for cell in planned if cell.record.subject}.values():
        assert cell.locked is not None
        folder.write_files(cell.record, space.contents.file_digests(cell.locked))
    if not options.test:
        note_start(space, plan, planned)
        history.note_latest(folder)
    space.board.say(f"Run {run_id}: {counted(len(planned), 'cell')} on {name}")
    for each in planned:
        if each.record.outcome:
            space.board.done(each.record.id, each.record.outcome)
    return plan


def _stored_options(space: Workspace, *, rendered: bool) -> dict[str, Any]:
    """With the defaults of today filled in, so that the run is found again whatever they are by then."""
    name = space.backend_name
    stored = {**asdict(space.options), "backend": name, "registry": space.registry if name != "local" else None}
    del stored["file"]
    if name == "kubernetes":
        place = space if rendered else space.api
        stored.update(context=place.context, namespace=place.namespace)
    elif name == "ray":
        stored["address"] = space.ray_address
    return stored


def _project_folder(planned: list[Planned]) -> Path | None:
    requests = (each.locked.request for each in planned if each.locked)
    return next((each.locals[0].path for each in requests if each.project and each.locals[0].path.is_dir()), None)


def build_and_queue(
    space: Workspace,
    folder: RunFolder,
    plan: RunPlan,
    planned: list[Planned],
    maker: EnvironmentBuilder,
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


@dataclass
class Dispatch:
    """Hands each task to the back end as soon as its cell is built, and minds --reuse and --fail-fast."""

    space: Workspace
    folder: RunFolder
    plan: RunPlan
    planned: list[Planned]
    backend: Executor
    is_resumed: bool = False

    def __post_init__(self) -> None:
        self._records = {each.record.id: each.record for each in self.planned}
        self._passes = Passes(self.space.cache, self.folder)
        self._conditions = Conditions(self.backend, is_thorough=self.space.options.reuse)
        self._seen: dict[str, str | None] = {}  # by task, a digest of the conditions in which it runs
        self._tasks = TaskRunner(self.backend, self.folder, self.space.board, finished=self._finished)

    def build_and_run(self, maker: EnvironmentBuilder, jobs: int) -> None:
        def produce(queue: Queue, workers: Workers) -> None:
            built = partial(self._built, queue)
            build_and_queue(self.space, self.folder, self.plan, self.planned, maker, built, workers)

        for record in self._records.values():
            self._fail_fast(record, record.outcome)
        run_all(produce, self._tasks.run, jobs, Durations.read(self.folder.path / "durations.json").of_task)

    def _built(self, queue: Queue, record: CellRecord, orders: list[Order], environment: Environment) -> None:
        self._fail_fast(record, record.outcome)
        self._seen.update({order.name: self._conditions_of(order, environment) for order in orders})
        if self.space.options.reuse:
            orders = [self._passes.with_last_split(order, record.identity) for order in orders]
            for order in orders:
                self._passes.restore(order, record.identity, self._seen[order.name])
        for order in orders:
            self._tasks.note_queued(order)
        queue(orders, environment)

    def _conditions_of(self, order: Order, environment: Environment) -> str | None:
        try:
            return self._conditions.of(order, environment)
        except Unseen as unseen:
            if self.space.options.reuse:
                self.space.board.warn(f"suite {order.task.suite} is not reused: {unseen}")
            return None

    def _finished(self, order: Order, result: TaskResult) -> None:
        record = self._records[order.cell]
        # A resumed run adopts tasks that began in other conditions.
        self._passes.keep(order, record.identity, None if self.is_resumed else self._seen[order.name], result)
        self._fail_fast(record, result.outcome)

    def _fail_fast(self, record: CellRecord, outcome: Outcome | None) -> None:
        if self.space.options.fail_fast and outcome and outcome.status == "failed" and not record.optional:
            self.space.board.say(f"Cancelling the rest, since {record.id} has failed.")
            current_operation().stop()


def clean_up(backend: Executor, plan: RunPlan, folder: RunFolder, board: Board) -> None:
    try:
        backend.clean(plan.run)
    except MlmatrixError as error:
        board.warn(f"something may be left of this run: {error} Remove it with `mlmatrix clean --out {folder.path}`.")


def conclude(folder: RunFolder) -> ExitCode:
    code = write_reports(folder)
    return ExitCode.INTERRUPTED if current_operation().is_cancelled else code
