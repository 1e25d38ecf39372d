"""The platforms that images are made for."""

from orchestrator.backends.infrastructure import Infrastructure
from orchestrator.errors import CellError
from orchestrator.spec.settings import Settings


def check_image_platform(settings: Settings) -> list[str]:
    """As `Executor.check`, for where only the image matters."""
    cell = settings.cell
    if cell.os != "linux" or cell.arch not in ("x86_64", "arm64"):
        raise CellError("no-platform", f"images are for linux on x86_64 or arm64, not {cell.os} on {cell.arch}.")
    return []


def engine_platform(infrastructure: Infrastructure) -> dict[str, str]:
    """Without an engine, the arch is left to be this machine's."""
    engine = infrastructure.engine()
    return {"os": "linux", "arch": engine.arch} if engine else {"os": "linux"}
