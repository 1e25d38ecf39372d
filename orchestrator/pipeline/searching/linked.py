"""What `upgrade` does with the cells that `compare` or `needs` has linked.

A trial changes one cell, so it cannot tell which side of a link is at fault.
"""

from collections.abc import Collection, Mapping

from orchestrator.pipeline.searching.failures import Observation
from orchestrator.pipeline.searching.findings import OtherFailure
from orchestrator.pipeline.stages.locking import LockedMatrix
from orchestrator.spec.links import Links
from orchestrator.spec.load import Spec


class LinkedCells:
    def __init__(self, spec: Spec, matrix: LockedMatrix) -> None:
        groups = Links(spec, matrix.cells).groups({cell.id: spec.suites_of(cell) for cell in matrix.cells})
        self._group_of = {cell: group for group in groups if len(group) > 1 for cell in group}

    def around(self, cells: Collection[str]) -> set[str]:
        """Returns these cells, and all whose results may change with their packages."""
        return {other for cell in cells for other in self._group_of.get(cell, [cell])}

    def may_be_stored(self, cell: str, observed: Mapping[str, Observation]) -> bool:
        """Linked cells move together or not at all, since no other mix of their locks has been seen to pass."""
        results = [observed.get(other) for other in self._group_of.get(cell, [])]
        return all(result and result.cell.outcome.status in ("passed", "infeasible") for result in results)


def failure_across_cells(observation: Observation, *, has_moved: bool) -> OtherFailure | None:
    """Returns the failure of a cell if the packages of another may be its cause."""
    cell = observation.cell
    for task in (task for task in cell.tasks if task.outcome.status == "failed"):
        has_failed_link = task.outcome.reason in ("drift", "no-values") or any(
            run.outcome.status == "failed" and run.cell != cell.record.id for run in task.inputs
        )
        if has_failed_link or not has_moved:
            what = f"suite {task.suite} {task.outcome}, which may come from another cell, so no culprit was looked for"
            return OtherFailure([cell.record.id], [], what, task.outcome.detail)
    return None
