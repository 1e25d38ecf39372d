"""Runs a search's trials, each as a run of one cell in a folder of its own.

A trial's folder is named after all that decides it. So a search that is started again finds its earlier results.
"""

import copy
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.errors import MlmatrixError
from orchestrator.pipeline.commands.run import run_stages
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.merging.reading import cell_of_entry
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.searching.failures import Observation
from orchestrator.pipeline.setup import Setup, open_backend, open_setup
from orchestrator.pipeline.stages.recording import new_run_id
from orchestrator.resolve.lockfile import LockEntry, LockFile
from orchestrator.results.changes import changed_files
from orchestrator.results.folder import RunFolder
from orchestrator.results.suites import settle_suites
from orchestrator.spec.fields import as_list
from orchestrator.spec.load import Spec
from orchestrator.spec.needs import needs_of
from orchestrator.support.files import digest_of
from orchestrator.support.operation import check_stop
from orchestrator.support.text import counted


class OutOfBudget(Exception):
    """Says which limit has ended the search."""


@dataclass(frozen=True)
class Budget:
    trials: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Trial:
    cell: str
    entries: Sequence[LockEntry]
    suites: Sequence[str]
    tests: Sequence[str] = ()  # none for all
    repeat: int = 0

    @property
    def environment(self) -> str:
        return digest_of([[package.sha256 for package in entry.lock.packages] for entry in self.entries])[:8]

    @property
    def name(self) -> str:
        return f"{self.environment}-{digest_of(self.suites, self.tests)[:6]}-{self.repeat}"


class Laboratory:
    def __init__(self, setup: Setup, backend: str, folder: Path, budget: Budget, jobs: int | None) -> None:
        self._setup, self._backend, self._folder, self._budget, self._jobs = setup, backend, folder, budget, jobs
        self._deadline = None if budget.seconds is None else time.monotonic() + budget.seconds
        self._turn = threading.Lock()
        self._observed: dict[tuple[str, str], Observation] = {}
        self._files: dict[str, dict[str, str] | None] = {}
        self._given: set[tuple[str, str]] = set()
        self._tried: set[tuple[str, str]] = set()
        self._started: set[tuple[str, str]] = set()  # those of `_tried` that had no earlier result

    @property
    def count(self) -> int:
        """How many environments were tried, beside those that it was given."""
        return len(self._tried)

    def take(self, trial: Trial, observation: Observation) -> None:
        """Takes a result that was obtained elsewhere. All later trials of the cell must have the same files."""
        self._observed[trial.cell, trial.name] = observation
        self._given.add((trial.cell, trial.environment))
        self._files[trial.cell] = observation.folder.files(observation.cell.record)

    def has_tried(self, trial: Trial) -> bool:
        return (trial.cell, trial.environment) in self._tried

    def observe(self, trial: Trial, description: str) -> Observation:
        if known := self._observed.get((trial.cell, trial.name)):
            return known
        folder = RunFolder(self._folder / trial.cell / trial.name)
        observation = _read(folder, trial.cell) if folder.has_run else None
        is_stored = observation is not None and observation.has_verdict
        self._count(trial, is_stored=is_stored)
        if observation is None or not is_stored:
            observation = self._run(trial, folder, description)
        self._check_files(trial.cell, observation)
        self._observed[trial.cell, trial.name] = observation
        return observation

    def _count(self, trial: Trial, *, is_stored: bool) -> None:
        key, most = (trial.cell, trial.environment), self._budget.trials
        with self._turn:
            is_new = key not in self._given | self._tried
            if not is_stored and self._deadline is not None and time.monotonic() > self._deadline:
                raise OutOfBudget("--max-time ran out")
            if is_new and not is_stored:
                if most is not None and len(self._started) >= most:
                    raise OutOfBudget("--max-trials ran out")
                self._started.add(key)
            if is_new:
                self._tried.add(key)

    def observe_together(self, suites: Mapping[str, Sequence[str]], locks: LockFile) -> dict[str, Observation]:
        """Runs linked cells with these locks, and compares their values. Returns nothing unless all had their locks."""
        check_stop()
        self._setup.progress.say(f"Running {counted(len(suites), 'linked cell')} with the old packages")
        folder = RunFolder(self._folder / "linked-old-side")
        self._run_stages(self._request_for(suites, ()), self._setup.spec, folder, locks)
        settle_suites(folder)
        for entry in folder.locks().entries:
            wanted = (locks.for_cell(name, entry.platform) for name in entry.cells)
            if not all(old and old.lock.packages == entry.lock.packages for old in wanted):
                return {}
        return {cell.record.id: Observation(folder, cell) for cell in folder.run_result().cells}

    def _request_for(self, suites: Mapping[str, Sequence[str]], tests: Sequence[str]) -> Request:
        return replace(
            self._setup.request,
            axis_conditions=(),
            cell_ids=(),
            suites=(),
            profile=None,
            sample=None,
            part=None,
            keeps_to_platform=False,
            suites_by_cell=suites,
            resolves_afresh=False,
            backend=self._backend,
            trial_tests=tests,
        )

    def _run_stages(self, request: Request, spec: Spec, folder: RunFolder, locks: LockFile) -> None:
        with open_setup(request, Progress(), spec) as own, open_backend(own) as backend, folder.held():
            own.locker.start_from(LockFile(locks.entries, self._setup.locker.releases))
            run_stages(own, backend, folder, new_run_id(), jobs=self._jobs)
        check_stop()

    def _with_producers(self, trial: Trial) -> LockFile:
        """The cells whose artifacts a trial loads keep the packages that they had before the search."""
        locker = self._setup.locker
        old = locker.compared_with or locker.file
        entries = list(trial.entries)
        for entry in old.entries if old and needs_of(self._setup.spec.document.data) else ():
            if cells := tuple(name for name in entry.cells if cell_of_entry(name) != trial.cell):
                entries.append(replace(entry, cells=cells))
        return LockFile(entries)

    def _run(self, trial: Trial, folder: RunFolder, description: str) -> Observation:
        setup, request = self._setup, self._request_for({trial.cell: list(trial.suites)}, trial.tests)
        spec = _without_shards(setup.spec) if trial.tests else setup.spec
        spec = replace(spec, run_keys=spec.run_keys.model_copy(update={"compare": []}))
        setup.progress.doing(trial.cell, description)
        try:
            self._run_stages(request, spec, folder, self._with_producers(trial))
        finally:
            setup.progress.doing(trial.cell, "")
        observation = _read(folder, trial.cell)
        own_entries = [entry for entry in folder.locks().entries if trial.cell in map(cell_of_entry, entry.cells)]
        wanted, had = _files_of(trial.entries), _files_of(own_entries)
        if had <= wanted:  # a suite that was not selected has no entry
            return observation
        outcome = replace(
            observation.cell.outcome, reason="index", detail="these packages cannot be installed as locked"
        )
        folder.clear()
        return Observation(
            folder, replace(observation.cell, record=replace(observation.cell.record, outcome=outcome), tasks=[])
        )

    def _check_files(self, cell: str, observation: Observation) -> None:
        now = observation.folder.files(observation.cell.record)
        if now is not None and (changes := changed_files(self._files.setdefault(cell, now), now)):
            observation.folder.clear()
            raise MlmatrixError(
                f"the project's files changed during the search ({changes}), so its trials cannot be compared. "
                "Start it again, and leave the files as they are until it ends."
            )


def _files_of(entries: Sequence[LockEntry]) -> set[str]:
    return {package.sha256 for entry in entries for package in entry.lock.packages}


def _read(folder: RunFolder, name: str) -> Observation:
    """The run may also have the cells whose artifacts this one loads."""
    settle_suites(folder)
    (cell,) = (cell for cell in folder.run_result().cells if cell.record.id == name)
    return Observation(folder, cell)


def _without_shards(spec: Spec) -> Spec:
    data = copy.deepcopy(spec.document.data)
    for keys in (*data["suites"].values(), *as_list(data.get("rules"))):
        keys.pop("shards", None)
    return replace(spec, document=replace(spec.document, data=data, problems=[]))
