"""How cells depend on each other: the references of `compare`, and the producers of `needs`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrator.spec.ages import age_of, is_no_newer
from orchestrator.spec.axes import as_text
from orchestrator.spec.cell import Cell
from orchestrator.spec.counterparts import Counterparts
from orchestrator.spec.load import Spec
from orchestrator.spec.match import conditions_in, matches
from orchestrator.spec.model import Compare, Needs
from orchestrator.spec.needs import needs_of
from orchestrator.support.groups import connected_groups
from orchestrator.support.text import first_few

MAX_PAIRS = 100_000  # of a cell that saves and one that loads, for each suite

Tasks = Mapping[str, Sequence[str]]  # suites by cell


class Reference(NamedTuple):
    number: int  # the rule's position under `compare`
    rule: Compare
    cell: str | None  # None if the matrix has no such cell


class Links:
    """The links among all cells of a spec. A condition on a version that is not resolved yet may hold, so it counts."""

    def __init__(self, spec: Spec, cells: Sequence[Cell]) -> None:
        """Raises one SpecError for each cell with nothing to load, and each reference that is not clear."""
        self._spec, self.needs = spec, needs_of(spec.document.data)
        self.cells = {cell.id: cell for cell in cells}
        self._references: dict[str, list[Reference]] = {}  # by cell
        self._producers: dict[tuple[str, str], dict[str, str]] = {}  # by cell and suite
        self._suites = {cell.id: spec.suites_of(cell) for cell in cells} if self else {}
        for number, rule in enumerate(spec.run_keys.compare):
            self._find_references(number, rule)
        for suite, needs in self.needs.items():
            self._find_producers(suite, needs)
        spec.document.raise_problems()

    def __bool__(self) -> bool:
        return bool(self.needs or self._spec.run_keys.compare)

    def _find_references(self, number: int, rule: Compare) -> None:
        cells, complain = list(self.cells.values()), self._spec.document.complain
        location = ("compare", number, "against")
        axes = [axis for axis, _ in conditions_in(rule.against)]
        references = {cell.id for cell in cells if matches(rule.against, cell)}
        covered = [cell for cell in cells if self._covers(rule, axes, cell)]
        if not references:
            return complain(location, "this matches no cell. Name the reference's values as the matrix has them.")
        if not covered:
            return complain(("compare", number), "this applies to no cell. Check its `when` and its `suite`.")
        counterparts = Counterparts(cells, self._spec.blocks, axes)
        for cell in covered:
            found = [other for other in counterparts.of(cell) if other.id in references]
            if cell.id in references:
                found = [cell]
            if len(found) > 1:
                open_axes = first_few(counterparts.differing_axes(found[0], found[1]))
                message = f"{found[0].id} and {found[1].id} could both be the reference of {cell.id}."
                return complain(location, f"{message} Name one value of {open_axes} here.")
            self._references.setdefault(cell.id, []).append(Reference(number, rule, found[0].id if found else None))
        return None

    def _covers(self, rule: Compare, axes: Sequence[str], cell: Cell) -> bool:
        has_suite = rule.suite is None or rule.suite in self._suites[cell.id]
        return has_suite and any(axis in cell.values for axis in axes) and matches(rule.when, cell) is not False

    def _find_producers(self, suite: str, needs: Needs) -> None:
        cells, location = list(self.cells.values()), ("suites", suite, "needs")
        counterparts = Counterparts(cells, self._spec.blocks, needs.across)
        axes = counterparts.free
        values = ((axis, as_text(cell.values.get(axis, ""))) for cell in cells for axis in axes)
        if needs.from_ == "older" and not any(age_of(axis, value) for axis, value in values):
            message = f"no value of {' or '.join(axes)} is a version, so none is older. Write `from: all`."
            return self._spec.document.complain((*location, "from"), message)
        pairs = 0
        for cell in (cell for cell in cells if suite in self._suites[cell.id]):
            own, producers = counterparts.side_of(cell), {}
            for other in counterparts.of(cell) if axes else [cell]:
                side = counterparts.side_of(other)
                is_wanted = needs.from_ == "all" or all(map(is_no_newer, axes, side, own))
                if is_wanted and needs.suite in self._suites[other.id]:
                    producers[other] = ", ".join(
                        f"{axis}={value}" for axis, value in zip(axes, side, strict=True) if value
                    )
            if not producers:
                message = (
                    f"no cell runs suite {needs.suite} for {cell.id}. Widen that suite's `when`, or narrow this one's."
                )
                return self._spec.document.complain(location, message)
            if (pairs := pairs + len(producers)) > MAX_PAIRS:
                message = f"this gives more than {MAX_PAIRS:,} pairs of cells. Take fewer axes, or add a `when`."
                return self._spec.document.complain((*location, "across"), message)
            self._producers[cell.id, suite] = _distinct_labels(producers) if axes else {cell.id: ""}
        return None

    def references(self, cell: Cell) -> list[Reference]:
        """Returns the rules that hold for a cell, each with its reference."""
        return [found for found in self._references.get(cell.id, []) if matches(found.rule.when, cell) is not False]

    def tasks_by_rule(self) -> dict[int, set[tuple[str, str]]]:
        """Returns the cells and suites that each rule of `compare` applies to, by its number."""
        tasks: dict[int, set[tuple[str, str]]] = {}
        for cell, references in self._references.items():
            for number, rule, _ in references:
                suites = [rule.suite] if rule.suite else self._suites[cell]
                tasks.setdefault(number, set()).update((cell, suite) for suite in suites)
        return tasks

    def producers(self, cell: str, suite: str) -> dict[str, str]:
        """Returns the cells whose artifacts a suite takes, each with its values on the `across` axes as text."""
        return self._producers.get((cell, suite), {})

    def _needed_by(self, cell: str, suite: str) -> Iterator[tuple[str, str]]:
        for producer in self.producers(cell, suite):
            yield producer, self.needs[suite].suite
        for _, rule, reference in self._references.get(cell, []):
            if reference and rule.suite in (None, suite) and suite in self._suites[reference]:
                yield reference, suite

    def with_needed(self, tasks: Tasks, selected: Callable[[Cell], Iterable[str]] = lambda _: ()) -> Tasks:
        """Returns these tasks with all that they need, in the order of the matrix.

        `selected` gives the suites that a cell runs anyway once it is part of the run.
        """
        found: dict[str, set[str]] = {cell: set() for cell in tasks}
        waiting = [(cell, suite) for cell, suites in tasks.items() for suite in suites]
        while waiting:
            cell, suite = waiting.pop()
            if cell not in found:
                waiting += [(cell, other) for other in selected(self.cells[cell])]
            if suite not in found.setdefault(cell, set()):
                found[cell].add(suite)
                waiting += self._needed_by(cell, suite)
        return {
            cell: [name for name in self._spec.suites if name in found[cell]] for cell in self.cells if cell in found
        }

    def groups(self, tasks: Tasks) -> list[list[str]]:
        """Divides the cells of these tasks into the smallest groups of which none needs another."""
        pairs = (
            (cell, other)
            for cell, suites in tasks.items()
            for suite in suites
            for other, _ in self._needed_by(cell, suite)
            if other in tasks
        )
        return connected_groups(tasks, pairs)


def _distinct_labels(producers: Mapping[Cell, str]) -> dict[str, str]:
    """Names a producer by its id where its values on the `across` axes do not tell it from another."""
    uses = Counter(producers.values())
    return {cell.id: label if label and uses[label] == 1 else cell.id for cell, label in producers.items()}
