"""Each test's data: the cells in which it had each outcome, its failed attempts, its properties and its time."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from orchestrator.report.case_table import MAX_SKIP_REASON, CaseRow, CaseTable
from orchestrator.report.page_data.cells import command_for_any_cell
from orchestrator.report.page_data.texts import Allowance, Texts
from orchestrator.report.rerun import can_be_selected
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import RunResult, TaskResult
from orchestrator.runner.evidence.cases import Case
from orchestrator.runner.judging.tally import stands_for_module
from orchestrator.support.text import printable

MAX_RESULTS_READ = 200_000  # of the tasks in which nothing failed, for their times and properties
MAX_FIRST_TRACEBACKS = 5 << 20  # characters, for the first cell in which each test fails
MAX_OTHER_TRACEBACKS = 3 << 20
MAX_MESSAGES = 1 << 20
MAX_PROPERTIES = 1 << 20
MAX_PROPERTY_LENGTH = 200

Attempt = tuple[str, int, int, int, bool]  # its outcome, message, traceback and output, and whether they are whole


@dataclass(slots=True)
class _Details:
    """What the table of outcomes does not keep of a test. The values of the dicts are sets of cells."""

    seconds: float = 0.0
    slowest_cell: int = 0
    failures: dict[tuple[tuple[Attempt, ...], int], int] = field(default_factory=dict)  # by attempts and command
    skips: dict[int, int] = field(default_factory=dict)  # by reason
    properties: dict[tuple[int, int], int] = field(default_factory=dict)  # by name and value


def tests_data(run: RunResult, case_table: CaseTable, folder: RunFolder, texts: Texts) -> dict[str, Any]:
    reader, chosen = _Reader(run, folder, texts), list(_tasks_to_read(run))
    for cell, task in chosen:
        reader.read(cell, task.suite)
    never_run = set(case_table.never_run())
    tests = [
        {
            "suite": suite,
            "id": printable(test),
            "isModule": _is_module(test, row),
            "isNeverRun": (suite, test) in never_run,
            **_outcomes(row, texts),
            **_details(reader.details[suite][test], texts),
        }
        for suite, test, row in case_table.rows()
    ]
    has_read_all = len(chosen) == sum(len(cell.tasks) for cell in run.cells)
    return {
        "tests": [{key: value for key, value in test.items() if value or key == "id"} for test in tests],
        "hasAllTimes": has_read_all,
        "hasAllProperties": has_read_all and not reader.properties.has_refused,
    }


def _tasks_to_read(run: RunResult) -> Iterator[tuple[int, TaskResult]]:
    """Yields each task that has a failed attempt, and then as many of the others as fit, the longest first."""
    others = []
    for number, cell in enumerate(run.cells):
        for task in cell.tasks:
            if task.counts["failed"] or task.counts["errored"] or task.counts["flaky"]:
                yield number, task
            else:
                others.append((number, task))
    room = MAX_RESULTS_READ
    for number, task in sorted(others, key=lambda other: -other[1].seconds):
        if task.counts["total"] <= room:
            room -= task.counts["total"]
            yield number, task


def _is_module(test: str, row: CaseRow) -> bool:
    """Whether the row is that of a module that was skipped whole, or that could not be collected."""
    if row.passed:
        return False
    if row.cases:
        return any(map(stands_for_module, row.cases.values()))
    return "::" not in test and test.partition(" ")[0].endswith(".py")  # the name of its input may follow


def _outcomes(row: CaseRow, texts: Texts) -> dict[str, int]:
    return {
        "passed": texts.cells(row.passed),
        "failed": texts.cells(row.bad),
        "flaky": texts.cells(row.flaky),
        "skipped": texts.cells(row.skipped),
        "firstSkipReason": texts.number(row.skip_reason),
    }


def _details(details: _Details, texts: Texts) -> dict[str, Any]:
    return {
        "slowest": [round(details.seconds, 3), details.slowest_cell] if details.seconds else None,
        "failures": [[*failure, texts.cells(cells)] for failure, cells in details.failures.items()],
        "skips": [[reason, texts.cells(cells)] for reason, cells in details.skips.items()],
        "properties": [[*pair, texts.cells(cells)] for pair, cells in details.properties.items()],
    }


class _Reader:
    """Gathers the tests' details, one task at a time. Cells in which a test said the same share one entry."""

    def __init__(self, run: RunResult, folder: RunFolder, texts: Texts) -> None:
        self.details: dict[str, dict[str, _Details]] = defaultdict(lambda: defaultdict(_Details))
        self._plan, self._folder, self._texts = run.plan, folder, texts
        self._commands: dict[tuple[str, str, bool], int] = {}
        self._first_tracebacks = Allowance(texts, MAX_FIRST_TRACEBACKS)
        self._other_tracebacks = Allowance(texts, MAX_OTHER_TRACEBACKS)
        self._messages = Allowance(texts, MAX_MESSAGES)
        self.properties = Allowance(texts, MAX_PROPERTIES)

    def read(self, cell: int, suite: str) -> None:
        bit, by_test = 1 << cell, self.details[suite]
        for case in self._folder.cases(self._plan.cells[cell], suite):
            details = by_test[case.label]
            if case.time > details.seconds:
                details.seconds, details.slowest_cell = case.time, cell
            if case.outcome != "passed" or case.failures:
                self._add_outcome(details, bit, suite, case)
            if case.properties:
                self._add_properties(details, bit, case)

    def _add_outcome(self, details: _Details, bit: int, suite: str, case: Case) -> None:
        if case.outcome == "skipped" and self._messages.admits(reason := case.message[:MAX_SKIP_REASON]):
            number = self._texts.number(reason)
            details.skips[number] = details.skips.get(number, 0) | bit
        if failures := [*case.failures, case.as_failure()] if case.is_bad else case.failures:
            allowance = self._other_tracebacks if details.failures else self._first_tracebacks
            key = (tuple(self._attempt(failure, allowance) for failure in failures), self._command(suite, case))
            details.failures[key] = details.failures.get(key, 0) | bit

    def _attempt(self, failure: dict[str, str], allowance: Allowance) -> Attempt:
        number, outcome = self._texts.number, failure["outcome"]
        message, text, output = failure["message"], failure["text"], failure.get("output", "")
        if allowance.admits(message, text, output):
            return outcome, number(message), number(text), number(output), True
        first_line = message.partition("\n")[0][:200]
        return outcome, number(first_line if self._messages.admits(first_line) else ""), 0, 0, False

    def _command(self, suite: str, case: Case) -> int:
        key = (suite, case.label, can_be_selected(case))
        if key not in self._commands:
            self._commands[key] = self._texts.number(command_for_any_cell(self._plan, self._folder.path, suite, case))
        return self._commands[key]

    def _add_properties(self, details: _Details, bit: int, case: Case) -> None:
        for name, whole in case.properties:
            value = whole if len(whole) <= MAX_PROPERTY_LENGTH else f"{whole[:MAX_PROPERTY_LENGTH]}…"
            if self.properties.admits(name, value):
                key = (self._texts.number(name), self._texts.number(value))
                details.properties[key] = details.properties.get(key, 0) | bit
