"""mlmatrix build"""

import json

from orchestrator.backends.kubernetes.executor import check_platform
from orchestrator.cli.options import Options
from orchestrator.cli.workspace import Workspace
from orchestrator.environments.either import ImageOrVenv
from orchestrator.environments.images.builder import Images
from orchestrator.environments.venvs.builder import VirtualEnvironments
from orchestrator.errors import CellError, ExitCode, MlmatrixError
from orchestrator.pipeline.planning import Planned
from orchestrator.pipeline.workers import Workers, build_all
from orchestrator.spec.settings import Settings
from orchestrator.support.operation import check_stop


def _check(settings: Settings) -> list[str]:
    if settings.root.interpreter:
        raise CellError("no-platform", "the cell tests an interpreter on this machine, and has no image.")
    return check_platform(settings)


def build(options: Options, *, as_json: bool) -> ExitCode:
    space = Workspace(options)
    if not space.registry and not space.engine():
        raise MlmatrixError("no Docker engine answers. Start one, or build straight into a registry with --registry.")
    with space.working():
        images = Images(space.contents, space.engine, space.registry, into_engine=not space.registry)
        planned = space.plan(images.target_of, _check, space.offered_for_images())
        workers = Workers()
        maker = ImageOrVenv(images, VirtualEnvironments(space.contents), fetches=space.named_backend == "ray")
        build_all(planned, maker, space.board, lambda *_: None, workers)
        workers.raise_failure()
    check_stop()
    built = [{"id": each.record.id, "image": each.record.image} for each in planned if each.record.image]
    print(json.dumps(built, indent=1) if as_json else "\n".join(f"{each['id']}  {each['image']}" for each in built))
    return exit_code_of(space, planned)


def exit_code_of(space: Workspace, planned: list[Planned]) -> ExitCode:
    """For commands that stop before the tests. Says why each cell that has no image has none."""
    outcomes = [(each.record, each.record.outcome) for each in planned if each.record.outcome]
    for record, outcome in outcomes:
        space.board.say(f"{record.id}: {outcome}: {outcome.detail}")
    statuses = {outcome.status for record, outcome in outcomes if not record.optional}
    if "failed" in statuses:
        return ExitCode.FAILED
    return ExitCode.NO_VERDICT if "error" in statuses else ExitCode.PASSED
