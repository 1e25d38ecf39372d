"""Which failures the gate's waivers cover."""

import re
from collections.abc import Iterator, Sequence
from datetime import date

from orchestrator.qualify.dossier import Standing, Violation
from orchestrator.spec.match import matches
from orchestrator.spec.model import Waiver


class Waivers:
    def __init__(self, waivers: Sequence[Waiver], today: date) -> None:
        self.waivers, self.today = waivers, today
        self.used: dict[int, set[str]] = {}  # the cells in which each has covered something

    def cover(self, standing: Standing, suite: str, test: str) -> bool:
        """A test's id names all its parameters too, and * stands for anything."""
        for number, waiver in enumerate(self.waivers):
            pattern = ".*".join(map(re.escape, waiver.test.split("*"))) + r"(\[.*\])?"
            is_named = waiver.suite in (None, suite) and re.fullmatch(pattern, test, re.DOTALL)
            if is_named and waiver.until >= self.today and matches(waiver.when, standing.cell):
                self.used.setdefault(number, set()).add(standing.cell.id)
                return True
        return False

    def violations(self) -> Iterator[Violation]:
        for waiver in self.waivers:
            if waiver.until < self.today:
                detail = f"the waiver for {waiver.test} ({waiver.reason}) ended on {waiver.until}"
                yield Violation("waivers", detail, "Mend the test and remove the waiver, or give it a later `until`.")

    def notes(self) -> Iterator[str]:
        for number, waiver in enumerate(self.waivers):
            if cells := self.used.get(number):
                yield f"waived until {waiver.until}: {waiver.test} in {', '.join(sorted(cells))}: {waiver.reason}"
            elif waiver.until >= self.today:
                yield f"the waiver for {waiver.test} is no longer needed. Remove it."
