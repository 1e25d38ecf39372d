"""Runs each task as soon as its cell is built and its input is there, and sees to reuse and to fail-fast."""

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from queue import PriorityQueue

from orchestrator.backends.base import Backend
from orchestrator.backends.protocol import Order
from orchestrator.environments.environment import Environment, EnvironmentBuilder
from orchestrator.errors import CellError
from orchestrator.pipeline.history.durations import Durations
from orchestrator.pipeline.history.reuse import Reuse
from orchestrator.pipeline.setup import Setup
from orchestrator.pipeline.stages.building import building
from orchestrator.pipeline.stages.inputs import Handover, Producer
from orchestrator.pipeline.stages.locking import PlannedCell
from orchestrator.pipeline.stages.recording import record_orders
from orchestrator.pipeline.stages.tasks import TaskRunner
from orchestrator.pipeline.stages.workers import Workers, workers
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, Outcome, TaskResult
from orchestrator.support.operation import current_operation


@dataclass(frozen=True, order=True)
class _WaitingTask:
    """The longest task comes first, and among equals the one that has waited longest."""

    priority: tuple[float, int]
    order: Order = field(compare=False)
    cell: PlannedCell = field(compare=False)
    environment: Environment = field(compare=False)
    since: float = field(compare=False, default_factory=time.time)

    @property
    def producer(self) -> Producer | None:
        task = self.order.task
        return (task.input_cell, self.cell.record.inputs[task.suite].suite) if task.input_cell else None


class Dispatcher:
    def __init__(
        self,
        setup: Setup,
        backend: Backend,
        builder: EnvironmentBuilder,
        folder: RunFolder,
        run_id: str,
        *,
        is_resumed: bool,
    ) -> None:
        self._setup, self._backend, self._builder, self._folder, self._run_id = setup, backend, builder, folder, run_id
        self._durations = Durations.of_run(folder)
        self._reuse = Reuse(setup, backend, folder, is_resumed=is_resumed)
        self._runner = TaskRunner(backend.executor, folder, setup.progress, shows_output=setup.request.shows_output)
        self._waiting: PriorityQueue[_WaitingTask] = PriorityQueue()
        self._handover: Handover[_WaitingTask] = Handover(folder)
        self._numbers = itertools.count()

    def build_and_run(self, cells: Sequence[PlannedCell], jobs: int) -> None:
        """Returns once every task has ended. At most `jobs` of them run at once."""
        for cell in cells:
            self._stop_if_not_installed(cell.record)
        longest_first = sorted(cells, key=lambda cell: -self._durations.of_cell(cell.record.id))
        with workers(jobs, "task") as pool:
            with building(longest_first, self._builder, self._setup.progress) as built:
                for cell, environments in built:
                    self._take_cell(pool, cell, environments)
            pool.wait()  # a task that ends may start others

    def _take_cell(self, pool: Workers, cell: PlannedCell, environments: Mapping[str, Environment]) -> None:
        orders = record_orders(
            self._setup, self._backend, self._folder, self._run_id, cell, environments, self._durations
        )
        self._stop_if_not_installed(cell.record)
        ready, producers = [], []
        for order in orders:
            priority = -self._durations.of_task(order), next(self._numbers)
            task = _WaitingTask(priority, order, cell, environments[order.task.suite])
            if task.producer:
                self._handover.hold(task.producer, task)
                producers.append(task.producer)
            else:
                ready.append(self._with_earlier_pass(task))
        ready += [task for producer in dict.fromkeys(producers) for task in self._handover.release(producer)]
        self._start(pool, ready)

    def _with_earlier_pass(self, task: _WaitingTask) -> _WaitingTask:
        return replace(task, order=self._reuse.restore_pass(task.order, task.cell.record, task.environment))

    def _start(self, pool: Workers, tasks: Sequence[_WaitingTask]) -> None:
        for task in tasks:
            self._waiting.put(task)
        for _ in tasks:
            pool.submit(lambda: self._run_longest_task(pool))

    def _run_longest_task(self, pool: Workers) -> None:
        task = self._waiting.get()
        if task.producer:
            self._run_with_input(task, task.producer)
        else:
            self._run(task, task.environment)
        self._start(pool, self._handover.release((task.order.cell, task.order.task.suite)))

    def _run_with_input(self, task: _WaitingTask, producer: Producer) -> None:
        order = task.order
        try:
            self._setup.progress.doing(order.name, "packing its input")
            given = self._handover.input_from(producer)
            task = replace(task, order=replace(order, task=replace(order.task, input_digest=given.digest)))
            task = self._with_earlier_pass(task)
            if self._runner.has_final_result(order):
                self._run(task, task.environment)
                return
            locked, owner = task.cell.locked_for(order.task.suite), f"{order.run}/{order.name}"
            with self._builder.with_input(task.environment, locked, given.entries, owner) as environment:
                self._run(task, environment)
        except CellError as error:
            outcome = Outcome(error.reason, str(error))
            if not self._runner.has_final_result(order):
                self._folder.write_result(order.cell, order.part, TaskResult(order.task.suite, outcome), [])
                self._setup.progress.done(order.name, outcome)

    def _run(self, task: _WaitingTask, environment: Environment) -> None:
        """`environment` is the task's own, with its input if it has one."""
        record, had_result = task.cell.record, self._runner.has_final_result(task.order)
        result = self._runner.run(replace(task.order, image=environment.image), environment, task.since)
        if not had_result:
            self._stop_if_failed(record, result.outcome)
        if not had_result or result.outcome.status == "failed":  # a killed run may not have withdrawn the old pass
            self._reuse.remember(task.order, record, result)

    def _stop_if_not_installed(self, record: CellRecord) -> None:
        outcomes = (environment.outcome for environment in record.environments.values())
        self._stop_if_failed(record, next((found for found in outcomes if found and found.status == "failed"), None))

    def _stop_if_failed(self, record: CellRecord, outcome: Outcome | None) -> None:
        has_failed = outcome is not None and outcome.status == "failed" and not record.optional
        if has_failed and self._setup.request.stops_at_first_failure:
            self._setup.progress.say(f"Cancelling the rest, since {record.id} has failed.")
            current_operation().stop()
