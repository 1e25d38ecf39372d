"""What `compare` has found: a series for each value of each test under each rule, with a point for each cell."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.report.page_data.cells import command_for_any_cell
from orchestrator.report.page_data.texts import Texts
from orchestrator.results.comparisons import Comparison
from orchestrator.results.model import RunResult
from orchestrator.runner.evidence.cases import Case
from orchestrator.support.text import printable

MAX_POINTS = 30_000

Series = dict[int, Comparison]  # by cell


def values_data(run: RunResult, folder: Path, texts: Texts) -> dict[str, Any]:
    """Keeps whole series while they fit, the ones with a drift first."""
    found: dict[tuple[str, str, str, int], Series] = {}
    for number, cell in enumerate(run.cells):
        for task in cell.tasks:
            for value in task.values:
                found.setdefault((task.suite, value.label, value.name, value.rule), {})[number] = value
    kept, room = [], MAX_POINTS
    for (suite, *_), series in sorted(found.items(), key=lambda item: _urgency(item[1])):
        if (room := room - len(series)) < 0:
            break
        kept.append(_series(run, folder, suite, series, texts))
    return {"series": kept, "seriesLeftOut": len(found) - len(kept), "rules": _rules(run)}


def _urgency(series: Series) -> tuple[bool, bool]:
    states = {value.state for value in series.values()}
    return "drift" not in states, "no-reference" not in states


def _rules(run: RunResult) -> list[dict[int, dict[str, Any]]]:
    """Returns each cell's rules by their numbers."""
    return [
        {
            rule.number: {"rtol": rule.rtol, "atol": rule.atol, "axes": [*rule.against], "reference": rule.reference}
            for rule in cell.record.rules
        }
        for cell in run.cells
    ]


def _series(run: RunResult, folder: Path, suite: str, series: Series, texts: Texts) -> dict[str, Any]:
    first = next(iter(series.values()))
    case = replace(Case.from_nodeid(first.test), input=first.input, input_axes=first.input_axes)
    return {
        "suite": suite,
        "testId": printable(first.label),
        "name": printable(first.name),
        "rule": first.rule,
        "isArray": any(value.shape for value in series.values()),
        "command": texts.number(command_for_any_cell(run.plan, folder, suite, case)),
        "points": [_point(cell, value, texts) for cell, value in series.items()],
    }


def _point(cell: int, value: Comparison, texts: Texts) -> list[Any]:
    words = (value.state, value.detail, value.problem, str(value.element or ""))
    return [cell, value.value, value.expected, value.allowed, *map(texts.number, words)]
