"""The work that a back end is given, and what it does with it."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from orchestrator.environments.environment import Environment
from orchestrator.errors import CellError
from orchestrator.results.model import part_name
from orchestrator.runner.reasons import Reason
from orchestrator.runner.task import Task
from orchestrator.spec.ids import slug
from orchestrator.spec.settings import Settings
from orchestrator.support.files import digest_of

DEFAULT_CPU_REQUEST = 0.5
MOUNT_ROOT = "/mnt/mlmatrix"
SERVICE_LOG_LINES = 100_000  # the most that are kept of a service from an image

Json = dict[str, Any]
Notify = Callable[[str], None]  # tells the user what a task is doing or waiting for


@dataclass(frozen=True)
class Order:
    """One task, in terms that no back end owns. It is stored as JSON, and holds no secret's value."""

    run: str
    cell: str
    task: Task
    axes: Mapping[str, str]
    arch: str
    image: str | None
    user: str
    python: str | None  # an existing environment's
    cpu: float | None
    shm: int | None
    optional_secrets: list[str]
    network: bool
    needs_container: bool  # a virtual environment would leave out some of what the spec asks for
    native: Mapping[str, Any]  # what `Backend.native_keys` gave. Only that back end reads it

    @property
    def part(self) -> str:
        task = self.task
        return part_name(task.suite, task.shard, task.shards, task.input_cell if task.is_across else "")

    @property
    def name(self) -> str:
        return f"{self.cell}/{self.part}"

    def as_json(self) -> dict[str, Any]:
        """The order as it is stored, with the back end's own keys beside the common ones."""
        return {**{name: getattr(self, name) for name in _COMMON_KEYS}, "task": self.task.to_json(), **self.native}

    @classmethod
    def from_json(cls, keys: dict[str, Any]) -> "Order":
        common = {name: keys[name] for name in _COMMON_KEYS}
        common["task"] = Task.from_json(keys["task"])
        return cls(**common, native={name: value for name, value in keys.items() if name not in common})


_COMMON_KEYS = [key.name for key in fields(Order) if key.name != "native"]


@dataclass(frozen=True)
class Attempt:
    """One try at an order, counted from 1."""

    order: Order
    number: int
    environment: Environment = field(default_factory=Environment)

    @cached_property
    def name(self) -> str:
        """A DNS label that is always the same for this attempt, so that submitting twice starts nothing twice."""
        order = self.order
        readable = re.sub(r"\.", "-", slug(f"{order.cell}-{order.task.suite}"))[:38].rstrip("-")
        return f"mlm-{readable}-{digest_of(order.run, order.cell, order.part)[:10]}-{self.number}"


@dataclass(frozen=True)
class Ending:
    """How an attempt ended on one host, once its evidence has been fetched."""

    oom: bool = False
    warnings: tuple[str, ...] = ()


class Busy(Exception):
    """The attempt cannot be submitted yet, as under a full quota. It says what is being waited for."""


class NotSubmitted(CellError):
    """Somebody else was to submit the attempt, and has not. It is neither retried nor final."""


class Incomplete(CellError):
    """Some of a task's hosts did not come up. It gives its room back, and is tried again."""

    def __init__(self, reason: Reason, detail: str, *, counts: bool = True) -> None:
        """`counts` is false where this run's own tasks held the room. The try then costs no attempt."""
        super().__init__(reason, detail)
        self.counts = counts


class Resubmit(CellError):
    """The attempt was refused before it ran, and the next will be made to suit. That costs no attempt."""


class Executor(Protocol):
    """Runs attempts on one back end. Any method may raise Interrupted, or CellError for an infrastructure fault."""

    name: str
    default_jobs: int

    def offered(self) -> dict[str, str]:
        """The os and arch of a cell that names neither."""

    def check(self, settings: Settings) -> list[str]:
        """Raises CellError if it cannot host this cell. Returns warnings about what it cannot enforce."""

    def room_for(self, attempt: Attempt) -> AbstractContextManager[None]:
        """Waits until the attempt fits, and holds its room."""

    def submit(self, attempt: Attempt) -> None:
        """Starts the attempt, or adopts it if it was started before."""

    def finish(self, attempt: Attempt, evidence: Sequence[Path], notify: Notify) -> list[Ending]:
        """Waits for the attempt to end, and writes each host's evidence into its empty folder."""

    def remove(self, attempt: Attempt) -> None:
        """Ends the attempt if it runs, and removes all that it left. Works while the run is being stopped."""

    def clean(self, run: str) -> int:
        """Removes all that is left of a run, and says how many things that was."""

    def close(self) -> None:
        """Ends the executor's own threads and connections. It leaves alone the tasks that another could adopt."""


@runtime_checkable
class LiveExecutor(Protocol):
    """An executor that can also show a task's output as it comes. `run --live` is refused on any other."""

    def output(self, attempt: Attempt, rank: int, is_over: threading.Event) -> Iterator[bytes]:
        """Yields the output of a host that has started, from its beginning. It is called in a thread of its own.

        It may end or raise at any time, and is then called again. It must end once `is_over` is set and the attempt
        has been removed.
        """
