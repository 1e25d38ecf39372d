"""What the commands return. `orchestrator.api` makes these types public, so their fields stay in every release."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from orchestrator.pipeline.events import Finding
from orchestrator.pipeline.searching.findings import Culprit, OtherFailure
from orchestrator.results.statuses import Status, Verdict
from orchestrator.runner.reasons import Reason

if TYPE_CHECKING:
    from orchestrator.report.write import Reports


class _Judged(ABC):
    """A result that is true only if it is `ok`, so that `if matrix.qualify(...)` lets no failure through."""

    @property
    @abstractmethod
    def ok(self) -> bool:
        """Whether the command would exit with 0."""

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class InitResult:
    file: Path
    cell_count: int | None  # None if the spec was there already
    ci_files: Sequence[Path] = ()
    todo: Sequence[str] = ()  # what could not be translated
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class CellProblem:
    """Why a cell has no lock or no image."""

    cell: str
    status: Status
    reason: Reason | None
    detail: str
    optional: bool


@dataclass(frozen=True)
class ResolvedVersion:
    """What a value such as `latest` came to."""

    version: str
    held_back: str  # what kept it from a newer release, if anything did


@dataclass(frozen=True)
class LockedCell:
    id: str
    packages: Mapping[str, str]  # the versions by name
    floating: Mapping[str, ResolvedVersion]
    infeasible: str  # why its packages cannot be installed together, if they cannot
    warnings: Sequence[str]
    suites: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # the packages that each suite adds
    platform: str = ""  # its section of matrix.lock. With several, a cell is listed once for each


@dataclass(frozen=True)
class LockResult(_Judged):
    """`stale` comes only from a check. With `failed` and `incomplete`, `problems` says why nothing was written."""

    state: Literal["written", "current", "stale", "failed", "incomplete"]
    detail: str
    file: Path
    cells: Sequence[LockedCell] = ()
    problems: Sequence[CellProblem] = ()

    @property
    def ok(self) -> bool:
        return self.state in ("written", "current")


def _all_could_be_built(problems: Sequence[CellProblem]) -> bool:
    return not any(problem.status in ("failed", "error") and not problem.optional for problem in problems)


@dataclass(frozen=True)
class BuildResult(_Judged):
    images: Mapping[str, str]  # by cell, and as CELL/SUITE for a suite with requirements of its own
    problems: Sequence[CellProblem]
    missing: Sequence[str] = ()  # the cells whose image was asked for and not made

    @property
    def ok(self) -> bool:
        return not self.missing and _all_could_be_built(self.problems)


@dataclass(frozen=True)
class RenderResult(_Judged):
    folder: Path
    manifests: str  # YAML for `kubectl apply`
    secret_command: str | None  # creates the Secret that the Jobs read
    problems: Sequence[CellProblem]

    @property
    def ok(self) -> bool:
        return _all_could_be_built(self.problems)


@dataclass(frozen=True)
class SuiteResult:
    name: str
    status: Status
    reason: Reason | None
    detail: str
    counts: Mapping[str, int]
    seconds: float
    logs: Sequence[Path]  # the one that explains most comes first
    reused_from: str | None  # the run in which it passed
    hints: Sequence[str] = ()  # what would probably fix its failure
    why: Mapping[str, str] = field(default_factory=dict)  # with `changed`: why each test ran


@dataclass(frozen=True)
class Input:
    """One run of a suite with `needs`."""

    suite: str
    source: str  # the cell whose artifacts it had
    status: Status


@dataclass(frozen=True)
class Drift:
    suite: str
    test: str
    name: str
    reference: str | None  # the cell
    detail: str


@dataclass(frozen=True)
class CellResult:
    id: str
    axes: Mapping[str, Any]
    status: Status
    reason: Reason | None
    detail: str
    optional: bool
    image: str | None
    counts: Mapping[str, int]
    warnings: Sequence[str]
    suites: Sequence[SuiteResult]
    inputs: Sequence[Input] = ()
    drifts: Sequence[Drift] = ()


@dataclass(frozen=True)
class Cause:
    """Failures that belong together, as the closing summary groups them."""

    heading: str
    cells: Sequence[str]
    lines: Sequence[str]
    command: str = ""  # runs its first test again in its first cell


@dataclass(frozen=True)
class RunResult(_Judged):
    run: str
    verdict: Verdict
    partial: bool
    cancelled: bool  # by the caller
    folder: Path
    cells: Sequence[CellResult]
    causes: Sequence[Cause]
    _reports: "Reports" = field(repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return (self.verdict == "passed" or self._reports.run.is_idle_part) and not self.cancelled

    @property
    def part(self) -> str | None:
        """Which part of a run this is, as in 1/4. Its verdict is on its own cells alone."""
        part = self._reports.run.plan.part
        return str(part) if part else None

    def github_annotations(self) -> list[str]:
        """Returns a workflow command for each cause, to be printed in GitHub Actions. A part has none."""
        from orchestrator.report.annotations import annotations_of

        return annotations_of(self._reports)

    def print_summary(self) -> None:
        """Prints what the command line ends with: each cause, the grid and the verdict."""
        from orchestrator.report.terminal import print_summary

        print_summary(self._reports)


@dataclass(frozen=True)
class Violation:
    """Why a release may not ship, and what would clear that."""

    rule: str
    detail: str
    remedy: str


@dataclass(frozen=True)
class ReleaseFile:
    name: str
    sha256: str
    cells: Sequence[str]  # the gate's cells that tested it
    cleared: Sequence[str]  # those of them that passed, or whose failures are all waived
    qualified: bool


@dataclass(frozen=True)
class QualifyResult(_Judged):
    violations: Sequence[Violation]
    notes: Sequence[str]
    cells: Sequence[str]  # those that the gate looks at
    cleared: Sequence[str]  # those of them that passed, or whose failures are all waived
    folder: Path  # holds the evidence
    files: Sequence[ReleaseFile] = ()  # none where a folder was tested

    @property
    def qualified(self) -> bool:
        return not self.violations

    @property
    def ok(self) -> bool:
        return self.qualified


@dataclass(frozen=True)
class BisectResult:
    test: str
    cell: str  # in which the releases were tried
    package: str
    last_good: str
    first_bad: str
    untested: Sequence[str]  # releases between those two, of which one may be the first bad one
    moved_with_it: Mapping[str, tuple[str, str]]  # other packages, with their versions on the good and the bad side
    trials: int
    releases: int
    folder: Path  # holds each trial's run
    bound: str = ""  # a constraint that keeps the bad releases out. It is a lower bound where the older ones are bad


@dataclass(frozen=True)
class UpgradeResult(_Judged):
    trials: int  # the environments tried beyond the new side
    culprits: Sequence[Culprit]
    unexplained: Sequence[OtherFailure]
    already_failing: Sequence[OtherFailure]
    project_changes: Sequence[OtherFailure]
    flaky: Sequence[OtherFailure]
    unjudged: Sequence[OtherFailure]
    lifted_holds: Mapping[str, Sequence[str]]  # the cells in which each package no longer has to be held back
    cells: Sequence[str]  # those whose packages differ
    moved: Mapping[str, Mapping[str, tuple[str | None, str | None]]]  # by cell and package: from and to
    cancelled: bool
    folder: Path  # the run of the new side, with upgrade.json and upgrade.md
    written: Sequence[str] = ()  # the cells whose packages in matrix.lock were changed

    @property
    def has_broken(self) -> bool:
        return bool(self.culprits or self.unexplained)

    @property
    def ok(self) -> bool:
        return not (self.has_broken or self.unjudged or self.cancelled)


@dataclass(frozen=True)
class Bound:
    name: str
    declared: str | None  # the project's lower bound
    lowest: str
    is_true: bool  # False if a release that the declared bound allows has failed
    fails_with: str | None  # the nearest lower release that was run and failed
    line: str  # for pyproject.toml


@dataclass(frozen=True)
class BoundsResult(_Judged):
    bounds: Sequence[Bound]
    python: str
    trials: int
    folder: Path  # the run that has all the lowest releases together

    @property
    def ok(self) -> bool:
        return all(bound.is_true for bound in self.bounds)


@dataclass(frozen=True)
class ShellResult(_Judged):
    exit_code: int
    stdout: str = ""
    stderr: str = ""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


@dataclass(frozen=True)
class DoctorResult(_Judged):
    findings: Sequence[Finding]

    @property
    def ok(self) -> bool:
        return all(finding.level != "problem" for finding in self.findings)


@dataclass(frozen=True)
class CleanedRun:
    run: str
    backend: str
    removed: int  # containers, Jobs, folders and the like


@dataclass(frozen=True)
class CleanResult(_Judged):
    runs: Sequence[CleanedRun]
    problems: Sequence[str] = ()
    cache: Path | None = None  # where it was pruned
    freed_bytes: int = 0
    removed_images: int | None = None  # None where no engine was asked

    @property
    def ok(self) -> bool:
        return not self.problems
