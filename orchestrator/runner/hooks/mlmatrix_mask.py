"""Hides the values of secrets: whole or in part, encoded, shortened or wrapped.

A Mask works while tests have mocked modules, so once it is made it calls no function of any module.
"""

from __future__ import annotations

import base64
import html
import json
import os
import re
from itertools import compress, count
from typing import Any, Iterable, Iterator, Tuple, TypeVar
from urllib.parse import quote, quote_plus

HIDDEN = "***"

# How long a part of a secret must be to be hidden. Shorter ones occur in ordinary text.
_ANY_PART = 16
_RANDOM_PART = 8
_PART_BESIDE_CUT = 4
_SHORTEST_BASE64 = 6

_LOOKS_RANDOM = re.compile(rb"[A-Za-z][0-9]|[0-9][A-Za-z]|[a-z][A-Z]")
_CUT = re.compile(rb"\.\.\.+|\[\d{1,9} chars\]")  # as pytest and unittest shorten a value
_CUT_SO_FAR = re.compile(rb"(?:\.{1,3}|\[\d{0,9}[ chars]{0,6}\]?)\Z")
# What wrapping and quoting put between a secret's characters. pytest starts each line of an error with "E".
_FILLER = b" \t\r\n'\"\\"
_BREAKS = (b"\nE ", b"&#10;E ", b"&#10;", b"\\n")
_BREAK_SO_FAR = re.compile(rb"(?:\nE|&#?1?0?(?:;E)?|\\)\Z")
_LONGEST_MARK = len("[123456789 chars]")
_UTF16 = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}

Span = Tuple[int, int]
_Value = TypeVar("_Value")


def _escaped_forms(value: str) -> list[str]:
    markup = html.escape(value, quote=False)
    return [
        repr(value)[1:-1],
        repr(os.fsencode(value))[2:-1],
        value.encode("unicode_escape").decode(),  # in a test's id
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        markup,
        markup.replace('"', "&quot;"),
        markup.replace('"', "&quot;").replace("'", "&apos;"),
        html.escape(value),
    ]


def _url_forms(raw: bytes) -> list[str]:
    """The value as urllib, JavaScript and requests quote it, once or twice, with either case of hex digits."""
    forms = [encode(raw, safe) for encode in (quote, quote_plus) for safe in ("", "/", "!*'()", "!#$&'()*+,/:;=?@[]")]
    forms += [form.replace("~", "%7E") for form in forms]
    forms += [re.sub("%..", lambda escape: escape.group().lower(), form) for form in forms]
    return forms + [quote(form, "") for form in forms]


def _base64_forms(raw: bytes) -> list[str]:
    """The characters that depend on the secret alone, for each of the three offsets at which it can start."""
    forms = [base64.b64encode(raw).decode()]
    for offset, first in enumerate((0, 2, 3)):
        forms.append(base64.b64encode(bytes(offset) + raw).decode()[first : (offset + len(raw)) * 4 // 3])
    forms = [form for form in forms if len(form.rstrip("=")) >= _SHORTEST_BASE64]
    return forms + [form.replace("+", "-").replace("/", "_") for form in forms] + [quote(form, "") for form in forms]


def _forms(value: str) -> set[bytes]:
    """The texts that are hidden whole. A long line of a secret is hidden as one of its parts."""
    raw = os.fsencode(value)
    lines = [line for line in map(str.strip, value.splitlines()) if _RANDOM_PART <= len(line) < 2 * _ANY_PART]
    texts = [value, *lines, *_escaped_forms(value), *_url_forms(raw), *_base64_forms(raw)]
    return {raw, *(text.encode("utf-8", "surrogatepass") for text in texts)}


def _windows(form: bytes, size: int) -> list[bytes]:
    return [form[start : start + size] for start in range(len(form) - size + 1)]


def _parts(form: bytes) -> Iterator[bytes]:
    """The parts of a form, without its filler, that are hidden wherever they occur."""
    random = {window for window in _windows(form, _RANDOM_PART) if _LOOKS_RANDOM.search(window)}
    yield from random
    for part in _windows(form, max(_RANDOM_PART, min(len(form), _ANY_PART))):
        if part[:_RANDOM_PART] not in random or part[-_RANDOM_PART:] not in random:
            yield part


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if not merged or start >= merged[-1][1]:
            merged.append((start, end))
        elif end > merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
    return merged


def _hide(data: bytes, spans: list[Span]) -> bytes:
    kept, position = [], 0
    for start, end in spans:
        kept.append(data[position:start])
        position = end
    return HIDDEN.encode().join([*kept, data[position:]])


def _whole_characters(data: bytes, start: int, end: int) -> Span:
    """Widens a span over UTF-8's continuation bytes."""
    for _ in range(3):
        start -= start > 0 and data[start] & 0xC0 == 0x80
        end += end < len(data) and data[end] & 0xC0 == 0x80
    return start, end


class _Unwrapped:
    """Data without its filler, and the way back to positions in the data."""

    def __init__(self, data: bytes) -> None:
        for mark in _BREAKS:
            data = data.replace(mark, b"\n" * len(mark))
        self.spaced = data
        self.text = data.translate(None, _FILLER)
        self._passed = self._position = 0

    def position(self, index: int) -> int:
        """Where in the data `text[index]` is. Calls must come in the order of their indexes."""
        while self._passed <= index:
            step = index + 1 - self._passed
            self._passed += len(self.spaced[self._position : self._position + step].translate(None, _FILLER))
            self._position += step
        return self._position - 1


class Mask:
    """Hides the values of the environment variables that it is given the names of."""

    def __init__(self, names: Iterable[str]) -> None:
        values = filter(None, (os.environ.get(name, "").strip() for name in names))
        self._forms = tuple({form for value in values for form in _forms(value)})
        unwrapped = {_Unwrapped(form).text for form in self._forms}
        self._all_forms, self._all_unwrapped = b"\0%b\0" % b"\0".join(self._forms), b"\0".join(unwrapped)
        self._most_held = 4096 + 4 * max(map(len, self._forms), default=0)
        self._parts: dict[bytes, list[bytes]] = {}  # by their first bytes
        for part in {part for form in unwrapped for part in _parts(form)}:
            self._parts.setdefault(part[:_RANDOM_PART], []).append(part)
        self._beside_cuts = {part for form in self._forms for part in _windows(form, _PART_BESIDE_CUT)}
        blocks = {head[offset : offset + 4] for head in self._parts for offset in range(4)}
        self._blocks = frozenset(memoryview(b"".join(blocks)).cast("I"))

    def value(self, value: _Value) -> _Value:
        """A masked copy of text, or of lists and mappings of text. A tuple comes back as a list."""
        masked: _Value = self._masked(value)
        return masked

    def _masked(self, value: object) -> Any:
        if isinstance(value, str) and value and self._forms:
            return self.data(value.encode("utf-8", "surrogatepass")).decode("utf-8", "surrogatepass")
        if isinstance(value, (list, tuple)):
            return [self._masked(item) for item in value]
        if isinstance(value, dict):
            return {key: self._masked(item) for key, item in value.items()}
        return value

    def data(self, data: bytes) -> bytes:
        if not self._forms:
            return data
        encoding = _UTF16.get(data[:2])
        if encoding and len(data) % 2 == 0:
            data = self.value(data.decode(encoding, "surrogatepass")).encode(encoding, "surrogatepass")
        return _hide(data, self._spans(data))

    def stream(self, data: bytes) -> tuple[bytes, bytes]:
        """What is safe to pass on, and the end that must come again in front of the data that follows."""
        if not self._forms:
            return data, b""
        earliest = max(0, len(data) - self._most_held)
        cut = earliest + self._undecided(data[earliest:])
        spans = self._spans(data)
        cut = max(earliest, next((start for start, end in spans if start < cut < end), cut))
        return _hide(data[:cut], [span for span in spans if span[0] < cut]), data[cut:]

    def _spans(self, data: bytes) -> list[Span]:
        whole = _merged(self._whole_forms(data))
        # Looking for parts is slow where there are many, so it passes over what is already found.
        rest = bytearray(data)
        for start, end in whole:
            if end - start >= 2 * _ANY_PART:
                rest[start:end] = bytes(end - start)
        spans = _merged([*whole, *self._long_parts(bytes(rest)), *self._parts_beside_cuts(data)])
        return spans if data.isascii() else _merged(_whole_characters(data, *span) for span in spans)

    def _whole_forms(self, data: bytes) -> Iterator[Span]:
        for form in self._forms:
            start = data.find(form)
            while start >= 0:
                yield start, start + len(form)
                start = data.find(form, start + len(form))

    def _long_parts(self, data: bytes) -> Iterator[Span]:
        unwrapped = _Unwrapped(data)
        for first, last in _merged(self._find_parts(unwrapped.text)):
            start, end = unwrapped.position(first), unwrapped.position(last - 1) + 1
            is_wrapped = b"\n" in unwrapped.spaced[start:end]
            # "test passed" does not hold the secret "testpass".
            if last - first >= _ANY_PART or end - start == last - first or is_wrapped or self._is_part(data[start:end]):
                yield start, end

    def _find_parts(self, text: bytes) -> Iterator[Span]:
        """Finds parts of secrets. It looks up four bytes at a time, which is as fast for many secrets as for one."""
        blocks = memoryview(text)[: len(text) // 4 * 4].cast("I")
        for hit in compress(count(0, 4), map(self._blocks.__contains__, blocks)):
            for start in range(max(0, hit - 3), hit + 1):
                for part in self._parts.get(text[start : start + _RANDOM_PART], ()):
                    if text.startswith(part, start):
                        yield start, start + len(part)

    def _parts_beside_cuts(self, data: bytes) -> Iterator[Span]:
        """Finds what is left of a secret on either side of a cut such as "...".

        Each span takes in the mark of the cut, so that a stream is never split between the two.
        """
        for cut in _CUT.finditer(data) if b"..." in data or b" chars]" in data else ():
            start, end = cut.span()
            beside = (data[max(0, start - _PART_BESIDE_CUT) : start], data[end : end + _PART_BESIDE_CUT])
            if self._beside_cuts.isdisjoint(beside):
                continue
            width = 3 if cut.group().startswith(b".") else end - start
            sizes = range(_PART_BESIDE_CUT, _ANY_PART + 1)
            before = self._longest_part(data[start - size : start] for size in sizes if size <= start)
            if before and (_LOOKS_RANDOM.search(before) or self._is_part(b"\0" + before)):
                yield start - len(before), start + width
            after = self._longest_part(data[end : end + size] for size in sizes if end + size <= len(data))
            if after and (_LOOKS_RANDOM.search(after) or self._is_part(after + b"\0")):
                yield end - width, end + len(after)

    def _is_part(self, data: bytes) -> bool:
        """Whether this occurs in a form of a secret. A NUL, which no variable can hold, stands for its start or end."""
        return data in self._all_forms

    def _longest_part(self, growing: Iterable[bytes]) -> bytes:
        longest = b""
        for candidate in growing:
            if b"\0" in candidate or not self._is_part(candidate):
                break
            longest = candidate
        return longest

    def _undecided(self, data: bytes) -> int:
        """Where the end starts that more data could turn into something to hide."""
        start = self._start_of_last_part(data)
        marks = (
            _BREAK_SO_FAR.search(data, len(data) - _LONGEST_MARK),
            _CUT_SO_FAR.search(data, len(data) - _LONGEST_MARK),
            _CUT_SO_FAR.search(data, start - _LONGEST_MARK, start),
        )
        return min([start, *(self._start_of_last_part(data[: mark.start()]) for mark in marks if mark)])

    def _start_of_last_part(self, data: bytes) -> int:
        """Where the longest end starts that is a part of a secret, with or without filler."""
        literal = self._longest_part(data[-size:] for size in range(1, min(len(data), 4 * _ANY_PART) + 1))
        unwrapped = _Unwrapped(data)
        text, size = unwrapped.text, 0
        while size < min(len(text), _ANY_PART) and text[-size - 1 :] in self._all_unwrapped:
            size += 1
        return min(len(data) - len(literal), unwrapped.position(len(text) - size) if size else len(data))
