"""Puts the stages together for one command: from flags, variables and the spec to a planner and a back end."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property

from orchestrator.cli.options import Options
from orchestrator.cli.places import Places
from orchestrator.environments.either import ImageOrVenv
from orchestrator.environments.environment import EnvironmentBuilder
from orchestrator.environments.images.builder import Images
from orchestrator.environments.packages.contents import Contents
from orchestrator.environments.venvs.builder import VirtualEnvironments
from orchestrator.errors import MlmatrixError, SpecError, UsageError
from orchestrator.pipeline.planning import Check, Planned, Planner, sampled
from orchestrator.report.progress import Board
from orchestrator.resolve.locker import Locker, TargetOf
from orchestrator.resolve.request import Requests
from orchestrator.spec.cell import Cell
from orchestrator.spec.load import Spec, load_spec
from orchestrator.spec.sample import left_out_note
from orchestrator.spec.selection import Selection
from orchestrator.support.disk import check_temporary_folder


class Workspace(Places):
    """A spec with its selection, its locker and its files, for the commands that lock cells."""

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
        self.cells: list[Cell] = []  # the whole matrix, once it is expanded
        self.left_out: list[str] = []  # by the sample

    @contextmanager
    def working(self) -> Iterator[None]:
        check_temporary_folder()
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

    def maker(self, backend: str) -> EnvironmentBuilder:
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

    def expand(self, offered: Mapping[str, str]) -> None:
        self.cells = self.spec.cells(self.locker.values_of, self.board.warn, offered)

    def narrow(self, tasks: dict[str, list[str]], args: list[str]) -> None:
        """Keeps the selection to these suites of these cells, with these arguments for pytest."""
        self.options = replace(self.options, tasks=tasks, args=args)
        self.selection = replace(self.selection, tasks=tasks)

    def plan(
        self, target_of: TargetOf, check: Check, offered: Mapping[str, str], *, samples: bool = True
    ) -> list[Planned]:
        self.expand(offered)
        if unused := list(self.spec.unused_axes(self.cells)):
            raise SpecError(unused)
        planner = Planner(self.locker, target_of, check, self.selection, self.board)
        planned = planner.plan(self.selection.candidates(self.spec, self.cells))
        if samples and self.selection.sample:
            planned, self.left_out = sampled(planned, self.selection.sample)
            self.board.say(left_out_note(self.selection.sample, self.left_out))
        return planned
