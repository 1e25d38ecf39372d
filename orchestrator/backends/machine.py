"""The CPUs, memory and devices of one machine, shared out among the tasks of the local and Docker back ends."""

import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from orchestrator.backends.hostfiles import device_patterns
from orchestrator.backends.machine_files import device_files
from orchestrator.backends.protocol import DEFAULT_CPU_REQUEST, Attempt
from orchestrator.errors import CellError
from orchestrator.spec.settings import Settings
from orchestrator.support import processes
from orchestrator.support.once import Once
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
    return [gpu for gpu in visible.split(",") if gpu in ids or gpu.startswith(("GPU-", "MIG-"))]


class _Share(NamedTuple):
    """What one attempt holds, for all of its hosts."""

    cpus: float
    memory: int
    devices: list[str]
    ports: frozenset[int]


# A device or a port serves only one task at a time, so all runs in this process take them from the same stock.
_changed = threading.Condition()
_devices_in_use: set[str] = set()
_ports_in_use: set[int] = set()


class Machine:
    """One run's view of the machine. It counts CPUs and memory for that run alone."""

    def __init__(self, cpus: float, memory: int, has_gpus: bool = True) -> None:
        self.cpus, self.memory, self._has_gpus = cpus, memory, has_gpus
        self._once = Once()
        self._shares: dict[str, _Share] = {}  # by attempt

    @property
    def gpus(self) -> list[str]:
        return self._once("gpus", nvidia_gpus) if self._has_gpus else []

    def check(self, settings: Settings, place: str) -> list[str]:
        """Does the work of `Executor.check`. `place` names the machine in messages."""
        accelerator, patterns = settings.cell.accelerator, settings.accelerator.devices
        if patterns and not device_files(patterns):
            raise CellError("no-device", f"{place} has no {accelerator} device: nothing matches {', '.join(patterns)}.")
        if accelerator == "cuda" and not patterns:
            self._check_gpus(settings, place)
        return [
            f"suite {suite.name} asks for more than {place} has, so it runs alone with what there is"
            for suite in settings.suites
            if (suite.keys.resources.cpu or 0) > self.cpus or (suite.keys.resources.memory or 0) > self.memory
        ]

    def _check_gpus(self, settings: Settings, place: str) -> None:
        if not self.gpus:
            raise CellError("no-device", f"{place} has no NVIDIA GPU.")
        needs = [(suite.keys.resources.gpus or 1) * (suite.keys.nodes or 1) for suite in settings.suites]
        if (needed := max(needs, default=1)) > len(self.gpus):
            present = counted(len(self.gpus), "NVIDIA GPU")
            raise CellError("no-device", f"{place} has {present}, and the cell needs {needed}.")

    def gpus_of(self, attempt: Attempt, rank: int) -> list[str]:
        """The ids of the NVIDIA GPUs for one host of an attempt that has its room."""
        if not _takes_gpus_by_id(attempt):
            return []
        per_host = attempt.order.task.plan.devices
        return self._shares[attempt.name].devices[rank * per_host : (rank + 1) * per_host]

    @contextmanager
    def room_for(self, attempt: Attempt, ports: Iterable[int] = ()) -> Iterator[None]:
        """Waits until all of an attempt's hosts fit at once, so that no two tasks can each hold half of the room."""
        needed_ports = frozenset(ports)
        with _changed:
            while (share := self._free_share(attempt, needed_ports)) is None:
                _changed.wait(POLL_SECONDS)
                check_stop()
            self._shares[attempt.name] = share
            _devices_in_use.update(share.devices)
            _ports_in_use.update(share.ports)
        try:
            yield
        finally:
            with _changed:
                del self._shares[attempt.name]
                _devices_in_use.difference_update(share.devices)
                _ports_in_use.difference_update(share.ports)
                _changed.notify_all()

    def _free_share(self, attempt: Attempt, ports: frozenset[int]) -> _Share | None:
        """The share that the attempt could take now, or None if it must wait."""
        task, plan = attempt.order.task, attempt.order.task.plan
        cpus = min((attempt.order.cpu or DEFAULT_CPU_REQUEST) * task.hosts, self.cpus)
        memory = min((task.memory or 0) * task.hosts, self.memory)
        if _takes_gpus_by_id(attempt):
            devices, needed = self.gpus, plan.devices * task.hosts
        else:
            devices, needed = [plan.accelerator], min(plan.devices, 1)
        free = [device for device in devices if device not in _devices_in_use]
        fits = (
            cpus + sum(share.cpus for share in self._shares.values()) <= self.cpus
            and memory + sum(share.memory for share in self._shares.values()) <= self.memory
            and len(free) >= needed
            and ports.isdisjoint(_ports_in_use)
        )
        return _Share(cpus, memory, free[:needed], ports) if fits else None


def _takes_gpus_by_id(attempt: Attempt) -> bool:
    """Whether the attempt gets single NVIDIA GPUs. Any other accelerator goes whole to one task at a time."""
    return attempt.order.task.plan.accelerator == "cuda" and not device_patterns(attempt.order)
