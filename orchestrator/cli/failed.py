"""--failed: noting what each run leaves open, and choosing that for the next."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.cli.history import History
from orchestrator.cli.options import Options
from orchestrator.cli.workspace import Workspace
from orchestrator.errors import ExitCode, MlmatrixError, UsageError
from orchestrator.pipeline.planning import Planned
from orchestrator.results.folder import RunFolder
from orchestrator.results.join import join_shards
from orchestrator.results.latest import Entry, LatestResults, Matrix, Variant
from orchestrator.results.model import RunPlan, RunResult
from orchestrator.support.text import counted, first_few


def note_start(space: Workspace, plan: RunPlan, planned: Sequence[Planned]) -> None:
    history = History(space.options.file)
    try:
        with history.latest_results() as latest:
            variant = latest.of(plan)
            variant.fit(_matrix(space), "left out")
            for cell in (item.cell for item in planned if item.record.suites):
                # A suite's condition on a floating version is decided only now.
                unmatched = variant.cells[cell.id].keys() - set(space.spec.suites_of(cell))
                variant.cells[cell.id].update(dict.fromkeys(unmatched, Entry("impossible")))
            variant.begin(plan, (item.record for item in planned))
    except OSError as error:
        space.board.warn(f"{_unwritable(history, error)}, so --failed and --resume find this run only with --out.")


def _unwritable(history: History, error: OSError) -> str:
    return f"{history.folder} cannot be written ({error.strerror})"


def _matrix(space: Workspace) -> Matrix:
    return {cell.id: space.spec.suites_of(cell) for cell in space.cells}


class Rerun:
    """What --failed runs. `given` is the folder that --out names."""

    def __init__(self, options: Options, given: RunFolder | None) -> None:
        self._history = History(options.file)
        self._latest = self._recall(given)
        if not self._latest.variants:
            raise UsageError("--failed: there is no earlier run of this spec. Run without it first.")
        candidates = filter(None, [self._latest.variants[-1], self._latest.find({}, None)])
        usual = next((variant for variant in candidates if variant.having("open")), self._latest.variants[-1])
        self._wanted = Variant(options.variables or usual.variables, options.project or usual.project)
        self._variant = self._latest.find(self._wanted.variables, self._wanted.project) or usual
        var = [f"{name}={value}" for name, value in self._wanted.variables.items()]
        self.options = replace(options, var=var or None, project=self._wanted.project)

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
            join_shards(folder)
            return folder.run_result()

    def narrow(self, space: Workspace) -> bool:
        """Selects the open suites, and those that the spec has gained. False if there are none."""
        space.expand(space.backend(space.backend_name).offered())
        self._variant.fit(_matrix(space), "open" if self._variant.has_all_cells else "left out")
        entries = self._variant.having("open")
        tasks: dict[str, list[str]] = {}
        for cell, suite in entries:
            tasks.setdefault(cell, []).append(suite)
        earlier_args = {entry.args for entry in entries.values()}
        args = space.options.args or list(earlier_args.pop() if len(earlier_args) == 1 else ())
        if tasks:
            space.narrow(tasks, args)
            if flags := " ".join(filter(None, [self._wanted.flags, *(["--", *args] if args else [])])):
                space.board.say(f"Running again with {flags}")
        return bool(tasks)

    def explain_idle(self, space: Workspace) -> ExitCode:
        """Says exactly what is known to have passed, where nothing is open."""
        variant, say = self._variant, space.board.say
        if variant.flags != self._wanted.flags:
            raise UsageError(f"--failed: there is no earlier run with {self._wanted.flags}. Run without it first.")
        passed = variant.having("passed")
        if not passed:
            say("No suite has passed, and none can be run again. Run without --failed to see why.")
            return ExitCode.FAILED
        scope = f" with {variant.flags}" if variant.flags else ""
        say(f"There is nothing to run again: {counted(len(passed), 'suite')} passed when last run{scope}.")
        if in_part := [key for key, entry in passed.items() if entry.args]:
            say(f"These ran only with arguments after --: {_names(in_part)}.")
        if left_out := list(variant.having("left out")):
            say(f"These have no result: {_names(left_out)}.")
        self._mention_other_variants(space)
        say("To test what has changed since, run without --failed.")
        return ExitCode.PASSED

    def mention_left_open(self, space: Workspace, run: RunResult) -> None:
        """After the run, whose verdict speaks only for what it selected."""
        chosen = {cell.record.id: cell.record.suites for cell in run.cells}
        entries = self._variant.having("open")
        left = [(cell, suite) for cell, suite in entries if cell not in chosen or (suite and suite not in chosen[cell])]
        if left:
            space.board.warn(f"these have not passed either, and were not selected: {_names(left)}.")
        self._mention_other_variants(space)

    def _mention_other_variants(self, space: Workspace) -> None:
        for other in self._latest.variants:
            if other is not self._variant and (entries := other.having("open")):
                flags = f"with {other.flags}" if other.flags else "without --var and --project"
                space.board.warn(f"{flags}, these have not passed: {_names(list(entries))}.")


def _with_run(latest: LatestResults, run: RunResult | None) -> LatestResults:
    if run:
        latest.of(run.plan).settle(run)
    return latest


def _names(tasks: Sequence[tuple[str, str]]) -> str:
    return first_few([f"{cell}/{suite}".rstrip("/") for cell, suite in tasks], 5)
