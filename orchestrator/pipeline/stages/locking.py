"""Expands the matrix, and takes the selected cells as far as their locks. Nothing is built or run here."""

import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from orchestrator.errors import CellError, Interrupted, SpecError, UsageError
from orchestrator.pipeline.setup import Setup
from orchestrator.resolve.lock import Floating
from orchestrator.resolve.locker import Locked, StaleLock, TargetOf, floating_of
from orchestrator.resolve.lockfile import LockEntry, entry_name
from orchestrator.results.model import CellRecord, Outcome, SuiteEnvironment, span
from orchestrator.spec.cell import Cell
from orchestrator.spec.load import Spec
from orchestrator.spec.pythons import why_unsupported
from orchestrator.spec.sample import left_out_note, sample
from orchestrator.spec.settings import Settings
from orchestrator.support.operation import ThreadPool, check_stop
from orchestrator.support.processes import cpu_count

HostCheck = Callable[[Settings], list[str]]  # as Executor.check


@dataclass
class PlannedCell:
    """A cell with a lock that can be built, or else with an outcome in its record."""

    cell: Cell
    record: CellRecord
    locked: Locked | None = None
    suite_locks: dict[str, Locked] = field(default_factory=dict)  # of the suites with requirements of their own
    producing: Collection[str] = ()  # the suites whose artifacts some task of the run needs
    only_producing: Collection[str] = ()  # those among them that were not selected

    @property
    def can_run(self) -> bool:
        return self.locked is not None and self.record.outcome is None

    @property
    def entries(self) -> list[LockEntry]:
        """What matrix.lock holds for the cell and its selected suites."""
        return [locked.entry for locked in (self.locked, *self.suite_locks.values())] if self.locked else []

    def locked_for(self, suite: str) -> Locked:
        """Returns the lock that a suite runs with. Raises CellError where it has no environment."""
        outcome = self.record.environment_of(suite).outcome
        if outcome and outcome.reason:
            raise CellError(outcome.reason, f"{entry_name(self.record.id, suite)}: {outcome}: {outcome.detail}")
        assert self.locked is not None
        return self.suite_locks.get(suite, self.locked)


@dataclass(frozen=True)
class LockedMatrix:
    cells: Sequence[Cell]  # all that the spec has
    selected: Sequence[PlannedCell]
    left_out: Sequence[str] = ()  # the ids of the cells that a sample dropped

    def entry_names(self, spec: Spec) -> set[str]:
        """Returns all that matrix.lock may list: the cells, and their suites that have requirements of their own."""
        suites = [name for name, keys in spec.document.data["suites"].items() if keys.get("requirements")]
        return {entry_name(cell.id, suite) for cell in self.cells for suite in ("", *suites)}

    def needless_entries(self, spec: Spec) -> set[tuple[str, str]]:
        """Returns the platform and the name of each suite that a locked cell turns out to need no entry for."""
        return {
            (locked.entry.platform, entry_name(locked.cell.id, suite))
            for locked in (planned.locked for planned in self.selected if planned.locked)
            for suite in spec.suites
            if locked.lock.infeasible or not locked.settings.requirements_of(suite)
        }


def expand(setup: Setup, platform: Mapping[str, str]) -> list[Cell]:
    """All cells of the spec. `platform` has the os and arch of those that name neither."""
    return setup.spec.cells(setup.locker.values_of, setup.progress.warn, platform)


def lock_cells(setup: Setup, target_of: TargetOf, check: HostCheck, platform: Mapping[str, str]) -> LockedMatrix:
    """Raises one error with all that the user must fix."""
    cells = expand(setup, platform)
    if unused := list(setup.spec.unused_axes(cells)):
        raise SpecError(unused)
    candidates = setup.selection.candidates(setup.spec, cells)
    planner = _Planner(setup, target_of, check)
    with ThreadPool(min(16, 4 * cpu_count()), "lock") as pool:
        futures = [pool.submit(planner.plan, cell) for cell in candidates]
    if errors := [error for future in futures if isinstance(error := future.exception(), UsageError)]:
        text = "\n".join(_without_repeats(list(map(str, errors))))
        raise StaleLock(text) if all(isinstance(error, StaleLock) for error in errors) else UsageError(text)
    selected = [future.result() for future in futures if _is_selected(setup, future.result())]
    if not selected:
        raise setup.selection.empty(setup.spec, candidates)
    return LockedMatrix(cells, selected)


def take_sample(setup: Setup, matrix: LockedMatrix) -> LockedMatrix:
    """Applies the selection's sample, if it has one. A cell that cannot run stays, since it costs nothing."""
    method = setup.selection.sample
    if not method:
        return matrix
    runnable = {planned.cell: planned.record.suites for planned in matrix.selected if not planned.record.outcome}
    kept = sample(runnable, method)
    left_out = {cell.id: None for cell in runnable if cell not in kept}
    setup.progress.say(left_out_note(method, list(left_out)))
    selected = [planned for planned in matrix.selected if planned.cell.id not in left_out]
    return replace(matrix, selected=selected, left_out=list(left_out))


def _is_selected(setup: Setup, planned: PlannedCell) -> bool:
    """A cell whose floating version is still unknown stays only if that is the infrastructure's fault."""
    answer = setup.selection.takes(setup.spec, planned.cell)
    if answer is not None:
        return answer
    outcome = planned.record.outcome
    return not (outcome and outcome.status == "infeasible")


@dataclass(frozen=True)
class _Planner:
    setup: Setup
    target_of: TargetOf
    check: HostCheck

    def plan(self, cell: Cell) -> PlannedCell:
        check_stop()
        settings = self.setup.spec.settle(cell)
        planned = PlannedCell(cell, CellRecord(cell.id, cell.axes))
        self._record_settings(planned, settings)
        if cell.has_floating_python:
            planned.record.floating["python"] = asdict(Floating(cell.python, date=""))
        started = time.time()
        try:
            _check_python(settings)
            self.check(settings)
            _check_mps(settings)
            self.setup.progress.doing(cell.id, "resolving")
            self._lock(planned)
        except CellError as error:
            planned.record.outcome = Outcome(error.reason, str(error))
        except Interrupted:
            planned.locked = None
        finally:
            self.setup.progress.doing(cell.id, "")
            planned.record.spans = [span("lock", started)]
        return planned

    def _record_settings(self, planned: PlannedCell, settings: Settings) -> None:
        planned.cell, planned.record.optional = settings.cell, settings.keys.optional
        suites = [suite for suite in settings.suites if self.setup.selection.runs(settings.cell, suite.name)]
        planned.record.suites = [suite.name for suite in suites]
        planned.record.shards = {suite.name: suite.keys.shards for suite in suites if suite.keys.shards > 1}

    def _lock(self, planned: PlannedCell) -> None:
        locked = planned.locked = self.setup.locker.lock(planned.cell, self.target_of)
        settings, lock, record = locked.settings, locked.lock, planned.record
        self._record_settings(planned, settings)
        record.target = asdict(locked.request.target)
        record.frameworks = [framework.distribution for framework in settings.frameworks]
        for framework in settings.frameworks:
            if floating := floating_of(framework, lock):
                record.floating[framework.axis] = asdict(floating)
        if self.setup.locker.is_unreviewed(locked):
            advice = (
                f"{self.setup.spec.lock_path.name} does not record that. If it is intended, "
                "run `mlmatrix lock` and commit the change."
            )
            raise CellError("install", f"{lock.infeasible} The cell cannot be installed, and {advice}")
        if locked.request.dist and not (lock.infeasible and self.setup.locker.file):  # which then records that
            locked.request.dist.check_fit(locked.request.target)
        if lock.infeasible:
            raise CellError("no-solution", lock.infeasible)
        record.warnings = [*lock.warnings, *self.check(settings)]
        for suite in filter(settings.requirements_of, record.suites):
            self._lock_suite(planned, locked, suite)
        if earlier := self.setup.locker.compared_with:
            record.moved = {name: move for entry in planned.entries for name, move in earlier.moves_to(entry).items()}

    def _lock_suite(self, planned: PlannedCell, base: Locked, suite: str) -> None:
        """A conflict fails this suite, and the others still run. It is never infeasible, which would drop the cell."""
        own = planned.record.own_environments[suite] = SuiteEnvironment()
        try:
            locked = planned.suite_locks[suite] = self.setup.locker.lock_suite(base, suite)
        except CellError as error:
            own.outcome = Outcome(error.reason, str(error))
        else:
            planned.record.warnings += [f"suite {suite}: {warning}" for warning in locked.entry.lock.warnings]


def _check_python(settings: Settings) -> None:
    if reason := why_unsupported(settings.cell.python):
        raise CellError("no-interpreter", reason)


def _check_mps(settings: Settings) -> None:
    """A spec with its own check for `mps` may mean something else by that name."""
    cell = settings.cell
    if cell.accelerator == "mps" and cell.os != "macos" and not settings.check:
        raise CellError("no-device", f"mps is the GPU of a Mac, and this cell is for {cell.os}. Run it locally on one.")


def _without_repeats(problems: list[str]) -> list[str]:
    """Many cells can meet one mistake. It is shown for the first of them only."""
    first: dict[str, str] = {}
    for line in "\n".join(problems).splitlines():
        first.setdefault(re.sub(r"cell [a-z0-9][\w.-]*", "cell", line), line)
    return list(first.values())
