"""Finds the simplest condition that holds in each failing cell and in no passing one.

A condition is one or two clauses, each on an axis or on the version of a package. Sets of cells are integers.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from orchestrator.spec.versions import parse_version

ABSENT = ""
_ODDS = 20  # a pair of clauses is sure only if cells that fail at random would fit one less often than 1 in this


@dataclass(frozen=True)
class Clause:
    """A condition on one axis or package, the cells in which it holds, and how unlikely a cause it is."""

    feature: str
    text: str
    cells: int
    cost: float


@dataclass(frozen=True)
class Explanation:
    clauses: tuple[Clause, ...]
    alternatives: tuple[str, ...]  # what these cells cannot tell apart from it
    is_sure: bool

    def __str__(self) -> str:
        return _joined(self.clauses)


def _joined(clauses: Sequence[Clause]) -> str:
    return " and ".join(clause.text for clause in clauses)


class _Feature:
    def __init__(self, name: str, values: Sequence[str], cost: float) -> None:
        self.name, self.cost = name, cost
        self.cells: dict[str, int] = {}
        for index, value in enumerate(values):
            self.cells[value] = self.cells.get(value, 0) | 1 << index
        versions = {value: parse_version(value) for value in self.cells if value != ABSENT}
        self.order = sorted(versions, key=versions.__getitem__) if all(versions.values()) else []  # type: ignore[arg-type]

        ranks = {value: rank for rank, value in enumerate(self.order or self.cells)}
        self.ranks = [ranks.get(value, -1) for value in values]

    def _clause(self, text: str, values: Sequence[str], extra: float = 0) -> Clause:
        return Clause(self.name, text, sum(self.cells[value] for value in values), self.cost + extra)

    def covering(self, failing: int) -> Iterator[Clause]:
        """The tightest clause of each form that holds in all of these cells."""
        name, seen = self.name, [value for value, cells in self.cells.items() if cells & failing]
        if seen == [ABSENT]:
            yield self._clause(f"there is no {name}", seen)
        elif ABSENT in seen:
            return
        elif self.order:
            low, high = (pick(map(self.order.index, seen)) for pick in (min, max))
            if ABSENT in self.cells:
                yield self._clause(f"there is {name}", self.order, -0.02)
            yield self._clause(f"{name}>={self.order[low]}", self.order[low:])
            yield self._clause(f"{name}<={self.order[high]}", self.order[: high + 1], 0.01)
            text = f"{name}=={seen[0]}" if low == high else f"{self.order[low]}<={name}<={self.order[high]}"
            yield self._clause(text, self.order[low : high + 1], 0.1 if low == high else 0.5)
        elif len(seen) == 1:
            yield self._clause(f"{name}={seen[0]}", seen)
        else:
            yield self._clause(f"{name} is {' or '.join(seen)}", seen, 0.5)


class Attribution:
    def __init__(self, axes: Sequence[Mapping[str, str]], packages: Sequence[Mapping[str, str]]) -> None:
        """Both are by cell. An axis is a likelier cause than a package, which only follows from the axes."""
        self.features = []
        axis_names = dict.fromkeys(name for cell in axes for name in cell)
        package_names = sorted({name for cell in packages for name in cell} - axis_names.keys())
        for names, cells, cost in ((axis_names, axes, 1.0), (package_names, packages, 1.6)):
            features = (_Feature(name, [cell.get(name, ABSENT) for cell in cells], cost) for name in names)
            self.features += [feature for feature in features if len(feature.cells) > 1]

        self._axes = [feature for feature in self.features if feature.name in axis_names]

    def distance(self, one: int, other: int) -> tuple[int, int]:
        """On how many axes two cells differ, and by how many steps in all."""
        steps = [abs(axis.ranks[one] - axis.ranks[other]) for axis in self._axes]
        return sum(map(bool, steps)), sum(steps)

    def explain(self, failing: int, passing: int) -> Explanation | None:
        useful = [
            clause for feature in self.features for clause in feature.covering(failing) if passing & ~clause.cells
        ]
        found: list[tuple[Clause, ...]] = [(clause,) for clause in useful if not clause.cells & passing]
        alone = {clause.feature for (clause,) in found}
        if not any(clause.cost < 1.5 for (clause,) in found):
            partial = [clause for clause in useful if clause.feature not in alone]
            found += [
                (one, other)
                for one, other in combinations(partial, 2)
                if not one.cells & other.cells & passing and one.feature != other.feature and one.cost < 1.55
            ]
        if not found:
            return None
        best: dict[frozenset[str], tuple[Clause, ...]] = {}
        for clauses in sorted(found, key=lambda clauses: sum(clause.cost for clause in clauses)):
            best.setdefault(frozenset(clause.feature for clause in clauses), clauses)
        first, *others = best.values()
        return Explanation(
            first, tuple(map(_joined, others)), not others and self._is_beyond_chance(first, failing, passing)
        )

    def _is_beyond_chance(self, clauses: tuple[Clause, ...], failing: int, passing: int) -> bool:
        if failing.bit_count() < 2:
            return False
        if len(clauses) == 1 and clauses[0].cost < 1.2:
            return True
        conditions = sum(2 * len(feature.cells) for feature in self.features) ** len(clauses) / len(clauses)
        return bool(math.comb((failing | passing).bit_count(), failing.bit_count()) > _ODDS * conditions)
