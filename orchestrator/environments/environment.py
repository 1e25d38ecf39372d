"""What a back end is handed, and the protocol of those that make it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from orchestrator.environments.entries import Entry
from orchestrator.environments.pythons import Facts
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.target import Target
from orchestrator.spec.settings import Settings

# Given the folder that an environment will be in, and its Python if that is on another machine: its files, and those
# of the working directory.
Files = Callable[[str, Facts | None], tuple[Sequence[Entry], Sequence[Entry]]]


@dataclass(frozen=True)
class Environment:
    """A cell's image, or the files of its virtual environment, or both."""

    image: str | None = None  # in the registry by digest, or else in the engine
    runs_as: str | None = None  # the same image, as the back end should name it
    digest: str | None = None  # the SHA-256 of its manifest in the registry, or else its id in the engine
    vendor_image: str | None = None  # the prebuilt image under it, by digest
    python: str | None = None  # an existing environment's
    user: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    interpreter: str = ""  # outside an image: which Python it is made from
    dependencies: str = ""  # outside an image: a digest of its locked packages
    files: Files | None = None
    input: Sequence[Entry] = ()  # with `needs`. A back end writes it beside the working directory; an image has it


class EnvironmentBuilder(Protocol):
    def target_of(self, settings: Settings) -> Target:
        """The Python and platform that the cell's environment will have."""

    def base_layers(self, settings: Settings) -> Sequence[str]:
        """The digests of the layers that the cell's image is built on. A virtual environment has none."""

    def make(self, locked: Locked) -> Environment: ...

    def with_input(
        self, environment: Environment, locked: Locked, entries: Sequence[Entry], owner: str
    ) -> AbstractContextManager[Environment]:
        """Gives a task's environment its input, for as long as the task runs. `owner` names that task."""
