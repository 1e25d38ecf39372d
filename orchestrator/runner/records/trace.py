"""What `run --changed` records in a cell. Paths are from the working directory's root."""

from __future__ import annotations

from typing import Literal, TypedDict


class TraceSettings(TypedDict):
    folder: str  # takes a file for each pytest process
    marks: str  # the folder in which a process tells the runner what it is doing
    roots: dict[str, str]  # each folder with the project's files, and its path from the working directory's root
    prefix: str  # of the cell's own environment


class Span(TypedDict):
    """What was used by one test, by one fixture that outlives a test, or by the session outside of both.

    Functions and calls are given by their numbers in the trace. Function -1 stands for code that is not the project's.
    """

    kind: Literal["session", "test", "fixture"]
    test: str  # its id
    file: str  # that the test was collected from
    item: Literal["function", "hidden", "doctest", "other"]  # hidden: a function whose code was not found
    calls: list[int]
    compiled: list[int]  # the functions whose bytecode a compiler such as numba has read
    reads: list[tuple[int, str]]  # the nearest of the project's functions, and a file
    lasting_reads: list[str]  # those of a library, which may keep what it has read
    listings: list[tuple[int, str]]  # the nearest function, and a folder
    packages: list[str]  # the distributions whose files it opened
    follows: list[int]  # the spans whose results it took: its wider fixtures, and those that wrote a file that it read
    untraced: str  # why it may have run any code


class Trace(TypedDict):
    """One pytest process."""

    name: str  # as in its marks
    functions: list[tuple[str, int, str]]  # the file, the first line and the name of each
    calls: list[tuple[int, int]]  # a caller and a function
    spans: list[Span]  # in the order of their beginning. The first is the session's
    collects_any_file: bool  # whether a plugin or an option makes tests of more than test modules
    is_indivisible: bool  # whether the tests are also judged together, by a threshold of coverage


class Surroundings(TypedDict):
    """What the runner has seen from outside the pytest processes."""

    is_watched: bool  # whether the kernel has told it of every file that was opened
    opened: dict[str, list[str]]  # by PROCESS.SPAN, or under "" while no pytest ran. A folder ends in a slash
    installed: dict[str, str]  # the SHA-256 of each file in the local packages' wheels, by the path of its source
