"""Checks that the gate's results were compared with, and loaded from, the cells that the spec names today."""

from collections.abc import Iterator, Sequence

from orchestrator.qualify.model import GateCell, Violation
from orchestrator.results.comparing import ONLY_REFERENCES
from orchestrator.results.comparisons import ValueRule, rules_from
from orchestrator.spec.links import Links
from orchestrator.support.text import first_few

_RUN_AGAIN = "Run it again."


def check_links(links: Links, cells: Sequence[GateCell]) -> Iterator[Violation]:
    """`cells` must include each reference and producer of the others. Those without results are not checked."""
    outdated: dict[str, list[str]] = {}
    by_id = {cell.id: cell for cell in cells}
    for cell in cells:
        for detail in dict.fromkeys(_changes(links, cell, by_id)):
            cell.is_outdated = True
            outdated.setdefault(detail, []).append(cell.id)
    for detail, ids in outdated.items():
        yield Violation("cells", f"{detail}, in {first_few(ids)}", _RUN_AGAIN)


def _meaning(rule: ValueRule) -> tuple[object, ...]:
    """Leaves out the rule's position, which may have changed since a run."""
    return rule.value, rule.rtol, rule.atol, rule.reference


def _todays_rules(links: Links, cell: GateCell, suite: str) -> list[ValueRule]:
    return [rule for rule in rules_from(links.references(cell.definition)) if rule.covers(suite)]


def _changes(links: Links, cell: GateCell, cells: dict[str, GateCell]) -> Iterator[str]:
    for suite in (suite for suite, task in cell.tasks.items() if task.outcome.has_verdict):
        run = cell.runs[suite]
        record = run.cells[cell.id].record
        if set(map(_meaning, record.rules_for(suite))) != set(map(_meaning, _todays_rules(links, cell, suite))):
            yield f"`compare` has changed for suite {suite} since run {run.id}"
        loaded = record.inputs[suite].cells if suite in record.inputs else {}
        for producer in links.producers(cell.id, suite):
            if producer not in loaded and _can_produce(cells[producer], links.needs[suite].suite):
                yield f"suite {suite} did not run on the artifacts of {producer} in run {run.id}"


def _can_produce(cell: GateCell, suite: str) -> bool:
    result = cell.result
    return suite in cell.all_suites and not (result and result.outcome.status == "infeasible")


def check_patterns(links: Links, cells: Sequence[GateCell]) -> Iterator[Violation]:
    """A partial run only warns of a pattern that matches nothing, so the gate looks at all its runs together."""
    for title, states in _states(links, cells).items():
        if not states:
            detail = f"{title} matches no value in the cells that the gate checks"
            yield Violation("cells", detail, "Check the pattern, and that those cells run the tests that record it.")


def notes_on_links(links: Links, cells: Sequence[GateCell]) -> list[str]:
    """Names the rules that have compared nothing. They still hold values against a baseline."""
    return [f"{title} {ONLY_REFERENCES}" for title, states in _states(links, cells).items() if states == {"reference"}]


def _states(links: Links, cells: Sequence[GateCell]) -> dict[str, set[str]]:
    """Returns the states of the values under each of today's rules that a run has applied, by the rule's title."""
    states: dict[str, set[str]] = {}
    for cell in cells:
        for suite, task in cell.tasks.items():
            applied = {_meaning(rule): rule.number for rule in cell.runs[suite].cells[cell.id].record.rules_for(suite)}
            for rule in _todays_rules(links, cell, suite):
                if (number := applied.get(_meaning(rule))) is not None:
                    found = {value.state for value in task.values if value.rule == number}
                    states.setdefault(rule.title, set()).update(found)
    return states
