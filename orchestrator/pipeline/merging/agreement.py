"""Refuses parts that do not belong to one run."""

from collections.abc import Hashable, Iterator, Sequence

from orchestrator.errors import UsageError
from orchestrator.pipeline.merging.reading import PartRun, cell_of_entry
from orchestrator.results.changes import ADVICE, changed_files
from orchestrator.results.model import OTHER_PROJECT
from orchestrator.support.files import digest_of
from orchestrator.support.text import first_few

Fact = tuple[str, Hashable, object]  # what a message calls it, what it is a fact about, and its value

_REMEDY = "Run every part from the same checkout and with the same flags, and merge only those."


def check_agreement(parts: Sequence[PartRun]) -> None:
    first_seen: dict[tuple[str, Hashable], tuple[PartRun, object]] = {}
    for part in parts:
        differences: dict[str, PartRun] = {}
        for name, about, value in _facts(part):
            earlier, known = first_seen.setdefault((name, about), (part, value))
            if earlier is not part and value != known:
                differences.setdefault(name, earlier)
        if differences:
            earlier = next(iter(differences.values()))
            raise _refusal(earlier, part, [name for name in differences if differences[name] is earlier])


def _facts(run: PartRun) -> Iterator[Fact]:
    """Yields all that no other part may contradict. A part says nothing of what only the others' cells use."""
    part = run.part
    yield "the number of parts", part.platform, part.count
    for name, digest in part.inputs.items():
        yield name, None, digest
    if run.plan.commit:
        yield "the commit", None, run.plan.commit
    dealt = {cell.id: cell.part for cell in part.cells if cell.part}
    yield "which cells each part has", (part.platform, part.count, digest_of(part.inputs)), dealt
    for path, digest in _files(run).items():
        yield "the project's files", path, digest

    records = {name: cell.record for name, cell in run.cells.items()}
    projects = {cell.id: cell.project for cell in part.cells}
    for record in records.values():
        if artifact := record.artifact:
            project, subject = projects[record.id], record.subject
            yield "what is under test", ("the release of", project), _release(artifact)
            yield "what is under test", (project, artifact, subject.get("files")), subject.get("artifact")
        if record.vendor_image and "@" in record.vendor_image:
            yield "a prebuilt image", record.id, record.vendor_image
    for entry in run.folder.locks().entries:
        for record in (records[name] for name in map(cell_of_entry, entry.cells) if name in records):
            yield "the packages that they resolved", (entry.input, digest_of(record.target)), entry.lock.versions


def _release(artifact: str) -> str:
    """Returns a file's name without its tags or suffix, since each cell may get another file of one release."""
    if artifact.endswith(".whl"):
        return "-".join(artifact.split("-")[:2])
    return artifact.removesuffix(".tar.gz")


def _files(run: PartRun) -> dict[str, str]:
    """Returns the digest of each file that a part's cells tested, by its path."""
    digests: dict[str, str] = {}
    # A wheel has one digest as a cell's project and another as a file of the cells whose project is not that.
    records = (cell.record for cell in run.result.cells if OTHER_PROJECT not in cell.record.subject)
    for record in {record.files_key: record for record in records}.values():
        digests.update(run.folder.files(record) or {})
    return {path: digest for path, digest in digests.items() if not path.startswith(".git/")}


def _refusal(earlier: PartRun, later: PartRun, names: Sequence[str]) -> UsageError:
    text = f"{earlier} and {later} are not parts of one run. They differ in {first_few(names, 10)}"
    before, after = _files(earlier), _files(later)
    files = changed_files(before, after) if before and after and "the project's files" in names else ""
    return UsageError(f"{text} ({files}). {_REMEDY} {ADVICE}" if files else f"{text}. {_REMEDY}")
