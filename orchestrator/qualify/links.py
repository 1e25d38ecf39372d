"""Checks that the gate's results were compared with, and loaded from, the cells that the spec names today."""

from collections.abc import Iterator, Sequence

from orchestrator.qualify.model import GateCell, Violation
from orchestrator.results.comparing import ONLY_REFERENCES
from orchestrator.results.comparisons import ValueRule, rules_from
from orchestrator.spec.links import Links
from orchestrator.support.text import first_few

_RUN_AGAIN = "Run it again."


def check_links(links: Links, cells: Sequence[GateCell]) -> Iterator[Violation]:
    """`cells` must have their results, and include each reference and producer of the others."""
    outdated: dict[str, list[str]] = {}
    by_id = {cell.id: cell for cell in cells}
    for cell in cells:
        for detail in dict.fromkeys(_changes(links, cell, by_id)):
            cell.is_outdated = True
            outdated.setdefault(detail, []).append(cell.id)
    for detail, ids in outdated.items():
        yield Violation("cells", f"{detail}, in {first_few(ids)}", _RUN_AGAIN)
    yield from _unmatched(cells)


def _meaning(rules: Sequence[ValueRule], suite: str) -> set[tuple[object, ...]]:
    return {(rule.value, rule.rtol, rule.atol, rule.reference) for rule in rules if rule.covers(suite)}


def _changes(links: Links, cell: GateCell, cells: dict[str, GateCell]) -> Iterator[str]:
    today = rules_from(links.references(cell.definition))
    for suite in (suite for suite, task in cell.tasks.items() if task.outcome.has_verdict):
        run = cell.runs[suite]
        record = run.cells[cell.id].record
        if _meaning(record.rules, suite) != _meaning(today, suite):
            yield f"`compare` has changed for suite {suite} since run {run.id}"
        loaded = record.inputs[suite].cells if suite in record.inputs else {}
        for producer in links.producers(cell.id, suite):
            if producer not in loaded and _can_produce(cells.get(producer), links.needs[suite].suite):
                yield f"suite {suite} did not run on the artifacts of {producer} in run {run.id}"


def _can_produce(cell: GateCell | None, suite: str) -> bool:
    if cell is None:
        return False
    result = cell.result
    return suite in cell.all_suites and not (result and result.outcome.status == "infeasible")


def notes_on_links(cells: Sequence[GateCell]) -> list[str]:
    """Names the rules that have compared nothing. They still hold values against a baseline."""
    states: dict[str, set[str]] = {}
    for cell in cells:
        for suite, task in cell.tasks.items():
            for value in task.values:
                states.setdefault(cell.runs[suite].cells[cell.id].record.rule(value).value, set()).add(value.state)
    return [f'compare: "{pattern}" {ONLY_REFERENCES}' for pattern, seen in states.items() if seen == {"reference"}]


def _unmatched(cells: Sequence[GateCell]) -> Iterator[Violation]:
    """A partial run only warns of a pattern that matches nothing, so the gate looks at all its runs together."""
    patterns, matched = {}, set()
    for cell in cells:
        for suite, task in cell.tasks.items():
            rules = {rule.number: rule.value for rule in cell.runs[suite].cells[cell.id].record.rules_for(suite)}
            patterns.update(dict.fromkeys(rules.values()))
            matched |= {rules[value.rule] for value in task.values}
    for pattern in (pattern for pattern in patterns if pattern not in matched):
        detail = f'compare: "{pattern}" matches no value in the cells that the gate checks'
        yield Violation("cells", detail, "Check the pattern, and that those cells run the tests that record it.")
