"""Files by which a command shows what its exit code cannot: that it had nothing to run, or has run all that it has."""

from __future__ import annotations

import shutil
from pathlib import Path

from ..hooks.mlmatrix_startup import MARK_VARIABLE


class Marks:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.idle, self.complete, self.python = (folder / name for name in ("idle", "complete", "python"))

    def begin_round(self, hosts: int) -> dict[str, str]:
        """Forgets the last round's marks, and returns the variables that name them."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        env = {"MLMATRIX_IDLE": str(self.idle), "MLMATRIX_COMPLETE": str(self.complete)}
        return {**env, MARK_VARIABLE: str(self.python)} if hosts > 1 else env

    def is_idle(self, *, names_reports: bool) -> bool:
        """Whether the command had no test to run.

        Where the suite names no report, its tests are pytest's, and a host that started no Python has none.
        """
        return self.idle.exists() or not (names_reports or self.python.exists())

    def is_complete(self) -> bool:
        """Whether the command has said that it ran all its steps."""
        return self.complete.exists()
