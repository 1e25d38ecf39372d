"""The values that the gate works with: the runs, the cells that it judges, and the violations that it finds."""

from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, CellResult, RunResult, TaskResult
from orchestrator.runner.evidence.cases import Case
from orchestrator.spec.cell import Cell


@dataclass(frozen=True)
class Violation:
    """Why a release may not ship, and what would clear that."""

    rule: str
    detail: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.detail.rstrip('.')}. {self.remedy}"


@dataclass(frozen=True)
class Run:
    """A finished run, with the folder that holds its tests and locks."""

    folder: RunFolder
    result: RunResult

    @property
    def id(self) -> str:
        return self.result.plan.run

    @cached_property
    def cells(self) -> dict[str, CellResult]:
        return {cell.record.id: cell for cell in self.result.cells}

    @cached_property
    def packages(self) -> dict[str, object]:
        """The packages that each cell installed."""
        return {cell: entry.lock.packages for entry in self.folder.locks().entries for cell in entry.cells}


@dataclass
class GateCell:
    """A cell that the gate judges, with the results that count for it, which may come from several runs."""

    definition: Cell  # as the spec has it today
    suites: list[str]  # those that the gate counts
    all_suites: list[str]
    is_required: bool
    record: CellRecord | None = None
    tasks: dict[str, TaskResult] = field(default_factory=dict)  # by suite
    runs: dict[str, Run] = field(default_factory=dict)  # by suite: the run that its result is from
    is_cleared: bool = False  # every suite passed, or has only waived failures
    is_outdated: bool = False  # a run of it tested something that has changed since
    sdist: str = ""  # set for a second set of results, with the sdist in place of the cell's own file
    has_other_project: bool = False  # by a rule. It must pass, but says nothing of the release's files or claims

    @property
    def id(self) -> str:
        return self.definition.id

    @property
    def label(self) -> str:
        return f"{self.id} with {self.sdist}" if self.sdist else self.id

    @property
    def result(self) -> CellResult | None:
        return CellResult(self.record, list(self.tasks.values())) if self.record else None

    @property
    def artifacts(self) -> list[tuple[str, str]]:
        """The name and the digest of the project in each run whose verdict counts for the cell."""
        if self.has_other_project:
            return []
        judged = [suite for suite, task in self.tasks.items() if task.outcome.has_verdict]
        records = [self.runs[suite].cells[self.id].record for suite in judged]
        if self.record and self.record.outcome and self.record.outcome.status == "failed":
            records.append(self.record)
        return list(dict.fromkeys((found.artifact, found.subject["artifact"]) for found in records if found.artifact))

    def cases(self, suite: str) -> list[Case]:
        return self.runs[suite].folder.cases(self.id, suite) if suite in self.runs else []
