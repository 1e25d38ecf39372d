"""Which failures the gate's waivers cover."""

import re
from collections.abc import Iterator, Sequence
from datetime import date

from orchestrator.qualify.model import GateCell, Violation
from orchestrator.spec.match import matches
from orchestrator.spec.model import Waiver


class Waivers:
    def __init__(self, waivers: Sequence[Waiver], today: date) -> None:
        self.waivers, self.today = waivers, today
        self.used: dict[int, set[str]] = {}  # by a waiver's position: the cells in which it has covered a test

    def cover(self, cell: GateCell, suite: str, test: str) -> bool:
        """Whether a current waiver covers this test. If so, it is noted as used."""
        for number, waiver in enumerate(self.waivers):
            is_named = waiver.suite in (None, suite) and _names_test(waiver, test)
            if is_named and waiver.until >= self.today and matches(waiver.when, cell.definition):
                self.used.setdefault(number, set()).add(cell.id)
                return True
        return False

    def violations(self) -> Iterator[Violation]:
        for waiver in self.waivers:
            if waiver.until < self.today:
                detail = f"the waiver for {waiver.test} ({waiver.reason}) ended on {waiver.until}"
                yield Violation("waivers", detail, "Fix the test and remove the waiver, or give it a later `until`.")

    def notes(self) -> Iterator[str]:
        for number, waiver in enumerate(self.waivers):
            if cells := self.used.get(number):
                yield f"waived until {waiver.until}: {waiver.test} in {', '.join(sorted(cells))}: {waiver.reason}"
            elif waiver.until >= self.today:
                yield f"the waiver for {waiver.test} is no longer needed. Remove it."


def _names_test(waiver: Waiver, test: str) -> bool:
    """Matches a test's id. An id without parameters covers all of them, and * stands for anything."""
    pattern = ".*".join(map(re.escape, waiver.test.split("*"))) + r"(\[.*\])?"
    return bool(re.fullmatch(pattern, test, re.DOTALL))
