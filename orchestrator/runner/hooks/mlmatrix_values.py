"""Writes what tests record with `record_property` as text, with every digit of a number or an array."""

from __future__ import annotations

import numbers
from typing import Any, Generator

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


class Values:
    """Gives the last report of a test an attribute `mlmatrix_properties`, which xdist carries from its workers."""

    def __init__(self, is_worker: bool) -> None:
        self._is_worker = is_worker

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> Generator[None, Any, None]:
        """Notes where this run's properties begin. pytest keeps those of earlier runs, when a plugin repeats a test."""
        count = len(item.user_properties)
        collected, _ = getattr(item, "mlmatrix_earlier_properties", (count, count))
        item.mlmatrix_earlier_properties = collected, count
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        outcome = yield
        report = None if outcome.excinfo else outcome.get_result()
        if not (report and report.user_properties):
            return
        if call.when == "teardown":
            start, end = getattr(item, "mlmatrix_earlier_properties", (0, 0))
            own = [*report.user_properties[:start], *report.user_properties[end:]]
            report.mlmatrix_properties = [[str(name), as_text(value)] for name, value in own]
        if self._is_worker:  # xdist cannot send an array, and would end the session
            report.user_properties = [
                (name, value if _is_plain(value) else as_text(value)) for name, value in report.user_properties
            ]
