"""What a suite's comparisons do to its result. The stored result stays that of its tests alone."""

from dataclasses import replace

from orchestrator.results.comparisons import Compared, Comparison
from orchestrator.results.model import Outcome, TaskResult

_NOT_COMPARED = Outcome("cancelled", "its values have not been compared. `mlmatrix report` does that")


def with_comparisons(result: TaskResult, compared: Compared | None) -> TaskResult:
    """Returns the result of a suite that a rule covers. A failure of its own comes before any other reason."""
    own = result.outcome
    if compared is None:
        return replace(result, outcome=own if own.reason else _NOT_COMPARED, is_waivable=False)
    outcome = _judged(own, compared.values)
    if compared.unmatched and not outcome.reason:
        advice = "Check the pattern. A test records a value with record_property(name, value)."
        outcome = Outcome("no-values", f"{compared.unmatched[0]} matches no value in any cell. {advice}")
    inputs = [
        replace(run, outcome=_judged(run.outcome, [value for value in compared.values if value.input == run.cell]))
        for run in result.inputs
    ]
    return replace(
        result,
        outcome=outcome,
        inputs=inputs,
        values=compared.values,
        warnings=[*result.warnings, *compared.warnings],
        is_waivable=not compared.unmatched and (result.is_waivable or not own.reason),
    )


def _judged(own: Outcome, values: list[Comparison]) -> Outcome:
    drifts = [value for value in values if value.state == "drift"]
    unreferenced = [value for value in values if value.state == "no-reference"]
    if drifts and own.status != "failed":
        return Outcome("drift", _summary(drifts, "have drifted"))
    if unreferenced and not own.reason:
        return Outcome("no-reference", _summary(unreferenced, "have no reference"))
    return own


def _summary(values: list[Comparison], what: str) -> str:
    first = f"{values[0].label}: {values[0].detail}"
    return first if len(values) == 1 else f"{len(values)} values {what}, first {first}"
