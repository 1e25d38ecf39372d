"""Builds the cells' environments a few at a time, and starts each task as soon as its own is ready."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from orchestrator.backends.protocol import Order
from orchestrator.environments.environment import Environment, Maker
from orchestrator.errors import CellError, Interrupted
from orchestrator.results.model import Outcome
from orchestrator.schedule.planning import Planned
from orchestrator.schedule.progress import Progress
from orchestrator.support.processes import STOP, check_stop, cpu_count

Queue = Callable[[Order, Environment], None]


@dataclass
class Workers:
    """Thread pools in which an unexpected error, such as a full disk, stops all work and is raised at the end."""

    failures: list[BaseException] = field(default_factory=list)

    def submit(self, pool: ThreadPoolExecutor, work: Callable[..., None], *arguments: Any) -> None:
        def guarded() -> None:
            try:
                check_stop()
                work(*arguments)
            except Interrupted:
                pass
            except BaseException as error:
                self.failures.append(error)
                STOP.set()

        pool.submit(guarded)

    def raise_failure(self) -> None:
        if self.failures:
            raise self.failures[0]


def build_all(
    cells: Sequence[Planned],
    maker: Maker,
    progress: Progress,
    built: Callable[[Planned, Environment | None], None],
    workers: Workers,
) -> None:
    """Calls `built` for each cell that has no outcome yet. Without an environment, its record says why."""

    def build(planned: Planned) -> None:
        assert planned.locked is not None
        record, environment = planned.record, None
        progress.doing(record.id, "building")
        try:
            environment = maker.make(planned.locked)
            record.image, record.vendor_image = environment.image, environment.vendor_image
        except CellError as error:
            record.outcome = Outcome(error.reason, str(error))
            progress.done(record.id, record.outcome)
        progress.doing(record.id, "")
        built(planned, environment)

    with ThreadPoolExecutor(max(2, cpu_count() // 2), "build") as pool:
        for planned in cells:
            if planned.locked and not planned.record.outcome:
                workers.submit(pool, build, planned)


def run_all(produce: Callable[[Queue, Workers], None], run: Queue, jobs: int) -> None:
    """`produce` is given the function that queues a task. At most `jobs` tasks run at once."""
    workers = Workers()
    with ThreadPoolExecutor(jobs, "task") as pool:
        produce(partial(workers.submit, pool, run), workers)
    workers.raise_failure()
