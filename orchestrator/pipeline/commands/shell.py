"""Runs one command, or a shell, in a cell's environment."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.backends.base import Backend
from orchestrator.backends.protocol import Attempt
from orchestrator.errors import CellError, UsageError
from orchestrator.pipeline.events import CommandStarted, Progress
from orchestrator.pipeline.history.durations import Durations
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.results import ShellResult
from orchestrator.pipeline.setup import Setup, choose_default_backend, open_setup, using_cache
from orchestrator.pipeline.stages.checking import check_inputs
from orchestrator.pipeline.stages.locking import lock_cells
from orchestrator.pipeline.stages.orders import orders_for
from orchestrator.resolve.locker import Locked
from orchestrator.spec.needs import needs_of
from orchestrator.support.operation import POLL_SECONDS, check_stop, is_stopping
from orchestrator.support.processes import Command

_SECONDS_TO_STOP = 10
_ON_A_COPY = "Working on a copy of your files, so edits to them will be lost. To keep them, use --checkout."


def shell(
    request: Request, progress: Progress, *, arguments: Sequence[str], capture: bool, checkout: bool = False
) -> ShellResult:
    """The suite gives its env and workdir. Its setup and services are not run."""
    if capture and not arguments:
        raise UsageError("a shell needs the terminal. Give a command, or pass capture=False.")
    with (
        open_setup(request, progress) as setup,
        closing(_backend_with_shell(setup)(setup.infrastructure)) as backend,
        using_cache(setup),
    ):
        if checkout:
            backend.refuse_checkout()
        attempt, folders = _prepare(setup, backend, checkout=checkout)
        on_terminal = not capture and os.isatty(0) and os.isatty(1)
        with backend.shell(attempt, arguments, on_terminal=on_terminal, checkout=folders) as command:
            progress.say(f"Working on your own files in {folders[0]}." if checkout else _ON_A_COPY)
            progress.send(CommandStarted())
            return _run(command, capture=capture)


def _backend_with_shell(setup: Setup) -> type[Backend]:
    """A cluster that only the spec or a variable names gives way to this machine."""
    named = setup.named_backend
    if named and named.has_shell:
        return named
    if setup.request.backend:
        raise UsageError("a shell opens on this machine. Use --backend docker, which has the same image, or local.")
    return choose_default_backend(setup)


def _prepare(setup: Setup, backend: Backend, *, checkout: bool) -> tuple[Attempt, list[Path]]:
    """Returns the attempt, and with `checkout` the user's folders that it needs, the spec's first."""
    executor, builder = backend.executor, backend.environment_builder(setup.contents)
    (cell,) = lock_cells(setup, builder.target_of, executor.check, executor.offered()).selected
    check_stop()
    if (outcome := cell.record.outcome) and outcome.reason:
        raise CellError(outcome.reason, f"{cell.record.id}: {outcome}: {outcome.detail}")
    assert cell.locked is not None
    if not cell.record.suites:
        raise UsageError(f"no suite matches {cell.record.id}, so it has no environment.")
    check_inputs(cell.locked, backend)
    sources = _sources(setup, cell.locked) if checkout else {}
    suite = cell.record.suites[0]
    if suite in needs_of(setup.spec.document.data):
        setup.progress.warn(
            f"suite {suite} has `needs`, and a shell runs no other suite. To try it, set MLMATRIX_INPUT to a copy of "
            "cells/ID/suites/NAME/artifacts from a run's folder."
        )
    environment = builder.make(cell.locked_for(suite))
    order = next(orders_for(setup.request, backend, "shell", cell, {suite: environment}, Durations()))
    task, folders = replace(order.task, nodes=None, shards=1, services=[]), []
    if checkout:
        home = setup.spec.folder.resolve()
        outside = {name: folder for name, folder in sources.items() if not folder.is_relative_to(home)}
        editable = {name: str(outside.get(name) or folder.relative_to(home)) for name, folder in sources.items()}
        task.plan, folders = replace(task.plan, editable=editable), [home, *dict.fromkeys(outside.values())]
    return Attempt(replace(order, task=task), 1, environment), folders


def _sources(setup: Setup, locked: Locked) -> dict[str, Path]:
    """The folder of the project and of each local requirement that has one, by the package's name."""
    cache = setup.infrastructure.cache.root.resolve()
    paths = {local.metadata.name: local.path.resolve() for local in locked.request.locals}
    folders = {name: path for name, path in paths.items() if path.is_dir() and not path.is_relative_to(cache)}
    if locked.request.has_other_project and locked.request.project_name not in ("", *folders):
        raise UsageError(
            f"--checkout: a rule gives {locked.cell.id} another {locked.request.project_name} than the one in your "
            "files, which would hide it. Choose another cell, or leave out --checkout."
        )
    if (project := locked.request.project) and project not in folders:
        raise UsageError(
            f"--checkout: {project} is tested as a built package, so edits to its source would not be imported. "
            "Name its folder with --project, or leave out --checkout."
        )
    return folders


def _run(command: Command, *, capture: bool) -> ShellResult:
    """A stop of the operation reaches the command as SIGTERM, and its children too if they hold our pipes."""
    output = subprocess.PIPE if capture else None
    with subprocess.Popen(
        command.arguments,
        env=command.env,
        cwd=command.cwd,
        stdin=subprocess.DEVNULL if capture else None,
        stdout=output,
        stderr=output,
        encoding="utf-8",
        errors="replace",
        start_new_session=capture,
    ) as process:
        stdout, stderr = _wait(process, has_own_group=capture)
    code = process.returncode if process.returncode >= 0 else 128 - process.returncode
    return ShellResult(code, stdout or "", stderr or "")


def _wait(process: subprocess.Popen[str], *, has_own_group: bool) -> tuple[str | None, str | None]:
    while not is_stopping():
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=POLL_SECONDS)
    if not has_own_group:
        process.terminate()
        return process.communicate()
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_SECONDS_TO_STOP)
    return None, None  # a child has left the group, and still holds the pipes
