"""The content of a run's summary, which the terminal, summary.md and report.html each lay out in their own way."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from orchestrator.report.case_table import CaseTable, members
from orchestrator.report.causes import Cause, signature, uncollected_modules
from orchestrator.report.grid import Grid
from orchestrator.report.skips import skip_notes
from orchestrator.results.model import STATUSES, CellResult, RunResult, TaskResult
from orchestrator.runner.evidence.cases import Case
from orchestrator.spec.axes import values_of
from orchestrator.spec.sample import left_out_note
from orchestrator.support.text import counted, first_few, printable

STYLES = {"passed": "green", "failed": "red", "error": "magenta", "not-run": "yellow", "infeasible": "dim"}
MAX_FLAKY_NOTES = 5


def label(cell: CellResult, uncollected: int = 0) -> str:
    """Returns a cell's entry in the grid. A star marks an optional cell that did not pass.

    `uncollected` is the number of modules that failed at collection, which the cell's counts include as errors.
    """
    outcome, counts = cell.outcome, cell.counts
    bad, parts = counts["failed"] + counts["errored"], []
    if outcome.status == "passed" and counts["passed"]:
        parts = [str(counts["passed"]), *filter(None, [_flaky_share(counts)])]
    elif outcome.reason == "tests" and bad:
        parts = [f"{bad - uncollected} of {counts['total'] - uncollected}"] if bad > uncollected else []
        parts += [f"{counted(uncollected, 'module')} not collected"] if uncollected else []
    if cell.unaffected and (parts or outcome.status == "passed"):
        parts.append(f"{cell.unaffected} unaffected")
    text = f"{outcome.status} ({', '.join(parts)})" if parts else str(outcome)
    return text + (" *" if cell.record.optional and outcome.status != "passed" else "")


def _flaky_share(counts: Mapping[str, int]) -> str:
    """Flaky tests are among those that passed, so their number must not read as one more to add."""
    if not counts["flaky"]:
        return ""
    return "flaky" if counts["passed"] == 1 else f"{counts['flaky']} of them flaky"


def counts_in_words(result: TaskResult) -> str:
    """Returns a task's counts for its progress line. No test is in two of them."""
    counts = {**result.counts, "not reached": result.unreached, "unaffected": result.unaffected}
    flaky = f" ({_flaky_share(counts)})" if counts["flaky"] else ""
    parts = [f"{counts['passed']} passed{flaky}"] if counts["passed"] else []
    others = ("failed", "errored", "skipped", "not reached", "unaffected")
    return ", ".join([*parts, *(f"{counts[name]} {name}" for name in others if counts[name])])


def entries(grid: Grid, causes: list[Cause]) -> dict[str, str]:
    """Returns the text of each cell in the grid, by its id."""
    uncollected, texts = uncollected_modules(causes), {}
    for cell in (cell for _, cells in grid.rows for cell in cells if cell):
        name = cell.record.id
        texts[name] = label(cell, uncollected[name]) + (f" [{grid.remarks[name]}]" if name in grid.remarks else "")
    return texts


def left_over(number: int, noun: str, place: str = "report.html") -> str:
    """Says where to find what there was no room for."""
    return f"{counted(number, f'more {noun}')} {'is' if number == 1 else 'are'} in {place}."


def names(cells: list[CellResult], most: int = 4) -> str:
    ids = [cell.record.id for cell in cells]
    return first_few(ids, most)


def notes_of(run: RunResult, case_table: CaseTable) -> list[str]:
    """Returns the notes, the most important first: on what did not run or was flaky, then warnings, then the rest."""
    sampled = []
    if run.plan.left_out:
        sampled.append(left_out_note(run.plan.options.get("sample") or "profile's", run.plan.left_out))
    return [
        *sampled,
        *_flaky_notes(run, case_table),
        *skip_notes(run, case_table),
        *_with_cells(run, lambda cell: (f"warning: {warning}" for warning in cell.warnings)),
        *_with_cells(run, _cell_notes),
        *_lock_dates(run),
    ]


def _with_cells(run: RunResult, texts_of: Callable[[CellResult], Iterable[str]]) -> list[str]:
    """Gives each text once, with the cells that have it."""
    notes: dict[str, list[CellResult]] = {}
    for cell in run.cells:
        for text in dict.fromkeys(texts_of(cell)):
            notes.setdefault(text, []).append(cell)
    return [_note(text, cells, run) for text, cells in notes.items()]


def _note(text: str, cells: list[CellResult], run: RunResult) -> str:
    where = "every cell" if len(cells) == len(run.cells) > 2 else names(cells, 2)
    return printable(f"{text.rstrip('.')} ({where})")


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
    typed = values_of(cell.record.axes)
    for axis, facts in cell.record.floating.items():
        if facts["capped"]:
            yield f"{axis} {typed.get(axis, 'here')} is {facts['version']}, held back because {facts['capped']}"
    for task in cell.tasks:
        yield from (f"started again after being {fault['reason']}" for fault in task.faults)
        if task.reused_from:
            yield f"suite {task.suite} was reused from run {task.reused_from}"


def _lock_dates(run: RunResult) -> list[str]:
    """Says how old the versions behind the floating values are. The grid has the versions themselves."""
    dates = sorted({facts["date"] for cell in run.cells for facts in cell.record.floating.values() if facts["date"]})
    if not dates:
        return []
    when = f"on {dates[0]}" if len(dates) == 1 else f"between {dates[0]} and {dates[-1]}"
    return [printable(f"floating versions were locked {when}")]


def _flaky_notes(run: RunResult, case_table: CaseTable) -> Iterator[str]:
    """Yields a note for each group of tests that needed a retry in the same cells after the same error."""
    groups: dict[tuple[int, str], list[Case]] = {}
    for _, _, row in case_table.rows():
        if cells := row.flaky & ~row.bad:
            case = row.cases[next(members(cells))]
            groups.setdefault((cells, signature(_earlier_errors(case))), []).append(case)
    for (cells, _), cases in islice(groups.items(), MAX_FLAKY_NOTES):
        tests = first_few(list(dict.fromkeys(case.id for case in cases)), 2)
        text = f"flaky: {tests} passed only on a retry, after: {_earlier_errors(cases[0])}".removesuffix(", after: ")
        yield _note(text, [run.cells[number] for number in members(cells)], run)
    if rest := sum(map(len, islice(groups.values(), MAX_FLAKY_NOTES, None))):
        yield f"flaky: {left_over(rest, 'test').rstrip('.')}"


def _earlier_errors(case: Case) -> str:
    return "; ".join(dict.fromkeys(failure["message"].partition("\n")[0][:200] for failure in case.failures))


def verdict_line(run: RunResult) -> str:
    statuses = Counter(cell.outcome.status for cell in run.cells)
    order = [status for status in ("passed", *STATUSES[:-1]) if statuses[status]]
    parts = ", ".join(
        counted(statuses[status], status) if status == "error" else f"{statuses[status]} {status}" for status in order
    )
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
