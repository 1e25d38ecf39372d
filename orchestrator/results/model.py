"""What became of each task and cell, and the verdict on the run."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic import StrictBool, StrictFloat, StrictInt, field_validator, model_validator

from orchestrator.results.comparisons import Comparison, ValueRule
from orchestrator.results.parts import MergedPart, Part
from orchestrator.results.statuses import Status, Verdict
from orchestrator.results.stored import Stored
from orchestrator.runner.evidence.cases import count
from orchestrator.runner.reasons import Reason
from orchestrator.support.files import digest_of

FORMAT = 1
OTHER_PROJECT = "rules.project"  # a key of a subject, only where a rule has replaced the project under test

REASONS: dict[Status, tuple[Reason | None, ...]] = {
    "failed": (
        "tests",
        "crash",
        "oom",
        "timeout",
        "no-tests",
        "no-report",
        "mismatch",
        "no-accelerator",
        "install",
        "setup",
        "disk",
        "drift",
        "no-values",
    ),
    "error": ("image", "unschedulable", "rejected", "evicted", "lost", "index"),
    "not-run": ("no-device", "no-interpreter", "no-platform", "cancelled", "no-input", "no-reference"),
    "infeasible": ("no-solution",),
    "passed": (None,),
}
STATUSES = tuple(REASONS)  # among a cell's suites, the first of these decides


@dataclass(frozen=True)
class Outcome(Stored):
    """How a task or a cell ended. The status follows from the reason, and having no reason means that it passed."""

    reason: Reason | None = None
    detail: str = ""

    @property
    def status(self) -> Status:
        return next(status for status, reasons in REASONS.items() if self.reason in reasons)

    @property
    def has_verdict(self) -> bool:
        return self.status in ("passed", "failed")

    @property
    def headline(self) -> str:
        """Its status and reason, with the first line of its detail."""
        return f"{self}: {self.detail}".partition("\n")[0]

    def __str__(self) -> str:
        return self.status if self.status in ("passed", "infeasible") else f"{self.status} ({self.reason})"


Span = tuple[str, StrictFloat, StrictFloat]  # what was done (lock, build, wait or run), its start and its end


def span(kind: str, start: float, end: float | None = None) -> Span:
    return kind, round(start, 2), round(end or time.time(), 2)


def part_name(suite: str, shard: int, shards: int, source: str = "") -> str:
    """Returns a task's name within its cell, which is also its folder there. `source` is one of several inputs."""
    name = f"{suite}/from-{source}" if source else suite
    return name if shards == 1 else f"{name}/shard-{shard}"


CANCELLED = Outcome("cancelled", "the run was stopped before this had finished")


@dataclass(frozen=True)
class Hint(Stored):
    """What would probably fix a failure."""

    text: str
    tests: list[str]  # the first of those whose failure it goes by; none where it goes by the log


@dataclass(frozen=True)
class Inputs(Stored):
    """What a suite with `needs` gets in one cell."""

    suite: str  # the producer
    across: StrictBool  # whether it runs once for each of the cells, and not just after its own
    cells: dict[str, str]  # each with what tells it from the others, such as keras=3.5


@dataclass(frozen=True)
class InputResult(Stored):
    """How a suite did with the artifacts of one cell."""

    cell: str
    outcome: Outcome
    counts: dict[str, StrictInt]
    logs: list[str]  # within the suite's folder


@dataclass(frozen=True)
class TaskResult(Stored):
    """The result of one task, or of all the shards of a suite together."""

    suite: str
    outcome: Outcome
    counts: dict[str, StrictInt] = field(default_factory=lambda: count([]))
    observed: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)
    seconds: StrictFloat = 0.0
    faults: list[dict[str, Any]] = field(default_factory=list)  # earlier attempts that the infrastructure ended
    unreached: StrictInt = 0  # tests that were to run, and that a crash or -x kept from it
    is_waivable: StrictBool = False  # all that went wrong is that tests failed, and nothing was kept from running
    logs: list[str] = field(default_factory=list)  # within the suite's folder; the one that explains most comes first
    spans: dict[str, list[Span]] = field(default_factory=dict)  # by task
    reused_from: str | None = None  # the run in which it passed
    hints: list[Hint] = field(default_factory=list)
    unaffected: StrictInt = 0  # tests that --changed has left out. One of them has passed before
    inputs: list[InputResult] = field(default_factory=list)  # where `needs` has `across`
    values: list[Comparison] = field(default_factory=list)  # `run_result` adds them

    @model_validator(mode="before")
    @classmethod
    def _with_later_keys(cls, keys: Any) -> Any:
        """Supplies the keys that the first results of format 1 did not have."""
        return {"hints": [], "unaffected": 0, "inputs": [], "values": [], **keys} if isinstance(keys, dict) else keys

    @field_validator("counts")
    @classmethod
    def _has_every_count(cls, counts: dict[str, int]) -> dict[str, int]:
        if counts.keys() != count([]).keys():
            raise ValueError("missing or unknown counts")
        return counts


@dataclass
class SuiteEnvironment(Stored):
    """The environment of a suite that has requirements of its own."""

    outcome: Outcome | None = None  # set only if it could not be locked or built
    identity: str | None = None  # as a cell's
    sources: str = ""  # a digest of the local packages that only this suite has
    image: str | None = None
    image_digest: str | None = None

    @field_validator("outcome")
    @classmethod
    def _is_no_pass(cls, outcome: Outcome | None) -> Outcome | None:
        if outcome and outcome.reason is None:
            raise ValueError("a suite that did not run cannot have passed")
        return outcome


@dataclass
class CellRecord(Stored):
    """What is known of a cell apart from its tasks' results."""

    id: str
    axes: dict[str, Any]
    optional: StrictBool = False
    suites: list[str] = field(default_factory=list)
    outcome: Outcome | None = None  # set only if the cell ended before any suite ran
    identity: str | None = None  # a digest of its lock, project and files
    image: str | None = None
    vendor_image: str | None = None
    floating: dict[str, dict[str, str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    shards: dict[str, StrictInt] = field(default_factory=dict)  # for the suites that have several
    spans: list[Span] = field(default_factory=list)
    frameworks: list[str] = field(default_factory=list)  # the distributions that its axes name
    target: dict[str, Any] | None = None  # the Python and platform that it was locked for
    subject: dict[str, str] = field(default_factory=dict)  # digests of what it tested
    artifact: str | None = None
    image_digest: str | None = None  # of the manifest in a registry, or else of the configuration in the engine
    own_environments: dict[str, SuiteEnvironment] = field(default_factory=dict)  # by suite
    moved: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)  # by an upgrade: from and to
    inputs: dict[str, Inputs] = field(default_factory=dict)  # by the suite that needs them
    rules: list[ValueRule] = field(default_factory=list)  # of `compare`

    @model_validator(mode="before")
    @classmethod
    def _with_later_keys(cls, keys: Any) -> Any:
        """Supplies the keys that the first records of format 1 did not have."""
        return (
            {"own_environments": {}, "moved": {}, "inputs": {}, "rules": [], **keys} if isinstance(keys, dict) else keys
        )

    def environment_of(self, suite: str) -> "SuiteEnvironment | CellRecord":
        """Returns what has a suite's identity and image, or its outcome if there is no environment to run it in."""
        return self.own_environments.get(suite, self)

    @property
    def environments(self) -> "dict[str, SuiteEnvironment | CellRecord]":
        """The cell's own under its id, and those of its suites as ID/SUITE."""
        return {self.id: self, **{f"{self.id}/{suite}": own for suite, own in self.own_environments.items()}}

    @property
    def files_key(self) -> str:
        """A key that is the same for all cells that test the same files."""
        return digest_of([self.subject.get(key) for key in ("files", "artifact", "the local requirements")])[:16]

    def parts(self, suite: str, source: str = "") -> list[str]:
        """Returns the names of a suite's tasks: one for each input and shard. `source` takes only that cell's input."""
        shards, inputs = self.shards.get(suite, 1), self.inputs.get(suite)
        sources = [cell for cell in inputs.cells if source in ("", cell)] if inputs and inputs.across else [""]
        return [part_name(suite, shard, shards, cell) for cell in sources for shard in range(1, shards + 1)]

    def rule(self, value: Comparison) -> ValueRule:
        return next(rule for rule in self.rules if rule.number == value.rule)

    def rules_for(self, suite: str) -> list[ValueRule]:
        return [rule for rule in self.rules if rule.covers(suite)]

    @field_validator("outcome")
    @classmethod
    def _is_no_pass(cls, outcome: Outcome | None) -> Outcome | None:
        if outcome and outcome.reason is None:
            raise ValueError("a cell that ran nothing cannot have passed")
        return outcome


def _precedence(task: TaskResult) -> tuple[int, bool]:
    """A drift says that the tests have passed, so any other failure comes first."""
    return STATUSES.index(task.outcome.status), task.outcome.reason in ("drift", "no-values")


@dataclass(frozen=True)
class CellResult:
    """A cell with the result of each of its suites."""

    record: CellRecord
    tasks: Sequence[TaskResult]

    @property
    def outcome(self) -> Outcome:
        """The worst outcome of its suites, so a cell passes only if each of them does."""
        if not self.tasks:
            return self.record.outcome or CANCELLED
        worst = min(self.tasks, key=_precedence)
        if worst.outcome.reason and len(self.tasks) > 1:
            return Outcome(worst.outcome.reason, f"{worst.suite}: {worst.outcome.detail}")
        return worst.outcome

    @property
    def counts(self) -> dict[str, int]:
        return {key: sum(task.counts[key] for task in self.tasks) for key in count([])}

    @property
    def unaffected(self) -> int:
        return sum(task.unaffected for task in self.tasks)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.record.warnings, *(text for task in self.tasks for text in task.warnings)]))

    @property
    def observed(self) -> dict[str, Any] | None:
        """The cell's environment. If one suite found a wrong one, it is what that suite observed."""
        ordered = sorted(self.tasks, key=lambda task: task.suite in self.record.own_environments)
        ordered.sort(key=lambda task: task.outcome.reason not in ("mismatch", "no-accelerator"))
        return next((task.observed for task in ordered if task.observed), None)

    @property
    def inputs(self) -> list[tuple[str, InputResult]]:
        """Each run of a suite with `needs`, after that suite's name."""
        runs = []
        for task in self.tasks:
            inputs = self.record.inputs.get(task.suite)
            own = [InputResult(self.record.id, task.outcome, task.counts, task.logs)]
            runs += [(task.suite, run) for run in (task.inputs if inputs.across else own)] if inputs else []
        return runs

    @property
    def drifts(self) -> list[tuple[str, Comparison]]:
        """Each value that has drifted, after its suite's name."""
        return [(task.suite, value) for task in self.tasks for value in task.values if value.state == "drift"]


@dataclass
class RunPlan(Stored):
    """What was asked for. It is on disk before anything is submitted."""

    run: str
    name: str
    backend: str
    started: str
    spec: str  # the digest of the spec's meaning
    options: dict[str, Any]  # the flags that a resumed run must share
    cells: list[str]
    partial: StrictBool = False
    variables: dict[str, str] = field(default_factory=dict)
    rendered: StrictBool = False
    file: str = "matrix.yaml"
    commit: str | None = None
    dirty: StrictBool = False  # whether tracked files differed from that commit
    left_out: list[str] = field(default_factory=list)  # the cells that the sample left out
    sources: dict[str, str] = field(default_factory=dict)  # where the spec's folder and the project's are
    format: StrictInt = FORMAT
    part: Part | None = None  # with --part
    merged: list[MergedPart] = field(default_factory=list)  # what `merge` made it of
    masked: dict[str, Any] = field(default_factory=dict)  # the options with a secret or a login, as reports show them

    @model_validator(mode="before")
    @classmethod
    def _with_optional_keys(cls, keys: Any) -> Any:
        """Supplies the keys that most plans leave out."""
        return {"part": None, "merged": [], "masked": {}, **keys} if isinstance(keys, dict) else keys

    @property
    def is_selective(self) -> bool:
        """Whether it ran only the tests that a change had reached."""
        return bool(self.options.get("changed"))

    @property
    def shown_variables(self) -> dict[str, str]:
        return {**self.variables, **dict(text.partition("=")[::2] for text in self.masked.get("var", ()))}

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value or key not in ("part", "merged", "masked")}


@dataclass(frozen=True)
class RunResult:
    """A run with the result of each of its cells."""

    plan: RunPlan
    cells: Sequence[CellResult]

    @property
    def is_idle_part(self) -> bool:
        """Whether this is a part in which no cell passed, and none stands in the way of the whole: it may be empty."""
        return self.plan.part is not None and all(
            cell.outcome.status == "infeasible"
            or (cell.record.optional and cell.outcome.reason not in (None, "cancelled"))
            for cell in self.cells
        )

    @property
    def verdict(self) -> Verdict:
        required = {cell.outcome.status for cell in self.cells if not cell.record.optional}
        every = {cell.outcome.status for cell in self.cells}
        unjudged = {"error", "not-run"}
        if "failed" in required:
            return "failed"
        if required & unjudged or any(cell.outcome.reason == "cancelled" for cell in self.cells):
            return "incomplete"
        if "passed" in every:
            return "passed"
        return "incomplete" if every & unjudged or self.is_idle_part else "failed"
