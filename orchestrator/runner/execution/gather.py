"""Brings the suite's own JUnit files and artifacts into the evidence."""

from __future__ import annotations

import glob
import json
import os
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Tuple

from ..evidence.bundle import excess_of_artifacts
from ..evidence.cases import Case
from ..evidence.folder import Evidence
from ..evidence.journal import read_sessions
from ..evidence.junit import UnreadableReport, read_report
from ..hooks.mlmatrix_mask import Mask

if TYPE_CHECKING:
    from ..records.state import State

MAX_COPIED_REPORT = 64 << 20

Stamp = Tuple[int, int, int]


def _matches(pattern: str) -> list[str]:
    return sorted(path for path in glob.glob(pattern, recursive=True) if os.path.isfile(path))


def stamps(patterns: list[str]) -> dict[str, Stamp]:
    """Identifies the matching files as they are now, to tell those that a command writes from older ones."""
    return {path: _stamp(path) for pattern in patterns for path in _matches(pattern)}


def _stamp(path: str) -> Stamp:
    stat = os.stat(path)
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def _changed(patterns: list[str], before: dict[str, Stamp]) -> list[str]:
    return [path for path, stamp in stamps(patterns).items() if before.get(path) != stamp]


def _missing_reports(patterns: list[str], fresh: dict[str, str]) -> list[str]:
    """Describes each pattern that matches no fresh report. A wildcard may match none, if another pattern does."""
    problems = []
    for pattern in patterns:
        found = _matches(pattern)
        has_fresh_match = any(os.path.realpath(path) in fresh for path in found)
        if not has_fresh_match and not (fresh and glob.has_magic(pattern)):
            problems.append(f"{found[0]} is older than this attempt" if found else f"it wrote no {pattern}")
    return problems


def gather_reports(patterns: list[str], before: dict[str, Stamp], evidence: Evidence, mask: Mask) -> State:
    """Copies the JUnit files that the command wrote, and keeps those of their cases that no journal has."""
    fresh = {os.path.realpath(path): path for path in _changed(patterns, before)}
    problems = _missing_reports(patterns, fresh)
    current = evidence.state()["round"]
    sessions = [session for session in read_sessions(evidence.journals) if session.round == current]
    journalled = {(case.classname, case.name, case.outcome) for session in sessions for case in session.cases}
    cases: list[Case] = []
    already_copied = len(list(evidence.reports.glob("*")))  # in earlier rounds
    for number, (real, path) in enumerate(fresh.items(), already_copied + 1):
        try:
            found_cases = read_report(Path(path))
        except (UnreadableReport, OSError) as error:
            problems.append(f"{path} cannot be read: {error}")
            continue
        finally:
            _copy_report(path, evidence.reports / f"{number}-{os.path.basename(path)}", mask)
        if real not in (session.xml for session in sessions):
            cases += [case for case in found_cases if (case.classname, case.name, case.outcome) not in journalled]
    masked = [{**mask.value(asdict(case)), "outcome": case.outcome} for case in cases]
    evidence.cases_file.write_text(json.dumps(masked))
    return {"reports": len(fresh), "report_problems": mask.value(problems)}


def coverage_globs(env: dict[str, str]) -> list[str]:
    name = glob.escape(env.get("COVERAGE_FILE", ".coverage"))
    return [name, f"{name}.*"]


def gather_coverage(patterns: list[str], before: dict[str, Stamp], evidence: Evidence) -> None:
    for path in _changed(patterns, before):
        with suppress(OSError):
            evidence.coverage.mkdir(exist_ok=True)
            shutil.copyfile(path, evidence.coverage / f"{len(os.listdir(evidence.coverage))}.db")


def _copy_report(path: str, target: Path, mask: Mask) -> None:
    if os.access(path, os.R_OK) and os.path.getsize(path) <= MAX_COPIED_REPORT:
        target.parent.mkdir(exist_ok=True)
        target.write_bytes(mask.data(Path(path).read_bytes()))


def _files_in(pattern: str) -> list[str]:
    """Returns the matching files, and all that is in a matching folder. A checkpoint's index may be a hidden file."""
    paths = set()
    for match in glob.glob(pattern, recursive=True):
        paths.add(match)
        for folder, folders, names in os.walk(match, followlinks=True):
            folders[:] = [name for name in folders if not _leads_back(Path(folder, name))]
            paths.update(os.path.join(folder, name) for name in names)
    return sorted({os.path.normpath(path) for path in paths if os.path.isfile(path)})


def _leads_back(folder: Path) -> bool:
    """Whether it is a link to a folder on the way to it, so that a walk would not end."""
    return folder.is_symlink() and any(folder.samefile(parent) for parent in folder.absolute().parents)


def artifact_stamps(patterns: list[str]) -> dict[str, Stamp]:
    return {path: _stamp(path) for pattern in patterns for path in _files_in(pattern)}


def gather_artifacts(patterns: list[str], before: dict[str, Stamp], evidence: Evidence) -> list[str]:
    """Copies the matching files and folders into the evidence. Returns warnings about those that it could not.

    `before` has those that were there before the suite's commands.
    """
    warnings = []
    sizes: dict[str, int] = {}  # of the files that are kept
    matched: set[str] = set()
    unwritten: set[str] = set()
    idle = []
    for pattern in patterns:
        paths = _files_in(pattern)
        matched.update(paths)
        unwritten.update(path for path in paths if before.get(path) == _stamp(path))
        if unwritten.issuperset(paths):
            idle.append(pattern)
        if not paths:
            warnings.append(f"no artifact matches {pattern}")
        new = {path: os.path.getsize(path) for path in paths if path not in sizes}
        excess = excess_of_artifacts([*sizes.values(), *new.values()])
        if excess:
            warnings.append(f"the artifacts that match {pattern} were left out, since {excess}")
            continue
        sizes.update(new)
        for path in new:
            target = evidence.artifacts / path
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, target)
            except OSError as error:
                warnings.append(f"the artifact {path} could not be kept: {error.strerror}")
                with suppress(OSError):
                    target.unlink()
    if patterns:
        evidence.record(artifacts={"count": len(matched), "unwritten": sorted(unwritten), "idle_patterns": idle})
    return warnings
