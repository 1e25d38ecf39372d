"""Compares the gate's cells with an earlier run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from orchestrator.qualify.dossier import Run, Standing, Violation
from orchestrator.qualify.waivers import Waivers
from orchestrator.results.model import CellResult
from orchestrator.runner.evidence.cases import Case
from orchestrator.support.text import first_few

_SLOWER_BY, _SLOWER_SECONDS = 2, 1.0  # both must hold for a slowdown to be shown
_REMEDIES = {
    "newly fails": "Mend it, or add a waiver.",
    "has vanished": "Restore it, or add a waiver if it was removed on purpose.",
    "is now skipped": "Let it run again, or add a waiver.",
}


def compare(standings: Sequence[Standing], baseline: Run, waivers: Waivers) -> tuple[list[Violation], list[str]]:
    """What blocks, and what is only shown."""
    changes: dict[tuple[str, str], list[str]] = defaultdict(list)  # the cells in which a test has changed so
    violations, notes = [], []
    for standing in standings:
        now, before = standing.result, baseline.cells.get(standing.cell.id)
        if now is None or before is None:
            continue
        violations += _cell_changes(now, before)
        for suite, test, change in _test_changes(standing, before, baseline):
            if not (change in _REMEDIES and waivers.cover(standing, suite, test)):
                changes[test, change].append(standing.cell.id)
    for (test, change), cells in changes.items():
        text = f"{test} {change}, in {first_few(cells)}"
        if change in _REMEDIES:
            violations.append(Violation("baseline", text, _REMEDIES[change]))
        else:
            notes.append(text)
    tested = {name for name, cell in baseline.cells.items() if cell.counts["total"]}
    if not any(standing.cell.id in tested for standing in standings):
        detail = "the baseline has results for none of the gate's cells"
        violations.append(Violation("baseline", detail, "Name a finished run of this matrix."))
    elif new := [standing.cell.id for standing in standings if standing.tasks and standing.cell.id not in tested]:
        notes.append(f"the baseline has no results to compare with, for {first_few(new)}")
    return violations, notes


def _cell_changes(now: CellResult, before: CellResult) -> list[Violation]:
    """Those that no single test shows."""
    name = now.record.id
    if now.outcome.status == "infeasible" and before.tasks:
        detail = f"{name} has become infeasible: {now.outcome.detail}"
        return [Violation("baseline", detail, "Restore what it needs, or take it out of the matrix.")]
    if before.outcome.status == "passed" and now.outcome.status == "failed" and not now.counts["total"]:
        return [Violation("baseline", f"{name} passed, and has now {now.outcome}", "Mend it.")]
    return []


def _test_changes(standing: Standing, before: CellResult, baseline: Run) -> Iterator[tuple[str, str, str]]:
    """The suite, the test and how it has changed, in the suites that have results now or have left the spec."""
    for task in before.tasks:
        suite = task.suite
        has_results = suite in standing.tasks and standing.tasks[suite][1].counts["total"]
        was_removed = standing.tasks and suite not in standing.all_suites
        if not (has_results or was_removed):
            continue
        new = {case.id: case for case in sorted(standing.cases(suite), key=lambda case: case.is_bad)}
        old = {case.id: case for case in baseline.folder.cases(standing.cell.id, suite)}
        for test in old | new:
            if change := _change(old.get(test), new.get(test)):
                yield suite, test, change


def _change(old: Case | None, new: Case | None) -> str | None:
    if new is None:
        return "has vanished" if old and old.outcome == "passed" else None
    if new.is_bad:
        return None if old and old.is_bad else "newly fails"
    if old is None or old.outcome == "skipped":
        return None
    if new.outcome == "skipped":
        return "is now skipped"
    if old.is_bad:
        return "is fixed"
    is_slower = new.time > max(_SLOWER_BY * old.time, old.time + _SLOWER_SECONDS)
    return f"has slowed down from {old.time:.1f}s to {new.time:.1f}s" if is_slower else None
