"""Holds a cell's values against those of the same cell in an earlier run, with the tolerances of `compare`."""

from collections.abc import Iterator

from orchestrator.qualify.model import GateCell, Run, Violation
from orchestrator.qualify.waivers import Waivers
from orchestrator.results.comparing import trusted_cases
from orchestrator.results.comparisons import Comparison
from orchestrator.results.model import CellResult
from orchestrator.results.values import Value, recorded
from orchestrator.support.text import first_few

_REMEDY = "Fix it, widen the tolerance, or add a waiver for the value."


def check_values(
    cell: GateCell, before: CellResult, baseline: Run, waivers: Waivers
) -> tuple[list[Violation], list[str]]:
    """Returns the drifts that block a release, and a note on the values that the baseline lacks."""
    violations, new = [], []
    for suite, value in _changes(cell, before, baseline):
        if value.state != "drift":
            new.append(value.name)
        elif not waivers.cover_value(cell, suite, value):
            violations.append(Violation("baseline", f"{value.label} in {cell.id}: {value.detail}", _REMEDY))
    notes = [f"the baseline has no number for {first_few(list(dict.fromkeys(new)))} in {cell.id}"] if new else []
    return list(dict.fromkeys(violations)), notes


def _changes(cell: GateCell, before: CellResult, baseline: Run) -> Iterator[tuple[str, Comparison]]:
    """Yields each suite with a value that has drifted, or that the baseline has no number for.

    A test that no longer passes is a change of its own, so its values are left out.
    """
    for task in (task for task in before.tasks if task.suite in cell.tasks):
        suite = task.suite
        rules = cell.runs[suite].cells[cell.id].record.rules_for(suite)
        old = trusted_cases(task, baseline.folder.cases(cell.id, suite)) if rules else []
        new = cell.cases(suite) if rules else []
        passed = {(case.input_axes, case.id): case.input for case in new if case.is_proof}
        for rule in rules:
            values, earlier = recorded(new, rule.value), recorded(old, rule.value)
            for key in (key for key in {**earlier, **values} if key[:2] in passed):
                axes, test, name = key
                blank = Comparison(rule.number, test, name, passed[axes, test], axes, "no-reference")
                if key not in values:
                    yield suite, blank.as_drift("is missing", "is no longer recorded")
                    continue
                found = blank.measured(rule, values[key], Value.if_usable(earlier.get(key)), "the baseline")
                if found.state != "within":
                    yield suite, found
