"""Waits that always end, or else say what they are waiting for."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Generic, TypeVar

from orchestrator.backends.protocol import Order
from orchestrator.errors import CellError
from orchestrator.support.processes import POLL_SECONDS, check_stop

T = TypeVar("T")

CHECK_SECONDS = 1800  # the most that the runner's checks and its clean-up add to a suite's timeout


def longest_seconds(order: Order) -> int:
    """The longest that a task's runner can take, since it enforces each of these limits itself."""
    task = order.task
    waits = task.start_timeout * min(task.hosts, 2) + sum(service.timeout for service in task.services)
    return math.ceil(waits + task.timeout + CHECK_SECONDS)


def overdue(order: Order, place: str) -> CellError:
    detail = f"the task has not ended after {longest_seconds(order)}s, which is long past its timeout. Check {place}."
    return CellError("lost", detail)


def outage_notice(what: str, since: float, cause: str = "") -> str:
    """What to tell the user during an outage. It changes each minute, so that a plain log shows it again."""
    minutes = int(time.monotonic() - since) // 60
    duration = f" (for {minutes} min)" if minutes else ""
    return f"waiting for {what}{duration}: {cause or 'it does not answer'}"


class Call(Generic[T]):
    """A call that may block for ever, in a thread that ends with this process."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._result: Future[T] = Future()
        Thread(target=self._carry_out, args=[work], daemon=True).start()

    def _carry_out(self, work: Callable[[], T]) -> None:
        try:
            self._result.set_result(work())
        except BaseException as error:
            self._result.set_exception(error)

    def ends_within(self, seconds: float) -> bool:
        """Raises Interrupted if the run is stopped first."""
        give_up = time.monotonic() + seconds
        while not wait([self._result], POLL_SECONDS).done and time.monotonic() < give_up:
            check_stop()
        return self._result.done()

    def settles_within(self, seconds: float) -> bool:
        """Waits even while the run is being stopped."""
        return bool(wait([self._result], seconds).done)

    def result(self) -> T:
        return self._result.result()
