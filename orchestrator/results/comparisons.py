"""What `compare` asks of a cell, and what it has found. `comparing.py` does the work.

A suite's comparisons are in `TaskResult.values` of the results that `RunFolder.run_result` returns.
"""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import StrictBool, StrictFloat, StrictInt, model_validator

from orchestrator.results.stored import Stored
from orchestrator.results.values import Unusable, Value, describe, finite, widest_gap
from orchestrator.runner.evidence.cases import labelled
from orchestrator.spec.links import Reference

State = Literal["reference", "within", "drift", "no-reference"]


@dataclass(frozen=True)
class ValueRule(Stored):
    """An entry of `compare` as it holds for one cell."""

    number: StrictInt  # its position in the spec
    value: str  # the pattern
    rtol: StrictFloat
    atol: StrictFloat
    suite: str | None
    against: dict[str, Any]
    reference: str | None  # the cell, which may be this one. None if the matrix has no such cell
    is_whole: StrictBool  # whether the run has every test that it applies to

    @model_validator(mode="before")
    @classmethod
    def _with_later_keys(cls, keys: Any) -> Any:
        return {"is_whole": False, **keys} if isinstance(keys, dict) else keys

    @property
    def title(self) -> str:
        """Several rules may have one pattern."""
        return f'compare, rule {self.number + 1}: "{self.value}"'

    def covers(self, suite: str) -> bool:
        return self.suite in (None, suite)


def rules_from(references: Iterable[Reference], whole: Container[int] = ()) -> list[ValueRule]:
    return [
        ValueRule(
            number, rule.value, float(rule.rtol), float(rule.atol), rule.suite, rule.against, reference, number in whole
        )
        for number, rule, reference in references
    ]


@dataclass(frozen=True)
class Comparison(Stored):
    """One value of one test under one rule. Of an array it has the worst element. NaN and infinity are None."""

    rule: StrictInt  # the `number` of one of the cell's rules
    test: str
    name: str
    input: str  # as a Case has it, and the next
    input_axes: str
    state: State
    detail: str = ""  # a sentence, where the state is drift or no-reference
    problem: str = ""  # for a drift that has no size, such as "is missing"
    shape: list[StrictInt] = field(default_factory=list)
    element: list[StrictInt] = field(default_factory=list)
    value: StrictFloat | None = None
    expected: StrictFloat | None = None
    distance: StrictFloat | None = None
    allowed: StrictFloat | None = None  # atol + rtol * abs(expected)
    relative: StrictFloat | None = None

    @property
    def label(self) -> str:
        """The test's name in reports, as `Case.label` gives it."""
        return labelled(self.test, self.input_axes)

    @property
    def stands_in_the_way(self) -> bool:
        return self.state in ("drift", "no-reference")

    def as_drift(self, problem: str, detail: str) -> "Comparison":
        return replace(self, state="drift", problem=problem, detail=f"{self.name} {detail}")

    def measured(
        self, rule: ValueRule, texts: list[str], expected: Value | None, other: str = "the reference"
    ) -> "Comparison":
        """Returns a copy with the cell's value, held against the reference's if there is one."""
        try:
            value = Value.read(texts)
        except Unusable as error:
            return self.as_drift("cannot be compared", str(error))
        found = replace(self, shape=list(value.shape), value=None if value.shape else finite(value.elements[0]))
        if expected is None:
            return found
        try:
            gap = widest_gap(value, expected, rule.rtol, rule.atol, other)
        except Unusable as error:
            return found.as_drift("has another shape", str(error))
        if gap is None:
            return replace(found, state="within")
        return replace(
            found,
            state="drift" if gap.beyond else "within",
            detail=describe(self.name, gap, len(value.elements), other) if gap.beyond else "",
            problem="" if math.isfinite(gap.distance) else "is NaN or infinite on one side",
            element=gap.index,
            value=finite(gap.value),
            expected=finite(gap.expected),
            distance=finite(gap.distance),
            allowed=finite(gap.allowed),
            relative=gap.relative,
        )


@dataclass(frozen=True)
class Compared(Stored):
    """A suite's values.json. It is written again whenever the run's reports are."""

    values: list[Comparison] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # the titles of the rules that match no value of a whole run
    warnings: list[str] = field(default_factory=list)
