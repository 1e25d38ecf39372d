"""Refuses a run's folder whose files do not belong together, as after a partial copy or a merge by hand."""

from collections.abc import Callable
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, RunResult
from orchestrator.results.suites import settle_suites
from orchestrator.runner.evidence.cases import count
from orchestrator.support.files import read_json


def checked_result(folder: RunFolder, settle: Callable[[RunFolder], None] = settle_suites) -> RunResult:
    """Checks a run's files and returns its result. It settles the suites again, so the caller must hold the folder."""
    plan = folder.plan()
    origins = {cell: part.run for part in plan.merged for cell in part.cells}
    for record in map(folder.record, plan.cells):
        for suite in record.suites:
            for part in record.parts(suite):
                _check_task(folder, origins.get(record.id, plan.run), record, part)
    settle(folder)
    run = folder.run_result()
    _check_against_report(folder, run)
    return run


def _damaged(path: Path, what: str) -> UsageError:
    return UsageError(
        f"{path} {what}. Restore the run's folder, or start a new run. "
        "To merge or qualify several runs, keep each in its own folder and name them all."
    )


def _check_task(folder: RunFolder, run: str, record: CellRecord, part: str) -> None:
    result, home = folder.result(record.id, part), folder.task(record.id, part)
    if result is None or result.outcome.reason == "no-input":  # which may never have had an order
        return
    order = folder.note(record.id, part, "order")
    if not isinstance(order, dict):
        raise _damaged(home / "order.json", "is missing or damaged")
    if (order.get("run"), order.get("cell"), result.suite) != (run, record.id, part.partition("/")[0]):
        raise _damaged(home, f"holds {order.get('cell')}/{result.suite} of run {order.get('run')}, in run {run}")
    counts = count(folder.cases(record.id, part))
    has_failures = counts["failed"] or counts["errored"]
    if counts != result.counts or (has_failures and not result.outcome.reason):
        raise _damaged(home / "tests.json", "does not agree with the result.json beside it")


def _check_against_report(folder: RunFolder, run: RunResult) -> None:
    """Refuses a folder that has lost the files of a failure. That would be a gap, which another run could fill."""
    report = read_json(path := folder.path / "results.json")
    if not isinstance(report, dict):  # the run was killed
        return
    if report.get("run") != run.plan.run:
        raise _damaged(path, f"is from run {report.get('run')}, and plan.json from run {run.plan.run}")
    statuses = {(cell.record.id, task.suite): task.outcome.status for cell in run.cells for task in cell.tasks}
    for cell in report.get("cells", []):
        for suite in cell["suites"]:
            if suite["status"] == "failed" and statuses.get((cell["id"], suite["name"])) != "failed":
                raise _damaged(folder.task(cell["id"], suite["name"]), "lacks the failure that results.json has")
