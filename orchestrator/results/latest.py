"""The latest result of each suite in each cell, over any number of whole and partial runs."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from orchestrator.results.model import CellRecord, RunPlan, RunResult

NO_SUITE = ""  # stands for the tests of a cell that no suite matches
MAX_VARIANTS = 10

State = Literal["open", "passed", "impossible", "left out"]
Matrix = Mapping[str, Sequence[str]]  # the suites of each cell


@dataclass(frozen=True)
class Entry:
    """The state of one suite in one cell. It is open from the start of a run until it passes, even after a kill."""

    state: State
    run: str = ""  # the run whose pass closes it
    args: tuple[str, ...] = ()  # after --
    lacks_values: bool = False  # a pattern of `compare` has matched nothing, which a partial run only warns of


@dataclass
class Variant:
    """The results with one set of --var and --project values."""

    variables: dict[str, str]
    project: str | None
    cells: dict[str, dict[str, Entry]] = field(default_factory=dict)
    has_all_cells: bool = False  # whether it has seen the whole matrix, so that a cell it lacks is a new one

    @property
    def flags(self) -> str:
        words = [word for name, value in self.variables.items() for word in ("--var", f"{name}={value}")]
        return shlex.join([*words, *(["--project", self.project] if self.project else [])])

    def entry(self, cell: str, suite: str) -> Entry | None:
        return self.cells.get(cell, {}).get(suite)

    def having(self, state: State) -> dict[tuple[str, str], Entry]:
        return {
            (cell, suite): entry
            for cell, suites in self.cells.items()
            for suite, entry in suites.items()
            if entry.state == state
        }

    def fit(self, matrix: Matrix, new: State) -> None:
        """Drops what the spec no longer has, and gives what it has gained the `new` state."""
        self.cells = {
            cell: {suite: self.entry(cell, suite) or Entry(new) for suite in suites or [NO_SUITE]}
            for cell, suites in matrix.items()
        }
        self.has_all_cells = True

    def begin(self, plan: RunPlan, records: Iterable[CellRecord]) -> None:
        """Opens each suite that a new run is about to run."""
        for record in records:
            for suite in self._suites_of(record):
                if not self._is_open_beyond(record.id, suite, plan):
                    self._set(record.id, suite, "open", plan)

    def settle(self, run: RunResult) -> None:
        """Takes in a run's results. A pass counts only where no later run has begun on that suite."""
        if run.plan.options.get("test"):  # one test says nothing about its suite
            return
        self.has_all_cells |= not run.plan.partial
        matched = {value.rule for cell in run.cells for task in cell.tasks for value in task.values}
        for cell in run.cells:
            name, outcomes = cell.record.id, {task.suite: task.outcome for task in cell.tasks}
            for suite in self._suites_of(cell.record):
                outcome, known = outcomes.get(suite, cell.outcome), self.entry(name, suite)
                status = outcome.status
                is_unmatched = any(rule.number not in matched for rule in cell.record.rules_for(suite))
                if outcome.reason == "no-values" or (known and known.lacks_values and is_unmatched):
                    self.cells.setdefault(name, {})[suite] = Entry("open", run.plan.run, lacks_values=True)
                elif status in ("passed", "infeasible"):
                    if known is None or known.state == "left out" or known.run == run.plan.run:
                        self._set(name, suite, "passed" if status == "passed" else "impossible", run.plan)
                elif self._is_open_beyond(name, suite, run.plan):
                    self.cells[name][suite] = Entry("open")  # only the whole suite covers both failures
                else:
                    self._set(name, suite, "open", run.plan)

    def _suites_of(self, record: CellRecord) -> list[str]:
        return record.suites or list(self.cells.get(record.id, [NO_SUITE]))

    def _is_open_beyond(self, cell: str, suite: str, plan: RunPlan) -> bool:
        """Whether a suite is open for tests that this run's arguments may leave out."""
        known, args = self.entry(cell, suite), _args_of(plan)
        return bool(args and known and known.state == "open" and known.args != args)

    def _set(self, cell: str, suite: str, state: State, plan: RunPlan) -> None:
        known = self.entry(cell, suite)
        lacks_values = state == "open" and bool(known and known.lacks_values)
        self.cells.setdefault(cell, {})[suite] = Entry(state, plan.run, _args_of(plan), lacks_values)


def _args_of(plan: RunPlan) -> tuple[str, ...]:
    return tuple(plan.options.get("args") or ())


@dataclass
class LatestResults:
    variants: list[Variant] = field(default_factory=list)  # the last that was used comes last

    def find(self, variables: Mapping[str, str], project: str | None) -> Variant | None:
        wanted = (variables, project)
        return next((variant for variant in self.variants if (variant.variables, variant.project) == wanted), None)

    def of(self, plan: RunPlan) -> Variant:
        """Returns the variant that a run belongs to, and moves it to the end. Old variants with flags are dropped."""
        variables = dict(text.partition("=")[::2] for text in plan.options.get("var") or [])
        project = plan.options.get("project")
        variant = self.find(variables, project) or Variant(variables, project)
        others = [other for other in self.variants if other is not variant]
        self.variants = [other for other in others if not other.flags or other in others[-MAX_VARIANTS:]] + [variant]
        return variant
