"""mlmatrix from Python. The manual's page is docs/python.md.

matrix = Matrix("matrix.yaml")
result = matrix.run(backend="local", only={"python": "3.12"})
matrix.qualify([result.folder]).qualified
"""

from orchestrator.api.matrix import Matrix
from orchestrator.errors import Interrupted, MlmatrixError, NoCulprit, NothingToRun, SpecError, UsageError
from orchestrator.pipeline.events import Activity, CommandStarted, Event, Finished, Message, Reported, Warned
from orchestrator.pipeline.results import (
    BisectResult,
    BuildResult,
    Cause,
    CellProblem,
    CellResult,
    CleanedRun,
    CleanResult,
    DoctorResult,
    Finding,
    InitResult,
    ListedCell,
    ListResult,
    LockedCell,
    LockResult,
    QualifyResult,
    RenderResult,
    ResolvedVersion,
    RunResult,
    ShellResult,
    SuiteResult,
    Violation,
)
from orchestrator.results.statuses import Status, Verdict

__all__ = [
    "Activity",
    "BisectResult",
    "BuildResult",
    "Cause",
    "CellProblem",
    "CellResult",
    "CleanResult",
    "CleanedRun",
    "CommandStarted",
    "DoctorResult",
    "Event",
    "Finding",
    "Finished",
    "InitResult",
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
    "QualifyResult",
    "RenderResult",
    "Reported",
    "ResolvedVersion",
    "RunResult",
    "ShellResult",
    "SpecError",
    "Status",
    "SuiteResult",
    "UsageError",
    "Verdict",
    "Violation",
    "Warned",
]
