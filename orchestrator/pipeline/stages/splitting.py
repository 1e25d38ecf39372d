"""--part: finds this run's share of the selection, and records what `merge` must know of the whole."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator import __version__
from orchestrator.environments.sources.selection import select_files
from orchestrator.errors import CellError, Interrupted, SpecError
from orchestrator.pipeline.history.durations import Durations
from orchestrator.pipeline.setup import Setup
from orchestrator.pipeline.stages.linking import link_cells, needed_tasks
from orchestrator.pipeline.stages.locking import HostCheck, LockedMatrix, expand, lock_cells, take_sample
from orchestrator.resolve.archives import is_sdist_file
from orchestrator.resolve.locker import TargetOf
from orchestrator.resolve.project_choice import is_off
from orchestrator.resolve.requirements import split_extras
from orchestrator.results.parts import Part, SelectedCell
from orchestrator.spec.cell import Cell
from orchestrator.spec.checks import mapping_at
from orchestrator.spec.fields import as_list
from orchestrator.spec.links import Links
from orchestrator.spec.parts import deal, on_its_platform, parse_part, platform_of
from orchestrator.spec.references import Scope, references_in
from orchestrator.spec.settings import Settings
from orchestrator.support.files import digest_of
from orchestrator.support.operation import is_stopping
from orchestrator.support.text import counted, without_logins


class Splitter:
    """Takes the place of `lock_cells` and `take_sample` in a part, and has their arguments."""

    def __init__(self, setup: Setup, target_of: TargetOf, check: HostCheck, offered: Mapping[str, str]) -> None:
        self._setup, self._target_of, self._check, self._offered = setup, target_of, check, offered
        self._cells = expand(setup, offered)
        if setup.request.keeps_to_platform:
            self._cells = list(map(on_its_platform, self._cells))
        self._platform = f"{offered['os']}-{offered['arch']}" if setup.request.keeps_to_platform else None
        self._elsewhere = {cell.id for cell in self._cells if self._platform not in (None, platform_of(cell))}

    def take(self, text: str) -> tuple[LockedMatrix, Part]:
        """Locks the cells of the part K/N."""
        setup = self._setup
        number, count = parse_part(text)
        if unused := list(setup.spec.unused_axes(self._cells)):
            raise SpecError(unused)
        candidates = setup.selection.candidates(setup.spec, self._cells)
        foreign = {cell for cell in candidates if cell.id in self._elsewhere}
        chosen, left_out = self._settle_selection([cell for cell in candidates if cell not in foreign])

        # The durations that were measured on this machine would give each machine another split.
        timed = Durations.read(setup.spec.durations_path).tasks
        links = Links(setup.spec, self._cells)
        tasks = needed_tasks(setup, links, [*chosen, *foreign])
        here = {name: suites for name, suites in tasks.items() if name not in self._elsewhere}
        groups = [[links.cells[name] for name in group] for group in links.groups(here)]
        numbers = deal(groups, count, {cell: sum(suites.values()) for cell, suites in timed.items()})
        by_id = {**links.cells, **{cell.id: cell for cell in chosen}}
        whole = [self._describe(by_id[name], suites, numbers.get(name)) for name, suites in tasks.items()]
        is_of_a_selection = bool(setup.selection or setup.request.pytest_args)
        part = Part(number, count, self._platform, whole, _inputs(setup, candidates), is_of_a_selection)

        own = [cell for cell, dealt_to in numbers.items() if dealt_to == number]
        setup.progress.say(f"Part {part} has {len(own)} of {counted(len(whole), 'cell')}.")
        return replace(self.lock_part(own), left_out=[name for name in left_out if name not in tasks]), part

    def lock_part(self, ids: Collection[str]) -> LockedMatrix:
        """Locks a part's cells. Those that are there only because others need them get only the needed suites."""
        setup = self._setup
        wanted = [
            cell.id for cell in self._cells if cell.id in ids and setup.selection.takes(setup.spec, cell) is not False
        ]
        lock = partial(lock_cells, target_of=self._target_of, check=self._check, platform=self._offered)
        return link_cells(setup, self.lock(wanted), lock, self._elsewhere)

    def lock(self, ids: Collection[str], check: HostCheck | None = None) -> LockedMatrix:
        """Locks these of the selection's cells, and no others."""
        if not ids:
            return LockedMatrix(self._cells, [])
        setup = replace(self._setup, selection=replace(self._setup.selection, ids=list(ids)))
        return lock_cells(setup, self._target_of, check or self._check, self._offered)

    def _settle_selection(self, candidates: Sequence[Cell]) -> tuple[list[Cell], list[str]]:
        """Returns the selected cells, and the ids of those that a sample left out.

        Every part resolves all cells if the selection depends on their versions, or on which of them are feasible.
        """
        spec, selection = self._setup.spec, self._setup.selection
        if not selection.sample and all(selection.takes(spec, cell) for cell in candidates):
            return list(candidates), []
        matrix = self.lock([cell.id for cell in candidates], self._check_platform_only)
        if is_stopping():
            raise Interrupted("Interrupted before the cells were dealt out to the parts.")
        left_out = [
            cell for group in self._groups_to_sample(matrix) for cell in take_sample(self._setup, group).left_out
        ]
        return [planned.cell for planned in matrix.selected if planned.cell.id not in left_out], left_out

    def _check_platform_only(self, settings: Settings) -> list[str]:
        """A machine with a GPU must choose the same sample as one without."""
        try:
            return self._check(settings)
        except CellError as error:
            if error.reason == "no-platform":
                raise
        return []

    def _groups_to_sample(self, matrix: LockedMatrix) -> list[LockedMatrix]:
        """Each accelerator is sampled on its own, so that no cell stands in for others and then finds no device.

        The gate's profile is the exception, since `qualify` asks for one sample of all cells.
        """
        profile = self._setup.selection.profile_name
        if profile and profile == self._setup.spec.run_keys.gate.profile:
            return [matrix]
        return [
            replace(matrix, selected=[planned for planned in matrix.selected if planned.cell.accelerator == name])
            for name in dict.fromkeys(planned.cell.accelerator for planned in matrix.selected)
        ]

    def _describe(self, cell: Cell, needed: Sequence[str], number: int | None) -> SelectedCell:
        setup, settings = self._setup, self._setup.spec.settle(cell)
        suites = [suite for suite in setup.spec.suites_of(cell) if suite in needed]
        platform = platform_of(cell) if setup.request.keeps_to_platform else None
        project = without_logins(settings.rule_project) or settings.root.project
        return SelectedCell(cell.id, cell.axes, settings.keys.optional, suites, project, platform, number)


def _inputs(setup: Setup, candidates: Sequence[Cell]) -> dict[str, str]:
    """Returns digests of what all parts must share. None depends on the machine, or on which cells a part has."""
    request, spec, selection, lock = setup.request, setup.spec, setup.selection, setup.locker.file
    suites = [sorted(set(names)) for names in (selection.suites, selection.profile.suites)]
    values = {
        "the spec": spec.document.data,
        "the values of --var": dict(spec.variables),
        "what is under test": _kind_of_project(request.project),
        "the selection": [[cell.id for cell in candidates], suites, selection.sample],
        "the arguments after --": list(request.pytest_args),
        "the test that they ran": request.single_test,
        "the lock file": lock and list(lock.lines()),
        "--upgrade": request.resolves_afresh,
        **({"--run": list(setup.locker.recorded.lines())} if request.locks_of_run else {}),
        "--this-platform": request.keeps_to_platform,
        "the project's files": _digest_of_files(setup),
        "the version of mlmatrix": __version__,
    }
    return {name: digest_of(value)[:16] for name, value in values.items()}


def _kind_of_project(typed: str | None) -> tuple[bool, bool, list[str]] | None:
    """Returns what --project asks for, apart from its path. Each machine may have the release's files elsewhere."""
    if typed is None:
        return None
    name, extras = split_extras(typed)
    return is_off(name), is_sdist_file(Path(name)), sorted(extras)


def _digest_of_files(setup: Setup) -> str:
    """Returns a digest of the tests' files. Patterns under `files` that depend on the cell do not count."""
    spec, keys = setup.spec, mapping_at(setup.spec.document.data, "files")

    def patterns(key: str) -> list[str]:
        typed = [text for text in as_list(keys.get(key)) if text]
        common = [text for text in typed if all(name.startswith("vars.") for name in references_in(text))]
        return [Scope(spec.variables).fill_text(text) for text in common]

    own = [spec.folder / name for name in (spec.path.name, spec.lock_path.name, spec.durations_path.name)]
    without = {*own, setup.infrastructure.cache.root}
    return select_files(spec.folder, without, patterns("include"), patterns("exclude")).digest
