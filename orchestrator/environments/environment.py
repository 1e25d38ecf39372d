"""What a back end is handed, and the protocol of those that make it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from orchestrator.resolve.locker import Locked
from orchestrator.resolve.target import Target
from orchestrator.spec.settings import Settings


@dataclass(frozen=True)
class Environment:
    image: str | None = None  # in the registry by digest, or else in the engine
    runs_as: str | None = None  # the same image, as the back end should name it
    vendor_image: str | None = None  # the prebuilt image under it, by digest
    python: str | None = None  # an existing environment's
    user: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    # For the local back end: writes the environment and the working directory into two fresh folders.
    materialize: Callable[[Path, Path], None] | None = None


class Maker(Protocol):
    def target_of(self, settings: Settings) -> Target:
        """The Python and platform that the cell's environment will have."""

    def make(self, locked: Locked) -> Environment: ...
