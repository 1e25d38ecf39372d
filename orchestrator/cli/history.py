"""What a project's .mlmatrix folder remembers from one run to the next."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.cli.options import Options
from orchestrator.errors import UsageError
from orchestrator.results.folder import RunFolder
from orchestrator.results.join import join_shards
from orchestrator.schedule.durations import Durations
from orchestrator.support.files import read_json, write_json, write_text

RUNS = Path(".mlmatrix/runs")


@dataclass(frozen=True)
class History:
    """The latest run and the tests' durations, for the spec at this path."""

    spec: Path

    def _file(self, suffix: str) -> Path:
        return self.spec.parent / RUNS.parent / f"{self.spec.stem}.{suffix}.json"

    def new_folder(self, run: str) -> RunFolder:
        return RunFolder(self.spec.parent / RUNS / run)

    def latest(self) -> RunFolder | None:
        path = read_json(self._file("latest"))
        folder = RunFolder(self.spec.parent / path) if isinstance(path, str) else None
        return folder if folder and folder.has_run else None

    def note_latest(self, folder: RunFolder) -> None:
        home, path = self.spec.parent.resolve(), folder.path.resolve()
        with suppress(OSError):  # a checkout may be read-only
            write_text(home / RUNS.parent / ".gitignore", "*\n")
            write_json(self._file("latest"), str(path.relative_to(home) if path.is_relative_to(home) else path))

    def durations(self) -> Durations:
        """The committed ones, and over them those that were measured here."""
        return Durations.read(self.spec.with_suffix(".durations.json"), self._file("durations"))

    def learn(self, folder: RunFolder) -> None:
        durations = self.durations()
        durations.learn(folder)
        with suppress(OSError):
            durations.write(self._file("durations"))


def only_failed(options: Options, folder: RunFolder | None) -> Options | None:
    """The options that rerun what did not pass in that run, or None if all did."""
    if folder is None:
        raise UsageError("--failed: there is no earlier run of this spec. Run without it first.")
    with folder.held():
        join_shards(folder)
        run = folder.run_result()
    tasks = {
        cell.record.id: [task.suite for task in cell.tasks if task.outcome.reason]
        for cell in run.cells
        if cell.outcome.status not in ("passed", "infeasible")
    }
    kept = {name: getattr(options, name) or run.plan.options[name] for name in ("var", "args", "project")}
    return replace(options, tasks=tasks, **kept) if tasks else None
