"""Builds the cells' environments a few at a time, and starts each task as soon as its own is ready."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from queue import PriorityQueue
from typing import Any

from orchestrator.backends.protocol import Order
from orchestrator.environments.environment import Environment, EnvironmentBuilder
from orchestrator.errors import CellError, Interrupted
from orchestrator.pipeline.planning import Planned
from orchestrator.pipeline.progress import Progress
from orchestrator.results.model import Outcome, span
from orchestrator.support.operation import ThreadPool, check_stop, current_operation
from orchestrator.support.processes import cpu_count

Queue = Callable[[Sequence[Order], Environment], None]


@dataclass
class Workers:
    """Thread pools in which an unexpected error, such as a full disk, stops all work and is raised at the end."""

    failures: list[BaseException] = field(default_factory=list)

    def submit(self, pool: ThreadPool, work: Callable[..., None], *arguments: Any) -> None:
        def guarded() -> None:
            try:
                check_stop()
                work(*arguments)
            except Interrupted:
                pass
            except BaseException as error:
                self.failures.append(error)
                current_operation().stop()

        pool.submit(guarded)

    def raise_failure(self) -> None:
        if self.failures:
            raise self.failures[0]


def build_all(
    cells: Sequence[Planned],
    maker: EnvironmentBuilder,
    progress: Progress,
    built: Callable[[Planned, Environment | None], None],
    workers: Workers,
) -> None:
    """Calls `built` for each cell that has no outcome yet. Without an environment, its record says why."""

    def build(planned: Planned) -> None:
        assert planned.locked is not None
        record, environment = planned.record, None
        progress.doing(record.id, "building")
        started = time.time()
        try:
            environment = maker.make(planned.locked)
            record.image, record.vendor_image = environment.image, environment.vendor_image
            record.image_digest = environment.digest
        except CellError as error:
            record.outcome = Outcome(error.reason, str(error))
            progress.done(record.id, record.outcome)
        progress.doing(record.id, "")
        record.spans.append(span("build", started))
        built(planned, environment)

    with ThreadPool(max(2, cpu_count() // 2), "build") as pool:
        for planned in cells:
            if planned.locked and not planned.record.outcome:
                workers.submit(pool, build, planned)


def run_all(
    produce: Callable[[Queue, Workers], None],
    run: Callable[[Order, Environment], None],
    jobs: int,
    length: Callable[[Order], float] = lambda _: 0,
) -> None:
    """`produce` is given the function that queues tasks. At most `jobs` run at once, the longest first."""
    workers, numbers = Workers(), itertools.count()
    waiting: PriorityQueue[tuple[float, int, Order, Environment]] = PriorityQueue()

    def run_next() -> None:
        run(*waiting.get()[2:])

    def queue(orders: Sequence[Order], environment: Environment) -> None:
        for order in orders:
            waiting.put((-length(order), next(numbers), order, environment))
        for _ in orders:
            workers.submit(pool, run_next)

    with ThreadPool(jobs, "task") as pool:
        produce(queue, workers)
    workers.raise_failure()
