"""Keeps the records of `run --changed` in step with what each run has shown."""

from orchestrator.changes.impact import Choice, Now
from orchestrator.changes.learning import Ran, next_record
from orchestrator.changes.record import Dependencies, Record
from orchestrator.changes.store import RecordPlace
from orchestrator.changes.traces import Traced
from orchestrator.pipeline.setup import Setup
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, TaskResult
from orchestrator.runner.evidence.folder import Evidence
from orchestrator.support.files import remove_tree


def place_of(setup: Setup, backend: str, cell: str, suite: str) -> RecordPlace:
    name = f"{setup.spec.name}/{setup.spec.path.name}"
    return RecordPlace(setup.infrastructure.cache, name, backend, cell, suite, setup.request.pytest_args)


class SuiteRun:
    """One suite of one cell in a run's folder, whose shards have been joined."""

    def __init__(self, folder: RunFolder, record: CellRecord, result: TaskResult) -> None:
        self._folder, self._record, self._result = folder, record, result
        self._parts = record.parts(result.suite)
        self._cases = folder.cases(record.id, result.suite)
        self._unpassed = [case.id for case in self._cases if case.is_bad or case.flaky]

    def _noted(self, name: str) -> list[str]:
        notes = (self._folder.note(self._record.id, part, name) or () for part in self._parts)
        return list(dict.fromkeys(test for note in notes for test in note))

    @property
    def _has_failed_outside_tests(self) -> bool:
        """Whether running only the failed tests again could hide the failure, as with a crash at exit."""
        results = filter(None, (self._folder.result(self._record.id, part) for part in self._parts))
        failed = [result for result in results if result.outcome.status == "failed"]
        is_from_joining = self._result.outcome.status == "failed" and not failed
        return is_from_joining or any(
            result.outcome.reason != "tests" or not (result.counts["failed"] or result.counts["errored"])
            for result in failed
        )

    def withdraw(self, place: RecordPlace, *, is_selective: bool) -> None:
        """After a selective run, whatever has caused a failure is chosen again anyway."""
        if self._result.outcome.status == "failed" or self._unpassed:
            place.withdraw(None if self._has_failed_outside_tests and not is_selective else self._unpassed)

    def next_record(self, run: str, earlier: Record | None, choice: Choice, now: Now) -> Record | None:
        """Returns None where the run has shown too little, so that the earlier record is the better one."""
        collected = self._noted("collected")
        has_broken_module = any(case.is_bad and case.id not in collected for case in self._cases) and collected
        results = [self._folder.result(self._record.id, part) for part in self._parts]
        is_judged = all(result and result.outcome.has_verdict for result in results)
        has_passed = self._result.outcome.status == "passed"
        if not is_judged or self._has_failed_outside_tests or has_broken_module or not (has_passed or collected):
            return None
        traced = Traced(earlier.dependencies if earlier and choice.unaffected else Dependencies())
        try:
            for part in self._parts:
                traced.add(Evidence(self._folder.task(self._record.id, part)).trace, now.tree)
        except (ValueError, LookupError, TypeError, AttributeError):  # it did not arrive, or a test wrote over it
            return None
        ran = Ran(run, has_passed, self._cases, collected, self._noted("unaffected"))
        return next_record(earlier or Record(), choice, now, ran, traced)

    def remove_traces(self) -> None:
        for part in self._parts:
            remove_tree(Evidence(self._folder.task(self._record.id, part)).trace)
