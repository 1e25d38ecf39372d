"""mlmatrix from Python. The manual's page is docs/python.md.

matrix = Matrix("matrix.yaml")
result = matrix.run(backend="local", only={"python": "3.12"})
matrix.qualify([result.folder]).qualified
"""

import importlib
from typing import TYPE_CHECKING, Any

from orchestrator.api.matrix import Matrix
from orchestrator.errors import Interrupted, MlmatrixError, NoCulprit, NothingToRun, SpecError, UsageError
from orchestrator.pipeline.events import (
    Activity,
    CommandStarted,
    Event,
    Finding,
    Finished,
    Message,
    Output,
    Reported,
    Warned,
)
from orchestrator.results.statuses import Status, Verdict
from orchestrator.runner.reasons import Reason

if TYPE_CHECKING:
    from orchestrator.pipeline.commands.listing import ListedCell, ListResult
    from orchestrator.pipeline.results import (
        BisectResult,
        Bound,
        BoundsResult,
        BuildResult,
        Cause,
        CellProblem,
        CellResult,
        CleanedRun,
        CleanResult,
        DoctorResult,
        Drift,
        InitResult,
        Input,
        LockedCell,
        LockResult,
        QualifyResult,
        ReleaseFile,
        RenderResult,
        ResolvedVersion,
        RunResult,
        ShellResult,
        SuiteResult,
        UpgradeResult,
        Violation,
    )
    from orchestrator.pipeline.searching.findings import Culprit, OtherFailure, PackageChange

__all__ = [
    "Activity",
    "BisectResult",
    "Bound",
    "BoundsResult",
    "BuildResult",
    "Cause",
    "CellProblem",
    "CellResult",
    "CleanResult",
    "CleanedRun",
    "CommandStarted",
    "Culprit",
    "DoctorResult",
    "Drift",
    "Event",
    "Finding",
    "Finished",
    "InitResult",
    "Input",
    "Interrupted",
    "ListResult",
    "ListedCell",
    "LockResult",
    "LockedCell",
    "Matrix",
    "Message",
    "MlmatrixError",
    "NoCulprit",
    "NothingToRun",
    "OtherFailure",
    "Output",
    "PackageChange",
    "QualifyResult",
    "Reason",
    "ReleaseFile",
    "RenderResult",
    "Reported",
    "ResolvedVersion",
    "RunResult",
    "ShellResult",
    "SpecError",
    "Status",
    "SuiteResult",
    "UpgradeResult",
    "UsageError",
    "Verdict",
    "Violation",
    "Warned",
]


def __getattr__(name: str) -> Any:
    """The result types are imported when they are first used, since that would be a tenth of the time of `list`."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    elsewhere = {
        "ListedCell": "commands.listing",
        "ListResult": "commands.listing",
        "PackageChange": "searching.findings",
    }
    module = elsewhere.get(name, "results")
    return getattr(importlib.import_module(f"orchestrator.pipeline.{module}"), name)
