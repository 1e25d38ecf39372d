"""Mounts and devices, for the back ends that take them from a machine's own file system."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from orchestrator.backends.protocol import Json, Order
from orchestrator.spec.load import Spec
from orchestrator.spec.settings import Settings


class HostMount(NamedTuple):
    path: str
    variable: str | None  # tells the tests where it is
    read_only: bool


def host_path(spec: Spec, text: str) -> str:
    return str((spec.folder / Path(text).expanduser()).resolve())


def host_keys(spec: Spec, settings: Settings) -> Json:
    """An order's native keys, which `host_mounts` and `device_patterns` read."""
    mounts = {
        name: {"env": mount.env, "host": host_path(spec, str(mount.host)), "read_only": mount.read_only}
        for name, mount in settings.root.mounts.items()
    }
    return {"accelerator": {"devices": settings.accelerator.devices}, "mounts": mounts}


def host_mounts(order: Order) -> dict[str, HostMount]:
    mounts = order.native["mounts"]
    return {name: HostMount(keys["host"], keys["env"], keys["read_only"]) for name, keys in mounts.items()}


def device_patterns(order: Order) -> list[str]:
    return list(order.native["accelerator"]["devices"])


def device_files(patterns: Iterable[str]) -> list[str]:
    return [path for pattern in patterns for path in sorted(glob.glob(pattern))]
