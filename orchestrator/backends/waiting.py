"""How long an executor waits for a task, and what it tells the user during an outage."""

import math
import time

from orchestrator.backends.protocol import Order
from orchestrator.errors import CellError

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
