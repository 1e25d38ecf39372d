"""Says of each file of a release which cells tested it, and whether the gate's answer holds for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator.environments.packages.contents import Contents
from orchestrator.qualify.model import GateCell, Run, Violation
from orchestrator.resolve.archives import is_sdist_file
from orchestrator.resolve.dist import Dist
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.requirements import split_extras
from orchestrator.results.model import OTHER_PROJECT
from orchestrator.support.files import file_digest
from orchestrator.support.text import counted, first_few


@dataclass(frozen=True)
class ReleaseFile:
    """One file as it is today."""

    name: str
    sha256: str
    cells: Sequence[str]  # the gate's cells that have a verdict on these very bytes
    cleared: Sequence[str]  # those of them that passed, or whose failures are all waived


def release_files(
    dists: Sequence[Dist], locks: Sequence[Locked], cells: Sequence[GateCell], contents: Contents
) -> list[ReleaseFile]:
    """Lists the files of the dists, and any single wheel under test. There are none for a project's folder."""
    projects = [
        locked.request.locals[0] for locked in locks if locked.request.project and not locked.request.has_other_project
    ]
    # Those that cells get are not read again, so that the evidence has the digests that the runs were compared with.
    digests = {project.path: contents.archive(project).sha256 for project in projects if project.path.is_file()}
    names: dict[Path, str] = {path: path.name for path in digests}
    for dist in dists:
        names.update(dist.names)

    testers: dict[tuple[str, str], list[GateCell]] = {}
    for cell in cells:
        for artifact in cell.artifacts:
            testers.setdefault(artifact, []).append(cell)
    files = []
    for name, sha256 in sorted({(name, digests.get(path) or file_digest(path)) for path, name in names.items()}):
        its_cells = testers.get((name, sha256), [])
        cleared = [cell for cell in its_cells if cell.is_cleared and not cell.is_outdated]
        files.append(ReleaseFile(name, sha256, _ids(its_cells), _ids(cleared)))
    return files


def _ids(cells: Sequence[GateCell]) -> list[str]:
    return list(dict.fromkeys(cell.id for cell in cells))


def sdist_tested_alone(run: Run, dists: Sequence[Dist]) -> Path | None:
    """The sdist beside the wheels, if that was a run's --project. No cell that a wheel fits would choose it."""
    typed, _ = split_extras(run.result.plan.options.get("project") or "")
    tested = {cell.record.artifact for cell in run.result.cells if OTHER_PROJECT not in cell.record.subject} - {None}
    sdists = [sdist.path for dist in dists if dist.wheels for sdist in dist.sdists]
    return next((path for path in sdists if is_sdist_file(Path(typed)) and tested <= {path.name}), None)


def check_files(patterns: Sequence[str], files: Sequence[ReleaseFile]) -> Iterator[Violation]:
    """Checks gate.require-files: each glob must match a file, and a cell must have passed with each match."""
    required = {}
    for pattern in patterns:
        matching = {file.name: file for file in files if fnmatchcase(file.name, pattern)}
        required.update(matching)
        if not matching:
            remedy = "Build it, or correct the glob." if files else "Test the release's files, with --project dist."
            yield Violation("require-files", f"no file under test matches {pattern}", remedy)
    for file in required.values():
        if file.cells and not file.cleared:
            yield Violation("require-files", f"{file.name} did not pass in {first_few(file.cells)}", "Fix that.")
        elif not file.cells:
            detail = f"no cell that the gate checks has tested {file.name}"
            yield Violation("require-files", detail, _how_to_test(file.name))


def _how_to_test(name: str) -> str:
    if is_sdist_file(Path(name)):
        return "Run at least one cell with this file as --project, and qualify the runs together."
    return "Add a cell that gets it, or narrow gate.require-files."


def notes_on_files(files: Sequence[ReleaseFile]) -> list[str]:
    names = [file.name for file in files if not file.cells]
    if not names:
        return []
    return [f"the answer does not cover {counted(len(names), 'file')} that no cell tested: {first_few(names)}"]
