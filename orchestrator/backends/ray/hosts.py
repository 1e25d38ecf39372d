"""One host of an attempt on the worker that Ray chose: in a container, or else in a virtual environment."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.backends import container_steps, containers
from orchestrator.backends.hostfiles import mount_variables
from orchestrator.backends.local.executor import INHERITED
from orchestrator.backends.protocol import Attempt, Ending
from orchestrator.backends.ray.remote import CHUNK_BYTES, RemoteAgent, WorkerEngine
from orchestrator.environments import layout
from orchestrator.environments.engine import EngineError
from orchestrator.environments.entries import Entry, tar_chunks, under
from orchestrator.environments.pythons import PROBE, Facts, facts_in, is_version
from orchestrator.errors import CellError
from orchestrator.runner.evidence.bundle import unpack
from orchestrator.runner.evidence.folder import Evidence
from orchestrator.runner.execution import group
from orchestrator.runner.task import VARIABLE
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

    def start_container(self, peers: str | None) -> None:
        """Starts the host in the cell's image. `peers` describes a group that is on its machines' own networks."""
        self.in_container = True
        self._fetch_image()
        container_steps.pull_service_images(self.engine, self.attempt.order)
        host = containers.Host(
            rank=self.rank,
            cpus=self.facts["cpus"],
            memory=self.facts["memory"],
            gpus=self.facts["gpus"],
            devices=self.facts["devices"],
            device_groups=self.facts["device_groups"],
            mount_owner=self.facts["mount_owner"],
            peers=peers,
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

    def start_process(self, peers: str) -> None:
        """Sends the cell's virtual environment to the worker, and starts the runner in it."""
        order, home = self.attempt.order, self.facts["home"]
        self._send_environment()
        env = {name: os.environ[name] for name in order.task.secrets if name in os.environ}
        env.update(mount_variables(order))
        env.update(HOME=f"{home}/home", TMPDIR=f"{home}/tmp", CUDA_VISIBLE_DEVICES=",".join(self.facts["gpus"]))
        env.update({VARIABLE: order.task.to_json(), group.VARIABLE: peers, group.RANK: str(self.rank)})
        command = [*layout.runner_command(home), "run", f"{home}/evidence"]
        self.agent.call("start_process", command, env, list(INHERITED), to="start the runner")

    def _find_python(self, version: str) -> Facts | None:
        minor = ".".join(version.split(".")[:2])
        for output in self.agent.call("describe_pythons", minor, PROBE, to="look for Python"):
            facts = facts_in(output)
            if facts and is_version(facts["python"], version):
                return facts
        return None

    def _send_environment(self) -> None:
        version, files = self.attempt.order.task.plan.python, self.attempt.environment.files
        python = self._find_python(version)
        if python is None or files is None:
            advice = "Install it there, or start a Docker engine there."
            raise CellError("no-interpreter", f"{self.agent.address} has no Python {version}. {advice}")
        installed, work = files(self.facts["home"], python)
        folders = [Entry(name) for name in ("work", "home", "tmp", "evidence")]
        pending = bytearray()
        for chunk in tar_chunks([*installed, *under("work", work), *folders]):
            pending += chunk
            if len(pending) > CHUNK_BYTES:
                self.agent.call("write", bytes(pending), to="store the environment")
                pending.clear()
        self.agent.call("write", bytes(pending), to="store the environment")

    def start_waiting(self) -> Any:
        """Starts the Ray call that ends when this host does. `finish` takes its answer."""
        if self.in_container:
            return self.agent.actor.wait_for_container.remote(containers.host_name(self.attempt, self.rank))
        return self.agent.actor.wait_for_process.remote()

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
