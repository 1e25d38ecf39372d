"""--reuse: the results of tasks that passed, kept in the cache under all that could change them."""

import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from orchestrator.backends.protocol import Order
from orchestrator.errors import UsageError
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import TaskResult
from orchestrator.support.cache import Cache
from orchestrator.support.files import digest_of, read_json, remove_tree, write_json

MAX_KEPT_BYTES = 64 << 20  # a task with more artifacts than this runs again
_OWN_RUN = ("order.json", "attempts.json", "result.json", ".evidence")


@dataclass(frozen=True)
class Passes:
    """Every run keeps its passes, so that the first run with --reuse already finds them."""

    cache: Cache
    folder: RunFolder

    def _entry(self, order: Order, environment: str) -> Path:
        """`environment` stands for the image or the virtual environment. Secrets and mounts count by name only."""
        return self.cache.folder("passes") / digest_of(replace(order, run="").as_json(), environment)

    def _split_file(self, order: Order, environment: str) -> Path:
        """One for all shards of a suite."""
        whole = replace(order, task=replace(order.task, shard=0, durations=""))
        return self._entry(whole, environment).with_suffix(".json")

    def with_last_split(self, order: Order, environment: str) -> Order:
        """Each run measures other durations, and so would deal the tests out to other shards than have passed."""
        durations = read_json(self._split_file(order, environment)) if order.task.shards > 1 else None
        return replace(order, task=replace(order.task, durations=durations)) if isinstance(durations, str) else order

    def keep(self, order: Order, environment: str, result: TaskResult) -> None:
        """A later failure of the same task withdraws its pass."""
        entry, home = self._entry(order, environment), self.folder.task(order.cell, order.part)
        with self.cache.exclusive(entry.name), self.cache.scratch() as scratch:
            if result.outcome.status in ("passed", "failed"):
                remove_tree(entry)
                if order.task.shards > 1:
                    write_json(self._split_file(order, environment), order.task.durations)
            size = sum(path.stat().st_size for path in home.rglob("*"))
            if result.outcome.status == "passed" and size <= MAX_KEPT_BYTES:
                shutil.copytree(
                    home, scratch / "entry", ignore=lambda folder, _: _OWN_RUN if folder == str(home) else ()
                )
                write_json(scratch / "entry/pass.json", asdict(replace(result, reused_from=order.run, spans={})))
                (scratch / "entry").rename(entry)

    def restore(self, order: Order, environment: str) -> None:
        """Puts an earlier pass into the run's folder, if there is one. A damaged entry is a miss."""
        entry, home = self._entry(order, environment), self.folder.task(order.cell, order.part)
        with self.cache.exclusive(entry.name):
            if (keys := read_json(entry / "pass.json")) and not self.folder.result(order.cell, order.part):
                shutil.copytree(entry, home, dirs_exist_ok=True)
                (home / "pass.json").replace(home / "result.json")
                entry.touch()
                try:
                    self.folder.cases(order.cell, order.part)
                    TaskResult.from_json(keys)
                except (UsageError, TypeError, LookupError):
                    self.folder.forget_result(order.cell, order.part)
