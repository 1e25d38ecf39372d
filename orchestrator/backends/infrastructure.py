"""The cache, the registry and the Docker engine, which all back ends share."""

import os
from collections.abc import Mapping

from orchestrator.environments.engine import Engine, EngineError
from orchestrator.spec.model import RunKeys
from orchestrator.support.cache import Cache
from orchestrator.support.once import Once


class Infrastructure:
    """One operation's surroundings. Nothing is contacted until it is needed."""

    def __init__(self, keys: RunKeys, settings: Mapping[str, str]) -> None:
        """The caller's `settings`, such as `registry`, win over a variable, and that over the spec's `keys`."""
        self.keys, self.settings = keys, settings
        self.cache = Cache()
        self.registry = settings.get("registry") or os.environ.get("MLMATRIX_REGISTRY") or keys.registry
        self._once = Once()
        self._engine: Engine | None = None

    def required_engine(self) -> Engine:
        self._engine = self._once("engine", Engine.connect)
        return self._engine

    def engine(self) -> Engine | None:
        """The engine, or None where none answers."""
        try:
            return self.required_engine()
        except EngineError:
            return None

    def close(self) -> None:
        if self._engine:
            self._engine.close()
