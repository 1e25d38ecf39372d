"""Brings along the references and the producers that the selected cells need, and records each cell's links."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from orchestrator.errors import UsageError
from orchestrator.pipeline.setup import Setup
from orchestrator.pipeline.stages.locking import HostCheck, LockedMatrix, PlannedCell, lock_cells, take_sample
from orchestrator.resolve.locker import TargetOf
from orchestrator.results.comparisons import rules_from
from orchestrator.results.model import Inputs
from orchestrator.spec.cell import Cell
from orchestrator.spec.links import Links, Tasks
from orchestrator.spec.selection import Selection
from orchestrator.support.text import counted, first_few


def lock_selection(setup: Setup, target_of: TargetOf, check: HostCheck, platform: Mapping[str, str]) -> LockedMatrix:
    """Locks what a run has: the selection or its sample, with all that those need."""
    lock = partial(lock_cells, target_of=target_of, check=check, platform=platform)
    return link_cells(setup, take_sample(setup, lock(setup)), lock)


def needed_tasks(setup: Setup, links: Links, cells: Sequence[Cell]) -> Tasks:
    """Returns the selected suites of these cells, and all that those need. It takes no lock, so parts agree on it."""
    spec, selection = setup.spec, setup.selection

    def selected(cell: Cell) -> list[str]:
        return [suite for suite in spec.suites_of(cell) if selection.runs(cell, suite)]

    tasks = {cell.id: selected(links.cells[cell.id]) for cell in cells}
    return links.with_needed(tasks, lambda cell: selected(cell) if selection.takes(spec, cell) else ())


def link_cells(
    setup: Setup, matrix: LockedMatrix, lock: Callable[[Setup], LockedMatrix], elsewhere: Collection[str] = ()
) -> LockedMatrix:
    """`lock` locks another selection. The cells that are `elsewhere` belong to the parts of another platform."""
    links = Links(setup.spec, matrix.cells)
    if not links:
        return matrix
    planned = {cell.record.id: cell for cell in matrix.selected}
    tasks = needed_tasks(setup, links, [cell.cell for cell in matrix.selected])
    tasks = {cell: suites for cell, suites in tasks.items() if cell not in elsewhere}
    brought = {
        name: suites
        for name, suites in tasks.items()
        if name not in planned or not all(setup.selection.runs(planned[name].cell, suite) for suite in suites)
    }
    if brought:
        if new := [name for name in brought if name not in planned]:
            setup.progress.say(f"Adding {counted(len(new), 'cell')} that the selection needs: {first_few(new)}")
        more = lock(replace(setup, selection=Selection(tasks=brought))).selected
        planned.update({cell.record.id: cell for cell in more})
    cells = [planned[name] for name in tasks]
    whole = _whole_rules(setup, links, tasks)
    for cell in cells:
        cell.record.rules = rules_from(links.references(cell.cell), whole)
        _record_inputs(links, cell, planned)
    _note_producers(setup, cells)
    return replace(matrix, selected=cells, left_out=[name for name in matrix.left_out if name not in tasks])


def _whole_rules(setup: Setup, links: Links, tasks: Tasks) -> set[int]:
    """Returns the rules of which a selection leaves nothing out. No other run could give them a value."""
    request = setup.request
    if request.pytest_args or request.single_test:
        return set()
    settled = {*request.impossible_tasks, *((cell, suite) for cell, suites in tasks.items() for suite in suites)}
    return {number for number, covered in links.tasks_by_rule().items() if covered <= settled}


def _record_inputs(links: Links, cell: PlannedCell, planned: dict[str, PlannedCell]) -> None:
    record = cell.record
    for suite in (suite for suite in record.suites if suite in links.needs):
        needs, producers = links.needs[suite], links.producers(record.id, suite)
        if absent := [name for name in producers if name not in planned]:
            raise UsageError(
                f"--this-platform: suite {suite} in {record.id} needs the artifacts of {absent[0]}, and those cannot "
                f"travel between platforms' parts. Take os and arch out of suites.{suite}.needs.across, or leave out "
                "that suite."
            )
        cells = {name: axes for name, axes in producers.items() if _could_produce(planned[name], needs.suite)}
        if impossible := [name for name in producers if name not in cells and planned[name].record.outcome]:
            record.warnings.append(f"suite {suite} has loaded nothing from the infeasible {first_few(impossible)}")
        record.inputs[suite] = Inputs(needs.suite, bool(needs.across), cells)


def _could_produce(cell: PlannedCell, suite: str) -> bool:
    """A cell that no user could install has saved nothing. Any other that does not pass keeps its consumers waiting."""
    outcome = cell.record.outcome
    return outcome.status != "infeasible" if outcome else suite in cell.record.suites


def _note_producers(setup: Setup, cells: Sequence[PlannedCell]) -> None:
    """Goes by the suites' names, so that a cell and its reference always run the same tests."""
    producers = {inputs.suite for cell in cells for inputs in cell.record.inputs.values()}
    selected = {suite for cell in cells for suite in cell.record.suites if setup.selection.runs(cell.cell, suite)}
    for cell in cells:
        cell.producing, cell.only_producing = producers, producers - selected
