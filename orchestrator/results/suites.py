"""Makes each suite's result from those of its tasks: first its shards, then its inputs, and then its values."""

from dataclasses import replace

from orchestrator.results.comparing import compare_values
from orchestrator.results.folder import RunFolder
from orchestrator.results.join import joined_shards, summed
from orchestrator.results.model import CANCELLED, STATUSES, CellRecord, InputResult, Outcome, TaskResult
from orchestrator.runner.evidence.cases import Case


def settle_suites(folder: RunFolder) -> None:
    """Brings all that is derived from the tasks' results up to date."""
    records = _records(folder)
    _write_joined(folder, records)
    compare_values(folder, records)


def join_suites(folder: RunFolder) -> None:
    """Writes the result of each suite that has shards or inputs. A task without a result counts as cancelled."""
    _write_joined(folder, _records(folder))


def _records(folder: RunFolder) -> dict[str, CellRecord]:
    return {record.id: record for record in map(folder.record, folder.plan().cells)}


def _write_joined(folder: RunFolder, records: dict[str, CellRecord]) -> None:
    joiner = Joiner(folder, records)
    for record in records.values():
        for suite in () if record.outcome else {**record.shards, **record.inputs}:
            is_one_task = record.parts(suite) == [suite]
            if not is_one_task or joiner.outcome(record.id, suite).reason == "no-input":
                folder.write_result(record.id, suite, *joiner.joined(record, suite))


class Joiner:
    def __init__(self, folder: RunFolder, records: dict[str, CellRecord]) -> None:
        self._folder, self._records = folder, records
        self._outcomes: dict[tuple[str, str], Outcome] = {}

    def outcome(self, cell: str, suite: str) -> Outcome:
        """Returns a suite's outcome before its values are compared. It is worked out once."""
        if (cell, suite) not in self._outcomes:
            record = self._records[cell]
            self._outcomes[cell, suite] = record.outcome or self.joined(record, suite)[0].outcome
        return self._outcomes[cell, suite]

    def joined(self, record: CellRecord, suite: str) -> tuple[TaskResult, list[Case]]:
        inputs = record.inputs.get(suite)
        if inputs is None:
            return self._of_input(record, suite, "")
        if not inputs.cells:
            detail = f"no cell that could run suite {inputs.suite} for this one can be installed"
            return TaskResult(suite, Outcome("no-input", detail)), []
        runs = {source: self._of_input(record, suite, source) for source in inputs.cells}
        if not inputs.across:
            return runs[record.id]
        cases = [
            replace(case, input=source, input_axes=inputs.cells[source])
            for source, (_, its_cases) in runs.items()
            for case in its_cases
        ]
        return _of_all_inputs(record, suite, {source: result for source, (result, _) in runs.items()}, cases), cases

    def _of_input(self, record: CellRecord, suite: str, source: str) -> tuple[TaskResult, list[Case]]:
        """Returns the result of one run of the suite, with all of its shards."""
        parts = record.parts(suite, source)
        if not any(self._folder.result(record.id, part) for part in parts):
            return TaskResult(suite, self._why_not_run(record, suite, source)), []
        if len(parts) > 1:
            return joined_shards(self._folder, record, suite, parts)
        result = self._folder.result(record.id, parts[0])
        assert result is not None
        return result, self._folder.cases(record.id, parts[0])

    def _why_not_run(self, record: CellRecord, suite: str, source: str) -> Outcome:
        if unbuilt := record.environment_of(suite).outcome:
            return unbuilt
        if source in self._records:
            producer = record.inputs[suite].suite
            outcome = self.outcome(source, producer)
            if outcome.reason not in (None, "cancelled"):
                return Outcome("no-input", f"suite {producer} did not pass in {source}: {outcome}")
        return CANCELLED


def _of_all_inputs(record: CellRecord, suite: str, by_source: dict[str, TaskResult], cases: list[Case]) -> TaskResult:
    order = sorted(by_source, key=lambda source: STATUSES.index(by_source[source].outcome.status))
    results, worst = list(by_source.values()), by_source[order[0]].outcome

    def logs_of(source: str) -> list[str]:
        return [f"from-{source}/{log}" for log in by_source[source].logs]

    is_told = worst.reason in (None, "no-input") or len({result.outcome for result in results}) == 1
    outcome = worst if is_told else Outcome(worst.reason, f"from {order[0]}: {worst.detail}")
    return replace(
        summed(suite, outcome, results, cases),
        faults=[{**fault, "from": source} for source, result in by_source.items() for fault in result.faults],
        is_waivable=all(result.is_waivable or not result.outcome.reason for result in results),
        logs=[log for source in order for log in logs_of(source)],
        inputs=[
            InputResult(source, result.outcome, result.counts, logs_of(source)) for source, result in by_source.items()
        ],
    )
