"""Runs the cells whose packages would change, and finds the releases behind what newly fails."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from orchestrator.backends.base import Backend
from orchestrator.errors import Interrupted, UsageError
from orchestrator.pipeline.commands.run import run_stages, select_and_lock
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.history.folder import History
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.results import UpgradeResult
from orchestrator.pipeline.searching.combining import combine
from orchestrator.pipeline.searching.culprits import describe
from orchestrator.pipeline.searching.earlier import EarlierPass, recent_runs
from orchestrator.pipeline.searching.failures import Observation
from orchestrator.pipeline.searching.findings import Findings, OtherFailure
from orchestrator.pipeline.searching.folder import SearchFolder
from orchestrator.pipeline.searching.inquiry import Inquiry, Knowledge
from orchestrator.pipeline.searching.laboratory import Budget, Laboratory
from orchestrator.pipeline.searching.linked import LinkedCells
from orchestrator.pipeline.searching.probing import CellTrials
from orchestrator.pipeline.searching.storing import lock_with, passing_entries
from orchestrator.pipeline.setup import Setup, open_backend, open_setup, using_cache
from orchestrator.pipeline.stages.locking import LockedMatrix, PlannedCell
from orchestrator.pipeline.stages.recording import new_run_id
from orchestrator.report.write import write_reports
from orchestrator.resolve.lockfile import LockEntry, LockFile, merged
from orchestrator.results.folder import RunFolder
from orchestrator.spec.parts import parse_part
from orchestrator.support.operation import ThreadPool, check_stop, current_operation, is_stopping

REPEATS = 6  # a test that fails at random fits both sides so often at most once in 4,096 times
_MOST_CELLS_AT_ONCE = 8


@dataclass(frozen=True)
class UpgradeOptions:
    write: bool = False
    out: Path | None = None
    against: Path | None = None
    resume: bool = False
    budget: Budget = Budget()  # noqa: RUF009
    repeats: int = REPEATS
    jobs: int | None = None


def upgrade(request: Request, progress: Progress, options: UpgradeOptions) -> UpgradeResult:
    history = History(request.spec_file)
    given = RunFolder(options.out) if options.out else history.latest() if options.resume else None
    folder = SearchFolder(given or history.new_folder(new_run_id()))
    request = replace(request, resolves_afresh=True)
    if options.resume and folder.has_search:
        request, against, write = folder.resumed(request, options.against)
        options = replace(options, against=against, write=write or options.write)
    elif options.resume:
        progress.warn("there is no search to resume, so a new one starts.")
        folder, options = (
            SearchFolder(given if options.out and given else history.new_folder(new_run_id())),
            replace(options, resume=False),
        )
    _check_flags(request, options, folder)
    with open_setup(request, progress) as setup:
        old = folder.locks("old") if options.resume else _old_side(setup, options.against)
        earlier = [RunFolder(options.against)] if options.against else recent_runs(history, folder.run)
        with open_backend(setup) as backend, folder.run.held(), using_cache(setup):
            backend.refuse_unused_settings()
            return _Upgrade(setup, backend, folder, options, old, earlier).carry_out()


def _check_flags(request: Request, options: UpgradeOptions, folder: SearchFolder) -> None:
    if options.against and options.against.resolve() == folder.run.path.resolve():
        raise UsageError("--out would replace the run that --against names. Choose another --out.")
    if request.part is not None:
        parse_part(request.part)
    elif request.keeps_to_platform:
        raise UsageError("--this-platform is for a part. Give --part too, as in --part 1/1, or select with --only.")


def _old_side(setup: Setup, against: Path | None) -> LockFile:
    if against:
        RunFolder(against).plan()  # refuses a folder without a run
        return RunFolder(against).locks()
    if setup.locker.file is None:
        raise UsageError(
            f"{setup.spec.lock_path} does not exist, so there is nothing to upgrade from. Run `mlmatrix lock` while "
            "the tests pass, or name a run that passed with --against."
        )
    return setup.locker.file


class _Upgrade:
    def __init__(
        self,
        setup: Setup,
        backend: Backend,
        folder: SearchFolder,
        options: UpgradeOptions,
        old: LockFile,
        earlier: Sequence[RunFolder],
    ) -> None:
        self.setup, self.backend, self.folder, self.options = setup, backend, folder, options
        self.old, self.earlier = old, earlier
        self.target_of = backend.environment_builder(setup.contents).target_of
        self.laboratory = Laboratory(setup, backend.name, folder.path, options.budget, options.jobs)
        self.inquiries: list[Inquiry] = []

    def carry_out(self) -> UpgradeResult:
        matrix = self._resolve_new_side()
        differing = [cell for cell in matrix.selected if self._differs(cell)]
        same = [cell for cell in matrix.selected if not self._differs(cell)]
        linked = LinkedCells(self.setup.spec, matrix)
        reached = linked.around([cell.record.id for cell in differing])
        to_run = [cell for cell in matrix.selected if cell.record.id in reached]
        observed = self._run_new_side(matrix, to_run) if differing else {}
        if not differing:
            self.folder.run.clear()
        unjudged = Findings()
        if same and not differing and not any(cell.can_run for cell in same):
            unjudged.unjudged.append(OtherFailure([cell.record.id for cell in same], [], "every cell is infeasible"))
        knowledge = Knowledge()
        linked.compare_sides(observed, partial(self._run_old_side, matrix))
        for cell in (cell for cell in to_run if cell.can_run or self._differs(cell)):
            has_moved = self._differs(cell)
            if not (observation := linked.to_search(observed[cell.record.id], unjudged, has_moved=has_moved)):
                continue
            if is_stopping() or not (has_moved and cell.can_run and observation.has_verdict):
                _note_without_search(unjudged, observation)
            else:
                self.inquiries.append(self._inquiry(cell, observation, knowledge))
        with suppress(Interrupted):
            self._conduct(observed)
        findings = combine([*map(_findings_of, self.inquiries), unjudged], matrix.cells)
        result = UpgradeResult(
            trials=self.laboratory.count,
            **vars(findings),
            lifted_holds=self._lifted_holds(),
            cells=[cell.record.id for cell in differing],
            moved={cell.record.id: cell.record.moved for cell in differing},
            cancelled=current_operation().is_cancelled,
            folder=self.folder.run.path,
        )
        if self.options.write and not is_stopping():
            held_back = [name for name in result.cells if not linked.may_be_stored(name)]
            result = replace(result, written=self._write(matrix, same, held_back))
        self.folder.write_reports(result)
        return result

    def _resolve_new_side(self) -> LockedMatrix:
        locker = self.setup.locker
        locker.compared_with = self.old
        if self.options.resume:
            locker.start_from(self.folder.locks("new"))
        matrix, _ = select_and_lock(self.setup, self.target_of, self.backend.executor, None)
        check_stop()
        return matrix

    def _old_entry(self, entry: LockEntry) -> LockEntry | None:
        return self.old.for_cell(entry.cells[0], entry.platform)

    def _differs(self, cell: PlannedCell) -> bool:
        """A cell that could not be locked counts, so that it is reported. One that is still infeasible does not."""
        if cell.record.outcome and cell.record.outcome.status == "infeasible":
            return any(old and not old.lock.infeasible for old in map(self._old_entry, cell.entries))
        if not cell.can_run or any(own.outcome for own in cell.record.own_environments.values()):
            return True
        pairs = [(self._old_entry(entry), entry) for entry in cell.entries]
        is_other_python = cell.cell.has_floating_python and any(old and old.input != new.input for old, new in pairs)
        return is_other_python or any(
            old is None or old.lock.infeasible or old.lock.packages != new.lock.packages for old, new in pairs
        )

    def _run_new_side(self, matrix: LockedMatrix, cells: Sequence[PlannedCell]) -> dict[str, Observation]:
        setup, run = self.setup, self.folder.run
        new = LockFile(merged(entry for cell in matrix.selected for entry in cell.entries), setup.locker.releases)
        request = replace(setup.request, backend=self.backend.name, sample=None, part=None, keeps_to_platform=False)
        if len(cells) < len(matrix.cells):
            request = replace(request, suites_by_cell={cell.record.id: cell.record.suites for cell in cells})
        earlier = run.plan() if self.options.resume else None
        with open_setup(request, setup.progress, setup.spec) as own:
            own.locker.start_from(new)
            own.locker.compared_with = self.old
            unsampled = replace(own, selection=replace(own.selection, sample=None))
            begin = partial(
                self.folder.begin, setup.request, self.old, new, self.options.against, write=self.options.write
            )
            run_stages(unsampled, self.backend, run, new_run_id(), earlier, self.options.jobs, on_recorded=begin)
        reports = write_reports(run)
        History(request.spec_file).learn(run)
        return {cell.record.id: Observation(run, cell) for cell in reports.run.cells}

    def _run_old_side(self, matrix: LockedMatrix, names: Collection[str]) -> dict[str, Observation]:
        suites = {cell.record.id: cell.record.suites for cell in matrix.selected if cell.record.id in names}
        with suppress(Interrupted):
            return self.laboratory.observe_together(suites, self.old)
        return {}

    def _inquiry(self, cell: PlannedCell, observation: Observation, knowledge: Knowledge) -> Inquiry:
        trials = CellTrials(self.setup, self.laboratory, cell, self.target_of)
        trials.take_start(observation)
        held = [name for old in map(self._old_entry, cell.entries) if old for name in old.lock.held]
        earlier = EarlierPass(self.earlier, self.old, observation, cell.entries[0].platform)
        assert cell.locked is not None
        is_partial = bool(self.setup.request.pytest_args) or len(cell.record.suites) < len(cell.locked.settings.suites)
        if is_partial and self.options.write:
            self.setup.progress.warn("--write goes by the selected tests alone, and lifts no hold on their word.")
        before = self._old_entry(cell.entries[0])
        return Inquiry(
            trials,
            self.old,
            held,
            knowledge,
            self.options.repeats,
            earlier,
            is_partial=is_partial,
            is_new_cell=before is None or bool(before.lock.infeasible),
            will_be_stored=self.options.write,
        )

    def _conduct(self, observed: Mapping[str, Observation]) -> None:
        """The first cell with each set of failures searches alone. The others then have only its result to confirm."""
        first: dict[object, Inquiry] = {}
        for inquiry in self.inquiries:
            observation = observed[inquiry.trials.cell]
            first.setdefault(
                frozenset(failure for suite in observation.tasks for failure in observation.failures(suite)), inquiry
            )
        leaders = list(first.values())
        room = min(_MOST_CELLS_AT_ONCE, self.options.jobs or self.backend.executor.default_jobs)
        _each([inquiry.conduct for inquiry in leaders], 1)
        _each([inquiry.conduct for inquiry in self.inquiries if all(inquiry is not leader for leader in leaders)], room)

    def _lifted_holds(self) -> dict[str, list[str]]:
        lifted: dict[str, list[str]] = {}
        for inquiry in self.inquiries:
            for name in inquiry.lifted_holds:
                lifted.setdefault(name, []).append(inquiry.trials.cell)
        return lifted

    def _write(self, matrix: LockedMatrix, same: Sequence[PlannedCell], held_back: Sequence[str]) -> list[str]:
        """Returns the cells whose packages in matrix.lock have changed."""
        locker, path = self.setup.locker, self.setup.spec.lock_path
        inquiries = [inquiry for inquiry in self.inquiries if inquiry.trials.cell not in held_back]
        entries = [entry for inquiry in inquiries for entry in passing_entries(inquiry)]
        stored = locker.file or LockFile()
        for entry in (entry for cell in same for entry in cell.entries):  # its input may be another, though
            had = stored.for_cell(entry.cells[0], entry.platform)
            if had and had.lock.packages == entry.lock.packages and had.input != entry.input:
                entries.append(replace(entry, lock=replace(entry.lock, held=had.lock.held)))
        updated = lock_with(self.setup, matrix, entries, self.backend.executor.offered())
        if entries and not stored.says_the_same_as(updated):
            updated.write(path)
        if held_back:
            self.setup.progress.warn(
                f"{path} stays as it was for {', '.join(held_back)}: cells that compare with or load from each other "
                "move only when all of them have run, and none has a new failure."
            )
        if left := [inquiry.trials.cell for inquiry in inquiries if inquiry.passing is None]:
            self.setup.progress.warn(
                f"{path} stays as it was for {', '.join(left)}: no newer lock within the spec has passed."
            )
        return [
            cell.record.id
            for cell in matrix.selected
            if any(_packages(stored, entry) != _packages(updated, entry) for entry in cell.entries)
        ]


def _findings_of(inquiry: Inquiry) -> Findings:
    proofs = (*inquiry.proofs, *inquiry.side_proofs)
    return replace(inquiry.findings, culprits=[describe(proof, inquiry.trials, inquiry.was_held) for proof in proofs])


def _packages(file: LockFile, like: LockEntry) -> object:
    entry = file.for_cell(like.cells[0], like.platform)
    return entry and entry.lock.packages


def _each(works: Sequence[Callable[[], None]], at_once: int) -> None:
    with ThreadPool(at_once, "search") as pool:
        futures = [pool.submit(work) for work in works]
    for future in futures:
        future.result()


def _note_without_search(findings: Findings, observation: Observation) -> None:
    cell = observation.cell
    if cell.outcome.status == "passed":
        return
    if cell.outcome.status in ("failed", "infeasible") and not cell.tasks:
        findings.unexplained.append(
            OtherFailure([cell.record.id], [], f"the new side is {cell.outcome}", cell.outcome.detail)
        )
    elif cell.outcome.status == "failed":
        findings.unexplained.append(
            OtherFailure([cell.record.id], [], "it failed, and the run was not finished", cell.outcome.detail)
        )
    elif not cell.record.optional or cell.outcome.reason == "cancelled":
        findings.unjudged.append(
            OtherFailure([cell.record.id], [], f"the new side is {cell.outcome}", cell.outcome.detail)
        )
