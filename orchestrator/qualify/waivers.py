"""Which failures and drifts the gate's waivers cover."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

from orchestrator.qualify.model import GateCell, Violation
from orchestrator.results.comparisons import Comparison
from orchestrator.results.model import CellResult, Outcome
from orchestrator.results.values import is_named
from orchestrator.runner.evidence.cases import labelled
from orchestrator.spec.cell import Cell
from orchestrator.spec.match import matches
from orchestrator.spec.model import Waiver


class Waivers:
    def __init__(self, waivers: Sequence[Waiver], today: date, cells: Mapping[str, Cell]) -> None:
        """`cells` are those whose artifacts a test may have loaded, by id."""
        self.waivers, self.today, self._cells = waivers, today, cells
        self.used: dict[int, set[str]] = {}  # by a waiver's position: the cells in which it has covered a test

    def cover(self, cell: GateCell, suite: str, test: str, source: str = "", value: str | None = None) -> bool:
        """Whether a current waiver covers this test, or the drift of this value in it. If so, it is noted as used.

        `source` is the cell whose artifacts the test had.
        """
        inputs = cell.record.inputs.get(suite) if cell.record else None
        names = {test, labelled(test, inputs.cells.get(source, "") if inputs else "")}
        for number, waiver in enumerate(self.waivers):
            names_test = any(_names_test(waiver, name) for name in names)
            is_meant = waiver.suite in (None, suite) and names_test and _names_value(waiver, value)
            holds = waiver.until >= self.today and matches(waiver.when, cell.definition)
            if is_meant and holds and self._names_source(waiver, source):
                self.used.setdefault(number, set()).add(cell.id)
                return True
        return False

    def cover_value(self, cell: GateCell, suite: str, value: Comparison) -> bool:
        """A value that may drift by any amount needs no reference either."""
        return self.cover(cell, suite, value.test, value.input, value.name)

    def excusing(self, cell: GateCell, result: CellResult) -> CellResult:
        """Returns the result in which a suite has passed if all that it lacks is the references of waived values."""
        tasks, with_record = [], replace(cell, record=result.record)
        for task in result.tasks:
            lacking = [value for value in task.values if value.state == "no-reference"]
            is_excused = task.outcome.reason == "no-reference" and task.is_waivable
            is_excused = is_excused and all(self.cover_value(with_record, task.suite, value) for value in lacking)
            tasks.append(replace(task, outcome=Outcome()) if is_excused else task)
        return replace(result, tasks=tasks)

    def _names_source(self, waiver: Waiver, source: str) -> bool:
        return not waiver.from_ or (source in self._cells and bool(matches(waiver.from_, self._cells[source])))

    def violations(self) -> Iterator[Violation]:
        for waiver in self.waivers:
            if waiver.until < self.today:
                detail = f"the waiver for {_subject(waiver)} ({waiver.reason}) ended on {waiver.until}"
                yield Violation("waivers", detail, "Fix the test and remove the waiver, or give it a later `until`.")

    def notes(self, all_cells: Sequence[GateCell]) -> Iterator[str]:
        for number, waiver in enumerate(self.waivers):
            if cells := self.used.get(number):
                yield f"waived until {waiver.until}: {_subject(waiver)} in {', '.join(sorted(cells))}: {waiver.reason}"
            elif waiver.until >= self.today and not any(_may_need(waiver, cell) for cell in all_cells):
                yield f"the waiver for {_subject(waiver)} is no longer needed, or is wrong: it covers nothing."


def _may_need(waiver: Waiver, cell: GateCell) -> bool:
    """Whether a suite that the waiver is for has no verdict in this cell."""
    if not matches(waiver.when, cell.definition) or (cell.result and cell.result.outcome.status == "infeasible"):
        return False
    suites = [suite for suite in cell.suites if waiver.suite in (None, suite)]
    return cell.is_required and not all(
        suite in cell.tasks and cell.tasks[suite].outcome.has_verdict for suite in suites
    )


def _subject(waiver: Waiver) -> str:
    return " of ".join(filter(None, [waiver.value, waiver.test]))


def _names_value(waiver: Waiver, value: str | None) -> bool:
    return waiver.value is None or (value is not None and is_named(waiver.value, value))


def _names_test(waiver: Waiver, test: str) -> bool:
    """Matches a test's id. An id without parameters covers all of them, and * stands for anything."""
    pattern = waiver.test or "*"
    return is_named(pattern, test) or is_named(f"{pattern}[*]", test)
