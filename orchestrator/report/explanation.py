"""Says why each test of a run with --changed has run."""

from collections.abc import Iterator

from orchestrator.report.wording import names
from orchestrator.results.choices import read_choice
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellResult, RunResult
from orchestrator.runner.hooks.mlmatrix_unaffected import unpack
from orchestrator.support.text import printable

_NO_TEST = "the tests were collected, and none had to run"


def reasons_of(folder: RunFolder, cell: str, suite: str) -> dict[str, str]:
    """Returns why each test ran."""
    choice = read_choice(folder, cell, suite)
    if choice is None:
        return {}
    tests = [case.id for case in folder.cases(cell, suite)]
    if choice.for_all:
        return dict.fromkeys(tests, choice.for_all)
    could_rest = unpack(choice.unaffected, tests)
    collected = {
        test for part in folder.record(cell).parts(suite) for test in folder.note(cell, part, "collected") or ()
    }

    def reason(test: str) -> str:
        if test in could_rest:
            return "it stays together with a test that had to run"
        return choice.reasons.get(test) or ("it is new" if test in collected else "every module is collected")

    return {test: reason(test) for test in tests}


def explanation(run: RunResult, folder: RunFolder) -> Iterator[str]:
    """Yields a heading for each reason, and below it the tests. Cells that agree are named together."""
    groups: dict[tuple[str, str, tuple[str, ...]], list[CellResult]] = {}
    for cell in run.cells:
        for task in cell.tasks:
            by_reason: dict[str, list[str]] = {}
            for test, reason in reasons_of(folder, cell.record.id, task.suite).items():
                by_reason.setdefault(reason, []).append(test)
            choice = read_choice(folder, cell.record.id, task.suite)
            if choice and choice.for_task and not by_reason:
                by_reason[choice.for_task] = [_NO_TEST]
            for reason, tests in by_reason.items():
                groups.setdefault((task.suite, reason, tuple(sorted(tests))), []).append(cell)
    if groups:
        yield "Why the tests ran:"
    for (suite, reason, group), cells in groups.items():
        yield printable(f"{reason} (suite {suite} in {names(cells)}):")
        yield from (printable(f"  {test}") for test in group)
    if not groups and any(task.unaffected for cell in run.cells for task in cell.tasks):
        yield "No test ran, since nothing that one depends on has changed."
