"""What reaches a task besides its order and its cell's contents. A pass is reused only while all of it is unchanged."""

import os
from collections.abc import Sequence
from typing import Any

from orchestrator.backends.gpus import VISIBLE_VARIABLES, ask_nvidia_smi
from orchestrator.backends.hostfiles import device_patterns, host_mounts
from orchestrator.backends.machine_files import device_files
from orchestrator.backends.protocol import Order
from orchestrator.backends.stamps import TooManyFiles, secret_key, stamp_of_files, stamp_of_secret
from orchestrator.support.once import Once

MAX_FILES = 500_000
MAX_FILES_WITHOUT_REUSE = 20_000  # such a run only keeps its passes for a later one, and should not be slowed down


class UnknownConditions(Exception):
    """Something reaches the task that cannot be compared with last time. The message says what."""


class Conditions:
    """Describes parts of this machine for the back ends, and looks at each only once in a run."""

    def __init__(self, max_files: int) -> None:
        self.once = Once()
        self._max_files = max_files

    def variables(self, names: Sequence[str], *, are_secret: bool = False) -> dict[str, str]:
        """The values of environment variables. Secrets, and proxies with a login, are replaced by keyed digests."""
        values = {name: os.environ[name] for name in names if name in os.environ}
        for name, value in values.items():
            if are_secret or (name.lower().endswith("_proxy") and "@" in value):
                values[name] = stamp_of_secret(self.once("key", secret_key), value)
        return values

    def which_are_set(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if os.environ.get(name)]

    def files(self, folders: tuple[str, ...]) -> str:
        try:
            return self.once(folders, lambda: stamp_of_files(folders, self._max_files))
        except TooManyFiles:
            raise UnknownConditions(
                f"there are more than {self._max_files:,} files to compare in {folders[-1]}."
            ) from None

    def mounts(self, order: Order) -> list[str]:
        return [self.files((mount.path,)) for mount in host_mounts(order).values()]

    def devices(self, order: Order) -> Any:
        if order.task.plan.accelerator == "cpu":
            return None
        return device_files(device_patterns(order)), self.variables(VISIBLE_VARIABLES), self.once("gpus", _gpus)


def _gpus() -> str:
    return ask_nvidia_smi("--query-gpu=name,memory.total,driver_version", "--format=csv")


def refuse_remote_mounts(names: Sequence[str]) -> None:
    if names:
        raise UnknownConditions(f"the data of mount {names[0]} is on another machine.")


def refuse_unpinned_image(image: str | None) -> None:
    if image and "@sha256:" not in image:
        raise UnknownConditions(f"each node has its own idea of {image}. Name that image by its digest.")
