"""The files that one suite hands on to those that need it."""

import filecmp
from pathlib import Path

from orchestrator.errors import CellError
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord
from orchestrator.runner.evidence.folder import Evidence
from orchestrator.runner.records.state import Artifacts

NOTE = "artifacts"  # beside a task's result: what the runner of each host has said of them, by the host's folder


def files_from(folder: RunFolder, producer: CellRecord, suite: str) -> dict[str, Path]:
    """Returns what all of a suite's shards and hosts have saved, by the paths in their working directories.

    Raises CellError unless that is whole. A suite that names no artifacts has none.
    """
    name = f"suite {suite} in {producer.id}"
    hosts: dict[Path, Artifacts] = {
        Evidence(folder.task(producer.id, part) / place).artifacts: said
        for part in producer.parts(suite)
        for place, said in (folder.note(producer.id, part, NOTE) or {}).items()
    }
    _check_patterns(name, list(hosts.values()))
    files: dict[str, Path] = {}
    for home, said in hosts.items():
        for relative, path in _written(name, home, said).items():
            first = files.setdefault(relative, path)
            if first != path and not filecmp.cmp(first, path, shallow=False):
                raise CellError("no-input", _clash(name, Path(relative)))
    if nested := next((path for path in files if any(str(parent) in files for parent in Path(path).parents)), None):
        raise CellError("no-input", _clash(name, Path(nested).parent))
    return files


def _check_patterns(name: str, hosts: list[Artifacts]) -> None:
    """Each pattern needs a new file on some host. A consumer may test only the files that it finds."""
    for pattern in hosts[0]["idle_patterns"] if hosts else ():
        if all(pattern in host["idle_patterns"] for host in hosts):
            old = " Files that were there before it began do not count." if hosts[0]["unwritten"] else ""
            detail = f"{name} passed, but wrote no file for {pattern}.{old}"
            raise CellError("no-input", f"{detail} Check that it saves all that is under `artifacts`.")


def _written(name: str, home: Path, said: Artifacts) -> dict[str, Path]:
    """Leaves out the files that came with the checkout, since they may be left from another version."""
    found = {str(path.relative_to(home)): path for path in sorted(home.rglob("*")) if path.is_file()}
    if len(found) != said["count"]:
        detail = f"only {len(found)} of the {said['count']} artifacts of {name} are in {home}."
        raise CellError("no-input", f"{detail} See its warnings, and run it again.")
    unwritten = set(said["unwritten"])
    return {relative: path for relative, path in found.items() if relative not in unwritten}


def _clash(name: str, path: Path) -> str:
    return (
        f"the tasks of {name} left different files as {path}. "
        "Name it after $MLMATRIX_SHARD, $NODE_RANK or $MLMATRIX_INPUT_CELL, or leave it out of `artifacts`."
    )
