"""What the runner tells its hooks in the cell's own Pythons."""

from __future__ import annotations

from typing import TypedDict

from .trace import TraceSettings


class PluginSettings(TypedDict):
    """The pytest plugin's settings, which travel in an environment variable."""

    folder: str  # for the journals
    args: list[str]  # the user's own, from after --
    secrets: list[str]  # names only
    modules: list[str]  # those whose origin is recorded
    unasked: list[str]  # the frameworks that have not yet been asked for their devices
    round: int
    retries: int
    runner: int  # its pid
    places: list[tuple[str, str]]  # each of this task's own folders, and the path that replaces it in a test's id
    root: str  # the working directory
    sources: dict[str, str]  # where in it the source of each top-level package or file of the local packages is
    replaced: list[str]  # the packages there that have a rule's project's code beside the user's tests
    shard: tuple[int, int]  # this shard's number, and how many there are
    selection: str  # the path of the SelectionSettings, which are too large for a variable
    trace: TraceSettings | None  # where the tests' dependencies are recorded


class Retry(TypedDict, total=False):
    """Which tests a later round runs. It is empty for the first round."""

    settled: list[str]  # these need not run again
    again: list[str]  # these have failed, and have retries left
    spent: list[str]  # these have failed, and must not run again
    scopes: list[str]  # all tests in these classes, modules or sessions run again
    last: list[str]  # these have crashed. They go last, so that crashing again keeps no other test from running
    calls: int  # how many of the command's pytest calls have run before. Any later call runs all its tests


class SelectionSettings(Retry):
    durations: str  # as mlmatrix_split packs them
    only: str | None  # the one test to run
    tests: list[str]  # a trial's tests
    unaffected: str  # as mlmatrix_unaffected packs them


class CheckoutSettings(TypedDict):
    editable: dict[str, str]  # the source file of each editable module
    roots: list[str]  # the folders that editable packages add to sys.path
    unshipped: list[str]  # the data files that the project's source has and its wheel lacks
    code: list[str]  # the project's own source files, which must not read those
    watched: dict[str, tuple[str, bool]]  # the source of each unshipped module, and whether tests may import it
    shipped: list[str]  # the names of the project's own modules, which must import none of those
    hidden: dict[str, tuple[str, bool]]  # as `watched`, beside a rule's project. These cannot be imported
    guarded: list[str]  # the top-level modules of a rule's project
    places: list[str]  # the folders that those may come from
    strays: str  # the file in which their imports from anywhere else are logged
    prefix: str  # of the cell's own environment
    reads: str  # the file in which such reads and imports are logged


class ForeignSettings(TypedDict):
    """What a Python outside the cell's own environment must know to tell the project from another copy."""

    name: str
    modules: list[str]  # its outermost ones
    home: str  # the folder that the cell has it installed in
    files: list[str]  # its modules there, without tests
    places: list[str]  # the folders that it may come from without a comparison
    has_source: bool  # whether the working directory has its source, from which it may be built again
    artifact: str  # as in the plan
    started: float  # when the task did
    log: str
