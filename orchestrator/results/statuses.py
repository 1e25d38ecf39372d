"""The words for what became of a task or a cell, and of a run."""

from typing import Literal

Status = Literal["passed", "failed", "error", "not-run", "infeasible"]
Verdict = Literal["passed", "failed", "incomplete"]
