"""The last checks before anything is written or built, and the digests that say what each cell tests."""

import os
from collections.abc import Sequence
from pathlib import Path

from orchestrator.backends.base import Backend, Problem
from orchestrator.environments.packages.contents import Contents
from orchestrator.errors import SpecError
from orchestrator.pipeline.setup import Setup
from orchestrator.pipeline.stages.debuggers import refuse_debuggers
from orchestrator.pipeline.stages.live import refuse_unless_live
from orchestrator.pipeline.stages.locking import PlannedCell
from orchestrator.qualify.subject import artifact_name, subject_of
from orchestrator.qualify.suites import own_sources
from orchestrator.resolve.archives import is_sdist_file
from orchestrator.resolve.dist import Dist, described
from orchestrator.resolve.locker import Locked
from orchestrator.results.model import CellRecord, Outcome
from orchestrator.support.files import digest_of
from orchestrator.support.text import counted, first_few

_NO_SUITE = Outcome("no-tests", "no suite matches this cell. Widen a suite's `when`, or exclude the cell.")


def check_cells(setup: Setup, backend: Backend, cells: Sequence[PlannedCell]) -> None:
    """Refuses a run that lacks what its tasks will need, and completes the cells' records."""
    refuse_debuggers(setup.request, backend, cells)
    if setup.request.shows_output:
        refuse_unless_live(backend)
    for cell in cells:
        if cell.locked and cell.can_run:
            check_inputs(cell.locked, backend)
            _describe_contents(cell.record, cell.locked, setup.contents)
            for suite, locked in cell.suite_locks.items():
                own = cell.record.own_environments[suite]
                own.identity = digest_of(locked.entry.input, setup.contents.identity(locked))
                own.sources = own_sources(locked, setup.contents)
            cell.record.outcome = None if cell.record.suites else _NO_SUITE
    locks = [cell.locked for cell in cells if cell.locked]
    under_test = [locked for locked in locks if not locked.request.has_other_project]
    for dist in dict.fromkeys(locked.request.dist for locked in under_test):
        if dist:
            _mention_unused_files(setup, dist, cells)
    if setup.request.project and locks and not under_test:
        setup.locker.requests.chooser.under_test(locks[0].settings)  # which refuses a wrong path
        setup.progress.warn("--project changes no cell of this run, since a rule gives each of them another project.")


def _mention_unused_files(setup: Setup, dist: Dist, cells: Sequence[PlannedCell]) -> None:
    used = {cell.record.artifact for cell in cells if cell.can_run}
    if names := [name for name in dist.names.values() if name not in used]:
        setup.progress.warn(f"no cell of this run tests {counted(len(names), 'file')}: {first_few(names, 5)}.")


def check_inputs(locked: Locked, backend: Backend) -> None:
    root = locked.settings.root
    problems: list[Problem] = []
    for name in root.secrets:
        # The user creates a rendered run's Secret.
        if not (backend.is_rendered or name.endswith("?") or os.environ.get(name)):
            remedy = f'Set it, or write "{name}?" if it is optional.'
            problems.append((("secrets",), f"the environment variable {name} is not set. {remedy}"))
    problems += backend.mount_problems(locked.spec, locked.settings)
    if root.interpreter and not backend.uses_this_machines_python:
        problems.append((("interpreter",), "works on the local back end only. Use --backend local, or image.prebuilt."))
    if problems:
        raise SpecError(locked.spec.document.describe(location, text) for location, text in problems)


def _describe_contents(record: CellRecord, locked: Locked, contents: Contents) -> None:
    record.identity = digest_of(locked.entry.input, contents.identity(locked))
    record.subject = subject_of(locked, contents)
    record.artifact = artifact_name(locked, contents)
    if dist := locked.request.dist:
        record.warnings += dist.warnings
        if dist.wheels and is_sdist_file(Path(record.artifact or "")):
            record.warnings.append(f"no wheel fits {described(locked.request.target)}, so {record.artifact} is built")
    for local in set(locked.request.locals) - set(contents.locals_of(locked)):
        record.warnings.append(
            f"the environment has its own {local.metadata.name}, which is tested in place of {local.path.name}"
        )
