"""Writes a first spec, from the project's metadata or from the files of its CI."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from orchestrator.environments.packages.contents import Contents
from orchestrator.errors import CellError, SpecError, UsageError
from orchestrator.importing.metadata import from_metadata
from orchestrator.importing.project import Project
from orchestrator.importing.sources import read_source
from orchestrator.importing.writing.assemble import assemble
from orchestrator.importing.writing.text import Draft
from orchestrator.pipeline.cache_limit import limited_cache
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.results import InitResult
from orchestrator.resolve.projects import Metadata, is_installable, read_metadata
from orchestrator.resolve.sources import user_sources
from orchestrator.spec.axes import NEWEST_PYTHON
from orchestrator.spec.document import Document
from orchestrator.spec.load import check_spec
from orchestrator.support.cache import Cache
from orchestrator.support.files import write_text
from orchestrator.support.text import last_lines


def init(file: Path, source: Path | None, jobs: Sequence[str], environments: Sequence[str]) -> InitResult:
    _refuse_existing(file)
    if (jobs or environments) and not source:
        raise UsageError(f"{'--job' if jobs else '--env'} chooses from the file in --from. Give that too.")
    folder = file.absolute().parent.resolve()
    with tempfile.TemporaryDirectory(prefix="mlmatrix-") as scratch:
        metadata, problems = _metadata_or_problem(file, folder) if source else (_metadata(file, folder), [])
        project = Project(folder, metadata, Path(scratch))
        if source:
            found = read_source(project, source, jobs, environments)
            found.todo += problems
            name = project.relative(source.absolute()) or source.name
            draft = assemble(project, found, name, f"{file.stem}.constraints.txt")
        elif project.metadata:
            draft = from_metadata(project, project.metadata)
        else:
            raise UsageError(f"{folder} holds no Python package. Run this in the project's folder, or use --from.")
    cell_count = _count_cells(file, draft)
    for name in draft.files:
        _refuse_existing(file.with_name(name))
    for name, text in {**draft.files, file.name: draft.text()}.items():
        write_text(file.with_name(name), text)
    return InitResult(file, cell_count, todo=draft.data.get("todo", []), notes=draft.notes)


def _refuse_existing(file: Path) -> None:
    if file.exists():
        raise UsageError(f"{file} exists. Remove it, or name another spec with -f FILE.")


def _metadata(file: Path, folder: Path) -> Metadata | None:
    if not is_installable(folder):
        return None
    spec = check_spec(Document(file, {"matrix": {"python": "3"}, "suites": {"unit": {"run": "true"}}}))
    with limited_cache(cache := Cache(), Progress()), closing(Contents(spec, cache)) as contents:
        return read_metadata(folder, contents.describe, user_sources([folder]))


def _metadata_or_problem(file: Path, folder: Path) -> tuple[Metadata | None, list[str]]:
    try:
        return _metadata(file, folder), []
    except CellError as error:
        reason = last_lines(str(error), 1)
        return None, [f"the project does not build here, so its requirements are unknown. Make it build: {reason}"]


def _count_cells(file: Path, draft: Draft) -> int:
    """Checks the draft as any spec is checked. What is wrong with it becomes a todo, so that the rest is not lost."""
    try:
        return len(check_spec(Document(file, draft.data)).cells(lambda _: [NEWEST_PYTHON], lambda _: None, {}))
    except SpecError as error:
        problems = [line.removeprefix(f"{file}:1: ") for line in str(error).splitlines()]
        todo = [*draft.data.pop("todo", []), *problems]
        draft.data = {"todo": todo, **draft.data}
        return 0
