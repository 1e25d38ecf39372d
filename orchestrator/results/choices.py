"""What `run --changed` chose for a suite. It is stored, since a resumed run must give its shards the same."""

from dataclasses import asdict, dataclass, field

from orchestrator.results.folder import RunFolder
from orchestrator.results.stored import Stored


@dataclass(frozen=True)
class StoredChoice(Stored):
    is_traced: bool = False
    unaffected: str = ""  # as mlmatrix_unaffected packs them
    for_all: str = ""  # why every test runs
    for_task: str = ""  # why the tests are collected, even if none is known to be affected
    reasons: dict[str, str] = field(default_factory=dict)  # why each of these tests runs


def write_choice(folder: RunFolder, cell: str, suite: str, choice: StoredChoice) -> None:
    folder.write_note(cell, suite, "choice", asdict(choice))


def read_choice(folder: RunFolder, cell: str, suite: str) -> StoredChoice | None:
    """Without a choice, all tests run."""
    try:
        return StoredChoice.validated(folder.note(cell, suite, "choice"))
    except ValueError:
        return None
