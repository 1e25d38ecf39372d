"""What a caller asks for, whether through flags or from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

DEFAULT_SPEC = Path("matrix.yaml")


@dataclass(frozen=True)
class Request:
    """A run stores its request, and is resumed with the same. See `stored_request.py`."""

    spec_file: Path = DEFAULT_SPEC
    variables: Mapping[str, str] = field(default_factory=dict)
    project: str | None = None  # in place of the spec's

    # Which cells and suites
    axis_conditions: Sequence[str] = ()  # each is AXIS=VALUE
    cell_ids: Sequence[str] = ()
    suites: Sequence[str] = ()
    profile: str | None = None
    sample: str | None = None
    suites_by_cell: Mapping[str, Sequence[str]] | None = None  # exactly these, as when failures are run again
    impossible_tasks: Sequence[tuple[str, str]] = ()  # the cells and suites beside those that cannot run at all
    part: str | None = None  # K/N
    keeps_to_platform: bool = False  # whether the part is one of this platform's cells alone

    # Which packages
    requires_current_lock: bool = False
    resolves_afresh: bool = False
    locks_of_run: Path | None = None  # the run whose environments the cells get

    # Where
    backend: str | None = None
    backend_settings: Mapping[str, str] = field(default_factory=dict)  # such as the registry and the namespace

    # How
    pytest_args: Sequence[str] = ()
    single_test: str | None = None  # the id of the one test to run
    trial_tests: Sequence[str] | None = None  # set in a search's runs, which leave no history. Empty for all tests
    stops_at_first_failure: bool = False
    reuses_passes: bool = False
    shows_output: bool = False  # as it comes. It is not stored, so a resumed run chooses afresh
    runs_only_affected: bool = False
    renews_records: bool = False  # which a run of the affected tests does anyway
    explains: bool = False

    @property
    def is_traced(self) -> bool:
        return self.runs_only_affected or self.renews_records
