"""What `upgrade` does with the cells that `compare` or `needs` has linked.

A trial changes one cell, so it cannot tell which side of a link is at fault. Where a linked cell does not pass, its
whole group runs once with the old packages, which shows whether anything is new.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from orchestrator.pipeline.searching.failures import Observation
from orchestrator.pipeline.searching.findings import Findings, OtherFailure
from orchestrator.pipeline.stages.locking import LockedMatrix
from orchestrator.results.model import CellResult, Outcome, TaskResult
from orchestrator.spec.links import Links
from orchestrator.spec.load import Spec

Observations = Mapping[str, Observation]  # by cell

_FROM_VALUES = ("drift", "no-reference", "no-values")
_MAY_BE_ELSEWHERE = "this may come from another cell's packages, so no culprit was looked for"


class _Fault(NamedTuple):
    suite: str
    name: str
    is_across: bool  # whether another cell has a part in it
    rule: int | None = None  # of `compare`, for a value


def _faults(observation: Observation) -> dict[_Fault, str]:
    """Returns all that keeps a cell from passing, each with its error."""
    cell, faults = observation.cell, {}
    for task in (task for task in observation.tasks.values() if task.outcome.reason):
        bad = [case for case in observation.folder.cases(cell.record.id, task.suite) if case.is_bad]
        fail_alone = {case.id for case in bad if case.input in ("", cell.record.id)}
        faults.update({_Fault(task.suite, case.label, case.id not in fail_alone): case.message for case in bad})
        for value in (value for value in task.values if value.stands_in_the_way):
            name = f"{value.name} of {value.label} ({value.state})"
            faults[_Fault(task.suite, name, is_across=True, rule=value.rule)] = value.detail
        for source, outcome in [(run.cell, run.outcome) for run in task.inputs] or [("", task.outcome)]:
            if outcome.reason not in (None, "drift", "no-reference") and not (outcome.reason == "tests" and bad):
                is_across = source not in ("", cell.record.id) or outcome.reason in ("no-values", "no-input")
                name = f"suite {task.suite}{f' from {source}' if source else ''}: {outcome}"
                faults[_Fault(task.suite, name, is_across)] = outcome.detail
    return faults


class LinkedCells:
    def __init__(self, spec: Spec, matrix: LockedMatrix) -> None:
        groups = Links(spec, matrix.cells).groups({cell.id: spec.suites_of(cell) for cell in matrix.cells})
        self._group_of = {cell: group for group in groups if len(group) > 1 for cell in group}
        self._new: dict[str, dict[_Fault, str]] = {}  # by cell: what the old packages do not have
        self._known: dict[str, dict[_Fault, str]] = {}

    def around(self, cells: Collection[str]) -> set[str]:
        """Returns these cells, and all whose results may change with their packages."""
        return {other for cell in cells for other in self._group_of.get(cell, [cell])}

    def compare_sides(self, observed: Observations, run_old_side: Callable[[Collection[str]], Observations]) -> None:
        linked = {
            cell: _faults(observation) if observation.cell.outcome.status != "infeasible" else {}
            for cell, observation in observed.items()
            if cell in self._group_of
        }
        failing = [cell for cell in linked if observed[cell].cell.outcome.status == "failed"]
        old = run_old_side(self.around(failing) & observed.keys()) if failing else {}
        for cell, faults in linked.items():
            before = _faults(old[cell]) if cell in old else {}
            self._new[cell] = {fault: error for fault, error in faults.items() if fault not in before}
            self._known[cell] = {fault: error for fault, error in faults.items() if fault in before}

    def to_search(self, observation: Observation, findings: Findings, *, has_moved: bool) -> Observation | None:
        """Notes the failures that no trial can explain. Returns the cell without them, or None if that settles it."""
        cell = observation.cell
        name = cell.record.id
        if name not in self._group_of or not cell.tasks:
            return observation
        new, known = self._new[name], self._known[name]
        if cell.outcome.status == "failed" and any(fault.is_across or not has_moved for fault in new):
            findings.unexplained.append(_finding(name, new, _MAY_BE_ELSEWHERE))
            return None
        if new and cell.outcome.status != "failed":
            return observation  # which has no verdict
        if settled := {fault: error for fault, error in known.items() if fault.rule is not None or not has_moved}:
            findings.already_failing.append(_finding(name, settled, "the old packages have this too"))
        if not has_moved:
            return None
        return Observation(observation.folder, CellResult(cell.record, list(map(_without_values, cell.tasks))))

    def may_be_stored(self, cell: str) -> bool:
        """Linked cells move together or not at all, since no other mix of their locks has been seen to work."""
        return all(self._new.get(other) == {} for other in self._group_of.get(cell, []))


def _finding(cell: str, faults: dict[_Fault, str], reason: str) -> OtherFailure:
    names = list(dict.fromkeys(fault.name for fault in faults))
    return OtherFailure([cell], names, reason, next(iter(faults.values())))


def _without_values(task: TaskResult) -> TaskResult:
    """Trials compare nothing, so the search goes by the tests alone."""
    if task.outcome.reason not in _FROM_VALUES:
        return task
    return replace(task, outcome=Outcome())
