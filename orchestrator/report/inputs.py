"""The tables of saved-in by loaded-in, for the suites whose `needs` has `across`."""

from dataclasses import dataclass
from itertools import chain

from orchestrator.results.model import CellResult, InputResult, RunResult
from orchestrator.spec.axes import as_text
from orchestrator.support.groups import connected_groups
from orchestrator.support.text import printable


@dataclass(frozen=True)
class InputTable:
    """One suite in cells that load from each other. Rows and columns are in the order of the matrix."""

    suite: str
    producer: str  # the suite that saved
    saved_in: list[CellResult]
    loaded_in: list[CellResult]
    names: dict[str, str]  # by cell: what tells it from the others in this table, such as keras=3.5
    entries: dict[tuple[str, str], InputResult]  # by the ids of the cell that saved and of the one that loaded

    @property
    def title(self) -> str:
        first, *others = (cell.record.axes for cell in (*self.loaded_in, *self.saved_in))
        common = [
            f"{axis}={as_text(value)}"
            for axis, value in first.items()
            if all(axes.get(axis) == value for axes in others)
        ]
        where = f" where {', '.join(common)}" if common else ""
        return f"Saved by suite {self.producer} and loaded by suite {self.suite}{where}"

    @property
    def has_passed(self) -> bool:
        return not any(entry.outcome.reason for entry in self.entries.values())

    def as_text(self) -> tuple[list[str], list[list[str]]]:
        """Returns the headings and the rows. A pair that was not to run has an empty entry."""
        loaders = [printable(self.names[cell.record.id]) for cell in self.loaded_in]
        headings = ["saved in", *(f"loaded in {name}" for name in loaders)]
        rows = []
        for saver in (cell.record.id for cell in self.saved_in):
            found = [self.entries.get((saver, loader.record.id)) for loader in self.loaded_in]
            rows.append([printable(self.names[saver]), *(entry_label(entry) if entry else "" for entry in found)])
        return headings, rows


def entry_label(entry: InputResult) -> str:
    if not entry.outcome.reason and entry.counts["skipped"]:
        return f"passed ({entry.counts['skipped']} of {entry.counts['total']} skipped)"
    bad = entry.counts["failed"] + entry.counts["errored"]
    return (
        f"failed ({bad} of {entry.counts['total']})" if entry.outcome.reason == "tests" and bad else str(entry.outcome)
    )


def input_tables(run: RunResult) -> list[InputTable]:
    """Returns a table for each suite and each group of cells, those with a problem first."""
    by_suite: dict[str, dict[tuple[str, str], InputResult]] = {}
    for cell in run.cells:
        for task in cell.tasks:
            for entry in task.inputs:
                by_suite.setdefault(task.suite, {})[entry.cell, cell.record.id] = entry
    tables = [_table(run, suite, group) for suite, entries in by_suite.items() for group in _groups(entries)]
    return sorted(tables, key=lambda table: table.has_passed)


def _groups(entries: dict[tuple[str, str], InputResult]) -> list[dict[tuple[str, str], InputResult]]:
    """Divides the pairs so that no two groups share a cell."""
    groups = connected_groups(chain.from_iterable(entries), entries)
    numbers = {cell: number for number, group in enumerate(groups) for cell in group}
    divided: list[dict[tuple[str, str], InputResult]] = [{} for _ in groups]
    for (saver, loader), entry in entries.items():
        divided[numbers[saver]][saver, loader] = entry
    return divided


def _table(run: RunResult, suite: str, entries: dict[tuple[str, str], InputResult]) -> InputTable:
    savers, loaders = {saver for saver, _ in entries}, {loader for _, loader in entries}
    saved_in = [cell for cell in run.cells if cell.record.id in savers]
    loaded_in = [cell for cell in run.cells if cell.record.id in loaders]
    inputs = [cell.record.inputs[suite] for cell in loaded_in]
    known = {cell: name for of_cell in inputs for cell, name in of_cell.cells.items()}
    names = {cell: known.get(cell, cell) for cell in savers | loaders}
    if len(set(names.values())) < len(names):
        names = {cell: cell for cell in names}
    return InputTable(suite, inputs[0].suite, saved_in, loaded_in, names, entries)
