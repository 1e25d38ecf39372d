"""Reserves room for an attempt, and starts its hosts there."""

import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.backends import container_steps, containers
from orchestrator.backends.hostfiles import device_patterns, host_mounts, writable_mount_paths
from orchestrator.backends.local.executor import check_without_container, folder_prefix
from orchestrator.backends.protocol import DEFAULT_CPU_REQUEST, Attempt, Busy, Ending, Notify, Order
from orchestrator.backends.ray import agent
from orchestrator.backends.ray.cluster import Cluster
from orchestrator.backends.ray.hosts import RemoteHost
from orchestrator.backends.ray.remote import RemoteAgent
from orchestrator.backends.waiting import longest_seconds
from orchestrator.errors import CellError, MlmatrixError
from orchestrator.runner.execution import group
from orchestrator.spec.axes import canonical
from orchestrator.spec.settings import Settings
from orchestrator.support.once import Once
from orchestrator.support.operation import check_stop, pause

_RESOURCES = {"cuda": "GPU", "rocm": "GPU", "tpu": "TPU", "neuron": "neuron_cores"}  # any other goes by its own name
_BUSY_PAUSE_SECONDS = 3


def resources_of(order: Order) -> dict[str, float]:
    """The resources that each of a task's hosts asks Ray for. Above one, Ray takes only whole numbers."""
    plan = order.task.plan
    devices = _RESOURCES.get(plan.accelerator, plan.accelerator)
    cpus = order.cpu or DEFAULT_CPU_REQUEST
    amounts = {"CPU": math.ceil(cpus) if cpus > 1 else cpus, "memory": order.task.memory, devices: plan.devices}
    return {name: amount for name, amount in amounts.items() if amount}


@dataclass
class _Placed:
    """What Ray holds for one attempt."""

    room: Any  # a placement group
    agents: list[Any] = field(default_factory=list)


class RayExecutor:
    name = "ray"
    default_jobs = 100

    def __init__(self, cluster: Cluster, start_timeout: float) -> None:
        self.cluster, self.start_timeout = cluster, start_timeout
        self._placed: dict[str, _Placed] = {}
        self._once = Once()

    @property
    def workers(self) -> dict[str, dict[str, Any]]:
        """What `agent.survey` says about each worker, by node."""
        return self._once("workers", lambda: self.cluster.on_each_worker(agent.survey))

    @property
    def has_engines(self) -> bool:
        """Whether any worker has an engine. That is assumed of a cluster that has not started its workers yet."""
        return not self.workers or any(worker["engine"] for worker in self.workers.values())

    def _architectures(self) -> set[str]:
        return {canonical("arch", worker["machine"]) for worker in self.workers.values()}

    def offered(self) -> dict[str, str]:
        return {"os": "linux", "arch": "arm64" if self._architectures() == {"arm64"} else "x86_64"}

    def check(self, settings: Settings) -> list[str]:
        cell = settings.cell
        if cell.os != "linux" or cell.arch not in (self._architectures() or [cell.arch]):
            raise CellError("no-platform", f"the Ray cluster has no worker with {cell.os} on {cell.arch}.")
        resource = _RESOURCES.get(cell.accelerator, cell.accelerator)
        is_offered = any(resources.get(resource) for resources in self.cluster.nodes().values())
        if cell.accelerator != "cpu" and self.workers and not is_offered:
            raise CellError("no-device", f"no node of the Ray cluster offers the resource {resource}.")
        return [] if self.has_engines else check_without_container(settings, "a Ray worker without an engine")

    def room_for(self, attempt: Attempt) -> AbstractContextManager[None]:
        return nullcontext()  # Ray places the task

    def _suitable_nodes(self, order: Order) -> list[str]:
        """The nodes that a task is limited to. The list is empty where any node will do."""
        needs_engine = order.needs_container and self.has_engines
        nodes = [
            node
            for node, worker in self.workers.items()
            if canonical("arch", worker["machine"]) == order.arch and (worker["engine"] or not needs_engine)
        ]
        return nodes if len(nodes) < len(self.workers) else []

    def submit(self, attempt: Attempt) -> None:
        order = attempt.order
        room = self.cluster.reserve(resources_of(order), order.task.hosts, self._suitable_nodes(order))
        self._placed[attempt.name] = _Placed(room)

    def finish(self, attempt: Attempt, evidence: Sequence[Path], notify: Notify) -> list[Ending]:
        order, placed = attempt.order, self._placed[attempt.name]
        self._wait_for_room(order, placed.room, notify)
        hosts = self._start_agents(attempt, placed)
        notify("starting")
        warnings = self._start_hosts(attempt, hosts, notify)
        notify(f"running on {', '.join(dict.fromkeys(host.agent.address for host in hosts))}")
        try:
            answers = self.cluster.get(*(host.start_waiting() for host in hosts), seconds=longest_seconds(order))
        except OSError as error:
            raise CellError("lost", f"a worker lost its container: {error.strerror}. Check its engine.") from None
        endings = [host.finish(answer, folder) for host, answer, folder in zip(hosts, answers, evidence, strict=True)]
        return [replace(ending, warnings=warnings) for ending in endings]

    def _start_agents(self, attempt: Attempt, placed: _Placed) -> list[RemoteHost]:
        order, prefix = attempt.order, folder_prefix(attempt.order.run)
        for rank in range(order.task.hosts):
            placed.agents.append(self.cluster.start_agent(placed.room, rank, resources_of(order), prefix))
        mounts = [mount.path for mount in host_mounts(order).values()]
        question = device_patterns(order), mounts, writable_mount_paths(order)
        answers = self.cluster.get(*(actor.describe.remote(*question) for actor in placed.agents))
        return [
            RemoteHost(RemoteAgent(self.cluster, placed.agents[rank], facts["address"]), attempt, rank, facts)
            for rank, facts in enumerate(answers)
        ]

    def _wait_for_room(self, order: Order, room: Any, notify: Notify) -> None:
        """Waits until Ray has reserved the room. The start timeout does not run while the nodes are only busy."""
        needs = ", ".join(f"{amount:.10g} {name}" for name, amount in resources_of(order).items())
        if order.task.hosts > 1:
            needs += f" on each of {order.task.hosts} hosts"
        waited = 0.0
        while True:
            before = time.monotonic()
            if self.cluster.is_reserved(room):
                return
            check_stop()
            if self._capacity_for(order) >= order.task.hosts:
                notify("waiting for room")
                continue
            notify(f"waiting for nodes with {needs}")
            waited += time.monotonic() - before
            if waited > self.start_timeout:
                advice = "Lower the suite's resources, or raise ray.start-timeout if the cluster adds nodes on demand."
                raise CellError("unschedulable", f"no node has {needs} (after {self.start_timeout:g}s). {advice}")

    def _capacity_for(self, order: Order) -> float:
        """How many of the task's hosts the suitable nodes could hold if they were idle."""
        needs, suitable = resources_of(order), self._suitable_nodes(order)
        offers = [offer for node, offer in self.cluster.nodes().items() if node in suitable or not suitable]
        return sum(min(offer.get(name, 0) // amount for name, amount in needs.items()) for offer in offers)

    def _start_hosts(self, attempt: Attempt, hosts: list[RemoteHost], notify: Notify) -> tuple[str, ...]:
        """Starts the hosts, and returns warnings. They share a private network only where they share an engine."""
        order = attempt.order
        for host in hosts:
            if missing := host.facts["missing"]:
                raise CellError("rejected", f"{host.agent.address} has no {missing[0]}. Check mounts.")
        engines = {host.facts["engine"] for host in hosts}
        uses_containers = bool(order.image) and None not in engines
        if uses_containers and len(engines) == 1:
            if len(hosts) > 1:
                _create_network(hosts[0], notify)
            for host in hosts:
                host.start_container(None)
            return ()

        addresses = [host.agent.address for host in hosts] if len(hosts) > 1 else ["127.0.0.1"]
        peers = group.describe(attempt.name, addresses, _common_ports(hosts))
        for host in hosts:
            if uses_containers:
                host.start_container(peers)
            else:
                host.start_process(peers)
        if not order.network and self.has_engines:  # without any engine, `check` has warned already
            return (f"suite {order.task.suite} ran on its workers' own network",)
        return ()

    def remove(self, attempt: Attempt) -> None:
        if placed := self._placed.pop(attempt.name, None):
            self.cluster.release(placed.room, placed.agents)

    def close(self) -> None:
        """Also frees the room of attempts that an error has left behind, since the connection may stay open."""
        try:
            with suppress(MlmatrixError):  # the head is lost
                for placed in self._placed.values():
                    self.cluster.release(placed.room, placed.agents)
        finally:
            self._placed.clear()
            self.cluster.close()

    def clean(self, run: str) -> int:
        swept = self.cluster.on_each_worker(agent.sweep, f"{containers.RUN_LABEL}={run}", folder_prefix(run))
        return int(sum(swept.values()))


def _create_network(host: RemoteHost, notify: Notify) -> None:
    while True:
        try:
            return container_steps.create_network(host.engine, host.attempt)
        except Busy as busy:
            notify(str(busy))
            pause(_BUSY_PAUSE_SECONDS)


def _common_ports(hosts: list[RemoteHost]) -> int:
    """The first of a range of ports that is free on every host's worker."""
    count = group.ports_needed(len(hosts))
    for _ in range(100):
        first = int(hosts[0].agent.call("free_ports", count, to="find free ports"))
        if all(host.agent.call("are_free", first, count, to="find free ports") for host in hosts[1:]):
            return first
    raise CellError("lost", f"no {count} ports in a row are free on all of the task's workers.")
