"""Finds the lowest release of each of the project's dependencies with which the suites pass."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.backends.base import Backend
from orchestrator.errors import UsageError
from orchestrator.pipeline.commands.trials import with_value
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.history.folder import History
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.results import Bound, BoundsResult
from orchestrator.pipeline.searching.descent import Descent
from orchestrator.pipeline.searching.laboratory import Budget, Laboratory
from orchestrator.pipeline.searching.probing import CellTrials
from orchestrator.pipeline.setup import Setup, open_backend, open_setup, using_cache
from orchestrator.pipeline.stages.locking import PlannedCell, lock_cells
from orchestrator.pipeline.stages.recording import new_run_id
from orchestrator.resolve.dist import is_source_folder
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.lockfile import LockFile, entry_name
from orchestrator.resolve.projects import lower_bound
from orchestrator.spec.expand import Block
from orchestrator.spec.load import Spec
from orchestrator.spec.pythons import version_of
from orchestrator.support.text import counted, first_few, suggestion


def bounds(request: Request, progress: Progress, *, packages: Sequence[str]) -> BoundsResult:
    with open_setup(request, progress) as setup, open_backend(setup) as backend, using_cache(setup):
        backend.refuse_unused_settings()
        chosen = _oldest_cell(_with_own_project(setup, _lock(setup, backend)))
        assert chosen.locked is not None
        declared = _declared(chosen.locked, packages)
        spec = _with_free_axes(setup.spec, chosen.locked, list(declared))
        one_cell = replace(request, axis_conditions=(), cell_ids=(), profile=None, suites=chosen.record.suites)
        with open_setup(one_cell, progress, spec) as own, using_cache(own):
            trials = _trials(own, backend, chosen)
            floors = {name: lower_bound(line.specifier) for name, line in declared.items()}
            descent = Descent(trials, floors, {name: line.specifier for name, line in declared.items()})
            lowest = descent.lowest()
            if skipped := descent.skipped():
                progress.warn(f"the lowest releases skip {counted(len(skipped), 'test')}: {first_few(skipped)}.")
    found = [_bound(line, floors[name], lowest[name], descent.failing.get(name)) for name, line in declared.items()]
    return BoundsResult(found, chosen.cell.python, trials.laboratory.count, descent.proof().path)


def _lock(setup: Setup, backend: Backend) -> Sequence[PlannedCell]:
    executor, builder = backend.executor, backend.environment_builder(setup.contents)
    return lock_cells(setup, builder.target_of, executor.check, executor.offered()).selected


def _with_own_project(setup: Setup, cells: Sequence[PlannedCell]) -> list[PlannedCell]:
    """Returns the cells that have the project under test, or else those to which a rule gives a folder."""
    choices = [(cell, setup.locker.requests.chooser.of(setup.spec.settle(cell.cell))) for cell in cells]
    own = [cell for cell, choice in choices if not choice.is_other]
    if chosen := own or [cell for cell, choice in choices if choice.path and is_source_folder(choice.path)]:
        return chosen
    raise UsageError(
        "a rule gives each selected cell a built package or no project, so there are no bounds to change. "
        "Select a cell that has the project under test."
    )


def _oldest_cell(cells: Sequence[PlannedCell]) -> PlannedCell:
    """Returns a cell of the oldest Python: a required one on the CPU, if there is one."""

    def python_of(cell: PlannedCell) -> Version:
        return Version(version_of(cell.cell.python))

    feasible = [
        cell
        for cell in cells
        if not cell.record.outcome or cell.record.outcome.reason not in ("no-solution", "no-platform")
    ]
    feasible = [cell for cell in feasible if cell.can_run or not cell.record.optional]
    oldest = [cell for cell in feasible if python_of(cell) == min(map(python_of, feasible))]
    if runnable := [cell for cell in oldest if cell.can_run and cell.record.suites]:
        return min(runnable, key=lambda cell: (cell.record.optional, cell.cell.accelerator != "cpu"))
    record = (oldest or cells)[0].record
    reason = f"{record.outcome}: {record.outcome.detail}" if record.outcome else "no suite matches it."
    raise UsageError(f"{record.id} cannot run: {reason} Select another Python with --only python=VERSION.")


def _declared(locked: Locked, wanted: Sequence[str]) -> dict[str, Requirement]:
    """Returns the project's dependencies that this cell installs from an index, with those of its extras."""
    request = locked.request
    if not request.project:
        raise UsageError("there is no project whose dependencies could be searched. Name it with `project`.")
    extras = ["", *request.project_extras]
    from_index = {package.name for package in locked.lock.packages if not package.url}
    declared: dict[str, Requirement] = {}
    for line in map(Requirement, request.locals[0].metadata.requires):
        name = _installed_name(canonicalize_name(line.name), locked)
        applies = not line.marker or any(
            line.marker.evaluate({**request.target.markers, "extra": extra}) for extra in extras
        )
        if applies and name in from_index:
            first = declared.setdefault(name, line)
            first.specifier = SpecifierSet(",".join({*map(str, (*first.specifier, *line.specifier))}))
    names = [_installed_name(canonicalize_name(name), locked) for name in wanted]
    for name in (name for name in names if name not in declared):
        raise UsageError(
            f"--package {name}: {request.project} has no such dependency here.{suggestion(name, declared)}"
        )
    if not declared:
        raise UsageError(f"{request.project} has no dependency from an index in {locked.cell.id}, so it has no bounds.")
    return {name: line for name, line in declared.items() if name in names or not names}


def _installed_name(name: str, locked: Locked) -> str:
    return next((axis.distribution for axis in locked.settings.frameworks if axis.name == name), name)


def _with_free_axes(spec: Spec, locked: Locked, names: Sequence[str]) -> Spec:
    """Returns the spec with this one cell, in which an axis leaves the choice of these packages' releases open."""
    axes = dict(locked.cell.axes)
    for axis in locked.settings.frameworks:
        if axis.distribution in names or axis.url:  # the cell's axes lack a URL's login
            axes = with_value(axes, axis.axis.rpartition(".")[2], axis.url or "latest")
    document = replace(spec.document, data={**spec.document.data, "profiles": None, "gate": None}, problems=[])
    return replace(spec, document=document, blocks=[Block(("matrix",), include=[(("matrix",), axes)])])


def _trials(setup: Setup, backend: Backend, like: PlannedCell) -> CellTrials:
    """Starts from the packages of the chosen cell."""
    (cell,) = setup.spec.cells(setup.locker.values_of, lambda _: None, backend.executor.offered())
    locks = filter(None, [like.locked, *like.suite_locks.values()])
    setup.locker.start_from(
        LockFile([replace(locked.entry, cells=(entry_name(cell.id, locked.suite),)) for locked in locks])
    )
    planned = _oldest_cell(_lock(setup, backend))
    folder = History(setup.request.spec_file).new_folder(f"{new_run_id()}-bounds").path
    laboratory = Laboratory(setup, backend.name, folder, Budget(), None)
    return CellTrials(setup, laboratory, planned, backend.environment_builder(setup.contents).target_of)


def _bound(line: Requirement, floor: Version | None, lowest: Version, failing: Version | None) -> Bound:
    is_untrue = floor is not None and failing is not None and line.specifier.contains(failing, prereleases=True)
    others = [clause for clause in line.specifier if clause.operator in ("<", "<=", "!=")]
    upper = [_upper_bound(clause.version) for clause in line.specifier if clause.operator == "~="]
    text = ",".join([f">={lowest}", *sorted(map(str, SpecifierSet(",".join([*map(str, others), *upper]))))])
    extras = f"[{','.join(sorted(line.extras))}]" if line.extras else ""
    written = f"{line.name}{extras}{text}" + (f"; {line.marker}" if line.marker else "")
    declared, fails_with = (None if version is None else str(version) for version in (floor, failing))
    return Bound(line.name, declared, str(lowest), not is_untrue, fails_with, written)


def _upper_bound(compatible: str) -> str:
    *rest, last = Version(compatible).release[:-1]
    return "<" + ".".join(map(str, [*rest, last + 1]))
