"""Holds each cell's values against those of its reference, from the run's folder alone."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import lru_cache

from orchestrator.results.comparisons import Compared, Comparison, State, ValueRule
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CANCELLED, CellRecord, TaskResult
from orchestrator.results.values import Value, recorded
from orchestrator.runner.evidence.cases import Case

_RAN_AS_PLANNED = (None, "tests")  # after any other reason, the environment may have been a wrong one
_REFERENCES_IN_MEMORY = 16
ONLY_REFERENCES = "was held against no other cell, since only references have recorded it"


def _trusted_inputs(result: TaskResult) -> list[str]:
    """Returns the `Case.input` of each of a suite's runs that is known to have had the planned environment."""
    runs = [(run.cell, run.outcome) for run in result.inputs] or [("", result.outcome)]
    return [source for source, outcome in runs if outcome.reason in _RAN_AS_PLANNED]


def trusted_cases(result: TaskResult | None, cases: list[Case]) -> list[Case]:
    """Returns the tests whose values count."""
    trusted = set(_trusted_inputs(result)) if result else set()
    return [case for case in cases if case.input in trusted]


def compare_values(folder: RunFolder, records: dict[str, CellRecord]) -> None:
    """Writes values.json for each suite that a rule covers. The suites must have been joined."""
    plan = folder.plan()
    comparer = _Comparer(folder, records)
    covered = [
        (record, suite)
        for record in records.values()
        for suite in record.suites
        if not record.outcome and record.rules_for(suite)
    ]
    found = {(record.id, suite): list(comparer.of_suite(record, suite)) for record, suite in covered}
    matched = {comparison.rule for comparisons in found.values() for comparison in comparisons}
    may_yet_match = {
        rule.number
        for record, suite in covered
        for rule in record.rules_for(suite)
        if not (record.optional or _has_passed(folder.result(record.id, suite)))
    }
    with_reference = {value.rule for values in found.values() for value in values if value.state != "reference"}
    for record, suite in covered:
        compared = Compared(found[record.id, suite])
        for rule in record.rules_for(suite):
            if rule.number in matched:
                if rule.number not in with_reference and not plan.partial:
                    compared.warnings.append(f"{rule.title} {ONLY_REFERENCES}")
            elif plan.partial and not rule.is_whole:  # the tests that record it may have been left out
                compared.warnings.append(f"{rule.title} matches no value in this partial run")
            elif rule.number in may_yet_match:
                compared.warnings.append(f"{rule.title} matches no value of a test that has passed")
            else:
                compared.unmatched.append(rule.title)
        folder.write_note(record.id, suite, "values", asdict(compared))


def _has_passed(result: TaskResult | None) -> bool:
    return result is not None and result.outcome.reason is None


class _Comparer:
    def __init__(self, folder: RunFolder, records: dict[str, CellRecord]) -> None:
        self._folder, self._records = folder, records
        self._of_reference = lru_cache(_REFERENCES_IN_MEMORY)(self._cases)

    def _cases(self, cell: str | None, suite: str) -> list[Case]:
        record = self._records.get(cell or "")
        if record is None or record.outcome or suite not in record.suites:
            return []
        return trusted_cases(self._folder.result(record.id, suite), self._folder.cases(record.id, suite))

    def of_suite(self, record: CellRecord, suite: str) -> Iterator[Comparison]:
        result = self._folder.result(record.id, suite)
        if result is None:
            return
        cases = self._cases(record.id, suite)
        for rule in record.rules_for(suite):
            if rule.reference == record.id:
                for key, texts in recorded(cases, rule.value).items():
                    yield _blank(rule, record, suite, key, "reference").measured(rule, texts, None)
                continue
            for source in _trusted_inputs(result):
                axes = record.inputs[suite].cells[source] if source else ""
                own = [case for case in cases if case.input == source]
                yield from self._against_reference(rule, record, result, own, axes)

    def _against_reference(
        self, rule: ValueRule, record: CellRecord, result: TaskResult, cases: list[Case], axes: str
    ) -> Iterator[Comparison]:
        """Compares the tests that ran on one input, or all tests of a suite that has no inputs."""
        theirs = self._reference_cases(rule, result.suite, axes)
        expected = {(axes, test, name): texts for (_, test, name), texts in recorded(theirs, rule.value).items()}
        values = recorded(cases, rule.value)
        has_other_input = any(case.input_axes != axes for case in theirs)
        other = "the reference, on its own artifacts" if has_other_input else "the reference"
        for key, texts in values.items():
            comparison = _blank(rule, record, result.suite, key, "no-reference")
            reference = Value.if_usable(expected.get(key))
            if reference is None:
                why = self._why_none(rule, result.suite, [case for case in theirs if case.id == comparison.test])
                comparison = replace(comparison, detail=f"{comparison.name} has no reference: {why}")
            yield comparison.measured(rule, texts, reference, other)
        outcomes = {case.id: case.outcome for case in sorted(cases, key=lambda case: case.is_bad)}
        for key in (key for key in expected if key not in values):
            if lack := _why_missing(key[1], outcomes, result):
                yield _blank(rule, record, result.suite, key, "drift").as_drift("is missing", f"is missing: {lack}")

    def _reference_cases(self, rule: ValueRule, suite: str, axes: str) -> list[Case]:
        """Returns the reference's tests on the like input, or else on what the reference has saved itself."""
        cases = self._of_reference(rule.reference, suite)
        inputs = self._records[rule.reference].inputs.get(suite) if cases and rule.reference else None
        if inputs and axes not in inputs.cells.values():
            return [case for case in cases if case.input == rule.reference]
        return [case for case in cases if case.input_axes == axes]

    def _why_none(self, rule: ValueRule, suite: str, same_test: list[Case]) -> str:
        if rule.reference is None:
            wanted = ", ".join(f"{axis}={value}" for axis, value in rule.against.items())
            return f"no cell has {wanted} and otherwise the same axes. Add one, or give the rule a `when`"
        record = self._records.get(rule.reference)
        if record is None:
            return f"{rule.reference} is not in this run. `mlmatrix merge` compares across platforms"
        if record.outcome:
            return f"{record.id} is {record.outcome}"
        if suite not in record.suites:
            return f"{record.id} does not run suite {suite}. Give the rule a `when` or a `suite`"
        if same_test:
            if any(case.is_proof for case in same_test):
                return f"the test has recorded no such number in {record.id}"
            return f"the test {'has failed' if same_test[0].is_bad else 'was skipped'} in {record.id}"
        result = self._folder.result(record.id, suite)
        if result is None or result.outcome.reason:
            return f"suite {suite} in {record.id}: {result.outcome if result else CANCELLED}"
        return f"{record.id} does not have this test"


def _why_missing(test: str, outcomes: dict[str, str], result: TaskResult) -> str | None:
    """Returns None where the test has failed, or a failure has kept it from running, which says enough."""
    outcome = outcomes.get(test) or outcomes.get(test.partition("::")[0])
    if outcome in ("failed", "errored") or (outcome is None and result.unreached):
        return None
    if outcome == "passed" or (outcome is None and result.unaffected):
        return "the test has recorded it in the reference, and not here"
    return f"the test has recorded it in the reference, and {'was skipped' if outcome else 'did not run'} here"


def _blank(rule: ValueRule, record: CellRecord, suite: str, key: tuple[str, str, str], state: State) -> Comparison:
    axes, test, name = key
    cells = record.inputs[suite].cells if axes else {}
    source = next((cell for cell, its_axes in cells.items() if its_axes == axes), "")
    return Comparison(rule.number, test, name, source, axes, state)
