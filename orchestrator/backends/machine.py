"""The CPUs, memory and devices of one machine, shared out among the tasks of the local and Docker back ends."""

import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from orchestrator.backends.hostfiles import device_patterns
from orchestrator.backends.machine_files import device_files
from orchestrator.backends.protocol import DEFAULT_CPU_REQUEST, Attempt
from orchestrator.errors import CellError
from orchestrator.spec.settings import Settings
from orchestrator.support import processes
from orchestrator.support.operation import POLL_SECONDS, check_stop
from orchestrator.support.text import counted


def host_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def nvidia_gpus() -> list[str]:
    """The ids of the GPUs that this process may use."""
    listing = processes.run(["nvidia-smi", "-L"]).stdout if shutil.which("nvidia-smi") else ""
    ids = re.findall(r"^GPU (\d+):", listing, re.MULTILINE)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not ids:
        return ids
    return [each for each in visible.split(",") if each in ids or each.startswith(("GPU-", "MIG-"))]


class _Share(NamedTuple):
    cpus: float
    memory: int
    devices: list[str]
    ports: frozenset[int]


class Machine:
    def __init__(self, cpus: float, memory: int, has_gpus: bool = True) -> None:
        self.cpus, self.memory, self._has_gpus = cpus, memory, has_gpus
        self._changed = threading.Condition()
        self._taken: dict[str, _Share] = {}  # by attempt

    @cached_property
    def gpus(self) -> list[str]:
        return nvidia_gpus() if self._has_gpus else []

    def check(self, settings: Settings, place: str) -> list[str]:
        name = settings.cell.accelerator
        needed = max(
            ((suite.keys.resources.gpus or 1) * (suite.keys.nodes or 1) for suite in settings.suites), default=1
        )
        if settings.accelerator.devices and not device_files(settings.accelerator.devices):
            raise CellError(
                "no-device", f"{place} has no {name} device: nothing matches {', '.join(settings.accelerator.devices)}."
            )
        if name == "cuda" and not settings.accelerator.devices and len(self.gpus) < needed:
            has = (
                f"{counted(len(self.gpus), 'NVIDIA GPU')}, and the cell needs {needed}"
                if self.gpus
                else "no NVIDIA GPU"
            )
            raise CellError("no-device", f"{place} has {has}.")
        return [
            f"suite {suite.name} asks for more than {place} has, so it runs alone with what there is"
            for suite in settings.suites
            if (suite.keys.resources.cpu or 0) > self.cpus or (suite.keys.resources.memory or 0) > self.memory
        ]

    def gpus_of(self, attempt: Attempt, rank: int) -> list[str]:
        size = attempt.order.task.plan.devices
        return self._taken[attempt.name].devices[rank * size :][:size] if self._hands_out_gpus(attempt) else []

    def _hands_out_gpus(self, attempt: Attempt) -> bool:
        return attempt.order.task.plan.accelerator == "cuda" and not device_patterns(attempt.order)

    @contextmanager
    def room_for(self, attempt: Attempt, ports: Iterable[int] = ()) -> Iterator[None]:
        """All of a task's hosts get their room at once, so no two tasks can each hold half of it."""
        with self._changed:
            while (share := self._share(attempt, frozenset(ports))) is None:
                self._changed.wait(POLL_SECONDS)
                check_stop()
            self._taken[attempt.name] = share
        try:
            yield
        finally:
            with self._changed:
                del self._taken[attempt.name]
                self._changed.notify_all()

    def _share(self, attempt: Attempt, ports: frozenset[int]) -> _Share | None:
        """NVIDIA GPUs are handed out by id. Any other accelerator goes whole to one task at a time."""
        task, plan = attempt.order.task, attempt.order.task.plan
        cpus = min((attempt.order.cpu or DEFAULT_CPU_REQUEST) * task.hosts, self.cpus)
        memory = min((task.memory or 0) * task.hosts, self.memory)
        pool, needed = [plan.accelerator], min(plan.devices, 1)
        if self._hands_out_gpus(attempt):
            pool, needed = self.gpus, plan.devices * task.hosts
        taken = self._taken.values()
        free = [device for device in pool if all(device not in each.devices for each in taken)]
        fits = (
            cpus + sum(each.cpus for each in taken) <= self.cpus
            and memory + sum(each.memory for each in taken) <= self.memory
            and not any(ports & each.ports for each in taken)
        )
        return _Share(cpus, memory, free[:needed], ports) if fits and len(free) >= needed else None
