"""What one or more runs show about the cells that the spec has today."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.resolve.locker import Locked, StaleLock
from orchestrator.resolve.target import Target
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import STATUSES, CellRecord, CellResult, RunResult, TaskResult
from orchestrator.runner.cases import Case
from orchestrator.spec.cell import Cell
from orchestrator.support.text import first_few

_SUBJECTS = {"files": "other test files", "artifact": "another artifact", "image": "other image settings"}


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

    @property
    def result(self) -> CellResult | None:
        return CellResult(self.record, [task for _, task in self.tasks.values()]) if self.record else None

    def cases(self, suite: str) -> list[Case]:
        return self.tasks[suite][0].folder.cases(self.cell.id, suite) if suite in self.tasks else []


@dataclass
class Dossier:
    """`lock` locks a cell from matrix.lock alone, and `subject_of` says what a run of it would test today."""

    runs: Sequence[Run]
    lock: Callable[[Cell, Target], Locked]
    subject_of: Callable[[Locked], dict[str, str]]
    objections: dict[tuple[str, str, str], list[str]] = field(default_factory=dict)  # the cells that have each
    locked: list[Locked] = field(default_factory=list)

    def fill(self, standing: Standing) -> None:
        """A verdict outranks an error, so another run can fill a gap. A failure outranks a pass."""
        for run in self.runs:
            result = run.cells.get(standing.cell.id)
            if result is None:
                continue
            self._compare(run, result.record, standing)
            so_far = standing.result
            if so_far is None or _weight(result.outcome.status) < _weight(so_far.outcome.status):
                standing.record = result.record
            for task in result.tasks:
                if task.suite in standing.suites:
                    self._add_task(run, task, standing)

    def _add_task(self, run: Run, task: TaskResult, standing: Standing) -> None:
        known = standing.tasks.get(task.suite)
        if known is None or _weight(task.outcome.status) < _weight(known[1].outcome.status):
            standing.tasks[task.suite] = run, task
        elif task.outcome.status == "failed" and not _repeats(run, task, standing):
            what = f"run {run.result.plan.run} failed suite {task.suite} in another way"
            key = ("cells", what, "Qualify it by itself to see how.")
            self.objections.setdefault(key, []).append(standing.cell.id)

    def _compare(self, run: Run, record: CellRecord, standing: Standing) -> None:
        def object_(rule: str, what: str, remedy: str) -> None:
            self.objections.setdefault((rule, f"run {run.result.plan.run} {what}", remedy), []).append(record.id)

        if record.target is None or (record.outcome and record.outcome.status != "infeasible"):
            return None
        options = run.result.plan.options
        if args := options.get("args") or list(filter(None, [options.get("test")])):
            object_("cells", f"passed `{' '.join(args)}` to its tests, and may have left some out", "Run it without.")
        try:
            locked = self.lock(standing.cell, Target(**record.target))
        except StaleLock:
            return object_("lock", "has no current matrix.lock to match", "Run `mlmatrix lock`, then the matrix.")
        self.locked.append(locked)
        if locked.lock.packages != run.packages.get(record.id) or bool(locked.lock.infeasible) != bool(record.outcome):
            object_("lock", "installed other packages than matrix.lock has", "Run it again with --locked.")
        today = {} if record.outcome else self.subject_of(locked)
        for key, digest in record.subject.items():
            if today.get(key, digest) != digest:
                what = _SUBJECTS.get(key) or f"another definition of {key}"
                advice = "Run it again, or qualify with the checkout, --project and --var that it had."
                object_("cells", f"tested {what} than the spec has now", advice)
        return None

    def violations(self) -> Iterator[Violation]:
        for (rule, what, remedy), cells in self.objections.items():
            yield Violation(rule, f"{what}, in {first_few(cells)}", remedy)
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


def _weight(status: str) -> int:
    return ("failed", "passed", "infeasible", *STATUSES).index(status)
