"""The merged JUnit report: a suite for each cell and suite, written one at a time, into one file or several."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import IO, Any
from xml.etree.ElementTree import SubElement, tostring

import junitparser

from orchestrator.results.model import CellResult, Outcome, RunResult, TaskResult
from orchestrator.runner.evidence.cases import Case, count, labelled
from orchestrator.spec.axes import as_text
from orchestrator.support.text import printable

_ELEMENTS = {"failed": junitparser.Failure, "errored": junitparser.Error, "skipped": junitparser.Skipped}
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\n": "&#10;", "\t": "&#9;"})
_END = b"</testsuites>\n"
_ROOM_FOR_COUNTS = 200  # bytes by which the numbers in a file's and a suite's first tag can grow

CasesOf = Callable[[str, str], list[Case]]  # by cell and suite


def write_junit(run: RunResult, cases_of: CasesOf, stream: IO[bytes]) -> None:
    tasks = [task for cell in run.cells for task in _tasks(cell)]
    totals = count(stand_in for task in tasks for stand_in in _stand_in(task))
    for key in totals:
        totals[key] += sum(task.counts[key] for task in tasks)
    stream.write(_start(run, totals))
    for cell, task, cases in _suites(run, cases_of):
        stream.write(_suite_xml(cell, task, cases))
    stream.write(_END)


def split_junit(run: RunResult, cases_of: CasesOf, max_bytes: int) -> Iterator[bytes]:
    """Yields whole JUnit files, each smaller than `max_bytes`. A suite is divided only if no file could hold it."""
    room = max_bytes - len(_start(run, count([]))) - len(_END) - _ROOM_FOR_COUNTS
    pieces: list[bytes] = []
    totals, used = count([]), 0
    for cell, task, cases in _suites(run, cases_of):
        for piece, counts in _pieces(cell, task, cases, room):
            if pieces and used + len(piece) > room:
                yield b"".join([_start(run, totals), *pieces, _END])
                pieces, totals, used = [], count([]), 0
            pieces.append(piece)
            totals, used = {key: totals[key] + counts[key] for key in totals}, used + len(piece)
    yield b"".join([_start(run, totals), *pieces, _END])


def _pieces(cell: CellResult, task: TaskResult, cases: list[Case], room: int) -> Iterator[tuple[bytes, dict[str, int]]]:
    """Yields a suite as elements of at most `room` bytes, each with its counts."""
    room -= len(_suite_xml(cell, task, [])) + _ROOM_FOR_COUNTS
    prefix, used = _prefix(cell, task), 0
    batch: list[Case] = []
    for case, text in zip(cases, _cases(prefix, cases), strict=True):
        size = len(text.encode())
        if size > room:
            case = _shortened(case)
            size = len(_cases(prefix, [case])[0].encode())
        if batch and used + size > room:
            yield _suite_xml(cell, task, batch), count(batch)
            batch, used = [], 0
        batch.append(case)
        used += size
    yield _suite_xml(cell, task, batch), count(batch)


def _shortened(case: Case) -> Case:
    """Returns a test that is too large for any file with its outcome, and with only the start of its texts."""
    return replace(
        case,
        name=case.name[:1000],
        classname=case.classname[:1000],
        message=case.message[:1000],
        text=f"{case.text[:10_000]}\n[The rest is in junit.xml.]",
        output="",
        properties=(),
        failures=(),
    )


def _start(run: RunResult, totals: Mapping[str, int]) -> bytes:
    header = (
        f'name="{_attribute(run.plan.name)}" tests="{totals["total"]}" failures="{totals["failed"]}" '
        f'errors="{totals["errored"]}"'
    )
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites {header}>\n'.encode()


def _suites(run: RunResult, cases_of: CasesOf) -> Iterator[tuple[CellResult, TaskResult, list[Case]]]:
    for cell in run.cells:
        for task in _tasks(cell):
            yield cell, task, [*(cases_of(cell.record.id, task.suite) if cell.tasks else []), *_stand_in(task)]


def _suite_xml(cell: CellResult, task: TaskResult, cases: list[Case]) -> bytes:
    head, _, tail = _text(_suite(cell, task, cases)).rpartition("</testsuite>")
    return "".join([head, *_cases(_prefix(cell, task), cases), "</testsuite>", tail, "\n"]).encode()


def _prefix(cell: CellResult, task: TaskResult) -> str:
    """Jenkins and GitLab merge tests with the same class and name, and Jenkins splits a class name at its dots."""
    return f"{cell.record.id.replace('.', '_')}.{task.suite}"


def _tasks(cell: CellResult) -> list[TaskResult]:
    return list(cell.tasks) or [TaskResult(suite, cell.outcome) for suite in cell.record.suites or ["cell"]]


def _stand_in(task: TaskResult) -> Iterator[Case]:
    """Yields a made-up test for each drift, and for a task that did not pass, so that no dashboard shows green."""
    outcome: Outcome = task.outcome
    for value in (value for value in task.values if value.state == "drift"):
        name = f"{value.name} in {value.label}"
        yield Case(name, "mlmatrix.drift", name, "failed", value.detail, value.detail)
    if outcome.reason not in (None, "drift") and not (task.counts["failed"] or task.counts["errored"]):
        kind = "skipped" if outcome.status in ("infeasible", "not-run") else "errored"
        yield Case(outcome.reason, "mlmatrix", outcome.reason, kind, outcome.headline, outcome.detail)


def _suite(cell: CellResult, task: TaskResult, cases: list[Case]) -> Any:
    record = cell.record
    suite = junitparser.TestSuite(f"{record.id}/{task.suite}")
    properties = {"cell": record.id, "suite": task.suite, "status": task.outcome.status, "reason": task.outcome.reason}
    properties["image"] = record.vendor_image or record.environment_of(task.suite).image
    ours = [(f"mlmatrix.{name}", value) for name, value in properties.items() if value]
    for name, value in [*record.axes.items(), *ours]:
        suite.add_property(printable(name), printable(as_text(value)))
    counts = count(cases)
    suite.tests, suite.failures = counts["total"], counts["failed"]
    suite.errors, suite.skipped = counts["errored"], counts["skipped"]
    suite.time = round(sum(case.time for case in cases), 3)
    return suite


def _text(element: Any) -> str:
    return tostring(element._elem, encoding="unicode")


@lru_cache(1 << 16)
def _attribute(text: str) -> str:
    return printable(text).translate(_ESCAPES)


def _cases(prefix: str, cases: list[Case]) -> list[str]:
    """Returns each test's XML. Plain passes, which are nearly all, are formatted directly since elements are slow."""
    classnames = {name: f"{prefix}.{name}" if name else prefix for name in {case.classname for case in cases}}
    quoted = {name: _attribute(whole) for name, whole in classnames.items()}
    return [
        f'<testcase name="{_attribute(case.name)}" classname="{quoted[case.classname]}" time="{case.time:.3f}" />'
        if case.outcome == "passed"
        and case.name
        and not (case.failures or case.output or case.properties or case.input)
        else _element(classnames[case.classname], case)
        for case in cases
    ]


def _element(classname: str, case: Case) -> str:
    title = labelled(case.name or "unnamed", case.input_axes)
    element = junitparser.TestCase(printable(title), printable(classname), round(case.time, 3))
    if case.properties:
        properties = SubElement(element._elem, "properties")
        for name, value in case.properties:
            SubElement(properties, "property", name=printable(name), value=printable(value))
    if case.outcome in _ELEMENTS:
        result = _ELEMENTS[case.outcome](printable(case.message))
        result.text = printable(case.text)
        element.append(result)
    for failure in case.failures:  # as Maven's Surefire writes them, which Jenkins reads
        kind = ("flaky" if case.is_flaky else "rerun") + ("Failure" if failure["outcome"] == "failed" else "Error")
        earlier = SubElement(element._elem, kind, message=printable(failure["message"]), type=failure["outcome"])
        SubElement(earlier, "stackTrace").text = printable(failure["text"])
    if case.output:
        element.append(junitparser.SystemOut(printable(case.output)))
    return _text(element)
