"""What the pipeline asks of a back end. To add one, write a subclass and name it in `registry.py`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar

from orchestrator.backends.checks import Check
from orchestrator.backends.conditions import Conditions, UnknownConditions
from orchestrator.backends.hostfiles import host_keys, host_path
from orchestrator.backends.infrastructure import Infrastructure
from orchestrator.backends.platforms import engine_platform
from orchestrator.backends.protocol import Attempt, Executor, Json, Order
from orchestrator.environments.environment import EnvironmentBuilder
from orchestrator.environments.packages.contents import Contents
from orchestrator.errors import UsageError
from orchestrator.spec.document import Location
from orchestrator.spec.load import Spec
from orchestrator.spec.settings import Settings
from orchestrator.support.processes import Command

Problem = tuple[Location, str]  # a place in the spec, and what is wrong there


class Backend(ABC):
    """A place where tasks can run. Making one contacts nothing; its `executor` is the connection.

    The defaults suit a back end that runs tasks on this machine.
    """

    name: ClassVar[str]
    setting_names: ClassVar[tuple[str, ...]] = ()  # the caller's settings that it uses. Any other is refused
    uses_this_machines_python: ClassVar[bool] = False  # if so, cells are locked for it, and `interpreter` works
    may_run_outside_images: ClassVar[bool] = False  # if so, `build` also fetches the wheels of a virtual environment
    has_shell: ClassVar[bool] = False

    def __init__(self, infrastructure: Infrastructure, *, is_rendered: bool = False) -> None:
        """`is_rendered` says that the user submits each first attempt, from what `render` printed."""
        self.infrastructure, self.is_rendered = infrastructure, is_rendered
        self._executor: Executor | None = None

    @abstractmethod
    def connect(self) -> Executor:
        """Makes the executor. Callers use `executor`, which does this once."""

    @abstractmethod
    def environment_builder(self, contents: Contents) -> EnvironmentBuilder:
        """What turns a lock into the kind of environment that this back end runs."""

    @property
    def executor(self) -> Executor:
        if self._executor is None:
            self._executor = self.connect()
        return self._executor

    def close(self) -> None:
        if self._executor:
            self._executor.close()

    def refuse_unused_settings(self) -> None:
        if unused := [f"--{name}" for name in self.infrastructure.settings if name not in self.setting_names]:
            raise UsageError(
                f"{' and '.join(unused)} would have no effect on the {self.name} back end. "
                "Did you mean --backend kubernetes?"
            )

    def location(self) -> dict[str, str | None]:
        """The settings that find a run again later, with today's defaults filled in. The run's plan stores them."""
        return {"registry": self.infrastructure.registry} if "registry" in self.setting_names else {}

    def image_platform(self) -> Mapping[str, str]:
        """The os and arch that images are made for, where a cell names neither. It needs nothing to be up."""
        return engine_platform(self.infrastructure)

    def mount_problems(self, spec: Spec, settings: Settings) -> Iterator[Problem]:
        """Why a cell's mounts cannot work here."""
        for name, mount in settings.root.mounts.items():
            if not mount.host:
                yield self.lacking_mount_key(name, "host")
            elif not os.path.exists(path := host_path(spec, mount.host)):
                yield ("mounts", name, "host"), f"{path} does not exist. Create it, or correct the path."

    def lacking_mount_key(self, mount: str, key: str) -> Problem:
        return ("mounts", mount), f"the {self.name} back end needs `{key}` here."

    def native_keys(self, spec: Spec, settings: Settings) -> Json:
        """What the executor needs of a cell's settings beyond an order's common keys. It becomes `Order.native`."""
        return host_keys(spec, settings)

    def describe_conditions(self, order: Order, conditions: Conditions) -> Any:
        """All that can change a task's result here, as JSON-like values. A pass is reused while they stay the same."""
        raise UnknownConditions(f"the {self.name} back end does not say what reaches its tasks.")

    def describe_surroundings(self, order: Order, conditions: Conditions) -> Any:
        """The same, less all that only tells one machine from another. A record of --changed holds while they do."""
        return self.describe_conditions(order, conditions)

    def checks(self, spec_name: str, *, is_named: bool) -> Sequence[Check]:
        """What `doctor` looks at after this machine itself. `is_named` says that the user chose this back end."""
        return ()

    def refuse_checkout(self) -> None:
        """Raises UsageError if a shell here cannot work on this machine's files."""
        return

    def shell(
        self, attempt: Attempt, command: Sequence[str], *, on_terminal: bool, checkout: Sequence[Path] = ()
    ) -> AbstractContextManager[Command]:
        """Prepares `command` to run in the attempt's environment, on a back end with `has_shell`.

        With `checkout`, its first folder is the working directory, and the others are there under their own paths.
        """
        raise NotImplementedError(f"the {self.name} back end has no shell")
