"""The events in a pytest process's journal, one JSON object to a line. `id` is always a test's or a collector's."""

from __future__ import annotations

from typing import Any, Literal, TypedDict, Union

from .probe import Description


class Start(TypedDict):
    """The first event of every journal."""

    event: Literal["start"]
    pid: int
    worker: bool  # whether this is one of xdist's workers
    round: int
    is_command: bool  # the suite's command has become this process, so nothing was meant to follow it
    observed: Description


class _SelectAll(TypedDict):
    event: Literal["select"]
    offered: list[str]  # the tests that the command asked for


class Select(_SelectAll, total=False):
    """The tests have been collected and chosen."""

    selected: list[str]  # those that this shard and round are to run. Absent where that is all of them
    unaffected: list[str]  # those that no change has reached. They are not among the offered, and one has passed


class Texts(TypedDict):
    message: str
    text: str
    output: str


class Collect(Texts):
    """Something other than a test has failed or was skipped, such as a module or a conftest.py."""

    event: Literal["collect"]
    id: str
    outcome: Literal["errored", "skipped"]
    frames: list[list[Any]]  # as a Case has them


class Begin(TypedDict):
    event: Literal["begin"]
    id: str


class _RequiredPhase(TypedDict):
    when: str  # setup, call, teardown or subtest. It is "???" where the test's process has died
    outcome: str  # passed, skipped, failed, or a plugin's own word such as rerun
    time: float


class Phase(_RequiredPhase, total=False):
    """How one phase of a test went."""

    worker: str  # xdist's name for it
    properties: list[list[str]]
    frames: list[list[Any]]  # of a failure, as a Case has them


class PassedReport(Phase):
    """A phase of a test has passed."""

    event: Literal["report"]
    id: str


class Report(PassedReport, total=False):
    """A phase of a test has ended. The texts are there unless it passed."""

    message: str
    text: str
    output: str


class End(TypedDict):
    event: Literal["end"]
    id: str


class Closes(TypedDict):
    """A class, a module or the session is torn down during this phase of this test."""

    event: Literal["closes"]
    id: str
    when: str
    scope: str  # its id


class Timeout(TypedDict):
    """pytest-timeout is about to end the process."""

    event: Literal["timeout"]
    id: str
    seconds: float


class Interrupt(TypedDict):
    """Ctrl-C or `pytest.exit` has ended the session."""

    event: Literal["interrupt"]
    message: str


class Imports(TypedDict):
    """The environment as the tests have left it."""

    event: Literal["imports"]
    packages: dict[str, str]
    modules: dict[str, str]  # the file that each of the frameworks' and the project's modules came from
    deviceless: dict[str, bool]  # for each framework that the tests started, whether it saw no accelerator


class Gil(TypedDict):
    """A free-threaded Python has the GIL on as the tests end. Once it is on, it stays on."""

    event: Literal["gil"]


class Finish(TypedDict):
    """The session has come to its end."""

    event: Literal["finish"]
    collected: int
    xml: str | None  # the path of pytest's own JUnit report
    shows_output: bool  # what its tests print can reach the task's output


class Exit(TypedDict):
    event: Literal["exit"]
    status: int


class Close(TypedDict):
    """The last event. A journal without it was cut short."""

    event: Literal["close"]


Event = Union[
    Start,
    Select,
    Collect,
    Begin,
    PassedReport,
    Report,
    End,
    Closes,
    Timeout,
    Interrupt,
    Imports,
    Gil,
    Finish,
    Exit,
    Close,
]
