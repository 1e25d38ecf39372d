"""A run whose Jobs kubectl creates: `render` prepares it, and `collect` gathers it."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from orchestrator.backends.kubernetes import printing
from orchestrator.backends.kubernetes.backend import KubernetesBackend
from orchestrator.environments.environment import Environment
from orchestrator.errors import UsageError
from orchestrator.pipeline.commands.build import problems_of
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.history.durations import Durations
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.results import RenderResult, RunResult
from orchestrator.pipeline.setup import open_setup, open_stored_backend, using_cache
from orchestrator.pipeline.stages.building import building
from orchestrator.pipeline.stages.checking import check_cells
from orchestrator.pipeline.stages.linking import lock_selection
from orchestrator.pipeline.stages.locking import PlannedCell
from orchestrator.pipeline.stages.recording import new_run_id, record_orders, record_plan, recorded_orders
from orchestrator.pipeline.stages.reporting import clean_up, report
from orchestrator.pipeline.stages.tasks import TaskRunner
from orchestrator.pipeline.stages.workers import workers
from orchestrator.results.folder import RunFolder
from orchestrator.support.operation import check_stop, is_stopping

_MAX_WATCHED = 1000  # tasks at once


def render(request: Request, progress: Progress, *, out: Path) -> RenderResult:
    folder = RunFolder(out)
    with (
        open_setup(request, progress) as setup,
        closing(KubernetesBackend(setup.infrastructure, is_rendered=True)) as backend,
    ):
        builder = backend.environment_builder(setup.contents)
        check, platform = backend.limits_if_reachable()
        with folder.held(), using_cache(setup):
            matrix = lock_selection(setup, builder.target_of, check, platform)
            _check_links(matrix.selected, progress)
            check_cells(setup, backend, matrix.selected)
            plan = record_plan(setup, backend, folder, new_run_id(), matrix)
            durations = Durations.of_run(folder)
            with building(matrix.selected, builder, progress) as built:
                for cell, environments in built:
                    record_orders(setup, backend, folder, plan.run, cell, environments, durations)
        check_stop()
        orders = recorded_orders(folder, plan)
        for cell in matrix.selected:
            for warning in cell.record.warnings:
                progress.warn(warning)
        manifests = backend.rendered(orders, progress.warn)
    return RenderResult(
        folder=out,
        manifests=manifests,
        secret_command=printing.secret_command(orders, backend.namespace),
        problems=problems_of(matrix.selected),
    )


def _check_links(cells: Sequence[PlannedCell], progress: Progress) -> None:
    if suites := list(dict.fromkeys(suite for cell in cells for suite in cell.record.inputs)):
        raise UsageError(
            f"suite {suites[0]} has `needs`, so its image can be made only once another suite has run, and `render` "
            "prints all Jobs beforehand. Use `mlmatrix run --backend kubernetes`, or render the others with --suite."
        )
    if any(cell.record.rules for cell in cells):
        progress.warn("`collect` compares the cells' values. A Job's own status says nothing about a drift.")


def collect(out: Path, settings: Mapping[str, str], progress: Progress) -> RunResult:
    folder = RunFolder(out)
    plan = folder.plan()
    if not plan.rendered:
        raise UsageError(
            f"the run in {out} was not made by `render`. Carry on with it by `mlmatrix run --resume --out {out}`."
        )
    with open_stored_backend(plan, settings) as backend, folder.held():
        runner = TaskRunner(backend.executor, folder, progress, removes_on_stop=False)
        orders = recorded_orders(folder, plan)
        folder.forget_qualification()
        with workers(min(len(orders), _MAX_WATCHED) or 1, "task") as pool:
            for order in orders:
                pool.submit(partial(runner.run, order, Environment()))
        if is_stopping():
            progress.warn(
                f"the Jobs go on. Gather them with `mlmatrix collect --out {out}`, "
                f"or end them with `mlmatrix clean --out {out}`."
            )
        elif not any(map(runner.is_open, orders)):
            clean_up(backend.executor, plan.run, folder, progress)
        return report(folder, progress)
