"""Tasks as containers on a Docker engine."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from orchestrator.backends.machine import Machine, device_files
from orchestrator.backends.protocol import MOUNT_ROOT, Attempt, Ending, Notify
from orchestrator.environments import layout
from orchestrator.environments.engine import LABEL, Engine, EngineError
from orchestrator.environments.entries import UID
from orchestrator.errors import CellError
from orchestrator.runner.bundle import unpack
from orchestrator.runner.evidence import Evidence
from orchestrator.runner.task import VARIABLE
from orchestrator.spec.settings import Settings
from orchestrator.support.text import last_lines

KEEP = timedelta(hours=24)  # for which the finished containers of a run that was killed wait for --resume
_EVIDENCE = f"{layout.ROOT}/evidence"


def render(attempt: Attempt, machine: Machine, gpus: Sequence[str], secrets: Mapping[str, str]) -> dict[str, Any]:
    """The body of the engine's create request."""
    order, memory = attempt.order, attempt.order.task.memory
    env = {**secrets, VARIABLE: order.task.to_json()}
    env.update({mount["env"]: f"{MOUNT_ROOT}/{name}" for name, mount in order.mounts.items() if mount["env"]})
    if order.task.plan.accelerator != "cuda":
        env["NVIDIA_VISIBLE_DEVICES"] = "void"  # where NVIDIA's is the default runtime, no request can mean every GPU
    devices = device_files(order.accelerator)
    host: dict[str, Any] = {
        "ShmSize": order.shm or memory or machine.memory // 2,
        "NanoCpus": int(min(order.cpu or 0, machine.cpus) * 1e9),
        "Memory": memory or 0,
        "MemorySwap": memory or 0,
        "Devices": [{"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rwm"} for path in devices],
        "GroupAdd": sorted(
            {str(os.stat(path).st_gid) for device in devices for path in (Path(device), *Path(device).glob("*"))}
            - {"0"}
        ),
        "DeviceRequests": [{"DeviceIDs": list(gpus), "Capabilities": [["gpu"]]}] if gpus else [],
        "Mounts": [
            {"Type": "bind", "Source": mount["host"], "Target": f"{MOUNT_ROOT}/{name}", "ReadOnly": mount["read_only"]}
            for name, mount in order.mounts.items()
        ],
        "LogConfig": {"Type": "json-file", "Config": {"max-size": "10m"}},
        **({} if order.network else {"NetworkMode": "none"}),
    }
    return {
        "Image": attempt.environment.runs_as or order.image,
        "Entrypoint": [*layout.runner_command(layout.ROOT, order.python), "run", _EVIDENCE],
        "User": _user(attempt),
        "Env": [f"{name}={value}" for name, value in env.items()],
        "Labels": {
            LABEL: "task",
            f"{LABEL}.run": order.run,
            f"{LABEL}.cell": order.cell,
            f"{LABEL}.suite": order.task.suite,
        },
        "HostConfig": host,
    }


def _user(attempt: Attempt) -> str:
    """To write to a host folder, a task that has the default user takes that folder's owner, unless that is root."""
    order = attempt.order
    owners = (
        os.stat(mount["host"])
        for mount in order.mounts.values()
        if not mount["read_only"] and os.path.exists(mount["host"])
    )
    is_default = order.user == f"{UID}:{UID}" and not order.python
    return next((f"{owner.st_uid}:{owner.st_gid}" for owner in owners if owner.st_uid and is_default), order.user)


class DockerBackend:
    name = "docker"

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        has_toolkit = "nvidia" in engine.info.get("Runtimes", {}) or bool(shutil.which("nvidia-container-runtime-hook"))
        self.machine = Machine(engine.info["NCPU"], engine.info["MemTotal"], has_gpus=has_toolkit and engine.is_local)
        self.default_jobs = 2 * engine.info["NCPU"]

    def offered(self) -> dict[str, str]:
        return {"os": "linux", "arch": self.engine.arch}

    def check(self, settings: Settings) -> list[str]:
        cell = settings.cell
        if (cell.os, cell.arch) != ("linux", self.engine.arch):
            raise CellError(
                "no-platform", f"the engine runs linux on {self.engine.arch}, not {cell.os} on {cell.arch}."
            )
        return self.machine.check(settings, "the engine's machine")

    def room_for(self, attempt: Attempt) -> AbstractContextManager[None]:
        return self.machine.room_for(attempt)

    def submit(self, attempt: Attempt) -> None:
        secrets = {name: os.environ[name] for name in attempt.order.task.secrets if name in os.environ}
        try:
            self.engine.create(render(attempt, self.machine, self.machine.gpus_of(attempt), secrets), attempt.name)
        except EngineError as error:
            if error.status == 404:
                raise CellError("image", f"{error} It was removed during the run; run again to build it.") from None
            if error.status != 409:  # it exists, and is adopted
                raise
        container = self.engine.attach(attempt.name)
        if container.state()["Status"] == "created":
            container.start()

    def finish(self, attempt: Attempt, evidence: Path, notify: Notify) -> Ending:
        container = self.engine.attach(attempt.name)
        notify("running")
        state = container.wait()
        with container.archive(_EVIDENCE) as archive:
            unpack(archive, evidence, strip=1)
        if not (state["OOMKilled"] or Evidence(evidence).state().get("finished")):
            output = last_lines(container.output(), 5)
            raise CellError(
                "lost",
                (
                    "the container was stopped from outside, "
                    f"or its runner broke (exit code {state['ExitCode']}).\n{output}"
                ).strip(),
            )
        return Ending(oom=state["OOMKilled"])

    def remove(self, attempt: Attempt) -> None:
        self.engine.attach(attempt.name).remove()

    def clean(self, run: str) -> int:
        """Containers have no time to live, so this also takes those that any abandoned run left long ago."""
        left = [
            each
            for each in self.engine.containers(LABEL)
            if each["Labels"].get(f"{LABEL}.run") == run or self._has_expired(each)
        ]
        for container in left:
            self.engine.attach(container["Id"]).remove()
        return len(left)

    def _has_expired(self, container: dict[str, Any]) -> bool:
        cutoff = datetime.now(UTC) - KEEP
        is_ours = container["Labels"][LABEL] in ("task", "helper")  # not one that a user started from a cell's image
        if not is_ours or container["State"] not in ("exited", "created") or container["Created"] > cutoff.timestamp():
            return False
        return (
            datetime.fromisoformat(re.sub(r"\.\d+", "", self.engine.attach(container["Id"]).state()["FinishedAt"]))
            < cutoff
        )
