"""Groups the values that have drifted by the cells in which they did, and says by how much."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.results.comparisons import Comparison
from orchestrator.results.model import RunResult
from orchestrator.results.values import size_text

MAX_VALUES_SHOWN = 3


@dataclass
class _Row:
    """One value under one rule in all cells. As in CaseTable, a set of cells is an integer with one bit per cell."""

    agreeing: int = 0  # with the references themselves
    drifts: dict[str, dict[int, Comparison]] = field(default_factory=dict)  # by their problem, and by cell


@dataclass(frozen=True)
class DriftGroup:
    """Values that drift in the same cells in the same way."""

    suite: str
    failing: int
    passing: int
    values: list[dict[int, Comparison]]  # each by cell

    def in_cell(self, cell: int) -> list[Comparison]:
        """Returns the values of one cell, the one that has moved most first."""
        return sorted((by_cell[cell] for by_cell in self.values), key=_size, reverse=True)

    @property
    def subject(self) -> str:
        """Returns the start of a heading, such as "loss moves by 2.1%"."""
        drifts = [drift for by_cell in self.values for drift in by_cell.values()]
        names, problem = list(dict.fromkeys(drift.name for drift in drifts)), drifts[0].problem
        if problem:
            return f"{names[0]} {problem}" if len(names) == 1 else f"{len(self.values)} values {_plural(problem)}"
        worst = max(drifts, key=_size)
        sizes = {size_text(drift.relative, drift.distance or 0) for drift in drifts}
        amount = f"{'up to ' if len(sizes) > 1 else ''}{size_text(worst.relative, worst.distance or 0)}"
        return f"{names[0]} moves by {amount}" if len(names) == 1 else f"{len(self.values)} values move by {amount}"

    def lines(self, run: RunResult, cell: int) -> Iterator[str]:
        """Yields the first tests, each with the worst element of its value in this cell."""
        values, record = self.in_cell(cell), run.cells[cell].record
        for position, value in enumerate(values[:MAX_VALUES_SHOWN]):
            if position == 0 or value.label != values[position - 1].label:
                yield value.label
            yield f"  {value.detail}"
        if len(values) > MAX_VALUES_SHOWN:
            yield f"and {len(values) - MAX_VALUES_SHOWN} more"
        rule = record.rule(values[0])
        if rule.reference not in (None, record.id):
            yield f"That is {record.id} against {rule.reference}, with rtol {rule.rtol:g} and atol {rule.atol:g}."


def _plural(problem: str) -> str:
    verb, _, rest = problem.partition(" ")
    return f"{({'is': 'are', 'has': 'have'}).get(verb, verb)} {rest}"


def _size(drift: Comparison) -> tuple[float, float]:
    return drift.relative or 0, drift.distance or 0


def drift_groups(run: RunResult) -> list[DriftGroup]:
    rows: dict[tuple[str, int, str, str], _Row] = {}
    for index, cell in enumerate(run.cells):
        for task in cell.tasks:
            for value in task.values:
                row = rows.setdefault((task.suite, value.rule, value.label, value.name), _Row())
                if value.state == "drift":
                    row.drifts.setdefault(value.problem, {})[index] = value
                elif value.state != "no-reference":
                    row.agreeing |= 1 << index
    groups: dict[tuple[str, int, int, int, str], DriftGroup] = {}
    for (suite, rule, _, _), row in rows.items():
        for problem, by_cell in row.drifts.items():
            failing = sum(1 << index for index in by_cell)
            key = (suite, rule, failing, row.agreeing, problem)
            groups.setdefault(key, DriftGroup(suite, failing, row.agreeing, [])).values.append(by_cell)
    return list(groups.values())
