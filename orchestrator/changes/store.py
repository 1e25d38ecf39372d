"""Keeps the records in the cache, under names that are the same on every machine."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.changes.record import Record
from orchestrator.support.cache import Cache
from orchestrator.support.files import digest_of


@dataclass(frozen=True)
class RecordPlace:
    """Where the record of one suite in one cell is."""

    cache: Cache
    spec_name: str
    backend: str
    cell: str
    suite: str
    args: Sequence[str]  # after --

    def _entry(self, spec_name: str | None) -> Path:
        key = digest_of("record", spec_name, self.backend, self.cell, self.suite, list(self.args))
        return self.cache.entry("records", key)

    def _found(self) -> tuple[Path, Record | None]:
        """A spec is named after its folder, which another checkout may call otherwise. That takes the latest name."""
        entry = self._entry(self.spec_name)
        keys = self.cache.read_record(entry)
        if keys is None and isinstance(latest := self.cache.read_record(self._entry(None)), str):
            keys = self.cache.read_record(self._entry(latest))
        try:
            return entry, Record.from_json(keys)
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            zlib.error,
        ):  # there is none, or another release wrote it
            return entry, None

    def read(self) -> Record | None:
        return self._found()[1]

    def write(self, record: Record) -> None:
        entry = self._entry(self.spec_name)
        with self.cache.exclusive(entry.name):
            self.cache.write_record(entry, record.as_json())
            self.cache.write_record(self._entry(None), self.spec_name)

    def withdraw(self, tests: Sequence[str] | None) -> None:
        """Notes a failure of these tests, or with None one that any test may have caused.

        What fails with arguments after -- is in doubt without them too.
        """
        for place in (self, replace(self, args=())) if self.args else (self,):
            with self.cache.exclusive(place._entry(self.spec_name).name):
                entry, record = place._found()
                if record:
                    record.withdraw(list(record.tests if tests is None else tests))
                    self.cache.write_record(entry, record.as_json())
