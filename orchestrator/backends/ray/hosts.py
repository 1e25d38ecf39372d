"""One host of an attempt on the worker that Ray chose: in a container, or else in a virtual environment."""

import os
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.backends import container_steps, containers
from orchestrator.backends.hostfiles import mount_variables
from orchestrator.backends.local.executor import INHERITED
from orchestrator.backends.protocol import Attempt, Ending
from orchestrator.backends.ray.devices import Assignment
from orchestrator.backends.ray.remote import RemoteAgent, WorkerEngine
from orchestrator.backends.ray.upload import upload
from orchestrator.environments import layout
from orchestrator.environments.engine import EngineError
from orchestrator.environments.engine_traits import traits_of
from orchestrator.environments.entries import Entry, under
from orchestrator.environments.pythons import PROBE, Facts, facts_in, is_wanted
from orchestrator.errors import CellError
from orchestrator.runner.evidence.bundle import unpack
from orchestrator.runner.evidence.folder import Evidence
from orchestrator.runner.execution import group
from orchestrator.runner.task import VARIABLE
from orchestrator.spec.pythons import short_name
from orchestrator.support.text import last_lines


@dataclass
class RemoteHost:
    agent: RemoteAgent
    attempt: Attempt
    rank: int
    facts: dict[str, Any]  # what `Agent.describe` has said about its node
    in_container: bool = False

    @property
    def engine(self) -> WorkerEngine:
        return WorkerEngine(self.agent)

    @property
    def _assignment(self) -> Assignment:
        return Assignment(self.attempt.order.task.plan.accelerator, self.facts["assigned"], self.facts["variables"])

    def start_container(self, peers: str | None) -> None:
        """Starts the host in the cell's image. `peers` describes a group that is on its machines' own networks."""
        self.in_container = True
        self._fetch_image()
        container_steps.pull_service_images(self.engine, self.attempt.order)
        host = containers.Host(
            rank=self.rank,
            cpus=self.facts["cpus"],
            memory=self.facts["memory"],
            gpus=self._assignment.nvidia_gpus,
            devices=self.facts["devices"],
            device_groups=self.facts["device_groups"],
            mount_owner=self.facts["mount_owner"],
            peers=peers,
            device_variables=self._assignment.container_variables(),
            engine=traits_of(lambda path: self.agent.call("request", "GET", path, to="describe its engine")),
        )
        container_steps.start_host(self.engine, self.attempt, host)

    def _fetch_image(self) -> None:
        """Pulls the cell's image if it is in a registry. Any other must be in the worker's engine already."""
        image = str(self.attempt.order.image)
        if "@" in image:
            try:
                container_steps.pull_if_missing(self.engine, image, self.attempt.order.arch)
            except EngineError as error:
                raise CellError("image", f"{error} Check that it reaches the registry.") from None
        elif self.engine.inspect(image) is None:
            raise CellError("image", f"{self.agent.address} has no image {image}. Name a registry with --registry.")

    def start_process(self, peers: str, turn_to_send: AbstractContextManager[object]) -> None:
        """Sends the cell's virtual environment to the worker, and starts the runner in it."""
        order, home = self.attempt.order, self.facts["home"]
        entries = self._environment(self._python())
        with turn_to_send:
            upload(self.agent, entries)
        env = {name: os.environ[name] for name in order.task.secrets if name in os.environ}
        env.update(mount_variables(order))
        env.update(self._assignment.process_variables(), HOME=f"{home}/home", TMPDIR=f"{home}/tmp")
        env.update({VARIABLE: order.task.to_json(), group.VARIABLE: peers, group.RANK: str(self.rank)})
        command = [*layout.runner_command(home), "run", f"{home}/evidence"]
        self.agent.call("start_process", command, env, list(INHERITED), to="start the runner")

    def _find_python(self, version: str) -> Facts | None:
        for output in self.agent.call("describe_pythons", short_name(version), PROBE, to="look for Python"):
            facts = facts_in(output)
            if facts and is_wanted(facts, version):
                return facts
        return None

    def _python(self) -> Facts:
        """The cell's Python on the worker, which downloads it if it can."""
        version = self.attempt.order.task.plan.python
        if python := self._find_python(version):
            return python
        said = self.agent.call("install_python", version, to="run uv")
        if python := self._find_python(version):
            return python
        cause = "and no uv to download it." if said is None else f"and its uv gave none: {last_lines(said, 2)}"
        advice = "Add it to the worker's image, or start a Docker engine there."
        raise CellError("no-interpreter", f"{self.agent.address} has no Python {version}, {cause}\n{advice}")

    def _environment(self, python: Facts) -> list[Entry]:
        files = self.attempt.environment.files
        assert files is not None
        installed, work = files(self.facts["home"], python)
        folders = [Entry(name) for name in ("work", "home", "tmp", "evidence")]
        return [*installed, *under("work", work), *self.attempt.environment.input, *folders]

    def start_waiting(self) -> Future[Any]:
        """Starts the call that ends when this host does. `finish` takes its answer."""
        if self.in_container:
            return self.agent.start("wait_for_container", containers.host_name(self.attempt, self.rank))
        return self.agent.start("wait_for_process")

    def finish(self, answer: Any, evidence: Path) -> Ending:
        """Fetches the evidence of a host that has ended."""
        if self.in_container:
            return container_steps.collect_host(self.engine, self.attempt, self.rank, answer, evidence)
        with self.agent.download() as archive:
            unpack(archive, evidence, strip=1)
        exit_code, errors = answer
        if exit_code >= 0 and not Evidence(evidence).state().get("finished"):
            raise CellError("lost", f"the runner ended early.\n{last_lines(errors)}".strip())
        return Ending()
