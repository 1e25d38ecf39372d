"""The summary's notes on the tests and modules that no cell ran, and on the packages that would let them run."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from orchestrator.report.case_table import CaseTable, members
from orchestrator.report.skip_reasons import Lack, lacks_in
from orchestrator.results.model import RunResult
from orchestrator.support.text import counted, first_few, printable

MAX_REASONS = 10
MAX_NAMES = 5  # of tests or files, for one reason
MAX_PACKAGES = 20


@dataclass
class _Group:
    """The tests and modules that were skipped for one reason."""

    reason: str
    tests: dict[str, None] = field(default_factory=dict)  # in order, and once however many suites have them
    lacks: dict[Lack, None] = field(default_factory=dict)
    is_everywhere: bool = True  # no cell that has the suite is without a result for one of them

    @property
    def has_modules(self) -> bool:
        return any(map(_is_module, self.tests))


def skip_notes(run: RunResult, case_table: CaseTable) -> Iterator[str]:
    """Yields a note for each reason to skip, and then what to add to the spec."""
    groups = sorted(_groups(run, case_table), key=_importance)
    for group in groups[:MAX_REASONS]:
        reason = f" ({group.reason})" if group.reason else ""
        yield f"{_opening(run, [group])}: {_listed(list(group.tests))}{reason}"
    if rest := groups[MAX_REASONS:]:
        more = sum(len(group.tests) for group in rest)
        reasons = "other reasons" if len(rest) > 1 else "another reason"
        yield f"{_opening(run, rest)}: {more} more for {reasons}, which report.html lists"
    yield from _advice(groups)


def _groups(run: RunResult, case_table: CaseTable) -> list[_Group]:
    having_suite: dict[str, int] = {}
    for number, cell in enumerate(run.cells):
        for suite in [] if cell.outcome.status == "infeasible" else cell.record.suites:
            having_suite[suite] = having_suite.get(suite, 0) | 1 << number

    @lru_cache(1000)
    def lacks_of(reason: str, cell: int, suite: str) -> list[Lack]:
        observed = next(task.observed for task in run.cells[cell].tasks if task.suite == suite)
        return lacks_in(reason, observed["packages"] if observed else {})

    groups: dict[str, _Group] = {}
    for suite, test in case_table.never_run():
        rows = case_table.suites[suite]
        row, module = rows[test], rows.get(test.partition("::")[0])
        reason = _one_line(row.skip_reason.removeprefix("Skipped: "), 200)
        group = groups.get(reason) or groups.setdefault(reason, _Group(reason))
        group.tests[test] = None
        group.lacks.update(dict.fromkeys(lacks_of(row.skip_reason, next(members(row.skipped)), suite)))
        if having_suite.get(suite, 0) & ~row.skipped & ~(module.skipped if module else 0):
            group.is_everywhere = False
    return list(groups.values())


def _importance(group: _Group) -> tuple[bool, bool, int]:
    """What a package would fix comes first. Then come whole modules, since each may stand for many tests."""
    return not group.lacks, not group.has_modules, -len(group.tests)


def _opening(run: RunResult, groups: list[_Group]) -> str:
    """Claims nothing about the cells that were not selected, or that ended before they came to a test."""
    scope = " of this partial run" if run.plan.partial else ""
    reach = "" if all(group.is_everywhere for group in groups) else " that got that far"
    return f"skipped in every cell{scope}{reach}"


def _is_module(test: str) -> bool:
    return "::" not in test and test.endswith(".py")


def _one_line(text: str, most: int) -> str:
    return " ".join(printable(text).split())[:most]


def _listed(tests: list[str]) -> str:
    """Names the modules and then the tests. Where there are many, the tests of one file are counted."""
    names = sorted(tests, key=lambda test: not _is_module(test))
    if len(names) > MAX_NAMES:
        sizes = Counter(test.partition("::")[0] for test in names)
        examples = {test.partition("::")[0]: test for test in names}
        names = [examples[file] if size == 1 else f"{size} tests in {file}" for file, size in sizes.items()]
        if len(names) > MAX_NAMES:
            shown = ", ".join(_one_line(name, 120) for name in names[:MAX_NAMES])
            return f"{shown} and more, {tests_and_modules(tests)} in all"
    return ", ".join(_one_line(name, 120) for name in names)


def tests_and_modules(tests: Sequence[str]) -> str:
    """Counts these ids, as in "1 module and 3 tests"."""
    modules = sum(map(_is_module, tests))
    amounts = [(modules, "module"), (len(tests) - modules, "test")]
    return " and ".join(counted(number, noun) for number, noun in amounts if number)


def _advice(groups: list[_Group]) -> Iterator[str]:
    tests_by_lack: dict[Lack, list[str]] = {}
    for group in groups:
        for lack in group.lacks:
            tests_by_lack.setdefault(lack, []).extend(group.tests)

    def with_amounts(lacks: list[Lack]) -> str:
        return first_few([f"{lack.name} ({tests_and_modules(tests_by_lack[lack])})" for lack in lacks], MAX_PACKAGES)

    if packages := [lack for lack in tests_by_lack if lack.is_requirement]:
        items = ", ".join(_as_yaml(lack.name) for lack in packages[:MAX_PACKAGES])
        yield f"missing packages: {with_amounts(packages)}. To run those, add to the spec: requirements: [{items}]"
    if modules := [lack for lack in tests_by_lack if not lack.is_requirement]:
        yield (
            f"missing imports: {with_amounts(modules)}. "
            "To run those, add the packages that provide them to the spec's requirements"
        )


def _as_yaml(requirement: str) -> str:
    return requirement if re.fullmatch(r"[\w.-]+", requirement) else json.dumps(requirement)
