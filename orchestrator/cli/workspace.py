"""Puts the stages together for one command: from flags, variables and the spec to a planner and a back end."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property

from orchestrator.backends.docker import DockerBackend
from orchestrator.backends.kubernetes.api import Api
from orchestrator.backends.kubernetes.backend import KubernetesBackend
from orchestrator.backends.local import LocalBackend
from orchestrator.backends.protocol import Backend
from orchestrator.backends.ray.backend import RayBackend
from orchestrator.backends.ray.cluster import Cluster
from orchestrator.cli.options import Options
from orchestrator.environments.contents import Contents
from orchestrator.environments.either import ImageOrVenv
from orchestrator.environments.engine import Engine, EngineError
from orchestrator.environments.environment import Maker
from orchestrator.environments.images import Images
from orchestrator.environments.venvs import VirtualEnvironments
from orchestrator.errors import MlmatrixError, SpecError, UsageError
from orchestrator.report.progress import Board
from orchestrator.resolve.locker import Locker, TargetOf
from orchestrator.resolve.request import Requests
from orchestrator.schedule.planning import Check, Planned, Planner, sampled
from orchestrator.spec.cell import Cell
from orchestrator.spec.load import Spec, load_spec
from orchestrator.spec.model import RunKeys
from orchestrator.spec.sample import left_out_note
from orchestrator.spec.selection import Selection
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
        return Api(self.context, self.namespace)

    @cached_property
    def ray(self) -> RayBackend:
        return RayBackend(Cluster(self.ray_address), self._ray_timeout)

    def backend(self, name: str, *, rendered: bool = False) -> Backend:
        if name == "kubernetes":
            return KubernetesBackend(self.api, rendered=rendered)
        if name == "ray":
            return self.ray
        if name == "local":
            return LocalBackend(self.cache)
        try:
            return DockerBackend(self.required_engine())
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


class Workspace(Places):
    def __init__(self, options: Options, spec: Spec | None = None, *, quiet: bool = False) -> None:
        self.spec = spec or load_spec(options.file, options.variables)
        super().__init__(options, self.spec.run_keys)
        selection = Selection.parse(options.only or [], options.cell or [], options.suite or [])
        self.selection = replace(selection.within(self.spec, options.profile, options.sample), tasks=options.tasks)
        self.board = Board(quiet=quiet)
        self.contents = Contents(self.spec, self.cache)
        self.locker = Locker(
            Requests(self.spec, self.contents.describe, self.contents.pythons.executable, options.project),
            frozen=options.locked,
            upgrade=options.upgrade,
        )
        self.cells: list[Cell] = []  # the whole matrix, once `plan` has expanded it
        self.left_out: list[str] = []  # by the sample

    @contextmanager
    def working(self) -> Iterator[None]:
        with self.cache.in_use(), closing(self.contents), self.board.showing():
            yield

    @cached_property
    def backend_name(self) -> str:
        """Never a cluster, unless one is asked for."""
        if self.named_backend:
            return self.named_backend
        if self.spec.document.data.get("interpreter"):
            name, why = "local", "the spec names an interpreter"
        else:
            name, why = ("docker", "an engine answers") if self.engine() else ("local", "no Docker engine answers")
        self.board.say(f"Using the {name} back end, since {why}.")
        return name

    def maker(self, backend: str) -> Maker:
        if backend == "local":
            return VirtualEnvironments(self.contents)
        if backend == "ray":
            images = Images(self.contents, self.engine, self.registry, into_engine=not self.registry)
            return ImageOrVenv(images if self.ray.has_engines else None, VirtualEnvironments(self.contents))
        if backend == "kubernetes" and not self.registry:
            raise UsageError(
                "the cluster pulls images from a registry. Name one with --registry, "
                "MLMATRIX_REGISTRY or `registry` in the spec."
            )
        return Images(self.contents, self.engine, self.registry, into_engine=backend == "docker")

    def offered_for_images(self) -> Mapping[str, str]:
        """For the commands that need no back end to be up: the architecture that a run would use."""
        try:
            return self.backend("kubernetes" if self.named_backend == "kubernetes" else "docker").offered()
        except MlmatrixError:
            return {"os": "linux", **({"arch": "x86_64"} if self.named_backend == "kubernetes" else {})}

    def plan(
        self, target_of: TargetOf, check: Check, offered: Mapping[str, str], *, samples: bool = True
    ) -> list[Planned]:
        self.cells = self.spec.cells(self.locker.values_of, self.board.warn, offered)
        if unused := list(self.spec.unused_axes(self.cells)):
            raise SpecError(unused)
        planner = Planner(self.locker, target_of, check, self.selection, self.board)
        planned = planner.plan(self.selection.candidates(self.spec, self.cells))
        if samples and self.selection.sample:
            planned, self.left_out = sampled(planned, self.selection.sample)
            self.board.say(left_out_note(self.selection.sample, self.left_out))
        return planned
