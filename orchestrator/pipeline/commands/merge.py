"""Makes one run out of its parts, and reports on it. The parts are only read."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from orchestrator.environments.sources.selection import git
from orchestrator.errors import UsageError
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.history.durations import Durations
from orchestrator.pipeline.merging.agreement import check_agreement
from orchestrator.pipeline.merging.choosing import MergedCell, merged_cells
from orchestrator.pipeline.merging.reading import PartRun, cell_of_entry, open_part
from orchestrator.pipeline.results import RunResult
from orchestrator.pipeline.stages.recording import new_run_id
from orchestrator.pipeline.stages.reporting import report
from orchestrator.report.write import write_split_junit
from orchestrator.resolve.lockfile import LockEntry, LockFile
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import RunPlan
from orchestrator.results.parts import MergedPart
from orchestrator.results.suites import settle_suites
from orchestrator.support.operation import check_stop
from orchestrator.support.text import counted


def merge(paths: Sequence[Path], progress: Progress, *, out: Path, junit_bytes: int | None) -> RunResult:
    distinct = {path.resolve(): path for path in paths}
    if not distinct:
        raise UsageError("there is nothing to merge. Name the folder of each part.")
    for real, path in distinct.items():
        if real.is_relative_to(out.resolve() / "cells") or out.resolve().is_relative_to(real):
            advice = "Choose a folder of its own. If it holds an earlier merge, leave it out of the list."
            raise UsageError(f"--out {out} would change {path}, which is to be merged. {advice}")
    folder = RunFolder(out)
    with ExitStack() as stack:
        parts = [stack.enter_context(open_part(path)) for path in distinct.values()]
        parts.sort(key=lambda run: (run.part.platform or "", run.part.number, run.id))
        check_agreement(parts)
        stack.enter_context(folder.held())
        plan = _write_run(folder, parts, merged_cells(parts))
        progress.say(f"Run {plan.run}: {counted(len(plan.cells), 'cell')} from {counted(len(plan.merged), 'part')}")
        _mention_another_commit(plan, progress)
        result = report(folder, progress)
        if junit_bytes:
            write_split_junit(folder, junit_bytes)
        return result


def _mention_another_commit(plan: RunPlan, progress: Progress) -> None:
    """A part that is refused leaves its folder as it was, so all folders can be from an earlier commit."""
    head = (git(Path(plan.sources["spec"]), "rev-parse", "HEAD") or "").strip()
    if head and plan.commit and head != plan.commit:
        progress.warn(f"the parts tested commit {plan.commit[:10]}, and the checkout is now at {head[:10]}.")


def _write_run(folder: RunFolder, parts: Sequence[PartRun], cells: Sequence[MergedCell]) -> RunPlan:
    """The plan comes last, so that a merge which is cut short leaves no run."""
    folder.clear()
    for cell in cells:
        if cell.source:
            _copy(cell.source.folder.cell(cell.record.id), folder.cell(cell.record.id))
        folder.write_record(cell.record)
        if cell.hides_a_failure:
            folder.forbid_waivers(cell.record)
    for cell in {cell.record.files_key: cell for cell in cells if cell.record.subject}.values():
        if cell.source and (digests := cell.source.folder.files(cell.record)):
            folder.write_files(cell.record, digests)  # the cell that has them in the part may come from another run
    plan = _plan_of(parts, cells)
    _locks_of(parts, plan).write(folder.path / "run.lock")
    folder.write_plan(plan)

    settle_suites(folder)
    durations = Durations.of_run(parts[0].folder)
    durations.learn(folder)
    durations.write(folder.path / "durations.json")
    return plan


def _copy(source: Path, target: Path) -> None:
    """Copies the contents alone. With shutil.copytree, a read-only part would give a read-only run."""
    for path in source.rglob("*"):
        check_stop()
        if path.is_file():
            copy = target / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def _plan_of(parts: Sequence[PartRun], cells: Sequence[MergedCell]) -> RunPlan:
    plans, first = [run.plan for run in parts], parts[0].plan
    taken: dict[str, list[str]] = {run.id: [] for run in parts}
    for cell in cells:
        if cell.source:
            taken[cell.source.id].append(cell.record.id)
    merged = {
        run.id: MergedPart(run.id, str(run.part), run.plan.backend, taken[run.id], run.part.platform) for run in parts
    }

    backends = sorted({plan.backend for plan in plans})
    options = {**first.options, "part": None, "this_platform": False}
    options["changed"] = any(plan.is_selective for plan in plans)
    options["backend"] = backends[0] if len(backends) == 1 else None
    return replace(
        first,
        run=new_run_id(),
        backend=" and ".join(backends),
        started=min(plan.started for plan in plans),
        options=options,
        cells=[cell.record.id for cell in cells],
        partial=any(run.part.is_of_a_selection or run.plan.is_selective for run in parts),
        commit=first.commit if all(plan.commit for plan in plans) else None,
        dirty=any(plan.dirty for plan in plans),
        left_out=list(dict.fromkeys(cell for plan in plans for cell in plan.left_out)),
        sources=_sources_here(plans),
        part=None,
        merged=list(merged.values()),
    )


def _sources_here(plans: Sequence[RunPlan]) -> dict[str, str]:
    """Returns where the spec's folder and the project's are on this machine, whose checkout may be in another place."""
    plans = sorted(plans, key=lambda plan: plan.sources["project"] == plan.sources["spec"])  # an empty part knows none
    for plan in plans:
        if Path(plan.sources["spec"], Path(plan.file).name).is_file():
            return plan.sources
    then, spec = plans[0].sources, Path(plans[0].file)
    if not spec.is_file():
        return then
    home = spec.absolute().parent.resolve()
    return {name: os.path.normpath(home / os.path.relpath(path, then["spec"])) for name, path in then.items()}


def _locks_of(parts: Sequence[PartRun], plan: RunPlan) -> LockFile:
    """Returns what each cell installed, in the run that its result is from."""
    files = {run.id: run.folder.locks() for run in parts}
    entries: list[LockEntry] = []
    for part in plan.merged:
        taken = set(part.cells)
        for entry in files[part.run].entries:
            if cells := tuple(name for name in entry.cells if cell_of_entry(name) in taken):
                entries.append(replace(entry, cells=cells))
    return LockFile(entries, {key: values for file in files.values() for key, values in file.releases.items()})
