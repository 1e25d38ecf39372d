"""An attempt as requests to a Docker engine. The docker back end sends them, and so do Ray's workers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.backends.hostfiles import host_mounts
from orchestrator.backends.protocol import MOUNT_ROOT, Attempt, Ending, Json, Order
from orchestrator.environments import layout
from orchestrator.environments.engine import LABEL
from orchestrator.errors import CellError
from orchestrator.runner.evidence.folder import Evidence
from orchestrator.runner.execution import group
from orchestrator.runner.hooks.mlmatrix_mask import Mask
from orchestrator.runner.task import VARIABLE, Service
from orchestrator.support.text import last_lines

EVIDENCE = f"{layout.ROOT}/evidence"
RUN_LABEL = f"{LABEL}.run"


@dataclass(frozen=True)
class Host:
    """What one host of an attempt is given on the machine that runs it."""

    rank: int
    cpus: float  # the machine's
    memory: int
    user: str
    gpus: Sequence[str] = ()
    devices: Sequence[str] = ()
    device_groups: Sequence[str] = ()
    group: str | None = None  # where the hosts are on several engines, and so on their machines' own networks


def _labels(order: Order) -> dict[str, str]:
    return {LABEL: "task", RUN_LABEL: order.run, f"{LABEL}.cell": order.cell, f"{LABEL}.suite": order.task.suite}


def host_name(attempt: Attempt, rank: int) -> str:
    return attempt.name if attempt.order.task.hosts == 1 else f"{attempt.name}-{rank}"


def service_name(attempt: Attempt, rank: int, service: Service) -> str:
    return f"{host_name(attempt, rank)}-{service.name.encode('idna').decode()}"


def image_services(order: Order) -> list[Service]:
    return [service for service in order.task.services if service.image]


def network(attempt: Attempt) -> Json:
    """For a task with several hosts."""
    order = attempt.order
    return {"Name": attempt.name, "CheckDuplicate": True, "Internal": not order.network, "Labels": _labels(order)}


def containers(attempt: Attempt, host: Host) -> dict[str, Json]:
    """The bodies of the create requests by name, in the order in which they must start."""
    name = host_name(attempt, host.rank)
    services = {
        service_name(attempt, host.rank, service): _service(attempt.order, service, name)
        for service in image_services(attempt.order)
    }
    return {name: _tests(attempt, host), **services}


def _tests(attempt: Attempt, host: Host) -> Json:
    order, task = attempt.order, attempt.order.task
    names = [f"host-{rank}" for rank in range(task.hosts)]
    env = {name: os.environ[name] for name in task.secrets if name in os.environ}
    env.update({mount.variable: f"{MOUNT_ROOT}/{name}" for name, mount in host_mounts(order).items() if mount.variable})
    if task.plan.accelerator != "cuda":
        env["NVIDIA_VISIBLE_DEVICES"] = "void"  # where NVIDIA's is the default runtime, no request can mean every GPU
    settings = {
        "ShmSize": order.shm or task.memory or host.memory // 2,
        "NanoCpus": int(min(order.cpu or 0, host.cpus) * 1e9),
        "Memory": task.memory or 0,
        "MemorySwap": task.memory or 0,
        "Devices": [{"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rwm"} for path in host.devices],
        "GroupAdd": list(host.device_groups),
        "DeviceRequests": [{"DeviceIDs": list(host.gpus), "Capabilities": [["gpu"]]}] if host.gpus else [],
        "Mounts": [
            {"Type": "bind", "Source": mount.path, "Target": f"{MOUNT_ROOT}/{name}", "ReadOnly": mount.read_only}
            for name, mount in host_mounts(order).items()
        ],
        "LogConfig": {"Type": "json-file", "Config": {"max-size": "10m"}},
        **({} if order.network else {"NetworkMode": "none"}),
    }
    body: Json = {}
    if task.hosts > 1:
        env.update({group.VARIABLE: host.group or group.describe(attempt.name, names), group.RANK: str(host.rank)})
        settings["NetworkMode"] = "host" if host.group else attempt.name
        endpoint = {attempt.name: {"Aliases": [names[host.rank]]}}
        body = {} if host.group else {"Hostname": names[host.rank], "NetworkingConfig": {"EndpointsConfig": endpoint}}
    return {
        **body,
        "Image": attempt.environment.runs_as or order.image,
        "Entrypoint": [*layout.runner_command(layout.ROOT, order.python), "run", EVIDENCE],
        "User": host.user,
        "Env": [f"{name}={value}" for name, value in {**env, VARIABLE: task.to_json()}.items()],
        "Labels": _labels(order),
        "HostConfig": settings,
    }


def _service(order: Order, service: Service, beside: str) -> Json:
    command = {"Entrypoint": ["sh", "-ec", service.run]} if isinstance(service.run, str) else {"Cmd": service.run}
    return {
        **command,
        "Image": service.image,
        "User": service.user or order.user,
        "Env": [f"{name}={value}" for name, value in service.env.items()],
        "Labels": _labels(order),
        "HostConfig": {"NetworkMode": f"container:{beside}", "LogConfig": {"Type": "json-file"}},
    }


def ending(state: Mapping[str, Any], evidence: Path, output: str) -> Ending:
    """From the state of a tests container that has ended."""
    if not (state["OOMKilled"] or Evidence(evidence).state().get("finished")):
        cause = f"the container was stopped from outside, or its runner broke (exit code {state['ExitCode']})."
        raise CellError("lost", f"{cause}\n{last_lines(output, 5)}".strip())
    return Ending(oom=state["OOMKilled"])


def keep_service_log(order: Order, service: Service, evidence: Path, log: bytes) -> None:
    folder = Evidence(evidence).services
    folder.mkdir(exist_ok=True)
    (folder / f"{service.name}.log").write_bytes(Mask(order.task.secrets).data(log))
