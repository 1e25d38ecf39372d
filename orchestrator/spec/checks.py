"""What can be wrong with a spec beyond its types. Each check adds to the document's problems and goes on."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from orchestrator.spec.axes import SPECIAL, as_text, axis_name, canonical, flattened, values_of
from orchestrator.spec.document import Document, Location
from orchestrator.spec.expand import Block
from orchestrator.spec.fields import as_list
from orchestrator.spec.match import conditions_in, problem_with
from orchestrator.spec.model import frameworks_by_axis
from orchestrator.spec.presets import ACCELERATORS
from orchestrator.spec.references import REFERENCE, strings_in
from orchestrator.spec.versions import Series, Wanted
from orchestrator.support.text import suggestion

_WHOLE_RUN = (
    ("name",),
    ("backend",),
    ("registry",),
    ("kubernetes", "context"),
    ("kubernetes", "namespace"),
    ("vars",),
    ("ray",),
    ("profiles",),
    ("gate",),
    ("compare",),
)


def mapping_at(data: Any, key: str) -> dict[str, Any]:
    value = data.get(key) if isinstance(data, dict) else None
    return value if isinstance(value, dict) else {}


def axis_names(blocks: list[Block]) -> set[str]:
    """Returns every name under which some cell may have a value."""
    names = {*SPECIAL, *(axis_name(axis) for block in blocks for axis in block.axes)}
    return names.union(*(values_of({axis: value}) for block in blocks for _, axis, value in block.values()))


def conditions_of(data: Mapping[str, Any]) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Yields each rule's and each suite's `when`, with its location."""
    for index, rule in enumerate(as_list(data.get("rules"))):
        yield ("rules", index, "when"), mapping_at(rule, "when")
    for name, suite in mapping_at(data, "suites").items():
        yield ("suites", name, "when"), mapping_at(suite, "when")


def selections_of(data: Mapping[str, Any]) -> Iterator[tuple[Location, dict[str, Any]]]:
    """Yields the conditions of the profiles, the gate and `compare`, which only select and so use no axis."""
    gate = mapping_at(data, "gate")
    lists: list[tuple[Location, Any]] = [(("gate", "require"), gate.get("require"))]
    for name in (profiles := mapping_at(data, "profiles")):
        lists += [(("profiles", name, key), mapping_at(profiles, name).get(key)) for key in ("only", "skip")]
    for location, value in lists:
        for index, conditions in enumerate(as_list(value)):
            if isinstance(conditions, dict):
                yield (*location, index) if isinstance(value, list) else location, conditions
    for index, waiver in enumerate(as_list(gate.get("waivers"))):
        for key in ("when", "from"):
            yield ("gate", "waivers", index, key), mapping_at(waiver, key)
    for index, rule in enumerate(as_list(data.get("compare"))):
        for key in ("when", "against"):
            yield ("compare", index, key), mapping_at(rule, key)


def check_names(document: Document) -> None:
    """Checks that the suites and the profile that other keys name exist."""
    data = document.data
    profiles, gate = mapping_at(data, "profiles"), mapping_at(data, "gate")
    named: list[tuple[Location, str, Any]] = [(("gate", "profile"), "profile", gate.get("profile"))]
    for name in profiles:
        for suite in as_list(mapping_at(profiles, name).get("suites")):
            named.append((("profiles", name, "suites"), "suite", suite))
    for index, waiver in enumerate(as_list(gate.get("waivers"))):
        if isinstance(waiver, dict):
            named.append((("gate", "waivers", index, "suite"), "suite", waiver.get("suite")))
    for index, rule in enumerate(as_list(data.get("compare"))):
        if isinstance(rule, dict):
            named.append((("compare", index, "suite"), "suite", rule.get("suite")))
    for location, kind, name in named:
        known = mapping_at(data, f"{kind}s")
        if isinstance(name, str) and "${{" not in name and name not in known:
            document.complain(location, f'there is no {kind} "{name}".{suggestion(name, known)}')


def check_conditions(document: Document, axes: Collection[str]) -> None:
    for location, conditions in (*conditions_of(document.data), *selections_of(document.data)):
        for key, value in conditions.items():
            for axis, wanted in conditions_in({key: value}):
                if axis not in axes:
                    document.complain((*location, key), f'no cell has the axis "{axis}".{suggestion(axis, axes)}')
                elif problem := problem_with(wanted):
                    document.complain((*location, key), problem)


def check_references(document: Document, axes: Collection[str], variables: Collection[str]) -> None:
    for location, text in strings_in({**document.data, "matrix": None, "todo": None}):
        if "\0" in text:
            document.complain(location, "holds a NUL character, which no command or variable can.")
        if "${{" in REFERENCE.sub("", text):
            document.complain(location, "a reference is not closed. Write it as ${{ matrix.AXIS }}.")
        for name in REFERENCE.findall(text):
            if problem := _reference_problem(name, location, axes, variables):
                document.complain(location, f"${{{{ {name} }}}}: {problem}")


def _reference_problem(name: str, location: Location, axes: Collection[str], variables: Collection[str]) -> str | None:
    kind, _, key = name.partition(".")
    if not re.fullmatch(r"[\w.-]+", name):
        return "expressions are not supported, only plain references. Use a rule to choose between values."
    if kind == "matrix" and axis_name(key) not in axes:
        return "no cell has this axis." + suggestion(key, axes)
    if kind == "vars" and key not in variables:
        return "no such variable. Give it a default under vars." + suggestion(key, variables)
    if kind not in ("matrix", "vars") and name not in ("cell.id", "cell.image", "args"):
        known = [f"matrix.{key or kind}", "vars.NAME", "cell.id", "cell.image", "args"]
        return "unknown reference." + suggestion(name, known)
    if location[0] == "vars":
        return "a variable's default is plain text."
    if kind != "vars" and any(location[: len(key)] == key for key in _WHOLE_RUN):
        return "this key holds for the whole run, so only vars work in it."
    section, inner = location[0], location[2] if len(location) > 2 else None  # as in suites.NAME.run or rules[0].env
    if (section, inner) == ("suites", "needs"):
        return "`needs` is plain text. Give the suite a `when` to leave it out of some cells."
    at_run_time = inner in ("env", "check") or (section in ("suites", "env", "kubernetes") and inner != "when")
    if name == "cell.image" and not at_run_time:
        return "the image is not known yet here. It works in suites and env."
    if name == "args" and not (section == "suites" and inner in ("run", "setup", "env")):
        return "works only in a suite's run, setup and env."
    return None


def check_frameworks(document: Document, blocks: list[Block], axes: Collection[str]) -> None:
    frameworks = frameworks_by_axis(document.data.get("frameworks"))
    for axis, builds in frameworks.items():
        if axis_name(axis) in SPECIAL:
            document.complain(("frameworks", axis), f"{axis} is a special axis, and not a package.")
        elif axis_name(axis) not in axes:
            document.complain(("frameworks", axis), f'no cell has the axis "{axis}".{suggestion(axis, axes)}')
        for _, text in strings_in(builds):
            if not _is_package(text):
                document.complain(("frameworks", axis), f'"{text}" is not a package such as jax or jax[cuda12].')
    for block in blocks:
        _check_versions(document, block, set(map(axis_name, frameworks)))


def _check_versions(document: Document, block: Block, frameworks: Collection[str]) -> None:
    for axis, values in block.axes.items():
        if isinstance(values, Series) and values.axis not in frameworks:
            document.complain((*block.location, axis), "last and range work for the axes under frameworks only.")
    for location, axis, value in block.values():
        for name, version in values_of({axis: value}).items():
            try:
                if name in frameworks and version != "":
                    Wanted.parse(version)
            except ValueError as error:
                document.complain(location, str(error))


def _is_package(text: str) -> bool:
    try:
        requirement = Requirement(REFERENCE.sub("x", text))
    except InvalidRequirement:
        return False
    return not (requirement.specifier or requirement.url or requirement.marker)


def check_accelerators(document: Document, blocks: list[Block]) -> None:
    defined = mapping_at(document.data, "accelerators")
    known = {*ACCELERATORS, *(canonical("accelerator", name) for name in defined)}
    for location, axis, value in chain.from_iterable(block.values() for block in blocks):
        for name, accelerator in flattened({axis: value}):
            if name.rpartition(".")[2] == "accelerator" and as_text(accelerator) not in known:
                advice = suggestion(as_text(accelerator), known)
                document.complain(
                    location, f'unknown accelerator "{accelerator}". Define it under accelerators.{advice}'
                )
    for name, keys in defined.items():
        if canonical("accelerator", name) not in ACCELERATORS and not (isinstance(keys, dict) and keys.get("check")):
            advice = suggestion(name, ACCELERATORS)
            document.complain(
                ("accelerators", name), f"is no preset, so it needs a check that proves the device.{advice}"
            )
    for name in defined:
        if canonical("accelerator", name) == "cpu" and mapping_at(defined, name).get("claim-template"):
            message = "a cpu cell claims no device. Set this for the accelerator that needs it."
            document.complain(("accelerators", name, "claim-template"), message)
