"""Combines the coverage data of all tasks into the run's .coverage, under the paths of the user's own files."""

import re
import sqlite3
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

from orchestrator.results.folder import RunFolder
from orchestrator.support.files import read_json

ORIGIN = "origin.json"  # beside a task's data: the root of its working directory, and its workdir


def combine_coverage(folder: RunFolder) -> list[str]:
    """Writes the run's .coverage, and returns a warning for each data file that could not be read."""
    files = sorted(folder.path.glob("cells/*/suites/**/coverage/*.db"))
    files = [file for file in files if "artifacts" not in file.relative_to(folder.path).parts[4:]]
    if not files:
        return []
    from coverage import CoverageData, CoverageException

    own_path = cache(partial(_own_path, folder.plan().sources))
    partial_file, warnings = folder.path / ".coverage-part", []
    combined = CoverageData(str(partial_file))
    combined.erase()
    for file in files:
        origin = read_json(file.with_name(ORIGIN)) or {}
        try:
            data = CoverageData(str(file))
            data.read()
            combined.update(data, partial(own_path, origin.get("root", ""), origin.get("workdir", ".")))
            data.close()
        except (CoverageException, sqlite3.Error) as error:
            warnings.append(f"{file} is left out of the combined coverage: {error}")
    combined.close()
    if partial_file.exists():
        partial_file.replace(folder.path / ".coverage")
    return warnings


def _own_path(sources: Mapping[str, str], root: str, workdir: str, measured: str) -> str:
    """Maps a path that was measured inside a cell to the user's own file."""
    home = Path(sources["spec"])
    if installed := re.search(r"/(?:site|dist)-packages/(.+)", measured):
        project = Path(sources["project"])
        places = (project / parent / installed[1] for parent in ("src", ".", "python", "lib"))
        return str(next((place for place in places if place.is_file()), measured))
    path = Path(root, workdir, measured)
    return str(home / path.relative_to(root)) if path.is_relative_to(root) else measured
