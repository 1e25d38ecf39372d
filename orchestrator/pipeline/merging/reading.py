"""Reads and checks a part's folder, and writes nothing into it."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.environments.sources.selection import RUN_MARKER
from orchestrator.errors import UsageError
from orchestrator.qualify.integrity import checked_result
from orchestrator.qualify.model import Run
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import RunPlan, TaskResult
from orchestrator.results.parts import Part
from orchestrator.results.suites import join_suites
from orchestrator.runner.evidence.cases import Case


@dataclass(frozen=True)
class PartRun(Run):
    part: Part

    @property
    def plan(self) -> RunPlan:
        return self.result.plan

    def __str__(self) -> str:
        return f"{self.folder.path} (part {self.part})"


class _UnchangedFolder(RunFolder):
    """A folder whose joined shards are kept in memory. Their tests can be read only shard by shard."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._joined: dict[tuple[str, str], TaskResult] = {}

    def write_result(self, cell: str, part: str, result: TaskResult, cases: list[Case]) -> None:
        self._joined[cell, part] = result

    def result(self, cell: str, suite: str) -> TaskResult | None:
        return self._joined.get((cell, suite)) or super().result(cell, suite)


@contextmanager
def open_part(path: Path) -> Iterator[PartRun]:
    """Refuses a folder that is no part, is damaged or is still being written. No run can take it during the block."""
    folder = _UnchangedFolder(path)
    if not folder.has_run and any(path.glob("*/plan.json")):
        raise UsageError(f"{path} holds no run, but folders in it do. Name those, as in {path}/*.")
    with _kept_from_writers(path):
        plan = folder.plan()
        if plan.merged:
            raise UsageError(f"{path} is a merged run. Name the parts that it was made of.")
        if plan.part is None:
            raise UsageError(f"{path} was not run with --part. To judge other runs together, give them to `qualify`.")
        own = {cell.id for cell in plan.part.cells if cell.part == plan.part.number}
        has_plain_names = all(_is_plain(name) for cell in plan.part.cells for name in (cell.id, *cell.suites))
        if not (has_plain_names and own.issuperset(plan.cells)):
            raise UsageError(f"{path / 'plan.json'} is damaged. Restore it, or run the part again.")
        if not (path / "run.lock").is_file():
            raise UsageError(f"{path / 'run.lock'} is missing. Restore it, or run the part again.")
        yield PartRun(folder, checked_result(folder, join_suites), plan.part)


def cell_of_entry(name: str) -> str:
    """Returns the cell's id in a name under which a lock is listed. That of a suite's own lock is ID/SUITE."""
    return name.partition("/")[0]


def _is_plain(name: str) -> bool:
    """Whether a name can be that of a folder within the merged run."""
    return name not in ("", "..") and Path(name).name == name


@contextmanager
def _kept_from_writers(path: Path) -> Iterator[None]:
    if not (path / RUN_MARKER).is_file():  # a CI artifact may lack hidden files
        yield
        return
    with (path / RUN_MARKER).open() as marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another mlmatrix is using {path}. Merge it once that has ended.") from None
        yield
