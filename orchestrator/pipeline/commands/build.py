"""Makes the cells' images, and runs nothing."""

from collections.abc import Mapping, Sequence
from contextlib import closing

from orchestrator.backends.platforms import check_image_platform, engine_platform
from orchestrator.environments.either import ImageOrVenv
from orchestrator.environments.engine import EngineError
from orchestrator.environments.images.builder import Images
from orchestrator.environments.venvs.builder import VirtualEnvironments
from orchestrator.errors import CellError, MlmatrixError
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.results import BuildResult, CellProblem
from orchestrator.pipeline.setup import Setup, open_setup, using_cache
from orchestrator.pipeline.stages.building import building
from orchestrator.pipeline.stages.linking import lock_selection
from orchestrator.pipeline.stages.locking import PlannedCell
from orchestrator.spec.settings import Settings
from orchestrator.support.operation import check_stop


def build(request: Request, progress: Progress) -> BuildResult:
    with open_setup(request, progress) as setup:
        registry, engine = setup.infrastructure.registry, setup.infrastructure.engine
        if not registry:
            _require_engine(setup)
        with using_cache(setup):
            images = Images(setup.contents, engine, registry, into_engine=not registry)
            matrix = lock_selection(setup, images.target_of, _check, _platform(setup))
            needs_wheels = bool(setup.named_backend and setup.named_backend.may_run_outside_images)
            builder = ImageOrVenv(images, VirtualEnvironments(setup.contents), fetches=needs_wheels)
            with building(matrix.selected, builder, progress):
                pass  # the block ends when the last build does
    check_stop()
    made = [(cell, name, found.image) for cell in matrix.selected for name, found in cell.record.environments.items()]
    images_by_cell = {name: image for _, name, image in made if image}
    missing = [
        name for cell, name, image in made if not image and (not images_by_cell or _must_have_image(setup, cell))
    ]
    return BuildResult(images_by_cell, problems_of(matrix.selected), missing)


def _require_engine(setup: Setup) -> None:
    try:
        setup.infrastructure.required_engine()
    except EngineError as error:
        raise MlmatrixError(
            f"no Docker engine answers: {error}\nStart one, or build straight into a registry with --registry."
        ) from None


def _must_have_image(setup: Setup, planned: PlannedCell) -> bool:
    """A matrix may hold cells that are optional, infeasible or not for images. Only --cell asks for one of those."""
    cell, outcome = planned.cell, planned.record.outcome
    if cell.id in setup.selection.ids:
        return True
    is_for_images = cell.os == "linux" and not setup.spec.settle(cell).root.interpreter
    return is_for_images and not planned.record.optional and not (outcome and outcome.status == "infeasible")


def _platform(setup: Setup) -> Mapping[str, str]:
    if setup.named_backend is None:
        return engine_platform(setup.infrastructure)
    with closing(setup.named_backend(setup.infrastructure)) as backend:
        return backend.image_platform()


def _check(settings: Settings) -> list[str]:
    if settings.root.interpreter:
        raise CellError("no-platform", "the cell tests an interpreter on this machine, and has no image.")
    return check_image_platform(settings)


def problems_of(cells: Sequence[PlannedCell]) -> list[CellProblem]:
    """For the commands that stop before the tests: why each cell, or suite of a cell, did not get that far."""
    return [
        CellProblem(name, outcome.status, outcome.reason, outcome.detail, cell.record.optional)
        for cell in cells
        for name, environment in cell.record.environments.items()
        if (outcome := environment.outcome)
    ]
