"""Each cause's data, with its suite and tests, so that each of its cells can link to that very failure."""

import re
from typing import Any

from orchestrator.report.causes import Cause
from orchestrator.results.model import RunResult
from orchestrator.support.text import printable

_ENDS_IN_COMMAND = re.compile(r"([^:]+): (mlmatrix .+)")
_TESTS_LEFT_OUT = re.compile(r"and \d+ more")  # the page lists them all


def causes_data(run: RunResult, causes: list[Cause]) -> list[dict[str, Any]]:
    numbers = {cell.record.id: number for number, cell in enumerate(run.cells)}
    return [
        {
            "heading": cause.heading,
            "status": cause.status,
            "suite": cause.suite,
            "tests": list(map(printable, cause.tests)),
            "value": _value(cause),
            "cells": [numbers[cell.record.id] for cell in cause.cells],
            "command": cause.command,
            **_sorted_lines(cause),
        }
        for cause in causes
    ]


def _value(cause: Cause) -> dict[str, Any] | None:
    """Names the series of the value that has drifted most, if the cause is a drift."""
    if not cause.values:
        return None
    first = cause.values[0]
    return {"suite": cause.suite, "testId": printable(first.label), "name": printable(first.name), "rule": first.rule}


def _detail(cause: Cause) -> str:
    """Returns what the first cell says, on any input, of a cause that is no test's own failure."""
    first = cause.cells[0]
    task = next((task for task in first.tasks if task.suite == cause.suite), None)
    outcomes = [task.outcome, *(run.outcome for run in task.inputs)] if task else [first.outcome]
    return "" if cause.tests else "\n".join(outcome.detail for outcome in outcomes)


def _sorted_lines(cause: Cause) -> dict[str, Any]:
    """Sorts a cause's lines into the error's own words, the remarks on it, and the commands to try."""
    detail_lines = list(map(printable, _detail(cause).splitlines()))
    tests = set(map(printable, cause.tests))
    error, remarks, commands = [], [], []
    for line in cause.lines:
        if any(whole.startswith(line) for whole in detail_lines):
            error.append(line)
        elif line.startswith("  "):
            error.append(line.removeprefix("  "))
        elif match := _ENDS_IN_COMMAND.fullmatch(line):
            commands.append(match.groups())
        elif line in tests and cause.values and len(tests) > 1:  # each has its own values below it
            error.append(f"{line}:")
        elif not (line in tests or _TESTS_LEFT_OUT.fullmatch(line)):
            remarks.append(line)
    return {"error": "\n".join(error), "remarks": remarks, "commands": commands}
