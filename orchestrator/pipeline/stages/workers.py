"""A pool of threads in which an unexpected error, such as a full disk, stops the whole operation."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from orchestrator.errors import Interrupted
from orchestrator.support.operation import ThreadPool, check_stop, current_operation

T = TypeVar("T")


class Workers:
    def __init__(self, pool: ThreadPool) -> None:
        self._pool = pool
        self._unawaited: list[Future[Any]] = []
        self.errors: list[BaseException] = []

    def submit(self, work: Callable[[], T]) -> Future[T | None]:
        """The future gives None for work that was stopped or that raised."""
        future = self._pool.submit(self._guarded, work)
        self._unawaited.append(future)
        return future

    def wait(self) -> None:
        """Waits for all work, also for that which work submits meanwhile."""
        while self._unawaited:
            self._unawaited.pop().result()

    def _guarded(self, work: Callable[[], T]) -> T | None:
        with self.stopping_on_error():
            check_stop()
            return work()
        return None

    @contextmanager
    def stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except Interrupted:
            pass
        except BaseException as error:
            self.errors.append(error)
            current_operation().stop()


@contextmanager
def workers(count: int, name: str) -> Iterator[Workers]:
    """Waits for all work, and then raises the first error of the work or of the block. A stop is no error."""
    with ThreadPool(count, name) as pool:
        group = Workers(pool)
        with group.stopping_on_error():
            yield group
    if group.errors:
        raise group.errors[0]
