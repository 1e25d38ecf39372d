"""Takes cells as far as their locks, in parallel. Nothing is built or run here."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from orchestrator.errors import CellError, Interrupted, UsageError
from orchestrator.pipeline.progress import Progress
from orchestrator.resolve.locker import Locked, Locker, StaleLock, TargetOf, floating_of
from orchestrator.results.model import CellRecord, Outcome, span
from orchestrator.spec.cell import Cell
from orchestrator.spec.sample import sample
from orchestrator.spec.selection import Selection
from orchestrator.spec.settings import Settings
from orchestrator.support.operation import ThreadPool, check_stop
from orchestrator.support.processes import cpu_count

Check = Callable[[Settings], list[str]]  # as Executor.check


@dataclass
class Planned:
    """A cell with a lock that can be built, or else with an outcome in its record."""

    cell: Cell
    record: CellRecord
    locked: Locked | None = None


@dataclass
class Planner:
    locker: Locker
    target_of: TargetOf
    check: Check
    selection: Selection
    progress: Progress

    def plan(self, cells: Sequence[Cell]) -> list[Planned]:
        """Raises one error with all that the user must mend, before anything is built."""
        with ThreadPool(min(16, 4 * cpu_count()), "lock") as pool:
            futures = [pool.submit(self._plan, cell) for cell in cells]
        if errors := [error for future in futures if isinstance(error := future.exception(), UsageError)]:
            text = "\n".join(_without_repeats(list(map(str, errors))))
            raise StaleLock(text) if all(isinstance(error, StaleLock) for error in errors) else UsageError(text)
        chosen = [planned for future in futures if self._is_chosen(planned := future.result())]
        if not chosen:
            raise self.selection.empty(self.locker.spec, cells)
        return chosen

    def _is_chosen(self, planned: Planned) -> bool:
        """A cell whose floating version is still unknown stays only if that is the infrastructure's fault."""
        answer = self.selection.takes(self.locker.spec, planned.cell)
        outcome = planned.record.outcome
        return bool(answer) or (answer is None and not (outcome and outcome.status == "infeasible"))

    def _plan(self, cell: Cell) -> Planned:
        check_stop()
        settings = self.locker.spec.settle(cell)
        planned = Planned(cell, CellRecord(cell.id, cell.axes))
        self._describe(planned, settings)
        started = time.time()
        try:
            _check_python(settings)
            self.check(settings)
            self.progress.doing(cell.id, "resolving")
            self._lock(planned)
        except CellError as error:
            planned.record.outcome = Outcome(error.reason, str(error))
        except Interrupted:
            planned.locked = None
        finally:
            self.progress.doing(cell.id, "")
            planned.record.spans = [span("lock", started)]
        return planned

    def _describe(self, planned: Planned, settings: Settings) -> None:
        planned.cell, planned.record.optional = settings.cell, settings.keys.optional
        suites = [suite for suite in settings.suites if self.selection.runs(settings.cell, suite.name)]
        planned.record.suites = [suite.name for suite in suites]
        planned.record.shards = {suite.name: suite.keys.shards for suite in suites if suite.keys.shards > 1}

    def _lock(self, planned: Planned) -> None:
        locked = planned.locked = self.locker.lock(planned.cell, self.target_of)
        settings, lock, record = locked.settings, locked.lock, planned.record
        self._describe(planned, settings)
        record.target = asdict(locked.request.target)
        record.frameworks = [each.distribution for each in settings.frameworks]
        record.floating = {
            each.axis: asdict(found) for each in settings.frameworks if (found := floating_of(each, lock))
        }
        if self.locker.is_unreviewed(locked):
            advice = (
                f"{self.locker.spec.lock_path.name} does not record that. If it is intended, "
                "run `mlmatrix lock` and commit the change."
            )
            raise CellError("install", f"{lock.infeasible} The cell cannot be installed, and {advice}")
        if lock.infeasible:
            raise CellError("no-solution", lock.infeasible)
        record.warnings = [*lock.warnings, *self.check(settings)]


def sampled(planned: list[Planned], method: str) -> tuple[list[Planned], list[str]]:
    """The cells that stay, and the ids of the others. A cell that cannot run costs nothing and covers nothing."""
    runnable = {each.cell: each.record.suites for each in planned if not each.record.outcome}
    kept = sample(runnable, method)
    left_out = {cell.id: None for cell in runnable if cell not in kept}
    return [each for each in planned if each.cell.id not in left_out], list(left_out)


def _check_python(settings: Settings) -> None:
    found = re.fullmatch(r"3\.(\d+)(\.\d+((a|b|rc)\d+)?)?", settings.cell.python)
    if not found or int(found[1]) < 7:
        raise CellError(
            "no-interpreter",
            f'Python "{settings.cell.python}" is not supported: cells run CPython 3.7 and up, named as in 3.12.',
        )


def _without_repeats(problems: list[str]) -> list[str]:
    """Many cells can meet one mistake. The first speaks for them all."""
    first: dict[str, str] = {}
    for line in "\n".join(problems).splitlines():
        first.setdefault(re.sub(r"cell [a-z0-9][\w.-]*", "cell", line), line)
    return list(first.values())
