"""Picks the results that count for each of the gate's cells, and finds the runs that are out of date."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.environments.packages.contents import Contents
from orchestrator.qualify.differences import Differences, not_recorded
from orchestrator.qualify.model import GateCell, Run, Violation
from orchestrator.qualify.suites import changed_suites
from orchestrator.qualify.waivers import Waivers
from orchestrator.resolve.locker import Locked, Locker, StaleLock
from orchestrator.resolve.target import Target
from orchestrator.results.model import STATUSES, CellResult, Outcome, TaskResult
from orchestrator.runner.evidence.cases import Case
from orchestrator.support.text import first_few


class RunAudit:
    """Compares runs with today's spec and lock. `locker` takes locks from matrix.lock alone, or raises StaleLock."""

    def __init__(self, runs: Sequence[Run], locker: Locker, contents: Contents, waivers: Waivers) -> None:
        self._runs, self._locker, self._contents, self._waivers = runs, locker, contents, waivers
        self._differences = Differences(contents)
        self._cells_by_violation: dict[Violation, list[str]] = {}
        self.locked: list[Locked] = []  # today's lock of each cell that was compared

    def add_results(self, cell: GateCell) -> None:
        """Gives the cell its results from all runs.

        A verdict outranks an error, so another run can fill a gap. A failure outranks a pass.
        """
        for run in self._runs:
            result = run.cells.get(cell.id)
            if result is None:
                continue
            result = self._waivers.excusing(cell, result)
            for violation in self._mismatches(run, result, cell):
                cell.is_outdated = True
                self._note(violation, cell)
            so_far = cell.result
            if so_far is None or _cell_rank(result) < _cell_rank(so_far):
                cell.record = result.record
            for task in result.tasks:
                if task.suite in cell.suites:
                    self._add_task(run, task, cell)
        if cell.record and not cell.record.outcome and not cell.suites:
            cell.record = replace(cell.record, outcome=Outcome("no-tests", "no suite matches it any more"))

    def violations(self) -> Iterator[Violation]:
        """Yields what `add_results` has found, each violation once for all the cells that have it."""
        for violation, ids in self._cells_by_violation.items():
            yield replace(violation, detail=f"{violation.detail}, in {first_few(ids)}")
        if self._have_different_vendor_images():
            yield Violation("cells", "the runs tested different vendor images", "Qualify only runs of the same image.")

    def _note(self, violation: Violation, cell: GateCell) -> None:
        self._cells_by_violation.setdefault(violation, []).append(cell.id)

    def _add_task(self, run: Run, task: TaskResult, cell: GateCell) -> None:
        known = cell.tasks.get(task.suite)
        if known is None or _task_rank(task) < _task_rank(known):
            cell.tasks[task.suite], cell.runs[task.suite] = task, run
        elif task.outcome.status == "failed" and not _repeats_known_failure(run, task, cell):
            detail = f"run {run.id} failed suite {task.suite} in another way"
            self._note(Violation("cells", detail, "Qualify that run alone to see how."), cell)

    def _mismatches(self, run: Run, result: CellResult, cell: GateCell) -> Iterator[Violation]:
        """Yields each reason why the run's result does not hold for the cell as it is today."""
        record, options = result.record, run.result.plan.options
        is_infeasible = result.outcome.status == "infeasible"
        judged_suites = [task.suite for task in result.tasks if task.outcome.has_verdict]
        if not (judged_suites or is_infeasible):
            return
        if record.target is None:
            yield not_recorded(run)
            return
        if run.result.plan.is_selective:
            detail = f"run {run.id} had --changed, and so ran only the tests that a change had reached"
            yield Violation("cells", detail, "Run it again without --changed.")
        if options.get("args") or options.get("test"):
            args = " ".join(options.get("args") or [options["test"]])
            detail = f"run {run.id} passed `{args}` to its tests, and may have left some out"
            yield Violation("cells", detail, "Run it again without those arguments.")
        if (python := record.floating.get("python", {}).get("version")) not in (None, cell.definition.python):
            detail = f"3.x was Python {python} in run {run.id}, and is {cell.definition.python} now"
            yield Violation("lock", detail, "Run it again with --locked.")
            return
        target = Target(**record.target)
        try:
            locked = self._locker.lock(cell.definition, lambda _: target)
        except StaleLock:
            detail = f"there is no current matrix.lock to compare run {run.id} with"
            yield Violation("lock", detail, "Run `mlmatrix lock`, and then run the matrix again.")
            return
        self.locked.append(locked)
        if locked.lock.packages != run.packages.get(record.id) or bool(locked.lock.infeasible) != is_infeasible:
            detail = f"the packages of run {run.id} differ from those in matrix.lock"
            yield Violation("lock", detail, "Run it again with --locked.")
        if judged_suites:
            yield from self._differences.since(run, record, judged_suites, locked)
            yield from changed_suites(run, result, locked, self._locker, self._contents)

    def _have_different_vendor_images(self) -> bool:
        images: dict[str, set[str]] = {}
        for run in self._runs:
            for cell in run.result.cells:
                if cell.record.vendor_image:
                    images.setdefault(cell.record.id, set()).add(cell.record.vendor_image)
        return any(len(of_one_cell) > 1 for of_one_cell in images.values())


def _repeats_known_failure(run: Run, task: TaskResult, cell: GateCell) -> bool:
    """Whether a waiver for the failure that the cell already has would cover this one too."""
    known = _failures(cell.tasks[task.suite], cell.cases(task.suite))
    return task.is_waivable and _failures(task, run.folder.cases(cell.id, task.suite)) <= known


def _failures(task: TaskResult, cases: list[Case]) -> set[tuple[str, str | None]]:
    """Returns each test that has failed, and each with the name of a value that does not pass."""
    drifts = [(value.label, value.name) for value in task.values if value.stands_in_the_way]
    return {*drifts, *((case.label, None) for case in cases if case.is_bad)}


def _cell_rank(result: CellResult) -> int:
    """Ranks a failure before any suite ran first, since no waiver or later result may hide that."""
    outcome = result.record.outcome
    return -1 if outcome and outcome.status == "failed" else _rank(result.outcome.status)


def _task_rank(task: TaskResult) -> tuple[int, int]:
    """Ranks the flakier of two passes first, so that the order of the runs decides nothing."""
    flaky = task.counts["flaky"] if task.outcome.status == "passed" else 0
    return _rank(task.outcome.status), -flaky


def _rank(status: str) -> int:
    """Among the results of several runs, the one with the lowest rank counts."""
    return ("failed", "passed", "infeasible", *STATUSES).index(status)
