"""The gate's rules on cells and tests. Each yields its violations."""

from collections.abc import Iterator, Sequence

from orchestrator.qualify.model import GateCell, Violation
from orchestrator.qualify.waivers import Waivers
from orchestrator.report.case_table import CaseTable
from orchestrator.spec.axes import as_text
from orchestrator.spec.match import matches
from orchestrator.spec.model import Gate
from orchestrator.support.text import counted, first_few

Problem = tuple[str, str]  # what keeps a cell from being cleared, and the remedy

_FIX_AND_RUN = "Fix that, and run the matrix again."
_WAIVABLE = (None, "tests", "drift", "no-reference")
_REMEDIES_ELSEWHERE = {
    "no-input": "Fix the suite that saves, and run the matrix again. No waiver covers a pair that did not run.",
    "no-reference": "Fix the reference and run the matrix again, or add a waiver for the value.",
}
_WAIVER_LIMITS = (
    "A waiver covers only failed tests, in a suite that is known to have run to its end. "
    'So make pytest the suite\'s last command, or let the script go on and end it with: touch "$MLMATRIX_COMPLETE"'
)


def check_cells(gate: Gate, cells: Sequence[GateCell], waivers: Waivers) -> Iterator[Violation]:
    """Checks that the required cells passed. Sets each cell's `is_cleared`, and `is_required` from gate.require."""
    named_by_require = set()
    for conditions in gate.require:
        matching = {cell.id for cell in cells if matches(conditions, cell.definition)}
        named_by_require |= matching
        if not matching:
            detail = f"no cell that the gate checks matches {as_text(conditions)}"
            yield Violation("require", detail, "Add one to the matrix.")
    for cell in cells:
        problems = list(_problems(cell, waivers))
        is_named = cell.id in named_by_require
        is_infeasible = cell.result is not None and cell.result.outcome.status == "infeasible"
        cell.is_cleared = not problems
        cell.is_required |= is_named
        if is_named or (cell.is_required and not is_infeasible):
            for detail, remedy in problems:
                yield Violation("require" if is_named else "cells", f"{cell.id}: {detail}", remedy)
    if not any(cell.is_cleared for cell in cells):
        yield Violation("cells", "no cell that the gate checks has passed", "A release needs at least one.")


def _problems(cell: GateCell, waivers: Waivers) -> Iterator[Problem]:
    if cell.record is None:
        yield "was not in the run", _how_to_run(cell)
    elif outcome := cell.record.outcome:
        remedies = {"infeasible": "Change its versions, or take it out of gate.require.", "failed": _FIX_AND_RUN}
        yield outcome.headline, remedies.get(outcome.status, _how_to_run(cell))
    else:
        for suite in cell.suites:
            if suite not in cell.tasks:
                yield f"suite {suite} was not in the run", _how_to_run(cell)
        for suite in cell.tasks:
            if problem := _problem_of_suite(cell, suite, waivers):
                yield problem


def _problem_of_suite(cell: GateCell, suite: str, waivers: Waivers) -> Problem | None:
    task = cell.tasks[suite]
    if task.outcome.reason is None:
        return None
    summary = f"suite {suite} {task.outcome.headline}"
    if task.outcome.status != "failed":
        return summary, _REMEDIES_ELSEWHERE.get(task.outcome.reason, _how_to_run(cell))
    cases = cell.cases(suite)
    failed = [case for case in cases if case.is_bad]
    unwaived = [case.label for case in failed if not waivers.cover(cell, suite, case.id, case.input)]
    unwaived += [
        f"{value.label}: {value.detail}"
        for value in task.values
        if value.stands_in_the_way and not waivers.cover_value(cell, suite, value)
    ]
    if task.is_waivable and unwaived:
        remedy = "Fix that, or add a waiver with a reason and an end date."
        return f"suite {suite} {task.outcome}: {first_few(unwaived)}", remedy
    if task.is_waivable and any(case.is_proof for case in cases):
        return None
    if task.unreached:
        remedy = "Fix that. A waiver cannot cover tests that never ran. With `retries`, a suite goes on after a crash."
        return f"{summary}, and {counted(task.unreached, 'test')} never ran", remedy
    if run := next((run for run in task.inputs if run.outcome.reason not in _WAIVABLE), None):
        remedy = _REMEDIES_ELSEWHERE.get(run.outcome.reason or "", _FIX_AND_RUN)
        return f"suite {suite} on the artifacts of {run.cell} {run.outcome.headline}", remedy
    if cell.runs[suite].folder.forbids_waivers(cell.id, suite):
        remedy = "Qualify the parts' own folders to see how, or merge without the run that should not count."
        return f"{summary.rstrip('.')}. One of the merged runs failed this cell in another way", remedy
    if task.is_waivable:
        return summary, "Fix that. A waiver cannot clear a suite in which no test has passed."
    if failed and not unwaived:
        return summary, f"{_FIX_AND_RUN} {_WAIVER_LIMITS}"
    return summary, _FIX_AND_RUN


def _how_to_run(cell: GateCell) -> str:
    return f"Run it, for example with `mlmatrix run --cell {cell.id}`, and qualify the runs together."


def check_counts(gate: Gate, cells: Sequence[GateCell], case_table: CaseTable) -> Iterator[Violation]:
    """Checks the limits on the numbers of executed, skipped and flaky tests."""
    results = [cell.result for cell in cells if cell.is_required and cell.tasks and cell.result]
    for result in results:
        name, counts = result.record.id, result.counts
        executed, skipped = counts["total"] - counts["skipped"], counts["skipped"]
        if executed < (gate.min_tests or 0):
            detail = f"{name} executed {counted(executed, 'test')}, fewer than {gate.min_tests}"
            yield Violation("min-tests", detail, "Find out why tests are missing, or lower gate.min-tests.")
        if gate.max_skipped and _exceeds(skipped, counts["total"], gate.max_skipped):
            detail = f"{name} skipped {skipped} of {counts['total']} tests, more than {gate.max_skipped}"
            yield Violation("max-skipped", detail, "Give those tests what they need, or raise gate.max-skipped.")
    flaky = sum(result.counts["flaky"] for result in results)
    passed = sum(result.counts["passed"] for result in results)
    if gate.max_flaky and _exceeds(flaky, passed, gate.max_flaky):
        tests = first_few([test for _, test, row in case_table.rows() if row.flaky])
        detail = f"{counted(flaky, 'test')} needed a retry, more than {gate.max_flaky}: {tests}"
        yield Violation("max-flaky", detail, "Fix the flaky tests, or raise gate.max-flaky.")
    if gate.every_test_runs and (never_run := [test for _, test in case_table.never_run()]):
        detail = f"skipped in every cell: {first_few(never_run)}"
        yield Violation("every-test-runs", detail, "Add a cell in which they run, or delete them.")


def _exceeds(number: int, total: int, limit: str) -> bool:
    """Compares a number with a limit, which is a number too or a percentage of `total`."""
    if limit.endswith("%"):
        return number > float(limit.rstrip(" %")) * total / 100
    return number > int(limit)
