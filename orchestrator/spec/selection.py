"""--only, --cell and --suite."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.errors import UsageError
from orchestrator.spec.axes import as_text, axis_name
from orchestrator.spec.cell import Cell
from orchestrator.spec.load import Spec
from orchestrator.spec.match import Answer, matches, problem_with
from orchestrator.spec.versions import parse_specifier
from orchestrator.support.text import suggestion


@dataclass(frozen=True)
class Selection:
    only: dict[str, list[str]] = field(default_factory=dict)  # AND across axes, OR within one
    ids: Sequence[str] = ()
    suites: Sequence[str] = ()

    @classmethod
    def parse(cls, only: Sequence[str], ids: Sequence[str], suites: Sequence[str] = ()) -> "Selection":
        conditions: dict[str, list[str]] = {}
        for text in only:
            axis, equals, value = text.partition("=")
            if not equals or not axis or axis[-1] in "<>!~":
                raise UsageError(f"--only {text}: write AXIS=VALUE, as in python=3.12 or 'torch=>=2.4'.")
            value = f"={value}" if parse_specifier(f"={value}") else value  # torch==2.4.1
            if problem := problem_with(value):
                raise UsageError(f"--only {text}: {problem}")
            conditions.setdefault(axis_name(axis), []).append(value)
        return cls(conditions, ids, suites)

    def __bool__(self) -> bool:
        return bool(self.only or self.ids or self.suites)

    def __str__(self) -> str:
        flags = [f"--only {axis}={value}" for axis, values in self.only.items() for value in values]
        return " ".join(flags + [f"--cell {id}" for id in self.ids] + [f"--suite {name}" for name in self.suites])

    def takes(self, spec: Spec, cell: Cell) -> Answer:
        if self.ids and cell.id not in self.ids:
            return False
        if self.suites and not set(self.suites) & set(spec.suites_of(cell)):
            return False
        return matches(self.only, cell)

    def candidates(self, spec: Spec, cells: Sequence[Cell]) -> list[Cell]:
        """The cells that are selected, or may be once their floating versions are known."""
        for flag, asked, known in (
            ("--only", self.only, {axis for cell in cells for axis in cell.values}),
            ("--cell", self.ids, {cell.id for cell in cells}),
            ("--suite", self.suites, set(spec.suites)),
        ):
            for name in (name for name in asked if name not in known):
                noun = {"--only": "axis"}.get(flag, flag[2:])
                raise UsageError(f"{spec.document.path}: {flag} {name}: no such {noun}.{suggestion(name, known)}")
        chosen = [cell for cell in cells if self.takes(spec, cell) is not False]
        if not chosen:
            raise self.empty(spec, cells)
        return chosen

    def empty(self, spec: Spec, cells: Sequence[Cell]) -> UsageError:
        offers = ""
        for axis in self.only:
            values = dict.fromkeys(as_text(cell.values[axis]) for cell in cells if axis in cell.values)
            offers += f" The values of {axis} are {', '.join(values)}."
        return UsageError(spec.document.describe(("matrix",), f"{self} selects no cell.{offers}"))
