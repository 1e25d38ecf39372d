"""One operation's use of a Ray cluster. Ray's errors leave here as CellError, or as the OSError of a worker."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from orchestrator.backends import machine_files, ports
from orchestrator.backends.ray import agent
from orchestrator.backends.ray.connection import shared_connection
from orchestrator.backends.ray.head import Head
from orchestrator.errors import CellError, UsageError
from orchestrator.support.operation import check_stop
from orchestrator.support.text import last_lines

_SURVEY_SECONDS = 60
_ANSWER_SECONDS = 3600  # enough to pull a large image


def _import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise UsageError("the ray back end needs Ray. Install mlmatrix[ray], with the cluster's version.") from None
    for module in (agent, machine_files, ports):  # workers cannot import them
        ray.cloudpickle.register_pickle_by_value(module)
    return ray


class Cluster:
    def __init__(self, ray: Any, head: Head, connection: ExitStack) -> None:
        self._ray, self._head, self._connection = ray, head, connection
        self._agent = ray.remote(agent.Agent)

    @classmethod
    def connect(cls, address: str | None) -> "Cluster":
        connection = ExitStack()
        ray, head = connection.enter_context(shared_connection(address, _import_ray))
        return cls(ray, head, connection)

    def close(self) -> None:
        """Gives up this operation's share of the connection."""
        self._connection.close()

    def nodes(self) -> dict[str, dict[str, float]]:
        """The resources of each live node, by its id."""
        return {node["NodeID"]: node["Resources"] for node in self._head.call(self._ray.nodes) if node["Alive"]}

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Calls a function on each node that has CPUs. Returns the answers by node, from those that give one."""
        pin = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        remote = self._ray.remote(num_cpus=0, max_retries=0)(function)
        calls = {}
        for node, resources in self.nodes().items():
            if resources.get("CPU"):
                on_node = remote.options(scheduling_strategy=pin(node, soft=False))
                calls[node] = self._head.call(partial(on_node.remote, *arguments))
        answers, give_up = {}, time.monotonic() + _SURVEY_SECONDS
        for node, call in calls.items():
            with suppress(self._ray.exceptions.RayError):
                answers[node] = self._ray.get(call, timeout=max(0.1, give_up - time.monotonic()))
        return answers

    def reserve(self, resources: dict[str, float], count: int, among: Sequence[str]) -> Any:
        """Asks for room for all of a task's hosts at once. Ray frees it on `release`, or when the connection ends."""
        selector = [{"ray.io/node-id": f"in({','.join(among)})"}] * count if among else None
        place = self._ray.util.placement_group
        return self._head.call(lambda: place([resources] * count, "SPREAD", bundle_label_selector=selector))

    def is_reserved(self, room: Any) -> bool:
        return bool(self._head.call(lambda: room.wait(0.5)))

    def start_agent(self, room: Any, rank: int, resources: dict[str, float], prefix: str) -> Any:
        strategy = self._ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(room, rank)
        others = {name: amount for name, amount in resources.items() if name not in ("CPU", "GPU", "memory")}
        actor = self._agent.options(
            num_cpus=resources["CPU"],
            num_gpus=resources.get("GPU", 0),
            resources=others,
            scheduling_strategy=strategy,
            max_restarts=0,
            max_concurrency=2,  # `close` must get through
        )
        return self._head.call(lambda: actor.remote(prefix))

    def get(self, *calls: Any, seconds: float = _ANSWER_SECONDS) -> list[Any]:
        """Waits for the answers to remote calls. Raises as soon as one of them fails, or the time is up."""
        give_up = time.monotonic() + seconds
        while time.monotonic() < give_up:
            check_stop()
            self._head.check()
            try:
                done, pending = self._ray.wait(list(calls), num_returns=len(calls), timeout=0.25)
                answers = self._ray.get(done)
                if not pending:
                    return list(answers)
            except self._ray.exceptions.RayTaskError as error:
                raise (error.cause if isinstance(error.cause, OSError) else _lost(error)) from None
            except self._ray.exceptions.RayError as error:
                raise _lost(error) from None
        raise CellError("lost", f"the Ray worker has not answered for {seconds:g}s. Check its node and its engine.")

    def release(self, room: Any, agents: Sequence[Any]) -> None:
        """Has the agents remove what they made, and frees their room."""
        self._head.check()
        for actor in reversed(agents):  # the first made the network that the others' containers are on
            with suppress(self._ray.exceptions.RayError):
                self._ray.get(actor.close.remote(), timeout=30)
        self._head.call(lambda: self._ray.util.remove_placement_group(room))


def _lost(error: Exception) -> CellError:
    return CellError("lost", f"the Ray worker died or broke. Check its node.\n{last_lines(str(error), 3)}")
