"""Finds the cells that differ from a cell only on some axes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from orchestrator.spec.axes import SPECIAL, as_text, axis_name, flattened
from orchestrator.spec.cell import Cell
from orchestrator.spec.expand import Block

Values = tuple[str, ...]


def _leaves(cell: Cell) -> dict[str, str]:
    """Returns each of a cell's values once, under its full name. A special axis that it lacks has its default."""
    typed = {name: as_text(value) for name, value in flattened(cell.axes) if not isinstance(value, dict)}
    named = {name.rpartition(".")[2] for name in typed}
    return {**{axis: as_text(cell.values[axis]) for axis in SPECIAL if axis not in named}, **typed}


def _is_under(name: str, axes: Collection[str]) -> bool:
    """Whether one of the axes names this value, or the mapping that holds it."""
    return any(axis in (name, name.rpartition(".")[2]) or name.startswith(f"{axis}.") for axis in axes)


class Counterparts:
    """Cells with the same values on the free axes form a side, such as all the cpu cells.

    Two kinds of value cannot be the same on two sides, and so do not count: one that a side lacks altogether, as cpu
    cells lack `cuda`, and one that only follows from other axes, as do the pins that `include` gives each combination.
    """

    def __init__(self, cells: Sequence[Cell], blocks: Sequence[Block], free: Iterable[str]) -> None:
        self.free = list(dict.fromkeys(map(axis_name, free)))
        self._position = {cell.id: position for position, cell in enumerate(cells)}
        self._leaves = {cell.id: _leaves(cell) for cell in cells}
        self._sides: dict[Values, list[Cell]] = defaultdict(list)
        for cell in cells:
            self._sides[self.side_of(cell)].append(cell)
        listed = {axis_name(axis) for block in blocks for axis in block.axes}
        self._fixed = self._fixed_names(listed)
        self._indexes: dict[tuple[Values, Values], dict[Values, list[Cell]]] = {}

    def side_of(self, cell: Cell) -> Values:
        return tuple(as_text(cell.values.get(axis, "")) for axis in self.free)

    def _fixed_names(self, listed: Collection[str]) -> dict[Values, set[str]]:
        """Returns for each side the names whose values a counterpart must share."""
        names = {
            side: {name for cell in cells for name in self._leaves[cell.id]} for side, cells in self._sides.items()
        }
        every = set().union(*names.values())
        free = {name for name in every if _is_under(name, self.free)}
        if any(name.partition(".")[0] in listed for name in free):
            free |= {name for name in every if name not in listed and self._is_attached(name, listed)}
        return {side: found - free for side, found in names.items()}

    def _is_attached(self, name: str, listed: Collection[str]) -> bool:
        """Whether a key of `include` follows from the listed axes, or a key of a listed mapping from the free ones."""
        is_in_mapping = name.partition(".")[0] in listed
        deciding = self.free if is_in_mapping else sorted(listed)
        seen: dict[Values, str | None] = {}
        for cell in (cell for cells in self._sides.values() for cell in cells):
            key, value = tuple(as_text(cell.values.get(axis, "")) for axis in deciding), self._leaves[cell.id].get(name)
            if seen.setdefault(key, value) != value:
                return False
        return True

    def _values(self, cell: Cell, names: Values) -> Values:
        return tuple(self._leaves[cell.id].get(name, "") for name in names)

    def of(self, cell: Cell) -> list[Cell]:
        """Returns a cell's counterparts and the cell itself, in the order of the matrix."""
        found = []
        for side, cells in self._sides.items():
            names = tuple(sorted(self._fixed[side] & self._fixed[self.side_of(cell)]))
            if (side, names) not in self._indexes:
                index = self._indexes[side, names] = {}
                for other in cells:
                    index.setdefault(self._values(other, names), []).append(other)
            found += self._indexes[side, names].get(self._values(cell, names), [])
        return sorted(found, key=lambda other: self._position[other.id])

    def differing_axes(self, one: Cell, other: Cell) -> list[str]:
        ones, others = self._leaves[one.id], self._leaves[other.id]
        return [name for name in {**ones, **others} if ones.get(name) != others.get(name)]
