"""The one place that talks to Ray. Its errors leave here as CellError, or as the OSError that a worker raised."""

import logging
import os
import re
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from orchestrator.backends import machine_files, ports
from orchestrator.backends.ray import agent
from orchestrator.backends.ray.head import Head, take_over_patience
from orchestrator.errors import CellError, MlmatrixError, UsageError
from orchestrator.support.operation import check_stop, interruptible
from orchestrator.support.text import last_lines

_SURVEY_SECONDS = 60
_ANSWER_SECONDS = 3600  # enough to pull a large image


class Cluster:
    def __init__(self, ray: Any, address: str, patience: int) -> None:
        """Joins the cluster. `ray` is the module, which only `connect` imports."""
        self._ray = ray
        self._agent = ray.remote(agent.Agent)
        self._join(address)
        self._head = Head(address, patience, ray.nodes)

    @classmethod
    def connect(cls, address: str | None) -> "Cluster":
        """Only HOST:PORT is taken: for anything else, or nothing, Ray may start a cluster of its own."""
        found = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address or "")
        if not found:
            given = f'"{address}" is not' if address else "the ray back end needs"
            raise UsageError(
                f"{given} the HOST:PORT of a running Ray cluster's head. Set RAY_ADDRESS, or ray.address in the spec. "
                "mlmatrix never starts Ray itself."
            )
        try:
            socket.create_connection((found[1], int(found[2])), 10).close()
        except (OSError, OverflowError) as error:
            raise MlmatrixError(f"no Ray cluster answers at {address}: {error}. Check the address.") from None
        os.environ.update(
            RAY_ENABLE_UV_RUN_RUNTIME_ENV="0", RAY_USAGE_STATS_ENABLED="0", RAY_IGNORE_UNHANDLED_ERRORS="1"
        )
        patience = take_over_patience()
        try:
            import ray
        except ImportError:
            raise UsageError("the ray back end needs Ray. Install mlmatrix[ray], with the cluster's version.") from None
        for module in (agent, machine_files, ports):
            ray.cloudpickle.register_pickle_by_value(module)
        return cls(ray, str(address), patience)

    def _join(self, address: str) -> None:
        options = {"log_to_driver": False, "logging_level": logging.ERROR, "ignore_reinit_error": True}
        try:  # outside the main thread, Ray leaves the signal handlers alone
            interruptible(lambda: self._ray.init(address=address, **options))
        except (self._ray.exceptions.RayError, ConnectionError, RuntimeError, ValueError) as error:
            advice = "Run where a node of the cluster runs, with its versions of Ray and Python."
            if "token" in str(error).lower() or "authenticat" in str(error).lower():
                advice = "Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to the cluster's token."
            raise MlmatrixError(
                f"cannot join the Ray cluster at {address}: {last_lines(str(error), 4)}\n{advice}"
            ) from None

    def nodes(self) -> dict[str, dict[str, float]]:
        """The resources of each live node, by its id."""
        return {node["NodeID"]: node["Resources"] for node in self._head.call(self._ray.nodes) if node["Alive"]}

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """The answers by node, of those nodes with CPUs that give one."""
        pin = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        remote = self._ray.remote(num_cpus=0, max_retries=0)(function)
        calls = {
            node: remote.options(scheduling_strategy=pin(node, soft=False)).remote(*arguments)
            for node, resources in self.nodes().items()
            if resources.get("CPU")
        }
        answers, give_up = {}, time.monotonic() + _SURVEY_SECONDS
        for node, call in calls.items():
            with suppress(self._ray.exceptions.RayError):
                answers[node] = self._ray.get(call, timeout=max(0.1, give_up - time.monotonic()))
        return answers

    def reserve(self, bundle: dict[str, float], count: int, among: Sequence[str]) -> Any:
        """Room for all of a task's hosts, or for none. It goes with this process."""
        selector = [{"ray.io/node-id": f"in({','.join(among)})"}] * count if among else None
        place = self._ray.util.placement_group
        return self._head.call(lambda: place([bundle] * count, "SPREAD", bundle_label_selector=selector))

    def is_reserved(self, room: Any) -> bool:
        return bool(self._head.call(lambda: room.wait(0.5)))

    def start_agent(self, room: Any, rank: int, bundle: dict[str, float], prefix: str) -> Any:
        strategy = self._ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(room, rank)
        others = {name: amount for name, amount in bundle.items() if name not in ("CPU", "GPU", "memory")}
        actor = self._agent.options(
            num_cpus=bundle["CPU"],
            num_gpus=bundle.get("GPU", 0),
            resources=others,
            scheduling_strategy=strategy,
            max_restarts=0,
            max_concurrency=2,  # `close` must get through
        )
        return self._head.call(lambda: actor.remote(prefix))

    def get(self, *calls: Any, seconds: float = _ANSWER_SECONDS) -> list[Any]:
        """Fails as soon as any of them does, or once the time is up."""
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
        self._head.check()
        for each in reversed(agents):  # the first made the network that the others' containers are on
            with suppress(self._ray.exceptions.RayError):
                self._ray.get(each.close.remote(), timeout=30)
        self._head.call(lambda: self._ray.util.remove_placement_group(room))


def _lost(error: Exception) -> CellError:
    return CellError("lost", f"the Ray worker died or broke. Check its node.\n{last_lines(str(error), 3)}")
