"""The evidence's state.json: what the runner has done and seen so far."""

from __future__ import annotations

from typing import Literal, TypedDict

from .observed import Toolkit
from .probe import Description, Devices, Driver

StopCause = Literal["timed_out", "oom", "peer_failed", "cancelled"]  # each is also a key of State


class InstalledModules(TypedDict):
    home: str  # the folder that the distribution is installed in
    modules: list[str]  # its outermost modules, the main one first


class Artifacts(TypedDict):
    count: int  # of the files that matched, whether or not they could be kept
    unwritten: list[str]  # those that came with the working directory, and that the suite has not touched
    idle_patterns: list[str]  # those for which it has written no file


class State(TypedDict, total=False):
    """A key is absent until the runner gets that far, and the runner may be killed at any point."""

    # The attempt as a whole.
    began: float
    ended: float
    finished: bool  # the runner came to its own end, and was not cancelled
    phase: Literal["setup", "check", "run"]
    root: str  # the folder with the project's files
    groups: list[int]  # the process groups of the commands, for the host to end if the runner is killed
    oom_kills: int  # the container's count at the start
    warnings: list[str]
    artifacts: Artifacts  # only where the suite names some

    # What kept the tests from starting.
    incomplete: list[int]  # the ranks of the hosts that did not come up
    unstartable: str  # why a command or a service could not start
    setup_exit: int  # only where setup failed
    broken: str  # why the cell's Python could not describe itself

    # What stopped a command.
    timed_out: bool
    oom: bool
    peer_failed: bool
    cancelled: bool
    stopped_in: list[str]  # the tests that were running then

    # The proof of the environment.
    observed: Description  # before the tests
    prefixes_on_path: list[str]  # the environments that were there before the task
    after: Description  # after the suite's command
    owned: dict[str, InstalledModules]  # for the frameworks, the project and the editable packages
    clashes: list[tuple[str, str, int, list[str]]]  # two distributions, how many files differ, and some of those
    devices: dict[str, Devices]  # by framework or tool, or under "check" for the accelerator's own check
    driver: Driver | None  # only in a cell that may have a GPU, as is `toolkits`
    toolkits: list[Toolkit]
    compiler_lacks: list[str]  # what is missing of the compiler that the spec asks for
    unimportable: dict[str, str]  # the error of each framework that cannot be imported
    project_copies: list[str]  # the folders that the project may be imported from
    doubts: list[str]  # the signs that other code has stood in for a rule's project
    other_copies: list[tuple[bool, str]]  # as OtherCopies.found returns them
    omitted: list[str]  # the files that the project's wheel lacks

    # The latest round.
    round: int
    exit: int | None  # negative for a signal, and None until the command has ended by itself
    seconds: float
    is_idle: bool  # the command had no test to run on this host
    is_complete: bool  # the command has said that it ran all its steps
    reports: int  # how many JUnit files it wrote
    report_problems: list[str]
    unseen: list[str]  # its pytests' summaries, if one of them was printed by a pytest without the plugin
