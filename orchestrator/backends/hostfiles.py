"""Mounts and devices, for the back ends that take them from a machine's own file system."""

from pathlib import Path
from typing import NamedTuple

from orchestrator.backends.protocol import Json, Order
from orchestrator.spec.load import Spec
from orchestrator.spec.settings import Settings


class HostMount(NamedTuple):
    path: str
    variable: str | None  # the environment variable that tells the tests its path
    read_only: bool


def host_path(spec: Spec, text: str) -> str:
    return str((spec.folder / Path(text).expanduser()).resolve())


def host_keys(spec: Spec, settings: Settings) -> Json:
    """Makes `Order.native` for these back ends. The functions below read it."""
    mounts = {
        name: {"env": mount.env, "host": host_path(spec, str(mount.host)), "read_only": mount.read_only}
        for name, mount in settings.root.mounts.items()
    }
    return {"accelerator": {"devices": settings.accelerator.devices}, "mounts": mounts}


def host_mounts(order: Order) -> dict[str, HostMount]:
    mounts = order.native["mounts"]
    return {name: HostMount(keys["host"], keys["env"], keys["read_only"]) for name, keys in mounts.items()}


def writable_mount_paths(order: Order) -> list[str]:
    return [mount.path for mount in host_mounts(order).values() if not mount.read_only]


def mount_variables(order: Order) -> dict[str, str]:
    """The variables that tell a task outside a container where its mounts are."""
    return {mount.variable: mount.path for mount in host_mounts(order).values() if mount.variable}


def device_patterns(order: Order) -> list[str]:
    return list(order.native["accelerator"]["devices"])
