"""Writes what tests record with `record_property` as text, with every digit of a number or an array."""

from __future__ import annotations

import numbers
from collections import Counter
from contextlib import suppress
from typing import Any, Generator, Iterable, List, Tuple

import pytest

MAX_ELEMENTS = 100_000
TOO_LARGE = f"[more than {MAX_ELEMENTS:,} elements]"

_SPELLINGS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}  # as Python's json reads them
_MAX_DEPTH = 70  # NumPy allows 64 dimensions. A mock has no end
_PLAIN = (str, bytes, int, float, bool, type(None))


class _TooLarge(Exception):
    pass


class _Encoder:
    """Encodes one value. It imports no framework, and goes by what their arrays have in common."""

    def __init__(self) -> None:
        self._room = MAX_ELEMENTS

    def text(self, value: Any, depth: int = 0) -> str:
        if depth > _MAX_DEPTH or isinstance(value, (str, bytes)):
            raise TypeError("not a number")
        if isinstance(value, (list, tuple)):
            return "[" + ",".join(self.text(item, depth + 1) for item in value) + "]"
        if isinstance(value, complex):
            return self.text([value.real, value.imag], depth + 1)
        if not isinstance(value, numbers.Real) and hasattr(value, "shape"):
            if _size(value.shape) > self._room:  # before a copy of it is made
                raise _TooLarge
            plain = value.tolist() if hasattr(value, "tolist") else value.numpy()
            if type(plain) is not type(value):  # a scalar such as a longdouble gives itself
                return self.text(plain, depth + 1)
        return self._number(value)

    def _number(self, value: Any) -> str:
        self._room -= 1
        if self._room < 0:
            raise _TooLarge
        if isinstance(value, numbers.Integral):
            return str(int(value))
        text = repr(float(value))
        return _SPELLINGS.get(text, text)


def _size(shape: Any) -> int:
    size = 1
    for length in shape:
        size *= int(length)
    return size


def as_text(value: Any) -> str:
    """Returns JSON for a number, or for nested lists or an array of them. Anything else is as `str` gives it."""
    if isinstance(value, (str, bool)):
        return str(value)
    try:
        return _Encoder().text(value)
    except _TooLarge:
        return TOO_LARGE
    except Exception:  # whatever a test's own object raises
        return str(value)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    return all(map(_is_plain, value)) if type(value) in (list, tuple) else type(value) in _PLAIN


class _Properties(List[Tuple[Any, Any]]):
    """A test's `user_properties`, which also keeps each value as it was when it was recorded."""

    def __init__(self, collected: Iterable[tuple[Any, Any]]) -> None:
        super().__init__(collected)
        self._collected = len(self)  # how many plugins have added before the test first ran
        self._earlier = 0  # how many entries there were when this run began
        self._snapshots: dict[int, tuple[object, str]] = {}  # by the id of an entry, which this keeps alive

    def append(self, entry: tuple[Any, Any]) -> None:
        super().append(entry)
        with suppress(Exception):  # pytest itself does not look at the value yet
            self._snapshots[id(entry)] = entry, as_text(entry[1])

    def begin_run(self) -> None:
        """pytest keeps the properties of a test's earlier runs when a plugin repeats it. Those do not count."""
        self._earlier = len(self)

    def as_texts(self) -> list[list[str]]:
        """A value is read at the end, as pytest does, since a list may be filled after it was recorded.

        But where a name or an object is recorded again, as weights are after each step, each has the value it had.
        """
        entries = [*self[: self._collected], *self[max(self._collected, self._earlier) :]]
        names, objects = Counter(str(name) for name, _ in entries), Counter(id(value) for _, value in entries)
        texts = []
        for entry in entries:
            name, value = entry
            is_step = id(entry) in self._snapshots and max(names[str(name)], objects[id(value)]) > 1
            texts.append([str(name), self._snapshots[id(entry)][1] if is_step else as_text(value)])
        return texts


class Values:
    """Gives the last report of a test an attribute `mlmatrix_properties`, which xdist carries from its workers."""

    def __init__(self, is_worker: bool) -> None:
        self._is_worker = is_worker

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> Generator[None, Any, None]:
        if not isinstance(item.user_properties, _Properties):
            item.user_properties = _Properties(item.user_properties)
        item.user_properties.begin_run()
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        outcome = yield
        report = None if outcome.excinfo else outcome.get_result()
        if not (report and report.user_properties):
            return
        if call.when == "teardown" and isinstance(item.user_properties, _Properties):
            report.mlmatrix_properties = item.user_properties.as_texts()
        if self._is_worker:  # xdist cannot send an array, and would end the session
            report.user_properties = [
                (name, value if _is_plain(value) else as_text(value)) for name, value in report.user_properties
            ]
