"""Holds back a task that needs another suite until that has passed, and then gives it that suite's artifacts."""

import threading
from dataclasses import dataclass
from typing import Generic, TypeVar

from orchestrator.environments.entries import Entry, digest_of_entries
from orchestrator.environments.layout import input_entries
from orchestrator.results.folder import RunFolder
from orchestrator.results.inputs import files_from
from orchestrator.results.suites import Joiner
from orchestrator.support.files import file_digest
from orchestrator.support.once import Once

T = TypeVar("T")
Producer = tuple[str, str]  # a cell and a suite


@dataclass(frozen=True)
class Input:
    entries: list[Entry]
    digest: str


class Handover(Generic[T]):
    """Tasks wait here. One whose producer does not pass is never released, and the reports say why it has no result."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._waiting: dict[Producer, list[T]] = {}
        self._passed: set[Producer] = set()
        self._lock, self._once = threading.Lock(), Once()

    def hold(self, producer: Producer, task: T) -> None:
        with self._lock:
            self._waiting.setdefault(producer, []).append(task)

    def release(self, producer: Producer) -> list[T]:
        """Returns the tasks that have waited for this suite, if all of its own tasks have ended and it has passed."""
        with self._lock:
            if producer not in self._waiting or not self._has_passed(producer):
                return []
            return self._waiting.pop(producer)

    def _has_passed(self, producer: Producer) -> bool:
        cell, suite = producer
        if producer not in self._passed:
            record = self._folder.record(cell)
            has_ended = all(self._folder.result(cell, part) for part in record.parts(suite))
            if has_ended and not Joiner(self._folder, {cell: record}).outcome(cell, suite).reason:
                self._passed.add(producer)
        return producer in self._passed

    def input_from(self, producer: Producer) -> Input:
        """Reads the files once for all consumers, a piece at a time. Raises CellError unless they are whole."""

        def read() -> Input:
            files = files_from(self._folder, self._folder.record(producer[0]), producer[1])
            entries = input_entries(Entry(name, path, sha256=file_digest(path)) for name, path in files.items())
            return Input(entries, digest_of_entries(entries))

        return self._once(producer, read)
