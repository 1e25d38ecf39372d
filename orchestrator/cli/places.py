"""The back end, the registry, the engine and the cache that a command uses. None is reached until it is needed."""

import os
from functools import cached_property

from orchestrator.backends.docker.executor import DockerExecutor
from orchestrator.backends.kubernetes.api import Api
from orchestrator.backends.kubernetes.executor import KubernetesExecutor
from orchestrator.backends.local.executor import LocalExecutor
from orchestrator.backends.protocol import Executor
from orchestrator.backends.ray.cluster import Cluster
from orchestrator.backends.ray.executor import RayExecutor
from orchestrator.cli.options import Options
from orchestrator.environments.engine import Engine, EngineError
from orchestrator.errors import MlmatrixError, UsageError
from orchestrator.spec.model import RunKeys
from orchestrator.support.cache import Cache
from orchestrator.support.once import Once
from orchestrator.support.text import suggestion

BACKENDS = ("local", "docker", "kubernetes", "ray")


class Places:
    """Where things run and are kept. A flag wins over a variable, and that over the spec."""

    def __init__(self, options: Options, keys: RunKeys) -> None:
        self.options, self.cache = options, Cache()
        self.registry = options.registry or os.environ.get("MLMATRIX_REGISTRY") or keys.registry
        self.namespace = options.namespace or keys.kubernetes.namespace
        self.context = options.context or keys.kubernetes.context
        self.named_backend = (
            options.backend or os.environ.get("MLMATRIX_BACKEND") or keys.backend or ""
        ).lower() or None
        if self.named_backend and self.named_backend not in BACKENDS:
            raise UsageError(f'there is no back end "{self.named_backend}".{suggestion(self.named_backend, BACKENDS)}')
        self.ray_address, self._ray_timeout = keys.ray.address or os.environ.get("RAY_ADDRESS"), keys.ray.start_timeout
        self._once = Once()

    def required_engine(self) -> Engine:
        return self._once("engine", Engine.connect)

    def engine(self) -> Engine | None:
        try:
            return self.required_engine()
        except EngineError:
            return None

    @cached_property
    def api(self) -> Api:
        return Api.connect(self.context, self.namespace)

    @cached_property
    def ray(self) -> RayExecutor:
        return RayExecutor(Cluster.connect(self.ray_address), self._ray_timeout)

    def backend(self, name: str, *, rendered: bool = False) -> Executor:
        if name == "kubernetes":
            return KubernetesExecutor(self.api, rendered=rendered)
        if name == "ray":
            return self.ray
        if name == "local":
            return LocalExecutor(self.cache)
        try:
            return DockerExecutor(self.required_engine())
        except EngineError as error:
            raise MlmatrixError(
                f"no Docker engine answers: {error}\nStart one, set DOCKER_HOST, or use --backend local."
            ) from None

    def refuse_idle_flags(self, backend: str) -> None:
        idle = {"local": ("registry", "namespace", "context"), "kubernetes": ()}.get(backend, ("namespace", "context"))
        if given := [f"--{name}" for name in idle if getattr(self.options, name)]:
            raise UsageError(
                f"{' and '.join(given)} would have no effect on the {backend} back end. "
                "Did you mean --backend kubernetes?"
            )
