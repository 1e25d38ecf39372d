"""A checked spec, and its cells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from orchestrator.errors import SpecError, UsageError
from orchestrator.spec import checks, toolkits
from orchestrator.spec.axes import SPECIAL, as_text, axis_name, host_defaults, values_of
from orchestrator.spec.cell import Cell, with_python_pinned
from orchestrator.spec.document import Document, read_document
from orchestrator.spec.expand import Block, expand, hide_logins, read_blocks
from orchestrator.spec.fields import as_list
from orchestrator.spec.ids import cell_ids
from orchestrator.spec.match import conditions_in, matches
from orchestrator.spec.model import Root, RunKeys, frameworks_by_axis
from orchestrator.spec.needs import check_needs
from orchestrator.spec.parts import on_its_platform, platform_of
from orchestrator.spec.references import Scope, references_in
from orchestrator.spec.validation import problems_in
from orchestrator.spec.versions import Series, Wanted
from orchestrator.support.text import first_few, suggestion

if TYPE_CHECKING:
    from orchestrator.spec.settings import Settings


@dataclass(frozen=True)
class Spec:
    document: Document
    blocks: list[Block]
    variables: Mapping[str, str]
    run_keys: RunKeys

    @property
    def path(self) -> Path:
        return self.document.path.absolute()

    @cached_property
    def folder(self) -> Path:
        return self.path.parent.resolve()

    @property
    def lock_path(self) -> Path:
        return self.document.path.with_suffix(".lock")

    @property
    def durations_path(self) -> Path:
        return self.folder / self.path.with_suffix(".durations.json").name

    @property
    def name(self) -> str:
        return self.run_keys.name or self.folder.name

    @property
    def suites(self) -> list[str]:
        return list(self.document.data["suites"])

    @property
    def todo(self) -> list[str]:
        """What `init` could not translate, each with its line."""
        entries = enumerate(as_list(self.document.data.get("todo")))
        return [
            f"{self.document.path}:{self.document.line(('todo', index))}: todo: {entry}" for index, entry in entries
        ]

    @property
    def frameworks(self) -> list[str]:
        return [axis_name(axis) for axis in frameworks_by_axis(self.document.data.get("frameworks"))]

    def cells(
        self, releases: Callable[[Series], list[str]], warn: Callable[[str], None], offered: Mapping[str, str]
    ) -> list[Cell]:
        """Expands the matrix. `offered` holds the back end's os and arch, for the cells that name none."""
        combinations = expand(self.document, self.blocks, releases, warn)
        if not combinations:
            raise SpecError([self.document.describe(("matrix",), "no cell is left. Does exclude match too much?")])
        toolkit_axes = toolkits.toolkit_axes(self.blocks, _used_axes(self.document))
        combinations = toolkits.with_toolkits(self.document, combinations, toolkit_axes)
        defaults, frameworks = {**host_defaults(), **offered}, self.frameworks
        combinations = hide_logins(combinations, frameworks)
        cells = []
        for combination, cell_id in zip(combinations, cell_ids(combinations, frameworks), strict=True):
            typed = values_of(combination.axes)
            values = {**defaults, "accelerator": toolkits.default_accelerator(typed, toolkit_axes), **typed}
            values = with_python_pinned(values, releases)
            given = {axis: values[axis] for axis in frameworks if values.get(axis, "") != ""}
            wanted = {axis: Wanted.parse(combination.logins.get(value, value)) for axis, value in given.items()}
            toolkit = toolkits.toolkit_of(values, toolkit_axes)
            cells.append(Cell(cell_id, combination.axes, values, wanted, toolkit=toolkit))
        self._check_coverage(cells, warn)
        return cells

    def sample_of(self, series: Series) -> Settings:
        """Returns the settings of a cell with only this axis, which name the package and index to ask for releases."""
        values = {**host_defaults(), series.axis: "latest"}
        return self.settle(Cell(series.axis, {}, values, {series.axis: Wanted("latest")}))

    def settle(self, cell: Cell, image: str = "", args: Sequence[str] = ()) -> Settings:
        """Returns a cell's settings, with references filled in and rules applied."""
        return self._settle(cell, image, tuple(args))

    @cached_property
    def _settle(self) -> Callable[[Cell, str, tuple[str, ...]], Settings]:
        """A cache of the latest cells' settings. Those of all cells would fill the memory in a large matrix."""
        from orchestrator.spec.settings import settle  # which `list` starts faster without

        @lru_cache(maxsize=256)
        def settled(cell: Cell, image: str, args: tuple[str, ...]) -> Settings:
            return settle(self.document, Scope(self.variables, cell, image, args))

        return settled

    def suites_of(self, cell: Cell) -> list[str]:
        """Returns the suites that match a cell, or may yet once its floating versions are known."""
        scope = Scope(self.variables, cell)
        suites = self.document.data["suites"].items()
        return [name for name, suite in suites if matches(scope.fill(suite.get("when") or {}), cell) is not False]

    def unused_axes(self, cells: Sequence[Cell]) -> Iterator[str]:
        """Yields a problem for each axis whose values change nothing about what a cell tests."""
        used = _used_axes(self.document)
        used |= {*SPECIAL, *toolkits.toolkit_axes(self.blocks, used)}
        seen: dict[str, set[str]] = defaultdict(set)
        for cell in cells:
            for axis, value in cell.axes.items():
                if (text := as_text(value)) not in seen[axis] and used & values_of({axis: value}).keys():
                    used.add(axis_name(axis))
                seen[axis].add(text)
        places = {axis: location for block in reversed(self.blocks) for location, axis, _ in block.values()}
        for axis, values in seen.items():
            if len(values) > 1 and axis_name(axis) not in used:
                is_toolkit = axis_name(axis) in toolkits.TOOLKITS
                advice = "Give it only versions of the toolkit" if is_toolkit else "List it under frameworks"
                yield self.document.describe(
                    places[axis][:-1] if isinstance(places[axis][-1], int) else places[axis],
                    "nothing uses this axis, so its cells would all test the same thing. "
                    f"{advice}, or use it in a when or as ${{{{ matrix.{axis} }}}}.",
                )

    def _check_coverage(self, cells: Sequence[Cell], warn: Callable[[str], None]) -> None:
        """Refuses a suite that matches no cell, and warns of idle rules and profiles and of cells without a suite."""
        for location, conditions in checks.conditions_of(self.document.data):
            anywhere = chain(cells, _on_their_own_machines(cells))
            if all(matches(Scope(self.variables, cell).fill(conditions), cell) is False for cell in anywhere):
                if location[0] == "suites":
                    self.document.complain(location, "this suite matches no cell, so it would never run.")
                else:
                    warn(self.document.describe(location, "this rule matches no cell."))
        self.document.raise_problems()
        for location, conditions in checks.selections_of(Scope(self.variables).fill(self.document.data)):
            if location[0] == "profiles" and all(matches(conditions, cell) is False for cell in cells):
                warn(self.document.describe(location, "this matches no cell."))
        is_universal = any(not suite.get("when") for suite in self.document.data["suites"].values())
        if idle := [cell.id for cell in cells if not (is_universal or self.suites_of(cell))]:
            names = first_few(idle, 5)
            warn(self.document.describe(("suites",), f"no suite matches {names}. A cell without tests cannot pass."))


def _on_their_own_machines(cells: Sequence[Cell]) -> Iterator[Cell]:
    """Yields the cells of a matrix of several platforms as their machines see them, since no one machine runs all."""
    if len(set(map(platform_of, cells))) > 1:
        yield from map(on_its_platform, cells)


def _used_axes(document: Document) -> set[str]:
    """Returns the axes that the spec lists under frameworks, refers to, or has in a `when`."""
    data = {**document.data, "matrix": None, "todo": None}
    used = set(map(axis_name, frameworks_by_axis(data.get("frameworks"))))
    used.update(axis_name(name[len("matrix.") :]) for name in references_in(data) if name.startswith("matrix."))
    used.update(axis for _, conditions in checks.conditions_of(data) for axis, _ in conditions_in(conditions))
    return used


def load_spec(path: Path, overrides: Mapping[str, str] | None = None) -> Spec:
    """Reads a spec, or raises one SpecError with everything that is wrong. `overrides` are the values of --var."""
    return check_spec(read_document(path), overrides)


def check_spec(document: Document, overrides: Mapping[str, str] | None = None) -> Spec:
    path, data = document.path, document.data
    if not isinstance(data, dict):
        raise SpecError([document.describe((), "a spec is a mapping with at least the keys matrix and suites.")])
    try:
        Root.model_validate(data)
    except ValidationError as error:
        for location, message in problems_in(error, unfilled=True):
            document.complain(location, message)
    blocks = read_blocks(document, data["matrix"]) if data.get("matrix") is not None else []
    defaults = checks.mapping_at(data, "vars")
    if blocks:
        axes = checks.axis_names(blocks)
        checks.check_conditions(document, axes)
        checks.check_references(document, axes, defaults)
        checks.check_frameworks(document, blocks, axes)
        checks.check_accelerators(document, blocks)
    checks.check_names(document)
    document.raise_problems()
    check_needs(document, checks.axis_names(blocks))

    if unknown := (overrides or {}).keys() - defaults.keys():
        name = min(unknown)
        raise UsageError(f"--var {name}: {path} has no such variable under vars.{suggestion(name, defaults)}")
    variables = {**{name: value or "" for name, value in defaults.items()}, **(overrides or {})}
    return Spec(document, blocks, variables, _run_keys(document, variables))


def _run_keys(document: Document, variables: Mapping[str, str]) -> RunKeys:
    names = ("name", "backend", "registry", "ray", "profiles", "gate", "compare")
    data = {name: document.data.get(name) for name in names}
    cluster = checks.mapping_at(document.data, "kubernetes")
    data["kubernetes"] = {key: cluster.get(key) for key in ("context", "namespace")}
    try:
        return RunKeys.model_validate(Scope(variables).fill(data))
    except ValidationError as error:
        raise SpecError(document.describe(place, text) for place, text in problems_in(error)) from None
