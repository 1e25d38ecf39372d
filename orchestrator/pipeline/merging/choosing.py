"""Decides where each cell of a merged run gets its result. The order of the folders decides nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.pipeline.merging.reading import PartRun
from orchestrator.results.model import CellRecord, Outcome
from orchestrator.results.parts import SelectedCell, part_label

_PRECEDENCE = ("failed", "passed", "infeasible", "error", "not-run")


@dataclass(frozen=True)
class MergedCell:
    record: CellRecord
    source: PartRun | None = None  # None if no part brought it
    hides_a_failure: bool = False  # another run of it failed in a way that `source` does not show


def merged_cells(parts: Sequence[PartRun]) -> list[MergedCell]:
    """Returns each cell of the whole selection, in the order of the matrix."""
    by_platform = {run.part.platform: run.part for run in parts}
    dealt = {cell.id: cell for part in by_platform.values() for cell in part.cells if cell.part}
    cells = []
    for listed in parts[0].part.cells:
        # Only a platform's own machines know which of its cells the selection keeps.
        if listed.platform in by_platform and listed.id not in dealt:
            continue
        if runs := [run for run in parts if listed.id in run.cells]:
            cells.append(_from_runs(listed.id, runs))
        else:
            cells.append(_not_run(dealt.get(listed.id, listed), parts))
    return cells


def _not_run(cell: SelectedCell, parts: Sequence[PartRun]) -> MergedCell:
    if cell.part:
        count = next(run.part.count for run in parts if run.part.platform == cell.platform)
        label = part_label(cell.part, count, cell.platform)
        outcome = Outcome("cancelled", f"part {label} is missing. Run it, and merge again with its folder.")
    else:
        outcome = Outcome("no-platform", f"none of the parts was run on {cell.platform}.")
    return MergedCell(CellRecord(cell.id, cell.axes, cell.optional, cell.suites, outcome))


def _from_runs(cell: str, runs: Sequence[PartRun]) -> MergedCell:
    """As in `qualify`, one run can fill in what another could not run, and a failure in any of them counts."""
    latest_first = sorted(runs, key=lambda run: (run.plan.started, run.id), reverse=True)
    chosen = min(latest_first, key=lambda run: _rank(run, cell))
    result = chosen.cells[cell]
    others = [run for run in latest_first if run.id != chosen.id]
    warnings = [
        f"part {run.part} was run more than once. The result of run {chosen.id} counts, "
        f"and in run {run.id} it was: {_described(run.cells[cell].outcome)}"
        for run in others
        if run.cells[cell].outcome.status != "not-run"
    ]
    record = replace(result.record, warnings=[*result.record.warnings, *dict.fromkeys(warnings)])
    return MergedCell(record, chosen, any(_failures(run, cell) - _failures(chosen, cell) for run in others))


def _described(outcome: Outcome) -> str:
    return outcome.headline if outcome.status == "failed" else str(outcome)


def _rank(run: PartRun, cell: str) -> tuple[int, int, int, int]:
    """The lowest rank counts. Among equal statuses that is the run which judged more suites, and then the flakier.

    A reference comes first from a run in which others drifted from it, since they are compared with it again.
    """
    result = run.cells[cell]
    judged = sum(task.outcome.has_verdict for task in result.tasks)
    return _PRECEDENCE.index(result.outcome.status), -_drifts_from(run, cell), -judged, -result.counts["flaky"]


def _drifts_from(run: PartRun, reference: str) -> int:
    drifts = 0
    for cell in run.cells.values():
        if rules := {rule.number for rule in cell.record.rules if rule.reference == reference}:
            drifts += sum(
                value.state == "drift" and value.rule in rules for task in cell.tasks for value in task.values
            )
    return drifts


def _failures(run: PartRun, cell: str) -> set[tuple[str, str]]:
    """Returns each failed test with its suite. A failure that no waiver can cover has an empty name."""
    result = run.cells[cell]
    if not result.tasks:
        return {("", "")} if result.outcome.status == "failed" else set()
    failures = set()
    for task in (task for task in result.tasks if task.outcome.status == "failed"):
        for shard in result.record.parts(task.suite):
            failures |= {
                (shard.partition("/shard-")[0], case.id) for case in run.folder.cases(cell, shard) if case.is_bad
            }
        failures |= {(task.suite, f"{value.label} {value.name}") for value in task.values if value.stands_in_the_way}
        if not task.is_waivable:
            failures.add((task.suite, ""))
    return failures
