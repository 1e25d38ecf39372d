"""mlmatrix list"""

import json
import sys
from functools import cache
from typing import TYPE_CHECKING

from orchestrator.cli.options import Options
from orchestrator.spec.axes import as_text
from orchestrator.spec.cell import Cell
from orchestrator.spec.load import load_spec
from orchestrator.spec.sample import left_out_note, sample
from orchestrator.spec.selection import Selection
from orchestrator.support.text import printable

if TYPE_CHECKING:
    from orchestrator.resolve.locker import Locker


def _warn(text: str) -> None:
    print(printable(f"warning: {text}"), file=sys.stderr)


def list_cells(options: Options, *, as_json: bool) -> None:
    spec = load_spec(options.file, options.variables)
    selection = Selection.parse(options.only or [], options.cell or []).within(spec, options.profile, options.sample)

    @cache
    def locker() -> "Locker":
        from orchestrator.cli.workspace import Workspace

        return Workspace(options, spec).locker

    def is_selected(cell: Cell) -> bool:
        answer = selection.takes(spec, cell)
        if answer is None:
            answer = selection.takes(spec, cell.pinned(locker().recorded_versions(cell)))
        if answer is None:
            _warn(
                f"{cell.id} is left out, but `run` may select it once its version is resolved. "
                "`mlmatrix lock` settles that."
            )
        return bool(answer)

    cells = spec.cells(lambda series: locker().values_of(series), _warn, {})
    for problem in spec.unused_axes(cells):
        _warn(problem)
    chosen = list(filter(is_selected, selection.candidates(spec, cells)))
    if selection.sample:
        feasible = (cell for cell in chosen if not locker().is_recorded_infeasible(cell))
        suites = {cell: [name for name in spec.suites_of(cell) if selection.runs(cell, name)] for cell in feasible}
        kept = sample(suites, selection.sample)
        print(left_out_note(selection.sample, [cell.id for cell in suites if cell not in kept]), file=sys.stderr)
        chosen = [cell for cell in chosen if cell in kept]
    if not chosen:
        raise selection.empty(spec, cells)
    if as_json:
        print("[\n" + ",\n".join(json.dumps({"id": cell.id, "axes": cell.axes}) for cell in chosen) + "\n]")
        return
    width = max(len(cell.id) for cell in chosen)
    values = (" ".join(f"{axis}={as_text(value)}" for axis, value in cell.axes.items()) for cell in chosen)
    lines = (f"{cell.id:{width}}  {printable(text)}" for cell, text in zip(chosen, values, strict=True))
    print("\n".join(line.replace("\n", " ") for line in lines))
