"""What a spec says about one cell, once references are filled in and rules applied."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from typing import Any

from pydantic import ValidationError

from orchestrator.errors import SpecError
from orchestrator.spec.axes import axis_name, canonical
from orchestrator.spec.cell import Cell
from orchestrator.spec.document import Document, Location
from orchestrator.spec.fields import as_list
from orchestrator.spec.frameworks import Framework, distributions_on_device, framework_in, toolkits_for
from orchestrator.spec.match import matches
from orchestrator.spec.model import Accelerator, CellKeys, Image, Root, Suite
from orchestrator.spec.presets import accelerator_with
from orchestrator.spec.references import Scope, references_in
from orchestrator.spec.script import compile_script
from orchestrator.spec.validation import problems_in


@dataclass(frozen=True)
class Command:
    """A list of arguments, or a script and the variables that carry its references' values."""

    words: str | list[str]
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SuiteSettings:
    name: str
    keys: Suite
    run: Command
    setup: Command | None
    services: Mapping[str, tuple[Command | None, Command | None]]  # each one's run and ready
    places_args: bool  # whether the commands say where `-- ARGS` go


class _Overridable(CellKeys):
    optional: bool = False


@dataclass(frozen=True)
class Settings:
    """All that the spec says about one cell."""

    cell: Cell
    root: Root  # for the keys that no rule changes
    keys: _Overridable
    frameworks: tuple[Framework, ...]
    on_device: tuple[str, ...]  # distributions
    accelerator: Accelerator
    check: Command | None
    suites: tuple[SuiteSettings, ...]
    toolkit: str = ""  # the version of CUDA or ROCm that the cell's axis names, and that it must prove
    toolkits: tuple[str, ...] = ()  # those for which each of the cell's frameworks has a build
    rule_project: str = ""  # what the last rule with a `project` gives. Empty where that has cleared it
    place_of_project: Location = ("project",)

    @property
    def project_key(self) -> tuple[str | None, str]:
        """What the spec says of the cell's project. It is equal for the cells that have the same one."""
        return self.root.project, self.rule_project

    @property
    def is_existing(self) -> bool:
        """Whether the cell tests an environment that somebody else made."""
        return bool(self.keys.image.prebuilt or self.root.interpreter)

    @property
    def torch_build(self) -> tuple[str, Accelerator]:
        """The accelerator whose build of torch the cell gets, and the spec's own keys for it."""
        is_axis = any(framework.distribution == "torch" for framework in self.frameworks)
        name = "cpu" if is_axis and "torch" not in self.on_device else self.cell.accelerator
        return name, _accelerator_keys(self.root, name)[1]

    def requirements_of(self, suite: str) -> list[str]:
        """Returns a suite's own requirements. A reference to an axis that the cell lacks leaves none."""
        return [line for own in self.suites if own.name == suite for line in own.keys.requirements if line.strip()]

    def with_requirements_of(self, suite: str) -> "Settings":
        """Returns a copy in which a suite's requirements follow the cell's."""
        requirements = [*self.keys.requirements, *self.requirements_of(suite)]
        return replace(self, keys=self.keys.model_copy(update={"requirements": requirements}))


def _accelerator_keys(root: Root, accelerator: str) -> tuple[str | None, Accelerator]:
    """Returns the entry under `accelerators`, with its name as typed."""
    entries = (entry for entry in root.accelerators.items() if canonical("accelerator", entry[0]) == accelerator)
    return next(entries, (None, Accelerator()))


def settle(document: Document, scope: Scope) -> Settings:
    """Works out a cell's settings. A rule or suite whose condition needs an unresolved version does not apply."""
    cell = scope.cell
    assert cell is not None
    data, suites = _for_cell(document.data, scope, cell)
    root = _validated(document, scope, data)

    name, given = _accelerator_keys(root, cell.accelerator)
    accelerator = accelerator_with(cell.accelerator, given)

    keys = _Overridable().overridden(root)
    keys = keys.model_copy(
        update={
            "image": keys.image.overridden(accelerator.image),
            "on_device": keys.on_device if root.given("on_device") else list(cell.wanted),
        }
    )
    for rule in root.rules:
        keys = keys.overridden(rule)
    if keys.image.compiler and not root.interpreter:  # torch.compile imports it, and declares that only from 3.12
        keys = keys.model_copy(update={"requirements": [*keys.requirements, "setuptools"]})
    _check_image(document, cell, keys.image, root)

    packages = {axis_name(axis): builds for axis, builds in root.frameworks.items()}
    is_existing = bool(keys.image.prebuilt or root.interpreter)
    frameworks = tuple(
        framework_in(document, cell, axis, packages[axis], keys, is_existing=is_existing) for axis in cell.wanted
    )
    on_device = distributions_on_device(keys.on_device, frameworks, absent=packages.keys() - cell.wanted.keys())
    number = max((number for number, rule in enumerate(root.rules) if rule.given("project")), default=None)
    rule_project = "" if number is None else (root.rules[number].project or "").strip()
    return Settings(
        cell=cell,
        root=root,
        keys=keys,
        frameworks=frameworks,
        on_device=on_device,
        accelerator=accelerator,
        check=_command(document, scope, ("accelerators", name, "check")) if name and given.check else None,
        suites=tuple(_suite(document, scope, root, name) for name in suites),
        toolkit=cell.toolkit,
        toolkits=toolkits_for(cell, frameworks, on_device),
        rule_project=rule_project,
        place_of_project=("rules", number or 0, "project") if rule_project else ("project",),
    )


def _for_cell(raw: dict[str, Any], scope: Scope, cell: Cell) -> tuple[dict[str, Any], list[str]]:
    """Returns the spec's data as it applies to one cell, and the names of the cell's suites.

    Rules and suites for other cells are blanked and not removed, so that errors still name the right line.
    """
    rules: list[Any] = [
        rule if matches(scope.fill(rule["when"]), cell) else {"when": {}} for rule in as_list(raw.get("rules"))
    ]
    own = [name for name, suite in raw["suites"].items() if matches(scope.fill(suite.get("when") or {}), cell)]
    suites = {name: suite if name in own else {"run": "true"} for name, suite in raw["suites"].items()}
    for_whole_run = dict.fromkeys(("todo", "profiles", "gate", "compare"))
    return {**raw, **for_whole_run, "matrix": "", "rules": rules, "suites": suites}, own


def _validated(document: Document, scope: Scope, data: dict[str, Any]) -> Root:
    try:
        return Root.model_validate(scope.fill(data))
    except ValidationError as error:
        where = f" (in cell {scope.cell.id})" if scope.cell else ""
        raise SpecError(document.describe(place, text + where) for place, text in problems_in(error)) from None


def _check_image(document: Document, cell: Cell, image: Image, root: Root) -> None:
    others = [key for key in ("base", "apt", "compiler", "dockerfile") if getattr(image, key)]
    if image.prebuilt and others:
        message = f"a prebuilt image is tested as it is, so cell {cell.id} cannot also have {' and '.join(others)}."
    elif image.prebuilt and root.interpreter:
        message = f"cell {cell.id} has both a prebuilt image and an interpreter. Keep one."
    else:
        return
    raise SpecError([document.describe(("image", "prebuilt"), message)])


def _suite(document: Document, scope: Scope, root: Root, name: str) -> SuiteSettings:
    keys = root.suites[name]
    keys = keys.model_copy(update={"env": {**root.env, **keys.env}})
    for rule in root.rules:
        # A rule's own `when` and `requirements` are the cell's, and not the suite's.
        keys = keys.overridden(rule).model_copy(update={"when": keys.when, "requirements": keys.requirements})
    raw = document.data["suites"][name]
    return SuiteSettings(
        name=name,
        keys=keys,
        run=_command(document, scope, ("suites", name, "run")),
        setup=_command(document, scope, ("suites", name, "setup")) if keys.setup else None,
        services={
            service: _service(document, scope, ("suites", name, "services", service)) for service in keys.services
        },
        places_args="args" in references_in(raw),
    )


def _service(document: Document, scope: Scope, location: tuple[str, ...]) -> tuple[Command | None, Command | None]:
    raw = _at(document, location)
    run, ready = (_command(document, scope, (*location, key)) if raw.get(key) else None for key in ("run", "ready"))
    is_url = str(raw.get("ready")).startswith(("http://", "https://"))
    return run, Command(scope.fill(raw["ready"])) if is_url else ready


def _at(document: Document, location: tuple[str, ...]) -> Any:
    return reduce(getitem, location, document.data)


def _command(document: Document, scope: Scope, location: tuple[str, ...]) -> Command:
    source = _at(document, location)
    if isinstance(source, list):
        return Command(scope.fill(source))
    label = re.sub(r"[^A-Z0-9]", "_", "_".join(location[2:]).upper())
    try:
        script = compile_script(source, scope, prefix=f"MLMATRIX_{label}_WORD_")
    except ValueError as error:
        raise SpecError([document.describe(location, str(error))]) from None
    return Command(script.text, script.variables)
