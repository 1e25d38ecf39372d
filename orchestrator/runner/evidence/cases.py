"""One test's result, whichever report it came from."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Iterable, Sequence

OUTCOMES = ("passed", "skipped", "failed", "errored")  # each outranks those before it


@dataclass
class Case:
    id: str
    classname: str
    name: str
    outcome: str = "passed"
    message: str = ""
    text: str = ""
    output: str = ""
    time: float = 0.0
    flaky: bool = False
    doubtful: bool = False  # counted as passed, but no proof that a test ran
    crashed: bool = False  # its process ended under it
    failures: Sequence[dict[str, str]] = ()  # from the times that it ran before
    properties: Sequence[list[str]] = ()
    frames: Sequence[list[Any]] = ()  # the file and line of its failure in the user's files, outermost first
    input: str = ""  # in a suite that runs on the artifacts of several cells: the cell whose it had
    input_axes: str = ""  # what tells that cell from the others, such as keras=3.5

    @classmethod
    def from_nodeid(cls, nodeid: str) -> Case:
        """Makes the case of a pytest test, with the class name and name that pytest's JUnit report would give it."""
        path, bracket, parameters = nodeid.partition("[")
        names = [name for name in path.split("::") if name != "()"]
        names[0] = (names[0][:-3] if names[0].endswith(".py") else names[0]).replace("/", ".")
        return cls(nodeid, ".".join(names[:-1]), names[-1] + bracket + parameters)

    @property
    def label(self) -> str:
        """Its name in reports."""
        return labelled(self.id, self.input_axes)

    @property
    def is_bad(self) -> bool:
        return self.outcome in ("failed", "errored")

    @property
    def is_proof(self) -> bool:
        """Whether it shows that a test was executed and passed."""
        return self.outcome == "passed" and not self.doubtful

    @property
    def is_flaky(self) -> bool:
        return self.flaky and self.outcome == "passed"

    def as_failure(self) -> dict[str, str]:
        return {"outcome": self.outcome, "message": self.message, "text": self.text, "output": self.output}

    def note_failure(self, outcome: str, message: str, text: str, output: str = "") -> None:
        """Keeps a failure after which the suite's own test runner ran the test again."""
        self.flaky = True
        self.failures = [*self.failures, {"outcome": outcome, "message": message, "text": text, "output": output}]

    def absorb(self, outcome: str, message: str = "", text: str = "", frames: Sequence[list[Any]] = ()) -> None:
        """Adds one more result of the same test. The worst decides."""
        if OUTCOMES.index(outcome) > OUTCOMES.index(self.outcome):
            self.outcome, self.message, self.frames = outcome, message, frames
        if text:
            self.text = f"{self.text}\n\n{text}" if self.text else text


def labelled(test: str, input_axes: str) -> str:
    return f"{test} (from {input_axes})" if input_axes else test


def without_input(label: str) -> str:
    """Returns the id in a name from a report. No id of pytest's ends in a parenthesis."""
    return re.sub(r" \(from [^()]*\)$", "", label)


def count(cases: Iterable[Case]) -> dict[str, int]:
    """Counts the cases by outcome. A flaky one also counts as passed."""
    counts = dict.fromkeys(("passed", "failed", "errored", "skipped"), 0)
    flaky = 0
    for case in cases:
        counts[case.outcome] += 1
        if case.flaky:
            flaky += case.is_flaky
    return {"total": sum(counts.values()), **counts, "flaky": flaky}
