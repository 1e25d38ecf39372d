"""The platforms that images are made for."""

from orchestrator.backends.infrastructure import Infrastructure
from orchestrator.errors import CellError
from orchestrator.spec.settings import Settings


def check_image_platform(settings: Settings) -> list[str]:
    """Raises CellError if no image can be made for the cell. It has the signature of `Executor.check`."""
    cell = settings.cell
    if cell.os != "linux" or cell.arch not in ("x86_64", "arm64"):
        raise CellError("no-platform", f"images are for linux on x86_64 or arm64, not {cell.os} on {cell.arch}.")
    return []


def engine_platform(infrastructure: Infrastructure) -> dict[str, str]:
    """The os and arch of the engine. Without one, the arch is left out and so defaults to this machine's."""
    engine = infrastructure.engine()
    return {"os": "linux", "arch": engine.arch} if engine else {"os": "linux"}
