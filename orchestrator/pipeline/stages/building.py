"""Builds the cells' environments, a few at a time."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager
from functools import partial

from orchestrator.environments.environment import Environment, EnvironmentBuilder
from orchestrator.errors import CellError
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.stages.locking import PlannedCell
from orchestrator.pipeline.stages.workers import workers
from orchestrator.results.model import Outcome, span
from orchestrator.support.processes import cpu_count

Built = tuple[PlannedCell, Environment | None]  # without an environment, the cell's record says why


@contextmanager
def building(
    cells: Sequence[PlannedCell], builder: EnvironmentBuilder, progress: Progress
) -> Iterator[Iterator[Built]]:
    """Starts on each cell that has no outcome yet, in the given order, and yields the cells as they become ready."""
    with workers(max(2, cpu_count() // 2), "build") as pool:
        futures = [pool.submit(partial(_build, cell, builder, progress)) for cell in cells if cell.can_run]
        yield filter(None, (future.result() for future in as_completed(futures)))


def _build(cell: PlannedCell, builder: EnvironmentBuilder, progress: Progress) -> Built:
    assert cell.locked is not None
    record, environment = cell.record, None
    progress.doing(record.id, "building")
    started = time.time()
    try:
        environment = builder.make(cell.locked)
        record.image, record.vendor_image = environment.image, environment.vendor_image
        record.image_digest = environment.digest
    except CellError as error:
        record.outcome = Outcome(error.reason, str(error))
        progress.done(record.id, record.outcome)
    progress.doing(record.id, "")
    record.spans.append(span("build", started))
    return cell, environment
