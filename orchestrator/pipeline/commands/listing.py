"""Lists the selected cells. The resolver is imported only where the answer depends on it, since that is slow."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.specs import read_selection, read_spec
from orchestrator.spec.cell import Cell
from orchestrator.spec.links import Links
from orchestrator.spec.load import Spec
from orchestrator.spec.sample import left_out_note, sample
from orchestrator.spec.selection import Selection

if TYPE_CHECKING:
    from orchestrator.resolve.locker import Locker


@dataclass(frozen=True)
class ListedCell:
    id: str
    axes: Mapping[str, Any]


@dataclass(frozen=True)
class ListResult:
    cells: Sequence[ListedCell]


def list_cells(request: Request, progress: Progress) -> ListResult:
    spec = read_spec(request, allows_todo=True)
    selection = read_selection(request, spec)
    with ExitStack() as stack:

        @cache
        def locker() -> "Locker":
            from orchestrator.pipeline.setup import open_setup

            return stack.enter_context(open_setup(request, progress, spec)).locker

        cells = spec.cells(lambda series: locker().values_of(series), progress.warn, {})
        for problem in (*spec.todo, *spec.unused_axes(cells)):
            progress.warn(problem)
        Links(spec, cells)  # refuses those that are not clear
        candidates = selection.candidates(spec, cells)
        chosen = [cell for cell in candidates if _is_selected(spec, selection, cell, locker, progress)]
        if selection.sample:
            feasible = [cell for cell in chosen if not locker().is_recorded_infeasible(cell)]
            chosen = _sampled(spec, selection, selection.sample, feasible, progress)
    if not chosen:
        raise selection.empty(spec, cells)
    return ListResult([ListedCell(cell.id, cell.axes) for cell in chosen])


def _is_selected(
    spec: Spec, selection: Selection, cell: Cell, locker: "Callable[[], Locker]", progress: Progress
) -> bool:
    answer = selection.takes(spec, cell)
    if answer is None:
        answer = selection.takes(spec, cell.pinned(locker().recorded_versions(cell)))
    if answer is None:
        progress.warn(
            f"{cell.id} is left out, but `run` may select it once its version is resolved. "
            "`mlmatrix lock` settles that."
        )
    return bool(answer)


def _sampled(spec: Spec, selection: Selection, method: str, cells: Sequence[Cell], progress: Progress) -> list[Cell]:
    suites = {cell: [name for name in spec.suites_of(cell) if selection.runs(cell, name)] for cell in cells}
    kept = sample(suites, method)
    progress.say(left_out_note(method, [cell.id for cell in cells if cell not in kept]))
    return [cell for cell in cells if cell in kept]
