"""The results of tasks that passed, kept in the cache with all that could change them."""

import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from orchestrator.backends.protocol import Order
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import TaskResult
from orchestrator.support.cache import Cache
from orchestrator.support.files import digest_of, file_digest, read_json, remove, write_json

MAX_KEPT_BYTES = 64 << 20  # a task with more artifacts than this runs again
_OWN_RUN = ("order.json", "attempts.json", "result.json", ".evidence", "trace", "choice.json", "values.json")


@dataclass(frozen=True)
class Passes:
    """Every run keeps its passes, so that the first run with --reuse already finds them.

    `identity` is the cell's. `conditions` is a digest of all else that reaches the task, or None if that is unknown.
    """

    cache: Cache
    folder: RunFolder

    def _entry(self, order: Order, identity: str | None) -> Path:
        """One for a task in any conditions, so that a failure in unknown ones withdraws the pass too."""
        task = replace(order.task, is_traced=False)
        return self.cache.named("passes", digest_of(replace(order, run="", task=task).as_json(), identity))

    def _split_file(self, order: Order, identity: str | None) -> Path:
        """One for all shards of a suite."""
        whole = replace(order, task=replace(order.task, shard=0, durations=""))
        return self._entry(whole, identity).with_suffix(".json")

    def with_last_split(self, order: Order, identity: str | None) -> Order:
        """Each run measures other durations, and so would deal the tests out to other shards than have passed."""
        match read_json(self._split_file(order, identity)) if order.task.shards > 1 else None:
            case [str(durations), digest] if digest == digest_of(durations):
                return replace(order, task=replace(order.task, durations=durations))
        return order

    def keep(self, order: Order, identity: str | None, conditions: str | None, result: TaskResult) -> None:
        """A later failure of the same task withdraws its pass."""
        if not result.outcome.has_verdict:
            return
        entry, home = self._entry(order, identity), self.folder.task(order.cell, order.part)
        with self.cache.exclusive(entry.name), self.cache.scratch() as scratch:
            remove(entry)
            if order.task.shards > 1:
                write_json(self._split_file(order, identity), [order.task.durations, digest_of(order.task.durations)])
            size = sum(path.stat().st_size for path in home.rglob("*"))
            if (
                result.outcome.status == "passed"
                and conditions
                and not order.task.unaffected
                and size <= MAX_KEPT_BYTES
            ):
                new = scratch / "entry"
                shutil.copytree(home, new / "files", ignore=lambda folder, _: _OWN_RUN if folder == str(home) else ())
                write_json(new / "result.json", asdict(replace(result, reused_from=order.run, spans={})))
                write_json(new / "seal.json", _seal(new, entry.name, conditions))
                new.rename(entry)

    def restore(self, order: Order, identity: str | None, conditions: str | None) -> None:
        """Puts an earlier pass into the run's folder, if there is one. A damaged entry is a miss."""
        entry, home = self._entry(order, identity), self.folder.task(order.cell, order.part)
        if conditions is None or self.folder.result(order.cell, order.part):
            return
        with self.cache.exclusive(entry.name):
            if _is_intact(entry, conditions):
                shutil.copytree(entry / "files", home, dirs_exist_ok=True)
                write_json(home / "result.json", read_json(entry / "result.json"))
                entry.touch()


def _seal(entry: Path, key: str, conditions: str) -> str:
    """A digest of an entry's files, and of what they hold for."""
    files = [entry / "result.json", *(path for path in (entry / "files").rglob("*") if path.is_file())]
    return digest_of(key, conditions, {str(path.relative_to(entry)): file_digest(path) for path in files})


def _is_intact(entry: Path, conditions: str) -> bool:
    try:
        return bool(read_json(entry / "seal.json") == _seal(entry, entry.name, conditions))
    except OSError:
        return False
