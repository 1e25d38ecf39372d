"""A run's axes with their values in order, and its cells laid out as a table."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from orchestrator.results.model import CellRecord, CellResult, RunResult
from orchestrator.spec.axes import SPECIAL, as_text, axis_name, canonical, flattened, system_of, values_of
from orchestrator.spec.pythons import is_free_threaded, short_name, version_of
from orchestrator.spec.versions import parse_version
from orchestrator.support.text import printable

MAX_COLUMNS = 6
ABSENT = ""  # the value of a cell that lacks the axis

_NEWER_THAN_ANY_RELEASE = ("latest", "pre", "nightly")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")
_NUMBER_THAT_IS_NO_VERSION = re.compile(r"^-|\.0\d|e")


@dataclass(frozen=True)
class AxisValue:
    """One cell's value on one axis."""

    value: str  # the same for all spellings, and for a default whether or not it is spelt out
    resolved: str = ""  # what a floating value stood for in this cell

    @property
    def text(self) -> str:
        """The value as the reports show it, such as `latest (2.3.1)`."""
        return f"{self.value} ({self.resolved})" if self.resolved else self.value


@dataclass(frozen=True)
class Axis:
    name: str  # as the spec first spells it
    values: list[str]  # versions from the oldest to the newest, then words in the spec's order
    cells: list[AxisValue]  # for each of the run's cells, in the run's order


@dataclass(frozen=True)
class Grid:
    """The cells as a table. Each row has its axis values, and then a cell or None for each column."""

    headings: list[str]
    rows: list[tuple[list[str], list[CellResult | None]]]
    remarks: dict[str, str]  # by cell id: what its row and its column cannot say, such as its own version of `latest`


def axis_values(run: RunResult) -> list[Axis]:
    """Returns each axis that a cell has.

    One value may resolve differently from cell to cell. Two cells have the same values throughout if they differ only
    in that one spells out a default.
    """
    names: dict[str, str] = {}
    for cell in run.cells:
        for typed in cell.record.axes:
            names.setdefault(axis_name(typed), typed)
    return [_axis(name, typed, [cell.record for cell in run.cells]) for name, typed in names.items()]


def _axis(name: str, typed: str, records: Sequence[CellRecord]) -> Axis:
    given = [next((value for key, value in record.axes.items() if axis_name(key) == name), None) for record in records]
    spellings: dict[str, str] = {}
    for value in given:
        if value is not None:
            spellings.setdefault(_meaning(name, value), _one_line(value))
    cells = []
    for record, value in zip(records, given, strict=True):
        meant = _default(name, record) if value is None else value
        spelling = spellings.get(_meaning(name, meant)) or _one_line(meant)
        if value is None and name == "os":  # which a spec spells as one of GitHub's labels
            labels = [label for meaning, label in spellings.items() if system_of(meaning) == meant]
            spelling = labels[0] if len(labels) == 1 else spelling
        cells.append(AxisValue(spelling, _resolved(name, value, record)))
    return Axis(_one_line(typed), _in_order(name, cells), cells)


def _one_line(value: object) -> str:
    return " ".join(printable(as_text(value)).split())


def _meaning(name: str, value: Any) -> str:
    return as_text(canonical(name, value))


def _default(name: str, record: CellRecord) -> str:
    """Returns what a cell ran with on a special axis that it does not spell out."""
    if name not in SPECIAL:
        return ABSENT
    if implied := values_of(record.axes).get(name):
        return as_text(implied)
    locked_for = str((record.target or {}).get(name, ABSENT))
    return {"accelerator": "cpu", "python": short_name(locked_for)}.get(name, locked_for)


def _resolved(name: str, value: Any, record: CellRecord) -> str:
    """Returns the version behind a floating value. For a mapping, that of each floating value in it."""
    versions = {axis: facts["version"] for axis, facts in record.floating.items()}
    if not isinstance(value, dict):
        return "" if versions.get(name) == value else _one_line(versions.get(name, ""))
    keys = [(path, path.rpartition(".")[2]) for path, _ in flattened(value, f"{name}.")]
    found = [(key, versions.get(path) or versions.get(key)) for path, key in keys]
    return _one_line(", ".join(f"{key} {version}" for key, version in found if version))


def _in_order(name: str, cells: Sequence[AxisValue]) -> list[str]:
    resolved: dict[str, str] = {}
    for cell in cells:
        resolved[cell.value] = resolved.get(cell.value) or cell.resolved
    given = [value for value in resolved if value != ABSENT]
    if all(map(_NUMBER.fullmatch, given)) and any(map(_NUMBER_THAT_IS_NO_VERSION.search, given)):
        return sorted(resolved, key=lambda value: float(value or "-inf"))
    return sorted(resolved, key=lambda value: _rank(name, value, resolved[value]))


def _rank(name: str, value: str, resolved: str) -> tuple[int, Version, bool]:
    """Ranks a range by what it resolved to. `latest` follows every release, although it may be older in some cell."""
    text, is_other_build = _meaning(name, value), False
    if name == "python":
        text, resolved, is_other_build = version_of(text), version_of(resolved), is_free_threaded(text)
    if value == ABSENT or text.lower() == "oldest":
        return (-2 if value == ABSENT else -1), Version("0"), False
    if text.lower() in _NEWER_THAN_ANY_RELEASE:
        return 1 + _NEWER_THAN_ANY_RELEASE.index(text.lower()), Version("0"), False
    version = None if text.startswith("git+") else parse_version(resolved) or parse_version(text)
    return (0, version, is_other_build) if version else (1 + len(_NEWER_THAN_ANY_RELEASE), Version("0"), False)


def grid_of(run: RunResult) -> Grid:
    """Lays the cells out with a column for each Python. With one Python, or too many, it takes another axis."""
    axes = axis_values(run)
    across = _axis_across(axes)
    down = [axis for axis in axes if axis is not across]
    remarks: dict[int, list[str]] = {}

    def shared_text(axis: Axis, numbers: Sequence[int]) -> str:
        """Gives the version behind a value if these cells agree on it. Otherwise each cell gets it as a remark."""
        values = {number: axis.cells[number] for number in numbers if axis.cells[number].resolved}
        if len(set(values.values())) == 1:
            return next(iter(values.values())).text
        for number, value in values.items():
            remarks.setdefault(number, []).append(f"{axis.name} {value.resolved}")
        return axis.cells[numbers[0]].value

    places = _places(down, across, len(run.cells))
    rows = []
    for _, by_column in sorted(places.items()):
        numbers = list(by_column.values())
        slots = [by_column.get(column) for column in range(len(across.values) if across else 1)]
        cells = [None if number is None else run.cells[number] for number in slots]
        rows.append(([shared_text(axis, numbers) for axis in down], cells))
    headings = [axis.name for axis in down]
    if across is None:
        headings.append("result")
    else:
        for value in across.values:
            numbers = [number for number, cell in enumerate(across.cells) if cell.value == value]
            headings.append(f"{across.name} {shared_text(across, numbers)}")
    for number in _twins(axes, len(run.cells)):
        remarks.setdefault(number, []).append(run.cells[number].record.id)
    return Grid(headings, rows, {run.cells[number].record.id: ", ".join(texts) for number, texts in remarks.items()})


def _axis_across(axes: Sequence[Axis]) -> Axis | None:
    fitting = [axis for axis in axes if 1 < len(axis.values) <= MAX_COLUMNS and ABSENT not in axis.values]
    return min(fitting, key=lambda axis: axis_name(axis.name) != "python") if fitting and len(axes) > 1 else None


def _places(down: Sequence[Axis], across: Axis | None, count: int) -> dict[tuple[int, ...], dict[int, int]]:
    """Returns each cell's number by its row's ranks and its column. One whose place is taken gets the next row."""
    ranks = [{value: rank for rank, value in enumerate(axis.values)} for axis in down]
    places: dict[tuple[int, ...], dict[int, int]] = {}
    taken: Counter[tuple[tuple[int, ...], int]] = Counter()
    for number in range(count):
        row = tuple(rank[axis.cells[number].value] for rank, axis in zip(ranks, down, strict=True))
        column = across.values.index(across.cells[number].value) if across else 0
        places.setdefault((*row, taken[row, column]), {})[column] = number
        taken[row, column] += 1
    return places


def _twins(axes: Sequence[Axis], count: int) -> list[int]:
    """Returns the cells that no axis tells apart from another."""
    keys = [tuple(axis.cells[number].value for axis in axes) for number in range(count)]
    counts = Counter(keys)
    return [number for number, key in enumerate(keys) if counts[key] > 1]
