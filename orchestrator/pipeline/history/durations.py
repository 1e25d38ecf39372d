"""How long tests and tasks took in earlier runs. It decides how shards are split and which task starts first."""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean

from orchestrator.backends.protocol import Order
from orchestrator.results.folder import RunFolder
from orchestrator.runner.hooks.mlmatrix_split import pack
from orchestrator.support.files import read_json, write_json

FORMAT = 1


@dataclass
class Durations:
    tests: dict[str, dict[str, float]] = field(default_factory=dict)  # by suite and test: the mean over the cells
    tasks: dict[str, dict[str, float]] = field(default_factory=dict)  # by cell and suite, over all shards

    @classmethod
    def read(cls, *paths: Path) -> "Durations":
        """Later files win. A file that is missing or damaged only makes the split less even."""
        durations = cls()
        for keys in map(read_json, paths):
            try:
                for table, name in ((durations.tests, "tests"), (durations.tasks, "tasks")):
                    for key, times in keys[name].items():
                        table.setdefault(key, {}).update({k: float(v) for k, v in times.items() if 0 <= v < math.inf})
            except (TypeError, LookupError, AttributeError):
                continue
        return durations

    @classmethod
    def of_run(cls, folder: RunFolder) -> "Durations":
        """Those that the run began with, so that a resumed run splits its shards as before."""
        return cls.read(folder.path / "durations.json")

    def write(self, path: Path) -> None:
        write_json(path, {"format": FORMAT, **asdict(self)})

    def packed(self, suite: str) -> str:
        return pack(self.tests.get(suite, {}))

    def of_cell(self, cell: str) -> float:
        """Its longest suite. What has never run may be the longest of all."""
        return max(self.tasks.get(cell, {}).values(), default=math.inf)

    def of_task(self, order: Order) -> float:
        return self.tasks.get(order.cell, {}).get(order.task.suite, math.inf) / order.task.shards

    def learn(self, folder: RunFolder) -> None:
        run = folder.run_result()
        seen: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for cell in run.cells:
            for task in cell.tasks:
                if task.unreached or not task.counts["total"]:
                    continue
                if not task.unaffected:
                    self.tasks.setdefault(cell.record.id, {})[task.suite] = task.seconds
                if task.suite in cell.record.shards or task.suite in self.tests or cell is run.cells[0]:
                    for case in folder.cases(cell.record.id, task.suite):
                        seen[task.suite][case.id].append(case.time)
        for suite, tests in seen.items():
            known = self.tests.get(suite, {}) if run.plan.partial or run.verdict != "passed" else {}
            self.tests[suite] = dict(sorted({**known, **{t: round(fmean(s), 3) for t, s in tests.items()}}.items()))
