"""Running failures again: notes what each run leaves open, and chooses that for the next."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import MlmatrixError, NothingToRun, UsageError
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.history.folder import History
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.setup import Setup
from orchestrator.pipeline.stages.locking import LockedMatrix
from orchestrator.results.folder import RunFolder
from orchestrator.results.latest import Entry, LatestResults, Matrix, Variant
from orchestrator.results.model import RunPlan, RunResult
from orchestrator.results.suites import settle_suites
from orchestrator.spec.cell import Cell
from orchestrator.spec.load import Spec
from orchestrator.support.text import counted, first_few


def note_start(setup: Setup, plan: RunPlan, matrix: LockedMatrix) -> None:
    history = History(setup.request.spec_file)
    try:
        with history.latest_results() as latest:
            variant = latest.of(plan)
            variant.fit(_suites_by_cell(setup.spec, matrix.cells), "left out")
            for cell in (planned.cell for planned in matrix.selected if planned.record.suites):
                # A suite's condition on a floating version is decided only now.
                unmatched = variant.cells[cell.id].keys() - set(setup.spec.suites_of(cell))
                variant.cells[cell.id].update(dict.fromkeys(unmatched, Entry("impossible")))
            variant.begin(plan, (planned.record for planned in matrix.selected))
    except OSError as error:
        setup.progress.warn(f"{_unwritable(history, error)}, so --failed and --resume find this run only with --out.")


def _unwritable(history: History, error: OSError) -> str:
    return f"{history.folder} cannot be written ({error.strerror})"


def _suites_by_cell(spec: Spec, cells: Sequence[Cell]) -> Matrix:
    return {cell.id: spec.suites_of(cell) for cell in cells}


class Rerun:
    """What --failed runs. `given` is the folder that --out names."""

    def __init__(self, request: Request, given: RunFolder | None) -> None:
        self._history = History(request.spec_file)
        self._latest = self._recall(given)
        if not self._latest.variants:
            raise UsageError("--failed: there is no earlier run of this spec. Run without it first.")
        candidates = filter(None, [self._latest.variants[-1], self._latest.find({}, None)])
        usual = next((variant for variant in candidates if variant.having("open")), self._latest.variants[-1])
        self._wanted = Variant(dict(request.variables or usual.variables), request.project or usual.project)
        self._variant = self._latest.find(self._wanted.variables, self._wanted.project) or usual
        self.request = replace(request, variables=self._wanted.variables, project=self._wanted.project)

    def _recall(self, given: RunFolder | None) -> LatestResults:
        """What was noted, and what the last run's folder knows beyond that, as after a kill or `collect`."""
        is_named = bool(given and given.has_run)
        run = self._last_run(given if is_named else self._history.latest(), is_named=is_named)
        try:
            with self._history.latest_results() as latest:
                return _with_run(latest, run)
        except OSError as error:
            if not is_named:  # what is noted there may be out of date
                advice = "Make it writable, or name the last run's folder with --out."
                raise MlmatrixError(f"--failed: {_unwritable(self._history, error)}. {advice}") from None
        return _with_run(LatestResults(), run)

    def _last_run(self, folder: RunFolder | None, *, is_named: bool) -> RunResult | None:
        if folder is None:
            return None
        if Path(other := folder.plan().file).name != self._history.spec.name:
            if is_named:
                raise UsageError(f"--failed: {folder.path} holds a run of {other}. Name that spec with --file.")
            return None
        with folder.held():
            settle_suites(folder)
            return folder.run_result()

    def narrow(self, setup: Setup, cells: Sequence[Cell]) -> Request:
        """The request for the open suites, and those that the spec has gained. Raises NothingToRun without any."""
        self._variant.fit(_suites_by_cell(setup.spec, cells), "open" if self._variant.has_all_cells else "left out")
        entries = self._variant.having("open")
        if not entries:
            raise self._nothing_to_run(setup.progress)
        suites: dict[str, list[str]] = {}
        for cell, suite in entries:
            suites.setdefault(cell, []).append(suite)
        earlier_args = {entry.args for entry in entries.values()}
        args = self.request.pytest_args or (earlier_args.pop() if len(earlier_args) == 1 else ())
        if flags := " ".join(filter(None, [self._wanted.flags, *(["--", *args] if args else [])])):
            setup.progress.say(f"Running again with {flags}")
        impossible = list(self._variant.having("impossible"))
        return replace(self.request, suites_by_cell=suites, impossible_tasks=impossible, pytest_args=args)

    def _nothing_to_run(self, progress: Progress) -> MlmatrixError:
        """Says exactly what is known to have passed."""
        variant = self._variant
        if variant.flags != self._wanted.flags:
            return UsageError(f"--failed: there is no earlier run with {self._wanted.flags}. Run without it first.")
        passed = variant.having("passed")
        if not passed:
            text = "No suite has passed, and none can be run again. Run without --failed to see why."
            return NothingToRun(text, any_passed=False)
        scope = f" with {variant.flags}" if variant.flags else ""
        lines = [f"There is nothing to run again: {counted(len(passed), 'suite')} passed when last run{scope}."]
        if in_part := [key for key, entry in passed.items() if entry.args]:
            lines.append(f"These ran only with arguments after --: {_names(in_part)}.")
        if left_out := list(variant.having("left out")):
            lines.append(f"These have no result: {_names(left_out)}.")
        self._mention_other_variants(progress)
        lines.append("To test what has changed since, run without --failed.")
        return NothingToRun("\n".join(lines), any_passed=True)

    def mention_left_open(self, run: RunResult, progress: Progress) -> None:
        """Called after the run, whose verdict speaks only for what it selected."""
        chosen = {cell.record.id: cell.record.suites for cell in run.cells}
        entries = self._variant.having("open")
        left = [(cell, suite) for cell, suite in entries if cell not in chosen or (suite and suite not in chosen[cell])]
        if left:
            progress.warn(f"these have not passed either, and were not selected: {_names(left)}.")
        self._mention_other_variants(progress)

    def _mention_other_variants(self, progress: Progress) -> None:
        for other in self._latest.variants:
            if other is not self._variant and (entries := other.having("open")):
                flags = f"with {other.flags}" if other.flags else "without --var and --project"
                progress.warn(f"{flags}, these have not passed: {_names(list(entries))}.")


def _with_run(latest: LatestResults, run: RunResult | None) -> LatestResults:
    if run:
        latest.of(run.plan).settle(run)
    return latest


def _names(tasks: Sequence[tuple[str, str]]) -> str:
    return first_few([f"{cell}/{suite}".rstrip("/") for cell, suite in tasks], 5)
