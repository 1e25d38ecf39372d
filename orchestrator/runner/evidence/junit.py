"""Reads JUnit XML as the tools in the field write it. Cases count at any depth, and headers are never trusted."""

from __future__ import annotations

import math
import re
from pathlib import Path
from xml.parsers import expat

from .cases import Case

MAX_BYTES = 256 << 20
MAX_DEPTH = 100
MAX_CASES = 1_000_000
MAX_TEXT = 1 << 15

_ROOTS = ("testsuites", "testsuite", "testrun")
_RESULTS = {"failure": "failed", "error": "errored", "skipped": "skipped", "ignored": "skipped"}
_STATUSES = {
    **dict.fromkeys(["notrun", "disabled", "skip", "skipped", "ignored", "pending", "suppressed"], "skipped"),
    **dict.fromkeys(["fail", "failed", "failure", "timeout"], "failed"),
    **dict.fromkeys(["error", "errored", "broken", "crashed", "aborted"], "errored"),
}
_ILLEGAL = re.compile(
    r"\x1b\[[0-9;]*m|[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|&#0*(?:[0-8]|1[124-9]|2\d|3[01]);|&#x0*(?:[0-8bcefBCEF]|1\w);"
)


class UnreadableReport(Exception):
    """A file is not a JUnit report that can be trusted. The message says why."""


def read_report(path: Path) -> list[Case]:
    if path.stat().st_size > MAX_BYTES:
        raise UnreadableReport(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    raw = path.read_bytes()
    if not raw.strip():
        raise UnreadableReport("it is empty")
    try:
        return _Reader().read(raw)
    except (expat.ExpatError, ValueError, LookupError) as error:
        problem = UnreadableReport(f"it is cut short or is not XML ({error})")
    if b"\0" in raw[:4]:  # UTF-16, which the repair below would misread
        raise problem
    try:  # many tools copy a test's output into the report as it is
        return _Reader().read(_ILLEGAL.sub("", raw.decode("utf-8-sig", errors="replace")).lstrip())
    except (expat.ExpatError, ValueError, LookupError):
        raise problem from None


def _seconds(text: str) -> float:
    """Reads a duration. A comma separates thousands where there is a point too, and is the decimal mark otherwise."""
    if "," in text:
        text = text.replace(",", "" if "." in text else ".")
    try:
        seconds = float(text)
    except ValueError:
        return 0.0
    return seconds if 0 < seconds < math.inf else 0.0


def _apply_status(case: Case, attributes: dict[str, str]) -> None:
    status, result = (attributes.get(key, "").strip().lower() for key in ("status", "result"))
    if status == "run" and _STATUSES.get(result) == "skipped":  # old gtest: status decides the count
        case.doubtful = True
    else:
        case.absorb(_STATUSES.get(status, "passed"), f"status={status}")
        case.absorb(_STATUSES.get(result, "passed"), f"result={result}")


class _Element:
    """Any open element but a <testcase>, which stands on the stack as its Case, since there may be a million."""

    def __init__(self, tag: str, attributes: dict[str, str], is_pytests: bool) -> None:
        self.tag, self.attributes, self.is_pytests = tag, attributes, is_pytests
        self.text = ""


class _Reader:
    def __init__(self) -> None:
        self.cases: list[Case] = []
        self.open: list[_Element | Case] = []
        self.statuses: dict[int, dict[str, str]] = {}  # the attributes of the open cases that have one, by depth
        self.from_pytest: dict[str, Case] = {}

    def read(self, document: bytes | str) -> list[Case]:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = self._refuse_entity
        parser.Parse(document, True)
        return self.cases

    def _refuse_entity(self, *_: object) -> None:
        raise UnreadableReport("it declares XML entities, which are never expanded")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        stack = self.open
        if ":" in tag:
            tag = tag.rpartition(":")[2]
        if not stack and tag not in _ROOTS:
            raise UnreadableReport(f"its root is <{tag}>, so it is not a JUnit report")
        if len(stack) >= MAX_DEPTH or (len(self.cases) >= MAX_CASES and tag == "testcase"):
            raise UnreadableReport(f"it is beyond the limits of {MAX_DEPTH} levels and {MAX_CASES:,} tests")
        in_pytests = bool(stack) and getattr(stack[-1], "is_pytests", False)
        if tag != "testcase":
            is_named = attributes.get("name") in ("pytest", "pytest tests") and len(stack) < 2
            stack.append(_Element(tag, attributes, is_named or in_pytests))
            return
        classname, name = attributes.get("classname", ""), attributes.get("name", "")
        case = Case(f"{classname}::{name}" if classname and name else classname or name, classname, name)
        if in_pytests:
            case = self._pytest_case(case)
        if not case.flaky:
            self.cases.append(case)
        case.time += _seconds(attributes.get("time", ""))
        if "status" in attributes or "result" in attributes:
            self.statuses[len(stack)] = attributes
        stack.append(case)

    def _pytest_case(self, case: Case) -> Case:
        """The first case with this id. pytest repeats a case for a rerun, and for a teardown error after a failure."""
        if not case.name:
            case.absorb("errored", "pytest was interrupted during this test")
            return case
        first = self.from_pytest.setdefault(case.id, case)
        first.flaky |= first is not case
        first.properties = ()  # each repetition has them all
        return first

    def _text(self, text: str) -> None:
        element = self.open[-1]
        if isinstance(element, _Element):
            element.text += text if element.tag == "property" else text[: MAX_TEXT - len(element.text)]

    def _add_property(self, element: _Element) -> None:
        """Takes a test's property, with or without <properties> around it. A suite's mostly describe the machine."""
        case = next((outer for outer in reversed(self.open[-2:]) if isinstance(outer, Case)), None)
        if case is not None and "name" in element.attributes:
            value = element.attributes.get("value", element.text.strip())
            case.properties = [*case.properties, [element.attributes["name"], value]]

    def _end(self, _: str) -> None:
        closed = self.open.pop()
        if isinstance(closed, Case):
            if self.statuses and len(self.open) in self.statuses:
                _apply_status(closed, self.statuses.pop(len(self.open)))
            return
        parent = self.open[-1] if self.open else None
        message, text = closed.attributes.get("message", "")[:2000], closed.text.strip()
        if closed.tag == "property":
            self._add_property(closed)
        elif isinstance(parent, Case):
            if closed.tag in _RESULTS:
                parent.absorb(_RESULTS[closed.tag], message or text.split("\n")[0], text)
            elif closed.tag in ("flakyFailure", "flakyError"):
                parent.note_failure("failed" if closed.tag == "flakyFailure" else "errored", message, text)
            elif closed.tag in ("system-out", "system-err"):
                parent.output = (parent.output + closed.text)[:MAX_TEXT]
        elif parent and parent.tag in _ROOTS and closed.tag in ("error", "failure"):
            name = parent.attributes.get("name", "suite")
            self.cases.append(Case(name, name, name, _RESULTS[closed.tag], message, text))
