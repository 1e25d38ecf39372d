"""The end of a run: removing what is left on the back end, and writing the reports."""

from orchestrator.backends.protocol import Executor
from orchestrator.errors import MlmatrixError
from orchestrator.pipeline.events import Progress, Reported
from orchestrator.pipeline.results import Cause, CellResult, Drift, Input, RunResult, SuiteResult
from orchestrator.report.explanation import reasons_of
from orchestrator.report.write import write_reports
from orchestrator.results import model as stored
from orchestrator.results.document import shown_counts
from orchestrator.results.folder import RunFolder
from orchestrator.support.operation import current_operation


def clean_up(executor: Executor, run_id: str, folder: RunFolder, progress: Progress) -> None:
    try:
        executor.clean(run_id)
    except MlmatrixError as error:
        remedy = f"Remove it with `mlmatrix clean --out {folder.path}`."
        progress.warn(f"something may be left of this run: {error} {remedy}")


def report(folder: RunFolder, progress: Progress) -> RunResult:
    reports = write_reports(folder)
    result = RunResult(
        run=reports.run.plan.run,
        verdict=reports.run.verdict,
        partial=reports.run.plan.partial,
        cancelled=current_operation().is_cancelled,
        folder=folder.path,
        cells=[_cell_result(cell, folder, reports.run.plan.is_selective) for cell in reports.run.cells],
        causes=[
            Cause(cause.heading, [cell.record.id for cell in cause.cells], cause.lines, cause.command)
            for cause in reports.causes
        ],
        _reports=reports,
    )
    progress.send(Reported(result))
    return result


def _cell_result(cell: stored.CellResult, folder: RunFolder, is_selective: bool) -> CellResult:
    record, outcome = cell.record, cell.outcome
    return CellResult(
        id=record.id,
        axes=record.axes,
        status=outcome.status,
        reason=outcome.reason,
        detail=outcome.detail,
        optional=record.optional,
        image=record.vendor_image or record.image,
        counts=shown_counts(cell, is_selective),
        warnings=cell.warnings,
        suites=[_suite_result(record.id, task, folder, is_selective) for task in cell.tasks],
        inputs=[Input(suite, run.cell, run.outcome.status) for suite, run in cell.inputs],
        drifts=[
            Drift(suite, value.label, value.name, record.rule(value).reference, value.detail)
            for suite, value in cell.drifts
        ],
    )


def _suite_result(cell: str, task: stored.TaskResult, folder: RunFolder, is_selective: bool) -> SuiteResult:
    return SuiteResult(
        name=task.suite,
        status=task.outcome.status,
        reason=task.outcome.reason,
        detail=task.outcome.detail,
        counts=shown_counts(task, is_selective),
        seconds=task.seconds,
        logs=[folder.task(cell, task.suite) / log for log in task.logs],
        reused_from=task.reused_from,
        hints=list(dict.fromkeys(hint.text for hint in task.hints)),
        why=reasons_of(folder, cell, task.suite) if is_selective else {},
    )
