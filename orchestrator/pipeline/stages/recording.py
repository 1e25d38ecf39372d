"""Writes a run's plan, and later each cell's orders, into its folder. Nothing is submitted before it is on disk."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.backends.base import Backend
from orchestrator.backends.protocol import Order
from orchestrator.environments.environment import Environment
from orchestrator.environments.sources.selection import git
from orchestrator.pipeline.history.durations import Durations
from orchestrator.pipeline.history.failed import note_start
from orchestrator.pipeline.history.folder import History
from orchestrator.pipeline.setup import Setup
from orchestrator.pipeline.stages.locking import LockedMatrix, PlannedCell
from orchestrator.pipeline.stages.orders import orders_for
from orchestrator.pipeline.stored_request import as_options, masked_options
from orchestrator.resolve.lockfile import LockFile, merged
from orchestrator.results.choices import read_choice
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import RunPlan
from orchestrator.results.parts import Part
from orchestrator.support.files import digest_of
from orchestrator.support.text import counted


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def record_plan(
    setup: Setup, backend: Backend, folder: RunFolder, run_id: str, matrix: LockedMatrix, part: Part | None = None
) -> RunPlan:
    """Writes the plan, the cells and their locks, and notes in the project's history that the run has begun."""
    plan, cells = _plan_of(setup, backend, run_id, matrix), matrix.selected
    if part:
        plan = replace(plan, part=part, partial=True)
    locks = LockFile(merged(entry for cell in cells for entry in cell.entries), setup.locker.releases)
    history = History(setup.request.spec_file)
    folder.begin(plan, [cell.record for cell in cells], locks, asdict(history.durations()))
    for cell in {cell.record.files_key: cell for cell in cells if cell.record.subject}.values():
        assert cell.locked is not None
        folder.write_files(cell.record, setup.contents.file_digests(cell.locked))
    if not setup.request.single_test and setup.request.trial_tests is None:
        note_start(setup, plan, matrix)
        history.note_latest(folder)

    setup.progress.say(f"Run {run_id}: {counted(len(cells), 'cell')} on {backend.name}")
    for cell in cells:
        for name, environment in cell.record.environments.items():
            if environment.outcome:
                setup.progress.done(name, environment.outcome)
    return plan


def _plan_of(setup: Setup, backend: Backend, run_id: str, matrix: LockedMatrix) -> RunPlan:
    request, spec = setup.request, setup.spec
    return RunPlan(
        run=run_id,
        name=spec.name,
        backend=backend.name,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        spec=digest_of(spec.document.data),
        options={**as_options(request), "backend": backend.name, **backend.location()},
        cells=[cell.record.id for cell in matrix.selected],
        partial=bool(setup.selection or request.pytest_args or request.single_test or request.runs_only_affected),
        variables=dict(spec.variables),
        rendered=backend.is_rendered,
        file=str(request.spec_file),
        commit=(git(spec.folder, "rev-parse", "HEAD") or "").strip() or None,
        dirty=bool(git(spec.folder, "status", "--porcelain", "--untracked-files=no")),
        left_out=list(matrix.left_out),
        sources={"spec": str(spec.folder), "project": str(_project_folder(matrix.selected) or spec.folder)},
        masked=masked_options(request, _secrets_of(setup, matrix.selected)),
    )


def _secrets_of(setup: Setup, cells: Sequence[PlannedCell]) -> Iterator[str]:
    """Yields each name once, and settles no cell until the first is asked for."""
    yield from {name.rstrip("?") for cell in cells for name in setup.spec.settle(cell.cell).root.secrets}


def _project_folder(cells: Sequence[PlannedCell]) -> Path | None:
    for request in (cell.locked.request for cell in cells if cell.locked):
        if request.project and not request.has_other_project and (path := request.locals[0].path).is_dir():
            return path
    return None


def record_orders(
    setup: Setup,
    backend: Backend,
    folder: RunFolder,
    run_id: str,
    cell: PlannedCell,
    environments: Mapping[str, Environment],
    durations: Durations,
) -> list[Order]:
    """Writes a cell's orders, and then its record with what the build has added. A failed build has no orders."""
    traced = environments if setup.request.is_traced else ()
    choices = {suite: choice for suite in traced if (choice := read_choice(folder, cell.record.id, suite))}
    orders = list(orders_for(setup.request, backend, run_id, cell, environments, durations, choices))
    for order in orders:
        folder.write_note(order.cell, order.part, "order", order.as_json())
    folder.write_record(cell.record)
    return orders


def recorded_orders(folder: RunFolder, plan: RunPlan) -> list[Order]:
    orders = []
    for record in map(folder.record, plan.cells):
        parts = [] if record.outcome else [part for suite in record.suites for part in record.parts(suite)]
        orders += [Order.from_json(note) for part in parts if (note := folder.note(record.id, part, "order"))]
    return orders
