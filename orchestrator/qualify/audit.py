"""What one or more runs show about the cells that the spec has today."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from orchestrator.environments.packages.contents import Contents
from orchestrator.qualify.differences import Differences
from orchestrator.resolve.locker import Locked, StaleLock
from orchestrator.resolve.target import Target
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import STATUSES, CellRecord, CellResult, Outcome, RunResult, TaskResult
from orchestrator.runner.evidence.cases import Case
from orchestrator.spec.cell import Cell
from orchestrator.support.text import first_few


@dataclass(frozen=True)
class Violation:
    """Why a release may not ship, and what would clear that."""

    rule: str
    detail: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.detail.rstrip('.')}. {self.remedy}"


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    result: RunResult

    @cached_property
    def cells(self) -> dict[str, CellResult]:
        return {cell.record.id: cell for cell in self.result.cells}

    @cached_property
    def packages(self) -> dict[str, object]:
        """What each cell installed."""
        return {cell: entry.lock.packages for entry in self.folder.locks().entries for cell in entry.cells}


@dataclass
class Standing:
    """One cell of the gate, with the results that count for it."""

    cell: Cell
    suites: list[str]  # those that the gate counts
    all_suites: list[str]
    is_required: bool
    record: CellRecord | None = None
    tasks: dict[str, tuple[Run, TaskResult]] = field(default_factory=dict)  # by suite
    is_cleared: bool = False  # every suite passed, or has only waived failures
    is_outdated: bool = False  # a run of it tested something else than the spec has now

    @property
    def result(self) -> CellResult | None:
        return CellResult(self.record, [task for _, task in self.tasks.values()]) if self.record else None

    def cases(self, suite: str) -> list[Case]:
        return self.tasks[suite][0].folder.cases(self.cell.id, suite) if suite in self.tasks else []


@dataclass
class Dossier:
    """`lock` locks a cell from matrix.lock alone."""

    runs: Sequence[Run]
    lock: Callable[[Cell, Target], Locked]
    contents: Contents
    objections: dict[Violation, list[str]] = field(default_factory=dict)  # the cells that have each
    locked: list[Locked] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._differences = Differences(self.contents)

    def fill(self, standing: Standing) -> None:
        """A verdict outranks an error, so another run can fill a gap. A failure outranks a pass."""
        for run in self.runs:
            result = run.cells.get(standing.cell.id)
            if result is None:
                continue
            for rule, what, remedy in self._objections_to(run, result, standing):
                standing.is_outdated = True
                self._object(run, standing, rule, what, remedy)
            so_far = standing.result
            if so_far is None or _cell_weight(result) < _cell_weight(so_far):
                standing.record = result.record
            for task in result.tasks:
                if task.suite in standing.suites:
                    self._add_task(run, task, standing)
        if standing.record and not standing.record.outcome and not standing.suites:
            standing.record = replace(standing.record, outcome=Outcome("no-tests", "no suite matches it any more"))

    def _object(self, run: Run, standing: Standing, rule: str, what: str, remedy: str) -> None:
        violation = Violation(rule, f"run {run.result.plan.run} {what}", remedy)
        self.objections.setdefault(violation, []).append(standing.cell.id)

    def _add_task(self, run: Run, task: TaskResult, standing: Standing) -> None:
        known = standing.tasks.get(task.suite)
        if known is None or _task_weight(task) < _task_weight(known[1]):
            standing.tasks[task.suite] = run, task
        elif task.outcome.status == "failed" and not _repeats(run, task, standing):
            what = f"failed suite {task.suite} in another way"
            self._object(run, standing, "cells", what, "Qualify it by itself to see how.")

    def _objections_to(self, run: Run, result: CellResult, standing: Standing) -> Iterator[tuple[str, str, str]]:
        """The rule, the fault and the remedy for each way in which a run does not speak for today's cell."""
        record, options = result.record, run.result.plan.options
        is_infeasible = result.outcome.status == "infeasible"
        judged = [task.suite for task in result.tasks if task.outcome.status in ("passed", "failed")]
        if not (judged or is_infeasible):
            return
        if record.target is None:
            yield "cells", "did not record what it tested", "Run it again."
            return
        if args := options.get("args") or list(filter(None, [options.get("test")])):
            yield "cells", f"passed `{' '.join(args)}` to its tests, and may have left some out", "Run it without."
        try:
            locked = self.lock(standing.cell, Target(**record.target))
        except StaleLock:
            yield "lock", "has no current matrix.lock to match", "Run `mlmatrix lock`, then the matrix."
            return
        self.locked.append(locked)
        if locked.lock.packages != run.packages.get(record.id) or bool(locked.lock.infeasible) != is_infeasible:
            yield "lock", "installed other packages than matrix.lock has", "Run it again with --locked."
        if judged:
            for what, remedy in self._differences.of(run.folder, run.result.plan, record, judged, locked):
                yield "cells", what, remedy

    def violations(self) -> Iterator[Violation]:
        for violation, cells in self.objections.items():
            yield replace(violation, detail=f"{violation.detail}, in {first_few(cells)}")
        images = {
            (cell.record.id, cell.record.vendor_image)
            for run in self.runs
            for cell in run.result.cells
            if cell.record.vendor_image
        }
        if len(images) > len({cell for cell, _ in images}):
            yield Violation("cells", "the runs tested different vendor images", "Qualify runs of one image together.")


def _repeats(run: Run, task: TaskResult, standing: Standing) -> bool:
    """Whether a waiver for the failure that the cell already has would cover this one too."""
    known = {case.id for case in standing.cases(task.suite) if case.is_bad}
    cases = run.folder.cases(standing.cell.id, task.suite)
    return task.is_waivable and all(case.id in known for case in cases if case.is_bad)


def _cell_weight(result: CellResult) -> int:
    """A cell that failed before any suite ran comes first, since no waiver or later result may hide that."""
    outcome = result.record.outcome
    return -1 if outcome and outcome.status == "failed" else _weight(result.outcome.status)


def _task_weight(task: TaskResult) -> tuple[int, int]:
    """Of two passes the flakier counts, so that the order of the runs decides nothing."""
    return _weight(task.outcome.status), 0 if task.outcome.reason else -task.counts["flaky"]


def _weight(status: str) -> int:
    return ("failed", "passed", "infeasible", *STATUSES).index(status)
