"""Selects cells and suites, for --only, --cell, --suite, --profile, --sample and --failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.errors import UsageError
from orchestrator.spec.axes import as_text, axis_name
from orchestrator.spec.cell import Cell
from orchestrator.spec.load import Spec
from orchestrator.spec.match import Answer, all_of, any_of, matches, negated, problem_with
from orchestrator.spec.model import Profile
from orchestrator.spec.sample import SAMPLES
from orchestrator.spec.versions import parse_specifier
from orchestrator.support.text import suggestion


@dataclass(frozen=True)
class Selection:
    only: dict[str, list[str]] = field(default_factory=dict)  # AND across axes, OR within one
    ids: Sequence[str] = ()
    suites: Sequence[str] = ()
    profile_name: str | None = None
    profile: Profile = field(default_factory=Profile.defaults)
    sample: str | None = None
    tasks: Mapping[str, Sequence[str]] | None = None  # suites by cell, where only these are to run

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

    def within(self, spec: Spec, name: str | None, sample: str | None = None) -> "Selection":
        """Returns a copy that is narrowed by the named profile. `sample` replaces the profile's sample."""
        profiles = spec.run_keys.profiles
        if name and name not in profiles:
            raise UsageError(f"{spec.document.path}: --profile {name}: no such profile.{suggestion(name, profiles)}")
        if sample not in (None, *SAMPLES):
            raise UsageError(f"--sample {sample}: no such sample.{suggestion(str(sample), SAMPLES)}")
        profile = profiles[name] if name else Profile.defaults()
        return replace(self, profile_name=name, profile=profile, sample=sample or profile.sample)

    def __bool__(self) -> bool:
        narrows = self.profile.only or self.profile.skip or self.profile.suites
        return bool(self.only or self.ids or self.suites or narrows or self.sample or self.tasks)

    def __str__(self) -> str:
        flags = [f"--only {axis}={value}" for axis, values in self.only.items() for value in values]
        if self.profile_name:
            flags.append(f"--profile {self.profile_name}")
        if self.tasks:
            flags.append("--failed")
        return " ".join(flags + [f"--cell {id}" for id in self.ids] + [f"--suite {name}" for name in self.suites])

    def takes(self, spec: Spec, cell: Cell) -> Answer:
        """Whether a cell is selected, or None if that depends on a version that is not resolved yet."""
        if not self:
            return True
        if (self.ids and cell.id not in self.ids) or (self.tasks and cell.id not in self.tasks):
            return False
        if (self.suites or self.profile.suites) and not any(self.runs(cell, name) for name in spec.suites_of(cell)):
            return False
        is_skipped = any_of(matches(conditions, cell) for conditions in self.profile.skip)
        is_named = any_of(matches(conditions, cell) for conditions in self.profile.only or [{}])
        return all_of([matches(self.only, cell), is_named, negated(is_skipped)])

    def runs(self, cell: Cell, suite: str) -> bool:
        """Whether a suite is selected in this cell."""
        lists = (self.suites, self.profile.suites, (self.tasks or {}).get(cell.id))
        return all(suite in names for names in lists if names)

    def candidates(self, spec: Spec, cells: Sequence[Cell]) -> list[Cell]:
        """Returns the cells that are selected, or may be once their floating versions are known."""
        for flag, noun, asked, known in (
            ("--only", "axis", self.only, {axis for cell in cells for axis in cell.values}),
            ("--cell", "cell", self.ids, {cell.id for cell in cells}),
            ("--suite", "suite", self.suites, set(spec.suites)),
        ):
            for name in asked:
                if name not in known:
                    raise UsageError(f"{spec.document.path}: {flag} {name}: no such {noun}.{suggestion(name, known)}")
        chosen = [cell for cell in cells if self.takes(spec, cell) is not False]
        if not chosen:
            raise self.empty(spec, cells)
        return chosen

    def empty(self, spec: Spec, cells: Sequence[Cell]) -> UsageError:
        """Returns the error for a selection that matches no cell."""
        offers = ""
        for axis in self.only:
            values = dict.fromkeys(as_text(cell.values[axis]) for cell in cells if axis in cell.values)
            offers += f" The values of {axis} are {', '.join(values)}."
        return UsageError(spec.document.describe(("matrix",), f"{self} selects no cell.{offers}"))
