"""Chooses the tests that a change reaches before anything is built, and afterwards learns from those that ran."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.backends.base import Backend
from orchestrator.backends.conditions import UnknownConditions
from orchestrator.backends.protocol import Order
from orchestrator.changes.impact import Choice, Now, choose
from orchestrator.changes.record import Record
from orchestrator.environments.environment import Environment, EnvironmentBuilder
from orchestrator.errors import CellError, Interrupted
from orchestrator.pipeline.history.durations import Durations
from orchestrator.pipeline.history.present import Present
from orchestrator.pipeline.history.records import SuiteRun, place_of
from orchestrator.pipeline.setup import Setup
from orchestrator.pipeline.stages.locking import PlannedCell
from orchestrator.pipeline.stages.orders import MAX_TASK_BYTES, orders_for
from orchestrator.results.choices import StoredChoice, write_choice
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import Outcome, TaskResult
from orchestrator.results.suites import join_suites
from orchestrator.results.values import is_named
from orchestrator.runner.hooks.mlmatrix_unaffected import pack
from orchestrator.support.operation import is_stopping

_ROOM_FOR_ENVIRONMENT = 4000  # bytes by which a task can grow once its environment is known
_NO_RECORD = "there is no record of an earlier run"


@dataclass(frozen=True)
class _Chosen:
    earlier: Record | None
    choice: Choice
    now: Now


class Chooser:
    def __init__(self, setup: Setup, backend: Backend, folder: RunFolder, run_id: str) -> None:
        self._setup, self._backend, self._folder, self._run_id = setup, backend, folder, run_id
        self._chosen: dict[tuple[str, str], _Chosen] = {}  # by cell and suite, for those that are traced

    def choose(self, cells: Sequence[PlannedCell], builder: EnvironmentBuilder) -> list[PlannedCell]:
        """Writes each suite's choice into the folder, and the result of one that needs no task.

        Returns the cells that still have work to do.
        """
        present = Present(self._setup, self._backend, builder)
        return [cell for cell in cells if not cell.can_run or is_stopping() or self._choose_in(cell, present)]

    def _choose_in(self, cell: PlannedCell, present: Present) -> bool:
        record, settled = cell.record, []
        for suite in (suite for suite in record.suites if not record.environment_of(suite).outcome):
            request, unbuilt = self._setup.request, {suite: Environment()}
            orders = list(orders_for(request, self._backend, self._run_id, cell, unbuilt, Durations()))
            if not orders:  # it has nothing to load
                continue
            choice = self._choice_for(cell, orders[0], present)
            if not choice.needs_task:
                self._settle(orders, len(choice.unaffected))
                settled += [(order.name, len(choice.unaffected)) for order in orders]
        if len(settled) < sum(len(record.parts(suite)) for suite in record.suites):
            return True
        for name, count in settled:
            self._setup.progress.done(name, Outcome(), f"{count} unaffected")
        return False

    def _choice_for(self, cell: PlannedCell, order: Order, present: Present) -> Choice:
        key = cell.record.id, order.task.suite
        try:
            _refuse_untraceable(cell, order)
            now = present.of(cell.record, cell.locked_for(order.task.suite), order)
        except (UnknownConditions, CellError, Interrupted, OSError) as error:
            text = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error).rstrip(".")
            write_choice(self._folder, *key, StoredChoice(for_all=text))
            return Choice(for_all=text)
        is_selective = self._setup.request.runs_only_affected
        earlier = place_of(self._setup, self._backend.name, *key).read() if is_selective else None
        patterns = [rule.value for rule in cell.record.rules_for(order.task.suite)]
        choice = choose(earlier, now, _compared_tests(earlier, patterns)) if earlier else Choice(for_all=_NO_RECORD)
        packed = ""
        if choice.needs_task:
            self._chosen[key] = _Chosen(earlier, choice, now)
            room = MAX_TASK_BYTES - _ROOM_FOR_ENVIRONMENT - len(order.task.to_json())
            packed = pack(choice.unaffected, choice.reasons, room)
        stored = StoredChoice(True, packed, choice.for_all, choice.for_task, choice.reasons)
        write_choice(self._folder, *key, stored)
        return choice

    def _settle(self, orders: Sequence[Order], unaffected: int) -> None:
        for order in orders:
            self._folder.write_note(order.cell, order.part, "order", order.as_json())
            result = TaskResult(order.task.suite, Outcome(), unaffected=unaffected)
            self._folder.write_result(order.cell, order.part, result, [])

    def learn(self, cells: Sequence[PlannedCell]) -> None:
        """Renews the records of the suites that were traced. Any run withdraws the tests that have failed in it."""
        request = self._setup.request
        if request.trial_tests is not None:
            return
        if any(cell.record.shards or cell.record.inputs for cell in cells):
            join_suites(self._folder)
        for record in (cell.record for cell in cells):
            for result in filter(None, (self._folder.result(record.id, suite) for suite in record.suites)):
                if not (request.is_traced or result.outcome.status == "failed" or result.counts["flaky"]):
                    continue
                suite, chosen = SuiteRun(self._folder, record, result), self._chosen.get((record.id, result.suite))
                place = place_of(self._setup, self._backend.name, record.id, result.suite)
                suite.withdraw(place, is_selective=request.runs_only_affected)
                if chosen and (new := suite.next_record(self._run_id, chosen.earlier, chosen.choice, chosen.now)):
                    place.write(new)
                    self._mention_recoveries(f"{record.id}/{result.suite}", chosen, new)
                suite.remove_traces()

    def _mention_recoveries(self, name: str, chosen: _Chosen, new: Record) -> None:
        earlier = chosen.earlier
        if not earlier or (earlier.digests, earlier.packages) != (new.digests, new.packages):
            return
        test = next((test for test in earlier.unpassed if test in new.tests), None)
        if test and chosen.choice.unaffected:
            self._setup.progress.warn(
                f"{name}: {test} did not pass before, and nothing has changed. If it fails only after "
                "other tests, a run without --changed shows that."
            )


def _compared_tests(record: Record, patterns: Sequence[str]) -> set[str]:
    """A value is compared with today's of the reference, whatever has changed in this cell."""
    return {
        test
        for test, names in record.properties.items()
        if any(is_named(pattern, name) for pattern in patterns for name in names)
    }


def _refuse_untraceable(cell: PlannedCell, order: Order) -> None:
    if order.task.input_cell:
        raise UnknownConditions("it loads the artifacts of another suite")
    if order.task.suite in cell.producing:
        raise UnknownConditions("another suite needs its artifacts")
    if order.task.hosts > 1:
        raise UnknownConditions("it runs on several hosts")
    if order.task.junit is None:
        raise UnknownConditions("its exit code is its one test")
