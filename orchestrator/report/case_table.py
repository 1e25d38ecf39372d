"""A table of each test's outcome in each cell. To keep it small, a set of cells is an integer with one bit per cell."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from orchestrator.runner.evidence.cases import Case

MAX_KEPT_TEXT = 8 << 20  # of the failures' tracebacks and output, over all cells
MAX_SKIP_REASON = 500


def members(cells: int) -> Iterator[int]:
    """Yields the number of each cell in a set."""
    while cells:
        lowest = cells & -cells
        yield lowest.bit_length() - 1
        cells ^= lowest


@dataclass(slots=True)
class CaseRow:
    """The cells in which one test had each outcome."""

    passed: int = 0
    skipped: int = 0
    expected_to_fail: int = 0  # among the skipped
    bad: int = 0  # failed or errored
    flaky: int = 0
    skip_reason: str = ""
    cases: dict[int, Case] = field(default_factory=dict)  # by cell, where it failed, errored or was flaky


class CaseTable:
    """A row for each test of each suite."""

    def __init__(self) -> None:
        self.suites: dict[str, dict[str, CaseRow]] = {}
        self._texts: dict[str, str] = {}
        self._ids: dict[str, str] = {}  # by label, of the tests that ran on one of several inputs
        self._room = MAX_KEPT_TEXT

    def add(self, cell: int, suite: str, cases: list[Case]) -> None:
        bit, rows = 1 << cell, self.suites.setdefault(suite, {})
        for case in cases:
            name = case.id
            if case.input:
                name = case.label
                self._ids[name] = case.id
            row = rows.get(name) or rows.setdefault(name, CaseRow())
            if case.outcome == "passed":
                row.passed |= bit
                if case.flaky:
                    row.flaky |= bit
                    row.cases.setdefault(cell, self._slim(case))
            elif case.outcome == "skipped":
                row.skipped |= bit
                if case.message.startswith("expected to fail"):
                    row.expected_to_fail |= bit
                row.skip_reason = row.skip_reason or sys.intern(case.message[:MAX_SKIP_REASON])
            else:
                row.bad |= bit
                row.cases[cell] = self._slim(case)

    def _slim(self, case: Case) -> Case:
        """Returns a copy with only what the reports show."""
        failures = [{**failure, "text": self._shared(failure["text"]), "output": ""} for failure in case.failures]
        text = self._shared(f"{case.text}\n{case.output}".strip())
        return replace(case, message=case.message[:500], text=text, output="", failures=failures, properties=())

    def _shared(self, text: str) -> str:
        """Returns the one kept copy of a text, or an empty text once there is no room left."""
        if text not in self._texts and len(text) <= self._room:
            self._texts[text] = text
            self._room -= len(text)
        return self._texts.get(text, "")

    def rows(self) -> Iterator[tuple[str, str, CaseRow]]:
        return ((suite, test, row) for suite, rows in self.suites.items() for test, row in rows.items())

    def never_run(self) -> list[tuple[str, str]]:
        """Returns the suite and id of each test that was skipped everywhere. A module has run if a test in it has."""
        ran = {test for _, test, row in self.rows() if row.passed | row.bad | row.expected_to_fail}
        ran |= {self._ids[test] for test in ran if test in self._ids}
        ran |= {test.partition("::")[0] for test in ran}
        return [(suite, test) for suite, test, _ in self.rows() if self._ids.get(test, test) not in ran]
