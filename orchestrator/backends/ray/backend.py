"""The ray back end: containers on the workers of a Ray cluster, or virtual environments where they have no engine."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, cast

from orchestrator.backends.base import Backend, Problem
from orchestrator.backends.checks import Check, Remark, engine_check, registry_check
from orchestrator.backends.conditions import Conditions, UnknownConditions, refuse_remote_mounts, refuse_unpinned_image
from orchestrator.backends.hostfiles import host_mounts
from orchestrator.backends.protocol import Order
from orchestrator.backends.ray.cluster import Cluster
from orchestrator.backends.ray.executor import RayExecutor
from orchestrator.environments.either import ImageOrVenv
from orchestrator.environments.environment import EnvironmentBuilder
from orchestrator.environments.images.builder import Images
from orchestrator.environments.packages.contents import Contents
from orchestrator.environments.venvs.builder import VirtualEnvironments
from orchestrator.spec.load import Spec
from orchestrator.spec.settings import Settings

_SHOWN_RESOURCES = ("CPU", "GPU", "TPU", "neuron_cores")


class RayBackend(Backend):
    name = "ray"
    setting_names = ("registry",)
    may_run_outside_images = True

    @property
    def address(self) -> str | None:
        """The address of the cluster's dashboard or head. Only a stored run has it among its settings."""
        settings, keys = self.infrastructure.settings, self.infrastructure.keys
        return settings.get("address") or keys.ray.address or os.environ.get("RAY_ADDRESS")

    @property
    def executor(self) -> RayExecutor:
        return cast(RayExecutor, super().executor)

    def connect(self) -> RayExecutor:
        return RayExecutor(Cluster.connect(self.address), self.infrastructure.keys.ray)

    def environment_builder(self, contents: Contents) -> EnvironmentBuilder:
        registry = self.infrastructure.registry
        images = Images(contents, self.infrastructure.engine, registry, into_engine=not registry)
        return ImageOrVenv(images if self.executor.placement.has_engines else None, VirtualEnvironments(contents))

    def location(self) -> dict[str, str | None]:
        return {**super().location(), "address": self.address}

    def mount_problems(self, spec: Spec, settings: Settings) -> Iterator[Problem]:
        """Whether a folder exists is checked on the worker."""
        return (self.lacking_mount_key(name, "host") for name, mount in settings.root.mounts.items() if not mount.host)

    def describe_surroundings(self, order: Order, conditions: Conditions) -> None:
        """Nothing is known to reach a worker's task but what its order names, unless this refuses it."""
        refuse_remote_mounts(list(host_mounts(order)))
        for service in order.task.services:
            refuse_unpinned_image(service.image)

    def describe_conditions(self, order: Order, conditions: Conditions) -> Any:
        self.describe_surroundings(order, conditions)
        placement = self.executor.placement
        engines = {worker["engine"] for worker in placement.workers.values()}
        if not engines or None in engines or placement.has_autoscaler:
            raise UnknownConditions(
                "it may run on a worker without an engine, whose Python and variables are not known."
            )
        return sorted(engines)

    def checks(self, spec_name: str, *, is_named: bool) -> Sequence[Check]:
        workers = Check("ray", self._look_at_workers)
        return engine_check(self.infrastructure), registry_check(self.infrastructure, spec_name), workers

    def _look_at_workers(self) -> Iterator[Remark]:
        placement = self.executor.placement
        workers = placement.workers
        for node, resources in self.executor.cluster.look("nodes").items():
            if worker := workers.get(node):
                offer = ", ".join(f"{resources[name]:g} {name}" for name in _SHOWN_RESOURCES if name in resources)
                how = "containers"
                if not worker["engine"]:
                    how = f"virtual environments, since no engine answers there. Its Python is {worker['python']}"
                yield "ok", f"node {node[:8]} has {offer}, and runs tasks in {how}"
        if placement.has_autoscaler:
            yield "ok", "the cluster has an autoscaler, so a task waits for a kind of node that is not there yet"
        if not workers:
            yield "note", "no node has CPUs, so tasks wait for the cluster to add one."
