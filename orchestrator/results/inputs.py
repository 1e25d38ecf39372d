"""The files that one suite hands on to those that need it."""

import filecmp
from pathlib import Path

from orchestrator.errors import CellError
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord
from orchestrator.runner.evidence.folder import Evidence

NOTE = "artifacts"  # beside a task's result: how many files each of its hosts' folders must have


def files_from(folder: RunFolder, producer: CellRecord, suite: str) -> dict[str, Path]:
    """Returns the artifacts of all of a suite's shards and hosts, by their paths in its working directory.

    Raises CellError unless they are whole. A suite that names no artifacts has none.
    """
    files: dict[str, Path] = {}
    name, has_patterns = f"suite {suite} in {producer.id}", False
    for part in producer.parts(suite):
        for place, expected in (folder.note(producer.id, part, NOTE) or {}).items():
            has_patterns = True
            home = Evidence(folder.task(producer.id, part) / place).artifacts
            found = sorted(path for path in home.rglob("*") if path.is_file())
            if len(found) != expected:
                detail = f"only {len(found)} of the {expected} artifacts of {name} are in {home}."
                raise CellError("no-input", f"{detail} See its warnings, and run it again.")
            for path in found:
                first = files.setdefault(str(path.relative_to(home)), path)
                if first != path and not filecmp.cmp(first, path, shallow=False):
                    raise CellError("no-input", _clash(name, path.relative_to(home)))
    if has_patterns and not files:
        raise CellError("no-input", f"{name} passed, but left no artifacts. Check suites.{suite}.artifacts.")
    if nested := next((path for path in files if any(str(parent) in files for parent in Path(path).parents)), None):
        raise CellError("no-input", _clash(name, Path(nested).parent))
    return files


def _clash(name: str, path: Path) -> str:
    return (
        f"the tasks of {name} left different files as {path}. "
        "Name it after $MLMATRIX_SHARD, $NODE_RANK or $MLMATRIX_INPUT_CELL, or leave it out of `artifacts`."
    )
