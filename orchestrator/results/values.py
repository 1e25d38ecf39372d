"""Reads the numbers that tests have recorded, and measures how far one value is from another."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from orchestrator.runner.evidence.cases import Case

MAX_ELEMENTS = 100_000  # as in the pytest plugin

Number = int | float
_NOT_FINITE = re.compile(r"\b(nan|inf(?:inity)?)\b", re.IGNORECASE)


class Unusable(Exception):
    """A value cannot be compared. The message says why, and follows the value's name."""


def is_named(pattern: str, name: str) -> bool:
    """Only * is special, since names such as loss[0] are common."""
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name, re.DOTALL))


def recorded(cases: Iterable[Case], pattern: str) -> dict[tuple[str, str, str], list[str]]:
    """Returns the texts of the matching values by input, test and name, from the tests that have passed."""
    texts: dict[tuple[str, str, str], list[str]] = {}
    for case in cases:
        for name, text in case.properties if case.is_proof else ():
            if is_named(pattern, name):
                texts.setdefault((case.input_axes, case.id, name), []).append(text)
    return texts


@dataclass(frozen=True)
class Value:
    shape: tuple[int, ...]
    elements: list[Number]  # row by row

    @classmethod
    def read(cls, texts: list[str]) -> "Value":
        """A name that one test has recorded several times is a list, such as a loss for each step."""
        parsed = [_parsed(text) for text in texts]
        level: list[Any] = parsed if len(parsed) == 1 else [parsed]
        shape = []
        while level and all(isinstance(item, list) for item in level):
            lengths = set(map(len, level))
            if len(lengths) > 1:
                raise Unusable("has rows of different lengths. Record each under a name of its own")
            shape.append(lengths.pop())
            level = [inner for item in level for inner in item]
        if len(level) > MAX_ELEMENTS:
            raise Unusable(_TOO_LARGE)
        if not all(isinstance(item, int | float) for item in level):
            raise Unusable(
                f"is not a number or an array of numbers: {texts[0][:60]!r}. Record one, or narrow the pattern"
            )
        return cls(tuple(shape), level)

    @classmethod
    def if_usable(cls, texts: list[str] | None) -> "Value | None":
        try:
            return cls.read(texts) if texts else None
        except Unusable:
            return None

    def index_of(self, position: int) -> list[int]:
        index = []
        for length in reversed(self.shape):
            position, rest = divmod(position, length)
            index.append(rest)
        return index[::-1]


_TOO_LARGE = f"has more than {MAX_ELEMENTS:,} elements. Record a slice or a summary of it"


def _parsed(text: str) -> Any:
    """Returns the text itself if it is neither JSON nor a number as other languages print it."""
    if text == f"[more than {MAX_ELEMENTS:,} elements]":
        raise Unusable(_TOO_LARGE)
    spelt = _NOT_FINITE.sub(lambda word: "NaN" if word[0].lower() == "nan" else "Infinity", text.lower())
    for parse in (json.loads, float):
        try:
            return parse(spelt)
        except (ValueError, RecursionError):
            continue
    return text


@dataclass(frozen=True)
class Gap:
    """The element that is furthest from its reference, measured in its own tolerance."""

    index: list[int]
    value: Number
    expected: Number
    distance: float  # infinite where only one of the two is NaN or infinite
    allowed: float
    beyond: int  # how many elements are beyond their tolerance

    @property
    def relative(self) -> float | None:
        """None where the reference is 0 or not finite."""
        ratio = self.distance / abs(_as_float(self.expected)) if self.expected else math.inf
        return ratio if math.isfinite(ratio) else None


def _as_float(number: Number) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf


def _distances(value: Value, expected: Value, rtol: float, atol: float) -> Iterator[tuple[float, float]]:
    """Yields each element's distance and what is allowed of it, as in numpy.isclose with equal_nan."""
    for ours, theirs in zip(value.elements, expected.elements, strict=True):
        here, there = _as_float(ours), _as_float(theirs)
        allowed = atol + (rtol * abs(there) if math.isfinite(there) else 0)
        if ours == theirs or (math.isnan(here) and math.isnan(there)):
            yield 0.0, allowed
        elif math.isfinite(here) and math.isfinite(there):
            yield _as_float(abs(ours - theirs)), allowed
        else:
            yield math.inf, allowed


def widest_gap(value: Value, expected: Value, rtol: float, atol: float, other: str) -> Gap | None:
    """Returns None for two empty arrays. Raises Unusable if the shapes differ. `other` says whose is expected."""
    if value.shape != expected.shape:
        raise Unusable(f"is {_shape_text(value.shape)}, and {_shape_text(expected.shape)} in {other}")
    distances = list(_distances(value, expected, rtol, atol))
    if not distances:
        return None

    def badness(position: int) -> tuple[float, float]:
        distance, allowed = distances[position]
        return (distance / allowed if allowed else math.inf) if distance else 0, distance

    worst = max(range(len(distances)), key=badness)
    beyond = sum(distance > allowed for distance, allowed in distances)
    return Gap(value.index_of(worst), value.elements[worst], expected.elements[worst], *distances[worst], beyond)


def _shape_text(shape: tuple[int, ...]) -> str:
    return f"of shape {'x'.join(map(str, shape))}" if shape else "a scalar"


def finite(number: Number) -> float | None:
    """Returns what JSON can hold of a number."""
    return _as_float(number) if math.isfinite(_as_float(number)) else None


def size_text(relative: float | None, distance: float) -> str:
    """Returns the size of a move, as a share of the reference where there is one."""
    if relative is None:
        return f"{distance:.2g}"
    return f"{relative:.0%}" if relative >= 0.1 else f"{float(f'{100 * relative:.2g}'):g}%"


def describe(name: str, gap: Gap, size: int, other: str) -> str:
    """Returns a sentence on the worst of a value's elements, with enough digits to tell the two apart."""
    element = f"{name}[{', '.join(map(str, gap.index))}]" if gap.index else name
    digits = next((count for count in range(6, 17) if _digits(gap.value, count) != _digits(gap.expected, count)), 17)
    text = f"{element} is {_digits(gap.value, digits)}, and {_digits(gap.expected, digits)} in {other}"
    if math.isfinite(gap.distance):
        share = f" ({size_text(gap.relative, gap.distance)})" if gap.relative is not None else ""
        text += f": off by {gap.distance:.3g}{share}, where {gap.allowed:.3g} is allowed"
    return f"{text}. That is the worst of {gap.beyond:,} such elements in {size:,}" if gap.beyond > 1 else text


def _digits(number: Number, count: int) -> str:
    return str(number) if isinstance(number, int) else f"{number:.{count}g}"
