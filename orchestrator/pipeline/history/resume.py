"""Resuming a run: what it must still have in common with the spec, and what is left of it to do."""

from collections.abc import Sequence

from orchestrator.errors import UsageError
from orchestrator.pipeline.setup import Setup
from orchestrator.pipeline.stages.locking import PlannedCell
from orchestrator.results.changes import ADVICE, changed_files
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, RunPlan
from orchestrator.support.files import digest_of


def adopt_locks(setup: Setup, folder: RunFolder, earlier: RunPlan) -> None:
    """Holds the cells to the packages that the run began with. Refuses a spec that has changed."""
    if digest_of(setup.spec.document.data) != earlier.spec:
        raise UsageError(
            f"{setup.request.spec_file} has changed since run {earlier.run} began. Restore it, or start a new run."
        )
    setup.locker.keep(folder.locks())


def unfinished(setup: Setup, folder: RunFolder, earlier: RunPlan, cells: Sequence[PlannedCell]) -> list[PlannedCell]:
    """The cells that still have work to do. Their records are written afresh."""
    pairs = [(cell, folder.record(cell.record.id)) for cell in cells if cell.record.id in earlier.cells]
    for cell, stored in pairs:
        if cell.locked and _has_changed(cell.record, stored):
            files = changed_files(folder.files(stored), setup.contents.file_digests(cell.locked))
            raise UsageError(
                f"the project, its files or its requirements have changed since run {earlier.run} began"
                + (f" ({files}). " if files else ". ")
                + "Restore them, or start a new run."
                + (f" {ADVICE}" if files else "")
            )
    for _, stored in pairs:
        _forget_missing_inputs(folder, stored)
    left = [cell for cell, stored in pairs if not _is_finished(folder, stored)]
    if left:
        folder.forget_qualification()
    for cell in left:
        folder.write_record(cell.record)
    return left


def _forget_missing_inputs(folder: RunFolder, record: CellRecord) -> None:
    """A task that lacked its input gets another try, since its producer may get one."""
    for part in (part for suite in record.inputs for part in record.parts(suite)):
        if (result := folder.result(record.id, part)) and result.outcome.reason == "no-input":
            folder.forget_result(record.id, part)


def _has_changed(record: CellRecord, stored: CellRecord) -> bool:
    """Whether the cell or one of its suites would get another environment than it had."""
    before = {name: environment.identity for name, environment in stored.environments.items()}
    return any(
        now.identity and before.get(name) not in (None, now.identity) for name, now in record.environments.items()
    )


def _is_finished(folder: RunFolder, record: CellRecord) -> bool:
    """A cell that ended without running anything gets another try."""
    parts = [part for suite in record.suites for part in record.parts(suite)]
    return bool(parts) and not record.outcome and all(folder.result(record.id, part) for part in parts)
