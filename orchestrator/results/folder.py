"""The run's folder. Each fact is written as it becomes known, and every report is made from these files alone."""

import fcntl
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pydantic_core

from orchestrator.environments.sources.selection import RUN_FILES, RUN_MARKER, UPGRADE_FILES
from orchestrator.errors import MlmatrixError, UsageError
from orchestrator.resolve.lockfile import LockFile, read_lock_file
from orchestrator.results.comparisons import Compared
from orchestrator.results.drift import with_comparisons
from orchestrator.results.model import CANCELLED, FORMAT, CellRecord, CellResult, RunPlan, RunResult, TaskResult
from orchestrator.runner.evidence.cases import Case
from orchestrator.support import disk
from orchestrator.support.files import atomic_file, read_json, remove, write_json


def _encoded(cases: list[Case]) -> bytes:
    """Encodes tests.json. pydantic is several times as fast as json, but refuses lone surrogates."""
    rows = list(map(_without_defaults, cases))
    try:
        return pydantic_core.to_json(rows)
    except pydantic_core.PydanticSerializationError:
        return json.dumps(rows).encode()


def _decoded(data: bytes) -> list[Case]:
    try:
        rows = pydantic_core.from_json(data)
    except ValueError:
        rows = json.loads(data)
    return [
        Case(row["id"], row["classname"], row["name"], row["outcome"], time=row["time"])  # a third faster than **row
        if len(row) == 5
        else Case(**row)
        for row in rows
    ]


def _without_defaults(case: Case) -> dict[str, Any]:
    """Returns a test's row in tests.json. A plain pass keeps only its names and time, since there may be millions."""
    has_more = case.flaky or case.output or case.properties or case.doubtful or case.text or case.input
    if case.outcome == "passed" and not has_more:
        return {"id": case.id, "classname": case.classname, "name": case.name, "outcome": "passed", "time": case.time}
    return vars(case)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def held(self) -> Iterator[None]:
        """Locks the folder against a second mlmatrix, and explains the error if it is full or read-only."""
        try:
            with self._locked():
                yield
        except OSError as error:
            text = disk.describe(error, disk.Folder("the run's folder", self.path.resolve(), "--out"))
            can_resume = error.errno in disk.FULL and self.has_run
            resuming = " `mlmatrix run --resume` carries on with an unfinished run." if can_resume else ""
            raise MlmatrixError(text + resuming) from None

    @property
    def _is_ours(self) -> bool:
        """Whether mlmatrix wrote this folder. A plan counts too, since a CI artifact may lack the hidden marker."""
        plan = read_json(self.path / "plan.json")
        has_plan = isinstance(plan, dict) and {"format", "run", "backend", "cells"} <= plan.keys()
        return has_plan or (self.path / RUN_MARKER).exists()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        marker = self.path / RUN_MARKER
        if self.path.is_file() or (not self._is_ours and any((self.path / name).exists() for name in RUN_FILES)):
            raise UsageError(
                f"{self.path} holds files that mlmatrix would overwrite and did not write. Choose another --out."
            )
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        with marker.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(
                    f"another mlmatrix is using {self.path}. Wait for it, or choose another --out."
                ) from None
            try:
                yield
            finally:
                if list(self.path.iterdir()) == [marker]:  # the run never began
                    marker.unlink()
                    if is_new:
                        self.path.rmdir()

    def begin(self, plan: RunPlan, records: list[CellRecord], locks: LockFile, durations: Any) -> None:
        """Replaces an earlier run's files. The plan comes last, so a folder that has one has all its cells."""
        self.clear()
        for record in records:
            self.write_record(record)
        locks.write(self.path / "run.lock")
        write_json(self.path / "durations.json", durations)  # a resumed run must split its shards as before
        self.write_plan(plan)

    def clear(self) -> None:
        """Removes an earlier run's files."""
        self.forget_qualification()
        if self._is_ours:
            for name in UPGRADE_FILES:
                remove(self.path / name)
        for name in RUN_FILES:
            if name != RUN_MARKER:
                remove(self.path / name)

    def write_plan(self, plan: RunPlan) -> None:
        write_json(self.path / "plan.json", plan.as_json())

    def forget_qualification(self) -> None:
        """Removes what `qualify` wrote, so that an old answer cannot be taken for a new one."""
        if self._is_ours:
            for name in ("qualification.json", "statement.json", "compatibility.md"):
                remove(self.path / name)

    @property
    def has_run(self) -> bool:
        return (self.path / "plan.json").is_file()

    def plan(self) -> RunPlan:
        keys = read_json(self.path / "plan.json")
        if not isinstance(keys, dict) or "format" not in keys:
            raise UsageError(f"{self.path} holds no run. Name the folder that `run` or `render` had as --out.")
        with self._reading(self.path / "plan.json"):
            if keys["format"] > FORMAT:
                raise UsageError(f"{self.path} has format {keys['format']}, which needs a newer mlmatrix. Upgrade it.")
            return RunPlan.validated(keys)

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (TypeError, LookupError, ValueError, AttributeError, FileNotFoundError):
            raise UsageError(f"{path} is missing or damaged. Restore it, or start a new run.") from None

    def locks(self) -> LockFile:
        """Returns what the run installed, in the format of matrix.lock."""
        return read_lock_file(self.path / "run.lock") or LockFile()

    def cell(self, cell: str) -> Path:
        return self.path / "cells" / cell

    def task(self, cell: str, suite: str) -> Path:
        """Returns a task's folder. In all methods, `suite` may also be a shard's name from `part_name`."""
        return self.cell(cell) / "suites" / suite

    def write_record(self, record: CellRecord) -> None:
        write_json(self.cell(record.id) / "cell.json", asdict(record))

    def record(self, cell: str) -> CellRecord:
        with self._reading(path := self.cell(cell) / "cell.json"):
            record = CellRecord.validated(read_json(path))
            if record.id != cell:
                raise ValueError
            return record

    def write_files(self, record: CellRecord, digests: Mapping[str, str]) -> None:
        """Stores the digest of each file that a cell tests, on behalf of all cells with the same `files_key`."""
        write_json(self.cell(record.id) / f"files-{record.files_key}.json", digests)

    def files(self, record: CellRecord) -> dict[str, str] | None:
        """Returns what `write_files` stored, or None if the run did not record its files."""
        found = map(read_json, self.path.glob(f"cells/*/files-{record.files_key}.json"))
        return next((digests for digests in found if isinstance(digests, dict)), None)

    def write_result(self, cell: str, part: str, result: TaskResult, cases: list[Case]) -> None:
        """Stores a task's tests and then its result, so a task that has a result.json has all its files."""
        folder = self.task(cell, part)
        with atomic_file(folder / "tests.json") as stream:
            stream.write(_encoded(cases))
        write_json(folder / "result.json", asdict(result))

    def forget_result(self, cell: str, suite: str) -> None:
        (self.task(cell, suite) / "result.json").unlink(missing_ok=True)

    def result(self, cell: str, suite: str) -> TaskResult | None:
        path = self.task(cell, suite) / "result.json"
        with self._reading(path):
            return TaskResult.validated(read_json(path)) if path.exists() else None

    def cases(self, cell: str, suite: str) -> list[Case]:
        path = self.task(cell, suite) / "tests.json"
        with self._reading(path):
            return _decoded(path.read_bytes()) if path.with_name("result.json").exists() else []

    def write_note(self, cell: str, suite: str, name: str, value: Any) -> None:
        """Stores a JSON file beside a task's result, for what a resumed run or a later stage must know."""
        write_json(self.task(cell, suite) / f"{name}.json", value)

    def note(self, cell: str, suite: str, name: str) -> Any:
        return read_json(self.task(cell, suite) / f"{name}.json")

    def run_result(self) -> RunResult:
        """Reads the whole run. A task without a result counts as cancelled."""
        plan = self.plan()
        cells = []
        for record in map(self.record, plan.cells):
            suites = [] if record.outcome else record.suites
            cells.append(CellResult(record, [self._suite_result(record, suite) for suite in suites]))
        return RunResult(plan, cells)

    def _suite_result(self, record: CellRecord, suite: str) -> TaskResult:
        result = self.result(record.id, suite) or TaskResult(suite, record.environment_of(suite).outcome or CANCELLED)
        if record.rules_for(suite):
            path = self.task(record.id, suite) / "values.json"
            with self._reading(path):
                result = with_comparisons(result, Compared.validated(read_json(path)) if path.exists() else None)
        if result.outcome.reason and self.forbids_waivers(record.id, suite):
            return replace(result, is_waivable=False)
        return result

    def forbid_waivers(self, record: CellRecord) -> None:
        """A waiver for the failures that a merged run shows must not clear those of another run, which it does not."""
        for suite in record.suites:
            self.write_note(record.id, suite, "unwaivable", True)

    def forbids_waivers(self, cell: str, suite: str) -> bool:
        return bool(self.note(cell, suite, "unwaivable"))
