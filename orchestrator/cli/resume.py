"""--resume: what a stored run must still have in common with the spec, and what is left of it to do."""

from dataclasses import replace

from orchestrator.cli.options import Options
from orchestrator.cli.workspace import Workspace
from orchestrator.errors import UsageError
from orchestrator.pipeline.planning import Planned
from orchestrator.results.changes import ADVICE, changed_files
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, RunPlan
from orchestrator.support.files import digest_of


def resumed_options(options: Options, earlier: RunPlan) -> Options:
    flags = {name: stored for name, stored in earlier.options.items() if name != "address"}
    for name, stored in flags.items():
        given = getattr(options, name)
        if given and stored != given:
            flag = "the arguments after --" if name == "args" else f"--{name.replace('_', '-')}"
            raise UsageError(
                f"run {earlier.run} was started with {flag} as {stored or 'unset'}, and cannot be resumed with {given}."
            )
    return replace(options, **flags)


def check_unchanged(space: Workspace, earlier: RunPlan) -> None:
    if digest_of(space.spec.document.data) != earlier.spec:
        raise UsageError(
            f"{space.options.file} has changed since run {earlier.run} began. Restore it, or start a new run."
        )


def unfinished(space: Workspace, folder: RunFolder, earlier: RunPlan, planned: list[Planned]) -> list[Planned]:
    """The cells that still have work to do."""
    pairs = [(each, folder.record(each.record.id)) for each in planned if each.record.id in earlier.cells]
    for now, old in pairs:
        if now.locked and now.record.identity and old.identity and now.record.identity != old.identity:
            files = changed_files(folder.files(old), space.contents.file_digests(now.locked))
            raise UsageError(
                f"the project, its files or its requirements have changed since run {earlier.run} began"
                + (f" ({files}). " if files else ". ")
                + "Restore them, or start a new run."
                + (f" {ADVICE}" if files else "")
            )
    left = [each for each, old in pairs if not _is_finished(folder, old)]
    if left:
        folder.forget_qualification()
    for each in left:
        folder.write_record(each.record)
    return left


def _is_finished(folder: RunFolder, record: CellRecord) -> bool:
    """A cell that ended without running anything gets another try."""
    parts = [part for suite in record.suites for part in record.parts(suite)]
    return bool(parts) and not record.outcome and all(folder.result(record.id, part) for part in parts)
