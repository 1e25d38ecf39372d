"""The content of a run's summary, which the terminal, summary.md and report.html each lay out in their own way."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from orchestrator.report.case_table import CaseTable, members
from orchestrator.report.skips import skip_notes
from orchestrator.results.model import STATUSES, CellResult, RunResult
from orchestrator.runner.evidence.cases import Case
from orchestrator.spec.axes import axis_name
from orchestrator.spec.sample import left_out_note
from orchestrator.support.text import counted, first_few, printable

STYLES = {"passed": "green", "failed": "red", "error": "magenta", "not-run": "yellow", "infeasible": "dim"}


def label(cell: CellResult) -> str:
    """Returns a cell's entry in the grid. A star marks an optional cell that did not pass."""
    outcome, counts = cell.outcome, cell.counts
    text, unaffected = str(outcome), f", {cell.unaffected} unaffected" if cell.unaffected else ""
    if outcome.status == "passed":
        flaky = f", {counts['flaky']} flaky" if counts["flaky"] else ""
        text = f"passed ({counts['passed']}{flaky}{unaffected})".replace("(0, ", "(")
    elif outcome.reason == "tests" and (bad := counts["failed"] + counts["errored"]):
        text = f"failed ({bad} of {counts['total']}{unaffected})"
    return text + (" *" if cell.record.optional and outcome.status != "passed" else "")


def names(cells: list[CellResult], most: int = 4) -> str:
    ids = [cell.record.id for cell in cells]
    return first_few(ids, most)


def notes_of(run: RunResult, case_table: CaseTable) -> list[str]:
    """Returns notes on the tests that ran in no cell, on drivers, floating versions and retries, and the warnings."""
    notes: dict[str, list[CellResult]] = {}
    for _, _, row in case_table.rows():
        for number in members(row.flaky & ~row.bad):
            notes.setdefault(_flaky_note(row.cases[number]), []).append(run.cells[number])
    for cell in run.cells:
        for text in dict.fromkeys(_cell_notes(cell)):
            notes.setdefault(text, []).append(cell)
    sampled = []
    if run.plan.left_out:
        sampled.append(left_out_note(run.plan.options.get("sample") or "profile's", run.plan.left_out))
    by_cell = (printable(f"{text.rstrip('.')} ({names(cells, 2)})") for text, cells in notes.items())
    return [*sampled, *skip_notes(run, case_table), *by_cell]


def gpu_facts(observed: dict[str, Any] | None) -> dict[str, str]:
    """Returns the driver and the toolkit in words. A cell without a GPU has neither, nor has an older run."""
    if not observed or "toolkits" not in observed:
        return {}
    users: dict[str, list[str]] = {}
    for toolkit in observed["toolkits"]:
        users.setdefault(f"{toolkit['name']} {toolkit['version']}", []).append(toolkit["used_by"])
    toolkits = [
        release if names == ["cell"] else f"{release} in {' and '.join(name for name in names if name != 'cell')}"
        for release, names in users.items()
    ]
    driver = observed["driver"] or {}
    words = [driver.get("vendor"), driver.get("version"), driver.get("cuda") and f"for CUDA {driver['cuda']}"]
    return {"Driver": " ".join(filter(None, words)) or "none found", "Toolkit": ", ".join(toolkits) or "none found"}


def _cell_notes(cell: CellResult) -> Iterator[str]:
    for facts in (gpu_facts(task.observed) for task in cell.tasks):
        if facts:
            yield f"driver: {facts['Driver']}; toolkit: {facts['Toolkit']}"
    typed = {axis_name(axis): value for axis, value in cell.record.axes.items()}
    for axis, facts in cell.record.floating.items():
        held_back = f"; held back because {facts['capped']}" if facts["capped"] else ""
        when = f", locked {facts['date']}" if facts["date"] else ""
        yield f"{axis} {typed.get(axis, 'here')} is {facts['version']}{when}{held_back}"
    for task in cell.tasks:
        yield from (f"started again after being {fault['reason']}" for fault in task.faults)
        if task.reused_from:
            yield f"suite {task.suite} was reused from run {task.reused_from}"
    yield from (f"warning: {warning}" for warning in cell.warnings)


def _flaky_note(case: Case) -> str:
    causes = dict.fromkeys(failure["message"].partition("\n")[0][:200] for failure in case.failures)
    text = f"flaky: {case.id} passed after {counted(len(case.failures) or 1, 'failure')}: {'; '.join(causes)}"
    return text.rstrip(": ")


def verdict_line(run: RunResult) -> str:
    statuses = Counter(cell.outcome.status for cell in run.cells)
    parts = ", ".join(f"{statuses[status]} {status}" for status in ("passed", *STATUSES[:-1]) if statuses[status])
    remarks = ["* optional"] if any(label(cell).endswith("*") for cell in run.cells) else []
    if run.plan.part:
        remarks.append(f"only part {run.plan.part}; `mlmatrix merge` gives the verdict on the whole")
    elif run.plan.is_selective:
        remarks.append("partial run: only the tests that changes have reached")
    elif run.plan.partial:
        remarks.append("partial run")
    word = "NOTHING TO JUDGE" if run.is_idle_part else run.verdict.upper()
    line = f"{word}: {counted(len(run.cells), 'cell')}: {parts}".removesuffix(": ")
    return f"{line} ({'; '.join(remarks)})" if remarks else line
