"""The gate's rules on cells and tests. Each yields its violations."""

from collections.abc import Iterator, Sequence

from orchestrator.qualify.dossier import Standing, Violation
from orchestrator.qualify.waivers import Waivers
from orchestrator.report.census import Census
from orchestrator.spec.axes import as_text
from orchestrator.spec.match import matches
from orchestrator.spec.model import Gate
from orchestrator.support.text import counted, first_few


def check_cells(gate: Gate, standings: Sequence[Standing], waivers: Waivers) -> Iterator[Violation]:
    """Also notes which cells are cleared, and which `require` has made required."""
    insisted = set()
    for conditions in gate.require:
        found = {each.cell.id for each in standings if matches(conditions, each.cell)}
        insisted |= found
        if not found:
            yield Violation("require", f"no cell of the gate matches {as_text(conditions)}", "Add one to the matrix.")
    for standing in standings:
        name, result = standing.cell.id, standing.result
        problems = list(_problems(standing, waivers))
        standing.is_cleared = not problems
        standing.is_required |= name in insisted
        is_excused = result and result.outcome.status == "infeasible" and name not in insisted
        if standing.is_required and not is_excused:
            rule = "require" if name in insisted else "cells"
            yield from (Violation(rule, f"{name}: {detail}", remedy) for detail, remedy in problems)
    if not any(standing.is_cleared for standing in standings):
        yield Violation("cells", "no cell of the gate passed", "A release needs at least one that does.")


def _problems(standing: Standing, waivers: Waivers) -> Iterator[tuple[str, str]]:
    again = f"Run it, as with `mlmatrix run --cell {standing.cell.id}`, and qualify the runs together."
    if standing.record is None:
        yield "was not in the run", again
    elif outcome := standing.record.outcome:
        advice = {
            "infeasible": "Change its versions, or gate.require.",
            "failed": "Mend that, and run the matrix again.",
        }
        yield f"{outcome}: {outcome.detail.partition(chr(10))[0]}", advice.get(outcome.status, again)
    else:
        yield from (
            (f"suite {suite} was not in the run", again) for suite in standing.suites if suite not in standing.tasks
        )
        yield from filter(None, (_failure(standing, suite, waivers, again) for suite in standing.tasks))


def _failure(standing: Standing, suite: str, waivers: Waivers, again: str) -> tuple[str, str] | None:
    task = standing.tasks[suite][1]
    if task.outcome.reason is None:
        return None
    summary = f"suite {suite} {task.outcome}: {task.outcome.detail.partition(chr(10))[0]}"
    if task.outcome.status != "failed":
        return summary, again
    cases = standing.cases(suite)
    bad = [case.id for case in cases if case.is_bad]
    open_ = [test for test in bad if not waivers.cover(standing, suite, test)]
    if task.is_waivable and open_:
        return (
            f"suite {suite} {task.outcome}: {first_few(open_)}",
            "Mend that, or add a waiver with a reason and an end date.",
        )
    if task.is_waivable and any(case.is_proof for case in cases):
        return None
    if task.unreached:
        hint = "Mend that. A waiver cannot cover tests that never ran, and `retries` carries on after a crash."
        return f"{summary}, and {counted(task.unreached, 'test')} never ran", hint
    hint = (
        " A waiver covers only failed tests, in a suite that has a passed test and is known to have run to its end."
        ' So make pytest the suite\'s last command, or let the script go on and end it with: touch "$MLMATRIX_COMPLETE"'
    )
    return summary, "Mend that, and run the matrix again." + (hint if bad and not open_ else "")


def _exceeds(number: int, total: int, limit: str) -> bool:
    return number > (float(limit.rstrip(" %")) * total / 100 if limit.endswith("%") else int(limit))


def check_counts(gate: Gate, standings: Sequence[Standing], census: Census) -> Iterator[Violation]:
    results = [result for each in standings if each.is_required and each.tasks and (result := each.result)]
    for result in results:
        name, counts = result.record.id, result.counts
        executed, skipped = counts["total"] - counts["skipped"], counts["skipped"]
        if executed < (gate.min_tests or 0):
            detail = f"{name} executed {counted(executed, 'test')}, fewer than {gate.min_tests}"
            yield Violation("min-tests", detail, "Find out why tests are missing, or lower gate.min-tests.")
        if gate.max_skipped and _exceeds(skipped, counts["total"], gate.max_skipped):
            detail = f"{name} skipped {skipped} of {counts['total']} tests, more than {gate.max_skipped}"
            yield Violation("max-skipped", detail, "Give those tests what they need, or raise gate.max-skipped.")
    flaky, passed = (sum(result.counts[key] for result in results) for key in ("flaky", "passed"))
    if gate.max_flaky and _exceeds(flaky, passed, gate.max_flaky):
        tests = first_few([test for _, test, row in census.rows() if row.flaky])
        detail = f"{counted(flaky, 'test')} needed a retry, more than {gate.max_flaky}: {tests}"
        yield Violation("max-flaky", detail, "Make them steady, or raise gate.max-flaky.")
    if gate.every_test_runs and (idle := [test for _, test in census.never_run()]):
        detail = f"skipped in every cell: {first_few(idle)}"
        yield Violation("every-test-runs", detail, "Add a cell in which they run, or delete them.")
