"""One host of an attempt on the worker that Ray chose: in a container, or else in a virtual environment."""

import base64
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.backends import containers
from orchestrator.backends.hostfiles import host_mounts
from orchestrator.backends.local.executor import INHERITED
from orchestrator.backends.protocol import SERVICE_LOG_LINES, Attempt, Ending
from orchestrator.backends.ray.cluster import Cluster
from orchestrator.environments import layout
from orchestrator.environments.entries import Entry, tar_chunks, under
from orchestrator.environments.images.logins import login_for
from orchestrator.environments.images.names import ImageName
from orchestrator.environments.pythons import PROBE, facts_in, is_version
from orchestrator.errors import CellError
from orchestrator.runner.evidence.bundle import unpack
from orchestrator.runner.evidence.folder import Evidence
from orchestrator.runner.execution import group
from orchestrator.runner.reasons import Reason
from orchestrator.runner.task import VARIABLE
from orchestrator.support.text import last_lines

_CHUNK_BYTES = 16 << 20


@dataclass
class RemoteHost:
    cluster: Cluster
    agent: Any
    attempt: Attempt
    rank: int
    facts: dict[str, Any]  # as the agent describes its node
    in_container: bool = False

    def ask(self, method: str, *arguments: Any, reason: Reason = "lost", advice: str = "") -> Any:
        try:
            return self.cluster.get(getattr(self.agent, method).remote(*arguments))[0]
        except OSError as error:
            what = f"{self.facts['address']} could not {method.replace('_', ' ')}"
            raise CellError(reason, f"{what}: {str(error.strerror or error).rstrip('.')}. {advice}".strip()) from None

    def start_container(self, description: str | None) -> None:
        order, facts, self.in_container = self.attempt.order, self.facts, True
        image = str(order.image)
        advice = "Check that it reaches the registry." if "@" in image else "Name a registry with --registry."
        self.ask("ensure_image", image, _login(image) if "@" in image else None, reason="image", advice=advice)
        for service in containers.image_services(order):
            self.ask("ensure_image", service.image, _login(str(service.image)), reason="image")
        devices = (facts["gpus"], facts["devices"], facts["device_groups"])
        host = containers.Host(self.rank, facts["cpus"], facts["memory"], order.user, *devices, description)
        for name, body in containers.containers(self.attempt, host).items():
            self.ask("start_container", name, body, reason="rejected")

    @property
    def _name(self) -> str:
        return containers.host_name(self.attempt, self.rank)

    def start_process(self, description: str) -> None:
        order, home = self.attempt.order, self.facts["home"]
        self._send_environment()
        env = {name: os.environ[name] for name in order.task.secrets if name in os.environ}
        env.update({mount.variable: mount.path for mount in host_mounts(order).values() if mount.variable})
        env.update(HOME=f"{home}/home", TMPDIR=f"{home}/tmp", CUDA_VISIBLE_DEVICES=",".join(self.facts["gpus"]))
        env.update({VARIABLE: order.task.to_json(), group.VARIABLE: description, group.RANK: str(self.rank)})
        self.ask("start_process", [*layout.runner_command(home), "run", f"{home}/evidence"], env, list(INHERITED))

    def _send_environment(self) -> None:
        version, files = self.attempt.order.task.plan.python, self.attempt.environment.files
        pythons = filter(None, map(facts_in, self.ask("describe_pythons", ".".join(version.split(".")[:2]), PROBE)))
        facts = next((each for each in pythons if is_version(each["python"], version)), None)
        if facts is None or files is None:
            advice = "Install it there, or start a Docker engine there."
            raise CellError("no-interpreter", f"{self.facts['address']} has no Python {version}. {advice}")
        installed, work = files(self.facts["home"], facts)
        pending = bytearray()
        for chunk in tar_chunks([*installed, *under("work", work), *map(Entry, ("work", "home", "tmp", "evidence"))]):
            pending += chunk
            if len(pending) > _CHUNK_BYTES:
                self.ask("write", bytes(pending))
                pending.clear()
        self.ask("write", bytes(pending))

    def waiting(self) -> Any:
        """The call whose answer `finish` takes."""
        if self.in_container:
            return self.agent.wait_for_container.remote(self._name, containers.EVIDENCE)
        return self.agent.wait_for_process.remote()

    def finish(self, answer: Any, evidence: Path) -> Ending:
        with tempfile.TemporaryFile(dir=evidence) as archive:
            while data := self.ask("read", archive.tell(), _CHUNK_BYTES):
                archive.write(data)
            archive.seek(0)
            unpack(archive, evidence, strip=1)
        if not self.in_container:
            code, errors = answer
            if code >= 0 and not Evidence(evidence).state().get("finished"):
                raise CellError("lost", f"the runner ended early.\n{last_lines(errors)}".strip())
            return Ending()
        for service in containers.image_services(self.attempt.order):
            log = self.ask(
                "container_log", containers.service_name(self.attempt, self.rank, service), SERVICE_LOG_LINES
            )
            containers.keep_service_log(self.attempt.order, service, evidence, log)
        return containers.ending(answer, evidence, self.ask("container_log", self._name, 5).decode(errors="replace"))


def _login(image: str) -> str:
    """This machine's login for the image's registry, as an engine takes it."""
    login = login_for(ImageName.parse(image).host)
    keys = {"username": login.user, "password": login.password, "identitytoken": login.identity_token} if login else {}
    return base64.urlsafe_b64encode(json.dumps(keys).encode()).decode()
