"""Sees one task through: its attempts, the retries that the infrastructure makes necessary, and its result."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.backends.protocol import (
    Attempt,
    Busy,
    Executor,
    Incomplete,
    LiveExecutor,
    NotSubmitted,
    Order,
    Resubmit,
)
from orchestrator.environments.environment import Environment
from orchestrator.errors import CellError, Interrupted
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.stages.gathering import gather_result, keep_lost_output
from orchestrator.pipeline.stages.live import LiveOutput
from orchestrator.report.wording import counts_in_words
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import Outcome, TaskResult, span
from orchestrator.runner.evidence.bundle import BadBundle
from orchestrator.runner.evidence.cases import Case
from orchestrator.runner.hooks.mlmatrix_mask import Mask
from orchestrator.support.files import remove_tree
from orchestrator.support.operation import check_stop, pause

MAX_ATTEMPTS = 4
RETRIED = ("evicted", "lost")  # trying again helps with no other reason
_QUOTA_PAUSE_SECONDS = 3


@dataclass
class TaskRunner:
    executor: Executor
    folder: RunFolder
    progress: Progress
    removes_on_stop: bool = True
    shows_output: bool = False

    def run(self, order: Order, environment: Environment, queued_at: float | None = None) -> TaskResult:
        """Runs nothing where the folder has the task's result. Leaves no result where the run is stopped."""
        cell, part = order.cell, order.part
        state: dict[str, Any] = self.folder.note(cell, part, "attempts") or {"number": 1, "faults": []}
        if state.pop("open", False):  # its Job was not there last time, and may be now
            self.folder.forget_result(cell, part)
            self.folder.write_note(cell, part, "attempts", state)
        while not (result := self.folder.result(cell, part)):
            check_stop()
            attempt = Attempt(order, state["number"], environment)
            with self.executor.room_for(attempt):
                check_stop()
                self._attempt(attempt, state, queued_at)
        summary = counts_in_words(result)
        when = f"run {result.reused_from}, reused" if result.reused_from else f"{result.seconds:.0f}s"
        self.progress.done(order.name, result.outcome, f"{summary} in {when}" if summary else "")
        return result

    def has_final_result(self, order: Order) -> bool:
        return self.folder.result(order.cell, order.part) is not None and not self.is_open(order)

    def is_open(self, order: Order) -> bool:
        """Whether the task's Job was not there, and may yet be applied."""
        return bool((self.folder.note(order.cell, order.part, "attempts") or {}).get("open"))

    def _attempt(self, attempt: Attempt, state: dict[str, Any], queued_at: float | None) -> None:
        """What happened is on disk before the attempt is removed, so a kill at any moment loses and repeats nothing."""
        cell, part = attempt.order.cell, attempt.order.part
        try:
            result, cases = self._carry_out(attempt, queued_at)
            self.folder.write_result(cell, part, replace(result, faults=state["faults"]), cases)
        except Interrupted:
            self.progress.doing(attempt.order.name, "")
            if self.removes_on_stop:
                self.folder.write_note(cell, part, "attempts", {**state, "number": attempt.number + 1})
                self.executor.remove(attempt)
            raise
        except CellError as error:
            self._note_fault(attempt, state, error)
        self.executor.remove(attempt)

    def _note_fault(self, attempt: Attempt, state: dict[str, Any], error: CellError) -> None:
        order = attempt.order
        detail = Mask(order.task.secrets).value(str(error))
        log = self._lost_log(attempt)
        has_log, is_absent = log.is_file(), isinstance(error, NotSubmitted)
        is_free = isinstance(error, Resubmit) or (isinstance(error, Incomplete) and not error.counts)
        is_transient = isinstance(error, Incomplete) or (error.reason in RETRIED and not is_absent)
        if is_free or (is_transient and len(state["faults"]) + 1 < MAX_ATTEMPTS):
            if not is_free:
                fault = {"attempt": attempt.number, "reason": error.reason, "detail": detail}
                state["faults"].append({**fault, "log": str(log.relative_to(self.folder.path))} if has_log else fault)
            state["number"] += 1
            self.folder.write_note(order.cell, order.part, "attempts", state)
            self.progress.warn(f"{order.name}: {error.reason}, so it starts again: {detail}")
            return
        self.folder.write_note(order.cell, order.part, "attempts", {**state, "open": is_absent})
        detail += f" That was attempt {len(state['faults']) + 1}." if state["faults"] else ""
        logs = [log.name] if has_log else []
        result = TaskResult(order.task.suite, Outcome(error.reason, detail), faults=state["faults"], logs=logs)
        self.folder.write_result(order.cell, order.part, result, [])

    def _lost_log(self, attempt: Attempt) -> Path:
        return self.folder.task(attempt.order.cell, attempt.order.part) / f"attempt-{attempt.number}.log"

    def _carry_out(self, attempt: Attempt, queued_at: float | None) -> tuple[TaskResult, list[Case]]:
        order = attempt.order
        scratch = self.folder.task(order.cell, order.part) / ".evidence"
        evidence = [scratch / str(rank) for rank in range(order.task.hosts)]
        remove_tree(scratch)
        for path in evidence:
            path.mkdir(parents=True)
        submitted = time.time()
        running: list[float] = []
        outputs = self._live_outputs(attempt)
        current = ""

        def notify(activity: str) -> None:
            nonlocal current
            if activity == current:
                return
            current = activity
            if activity.startswith("running") and not running:
                running.append(time.time())
                for output in outputs:
                    output.start()
            self.progress.doing(order.name, activity)

        try:
            self._submit(attempt)
            endings = self.executor.finish(attempt, evidence, notify)
            for output, folder in zip(outputs, evidence, strict=False):
                output.complete(folder)
            result, cases = gather_result(order, evidence, endings, self.folder)
        except CellError:
            keep_lost_output(evidence, self._lost_log(attempt))
            raise
        except BadBundle as error:
            raise CellError("lost", f"the task's evidence cannot be used: {error}.") from None
        finally:
            for output in outputs:
                output.stop()
            remove_tree(scratch)
        started = running[0] if running else submitted
        spans = [span("wait", queued_at or submitted, started), span("run", started)]
        return replace(result, spans={order.part: spans}), cases

    def _live_outputs(self, attempt: Attempt) -> list[LiveOutput]:
        """One for each host, or none if nobody watches."""
        if not (self.shows_output and isinstance(self.executor, LiveExecutor)):
            return []
        return [LiveOutput(self.executor, attempt, rank, self.progress) for rank in range(attempt.order.task.hosts)]

    def _submit(self, attempt: Attempt) -> None:
        while True:
            try:
                return self.executor.submit(attempt)
            except Busy as busy:
                self.progress.doing(attempt.order.name, str(busy))
                pause(_QUOTA_PAUSE_SECONDS)
