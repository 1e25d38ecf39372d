"""Sees one task through: its attempts, the retries that the infrastructure makes necessary, and its result."""

import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.backends.protocol import Attempt, Backend, Busy, NotSubmitted, Order
from orchestrator.environments.environment import Environment
from orchestrator.errors import CellError, Interrupted
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import Outcome, TaskResult
from orchestrator.runner.bundle import BadBundle
from orchestrator.runner.cases import Case, count
from orchestrator.runner.evidence import LOG_PART_BYTES, Evidence
from orchestrator.runner.hooks.mlmatrix_mask import Mask
from orchestrator.runner.judge import judge
from orchestrator.schedule.progress import Progress
from orchestrator.support.files import atomic_file, remove_tree
from orchestrator.support.processes import check_stop, pause

MAX_ATTEMPTS = 4
RETRIED = ("evicted", "lost")  # trying again helps with no other reason
_QUOTA_PAUSE_SECONDS = 3


@dataclass
class TaskRunner:
    backend: Backend
    folder: RunFolder
    progress: Progress
    removes_on_stop: bool = True

    def run(self, order: Order, environment: Environment) -> None:
        """Does nothing where the folder has the task's result. Leaves no result where the run is stopped."""
        cell, suite = order.cell, order.task.suite
        state: dict[str, Any] = self.folder.note(cell, suite, "attempts") or {"number": 1, "faults": []}
        if state.pop("open", False):  # its Job was not there last time, and may be now
            self.folder.forget_result(cell, suite)
            self.folder.write_note(cell, suite, "attempts", state)
        while not (result := self.folder.result(cell, suite)):
            check_stop()
            attempt = Attempt(order, state["number"], environment)
            with self.backend.room_for(attempt):
                self._attempt(attempt, state)
        summary = ", ".join(f"{number} {name}" for name, number in result.counts.items() if number and name != "total")
        self.progress.done(f"{cell}/{suite}", result.outcome, f"{summary} in {result.seconds:.0f}s" if summary else "")

    def is_open(self, order: Order) -> bool:
        """Whether the task's Job was not there, and may yet be applied."""
        return bool((self.folder.note(order.cell, order.task.suite, "attempts") or {}).get("open"))

    def _attempt(self, attempt: Attempt, state: dict[str, Any]) -> None:
        """What happened is on disk before the attempt is removed, so a kill at any moment loses and repeats nothing."""
        cell, suite = attempt.order.cell, attempt.order.task.suite
        try:
            result, cases = self._carry_out(attempt)
            self.folder.write_result(cell, replace(result, faults=state["faults"]), cases)
        except Interrupted:
            if self.removes_on_stop:
                self.folder.write_note(cell, suite, "attempts", {**state, "number": attempt.number + 1})
                self.backend.remove(attempt)
            raise
        except CellError as error:
            self._note_fault(attempt, state, error)
        self.backend.remove(attempt)

    def _note_fault(self, attempt: Attempt, state: dict[str, Any], error: CellError) -> None:
        cell, suite = attempt.order.cell, attempt.order.task.suite
        detail = Mask(attempt.order.task.secrets).value(str(error))
        is_absent = isinstance(error, NotSubmitted)
        if error.reason in RETRIED and not is_absent and len(state["faults"]) + 1 < MAX_ATTEMPTS:
            state["faults"].append({"attempt": attempt.number, "reason": error.reason, "detail": detail})
            state["number"] += 1
            self.folder.write_note(cell, suite, "attempts", state)
            self.progress.warn(f"{cell}/{suite}: {error.reason}, so it starts again: {detail}")
            return
        self.folder.write_note(cell, suite, "attempts", {**state, "open": is_absent})
        detail += f" That was attempt {len(state['faults']) + 1}." if state["faults"] else ""
        self.folder.write_result(cell, TaskResult(suite, Outcome(error.reason, detail), faults=state["faults"]), [])

    def _carry_out(self, attempt: Attempt) -> tuple[TaskResult, list[Case]]:
        order = attempt.order
        name, home = f"{order.cell}/{order.task.suite}", self.folder.task(order.cell, order.task.suite)
        evidence = Evidence(home / ".evidence")
        remove_tree(evidence.folder)
        evidence.folder.mkdir(parents=True)
        started = time.monotonic()
        try:
            self._submit(attempt, name)
            ending = self.backend.finish(attempt, evidence.folder, lambda activity: self.progress.doing(name, activity))
            try:
                judgement = judge(order.task, evidence, oom=ending.oom)
                counts = count(judgement.cases)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise BadBundle(f"the suite has written over it ({error!r})") from None
            _keep_files(evidence, home)
        except BadBundle as error:
            raise CellError("lost", f"the task's evidence cannot be used: {error}.") from None
        finally:
            remove_tree(evidence.folder)
        outcome = Outcome(judgement.reason, Mask(order.task.secrets).value(judgement.detail))
        warnings = [*judgement.warnings, *ending.warnings]
        seconds = round(time.monotonic() - started, 1)
        return TaskResult(order.task.suite, outcome, counts, judgement.observed, warnings, seconds), judgement.cases

    def _submit(self, attempt: Attempt, name: str) -> None:
        while True:
            try:
                return self.backend.submit(attempt)
            except Busy as busy:
                self.progress.doing(name, str(busy))
                pause(_QUOTA_PAUSE_SECONDS)


def _keep_files(evidence: Evidence, home: Path) -> None:
    with atomic_file(home / "output.log") as log:
        log.write(evidence.log(4 * LOG_PART_BYTES))
    for source in (evidence.reports, evidence.artifacts):
        remove_tree(home / source.name)
        with suppress(FileNotFoundError):
            shutil.move(source, home / source.name)
