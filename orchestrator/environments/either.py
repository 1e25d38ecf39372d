"""Environments for workers of which some may have an engine and some not."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from orchestrator.environments.entries import Entry
from orchestrator.environments.environment import Environment
from orchestrator.environments.images.builder import Images
from orchestrator.environments.venvs.builder import VirtualEnvironments
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.target import Target
from orchestrator.spec.settings import Settings


@dataclass(frozen=True)
class ImageOrVenv:
    """Makes the image at once, and a virtual environment's files only if a worker asks for them."""

    images: Images | None  # None where no worker has an engine
    venvs: VirtualEnvironments
    fetches: bool = False  # the wheels now, even where the image exists, so that a later run needs no index

    def target_of(self, settings: Settings) -> Target:
        return (self.images or self.venvs).target_of(settings)

    def base_layers(self, settings: Settings) -> Sequence[str]:
        return (self.images or self.venvs).base_layers(settings)

    def make(self, locked: Locked) -> Environment:
        environment = self.images.make(locked) if self.images else Environment()
        if self.fetches:
            self.venvs.packages_for_elsewhere(locked)
        return replace(environment, files=self.venvs.portable(locked))

    def with_input(
        self, environment: Environment, locked: Locked, entries: Sequence[Entry], owner: str
    ) -> AbstractContextManager[Environment]:
        return (self.images or self.venvs).with_input(replace(environment, input=entries), locked, entries, owner)
