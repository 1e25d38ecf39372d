"""Compares the gate's cells with an earlier run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.qualify.baseline_values import check_values
from orchestrator.qualify.model import GateCell, Run, Violation
from orchestrator.qualify.waivers import Waivers
from orchestrator.resolve.moves import Moves, describe_moves, moves_between
from orchestrator.results.model import CellResult
from orchestrator.runner.evidence.cases import Case
from orchestrator.support.text import first_few

_SLOWER_BY, _SLOWER_SECONDS = 2, 1.0  # both must hold for a slowdown to be shown
_REMEDIES = {  # of the changes that block a release
    "newly fails": "Fix it, or add a waiver.",
    "has vanished": "Restore it, or add a waiver if it was removed on purpose.",
    "is now skipped": "Let it run again, or add a waiver.",
}


def compare(cells: Sequence[GateCell], baseline: Run, waivers: Waivers) -> tuple[list[Violation], list[str]]:
    """Returns the changes that block a release, and notes on those that do not."""
    cells_by_change: dict[tuple[str, str], list[str]] = defaultdict(list)
    violations, notes, moves = [], [], {}
    for cell in cells:
        now, before = cell.result, baseline.cells.get(cell.id)
        if now is None or before is None:
            continue
        moves[cell.id] = _moves(now, before)
        violations += [_with_moves(violation, cell.id, moves[cell.id]) for violation in _cell_changes(now, before)]
        for suite, case, change in _test_changes(cell, before, baseline):
            is_waived = change in _REMEDIES and waivers.cover(cell, suite, case.id, case.input)
            if not is_waived:
                cells_by_change[case.label, change].append(cell.id)
        drifts, unknown = check_values(cell, before, baseline, waivers)
        violations += [_with_moves(violation, cell.id, moves[cell.id]) for violation in drifts]
        notes += unknown
    for (test, change), ids in cells_by_change.items():
        text = f"{test} {change}, in {first_few(ids)}"
        if change in _REMEDIES:
            violations.append(_with_moves(Violation("baseline", text, _REMEDIES[change]), ids[0], moves[ids[0]]))
        else:
            notes.append(text)
    tested = {name for name, result in baseline.cells.items() if result.counts["total"]}
    if not any(cell.id in tested for cell in cells):
        detail = "the baseline has no results for any cell that the gate checks"
        violations.append(Violation("baseline", detail, "Name a finished run of this matrix."))
    elif new := [cell.id for cell in cells if cell.tasks and cell.id not in tested]:
        notes.append(f"the baseline has no results for {first_few(new)}")
    return violations, notes


def _moves(now: CellResult, before: CellResult) -> Moves:
    """Goes by what the cells observed, so it is empty where one of them did not start."""
    if not (now.observed and before.observed):
        return {}
    return moves_between(before.observed["packages"], now.observed["packages"])


def _with_moves(violation: Violation, cell: str, moves: Moves) -> Violation:
    if not moves:
        return violation
    return replace(violation, remedy=f"{violation.remedy} Since the baseline, in {cell}: {describe_moves(moves)}.")


def _cell_changes(now: CellResult, before: CellResult) -> list[Violation]:
    """Finds the changes of a whole cell, which no single test shows."""
    name = now.record.id
    if now.outcome.status == "infeasible" and before.tasks:
        detail = f"{name} has become infeasible: {now.outcome.detail}"
        return [Violation("baseline", detail, "Restore what it needs, or take it out of the matrix.")]
    if before.outcome.status == "passed" and now.outcome.status == "failed" and not now.counts["total"]:
        return [Violation("baseline", f"{name} passed, and has now {now.outcome}", "Fix it.")]
    return []


def _test_changes(cell: GateCell, before: CellResult, baseline: Run) -> Iterator[tuple[str, Case, str]]:
    """Yields (suite, test, change) for the suites that have results now, and for those that have left the spec."""
    for task in before.tasks:
        suite = task.suite
        has_results = suite in cell.tasks and cell.tasks[suite].counts["total"]
        was_removed = cell.tasks and suite not in cell.all_suites
        if not (has_results or was_removed):
            continue
        # Where two tests have the same id, the failed one comes last and counts.
        new = {case.label: case for case in sorted(cell.cases(suite), key=lambda case: case.is_bad)}
        old = {case.label: case for case in baseline.folder.cases(cell.id, suite)}
        for test, case in (old | new).items():
            if _has_left_the_matrix(case, cell, suite):
                continue
            if change := _change(old.get(test), new.get(test)):
                yield suite, case, change


def _has_left_the_matrix(case: Case, cell: GateCell, suite: str) -> bool:
    """Whether a test ran on the artifacts of a cell that is no producer any more."""
    return bool(case.input) and suite in cell.tasks and all(run.cell != case.input for run in cell.tasks[suite].inputs)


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
