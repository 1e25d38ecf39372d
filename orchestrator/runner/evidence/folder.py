"""The folder in which an attempt leaves what happened.

It is written as things happen, so it can be judged after the runner itself has been killed.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Unpack

    from ..records.state import State

LOG_PART_BYTES = 32 << 20
NOTE_PREFIX = "mlmatrix: "


class Evidence:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.state_file = folder / "state.json"
        self.cases_file = folder / "cases.json"  # read from the suite's own JUnit files
        self.earlier = folder / "earlier.json"  # the tally of the rounds before the last
        self.selection = folder / "selection.json"  # for the pytest plugin
        self.journals = folder / "pytest"
        self.reports = folder / "reports"
        self.artifacts = folder / "artifacts"
        self.services = folder / "services"
        self.coverage = folder / "coverage"
        self.trace = folder / "trace"
        # None of these is needed for the verdict.
        self.kept = (self.reports, self.artifacts, self.services, self.coverage, self.trace)
        self.alive = folder / "alive"  # locked for as long as the runner lives
        self.started = folder / "started"  # exists once it has that lock
        # The start of the output, then the two most recent parts of it.
        self.log_parts = (folder / "output.0", folder / "output.1", folder / "output.2")

    def state(self) -> State:
        """What the runner has recorded. It is empty where the file is missing or damaged."""
        try:
            state: State = json.loads(self.state_file.read_bytes())
        except (OSError, ValueError):
            return {}
        return state if isinstance(state, dict) else {}

    def record(self, **facts: Unpack[State]) -> None:
        """Adds facts to the state. The file is replaced in one step, so a kill never leaves half of it."""
        partial = self.folder / "state.part"
        partial.write_text(json.dumps({**self.state(), **facts}))
        os.replace(partial, self.state_file)

    def log(self, limit: int) -> bytes:
        """The output. Where there is more than `limit` bytes of it, the middle is left out."""
        size = sum(part.stat().st_size for part in self.log_parts if part.exists())
        if size <= limit:
            return self._log_tail(size)
        with self.log_parts[0].open("rb") as first:
            head = first.read(limit // 4)
        tail = self._log_tail(limit - len(head))
        return head + gap_notice(f"{size - len(head) - len(tail):,} bytes or more") + tail

    def last_output(self) -> str:
        """The end of what the commands printed, without the runner's own notes."""
        lines = self._log_tail(1 << 16).decode(errors="replace").splitlines()
        return "\n".join(line for line in lines if not line.startswith(NOTE_PREFIX))

    def _log_tail(self, size: int) -> bytes:
        tail = b""
        for part in reversed(self.log_parts):
            with suppress(FileNotFoundError), part.open("rb") as stream:
                stream.seek(max(0, part.stat().st_size - (size - len(tail))))
                tail = stream.read(size - len(tail)) + tail
        return tail


def gap_notice(amount: str) -> bytes:
    return f"\n{NOTE_PREFIX}{amount} of the output left out here\n".encode()
