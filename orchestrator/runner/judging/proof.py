"""Compares what was observed in a cell with what was planned. Each function returns what is wrong, if anything."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any, Iterator, Mapping, NamedTuple

from ..task import Plan
from . import devices
from .failure import Failure, listed

if TYPE_CHECKING:
    from ..records.probe import Description
    from ..records.state import State

SHADOWED = "the tests imported"  # how each message of `shadowed` starts
FREE_THREADED = "cpython-freethreaded"  # the probe's `implementation` for such a build

FRAMEWORKS = {
    "torch": r"torch",
    "tensorflow": r"(tensorflow|tf-nightly)(-(cpu|gpu|rocm|macos|aarch64|cpu-aws|tpu))?|intel-tensorflow",
    "jax": r"jax",
    "mxnet": r"(aws-)?mxnet(-(cu\d+|mkl|native)\w*)?",
}


def framework_of(distribution: str) -> str | None:
    """The framework whose devices the probe can ask this distribution for."""
    return next((name for name, pattern in FRAMEWORKS.items() if re.fullmatch(pattern, distribution)), None)


def python_in(description: Mapping[str, Any]) -> str:
    """Names the Python that the probe has described, as in 3.12.7. A free-threaded one is 3.13.1t."""
    return str(description["python"]) + ("t" if description.get("implementation") == FREE_THREADED else "")


def wrong_environment(plan: Plan, state: State) -> Failure | None:
    """Holds the environment before the tests to the plan, and its devices too once they are recorded."""
    observed = state["observed"]
    problems = [*plan.unmet, *differences(plan, observed), *overwritten(plan, state).in_frameworks]
    if plan.accelerator == "cpu":
        problems += devices.cpu_problems(state)
    if problems:
        return Failure("mismatch", listed(problems))
    if plan.accelerator == "cpu" or "devices" not in state:
        return None
    return devices.unproven(plan, state, [name for name in map(framework_of, plan.on_device) if name])


def _normalised(version: str) -> str:
    """One spelling for a version. Old wheels spell it one way in their name and another in their metadata."""
    text = version.lower().lstrip("v")
    for long, short in (("alpha", "a"), ("beta", "b"), ("preview", "rc"), ("pre", "rc")):
        text = text.replace(long, short)
    text = re.sub(r"(?<=\d)-(?=\d+$)", "post", text) if "+" not in text else text
    parts = [str(int(part)) if part.isdigit() else part for part in re.findall(r"\d+|[a-z]+", text)]
    return re.sub(r"(\.0)+(?=$|\.[a-z])", "", ".".join(parts))


def _python_differences(planned: str, observed: Description) -> Iterator[str]:
    python = python_in(observed)
    if not re.match(re.escape(planned.rstrip("t")) + r"(?!\d)", python):
        yield f"Python is {python}, not {planned}"
    elif observed["implementation"] not in ("cpython", FREE_THREADED):
        yield f"Python is {observed['implementation']}, not CPython"
    elif python.endswith("t") != planned.endswith("t"):
        build = "a free-threaded build" if python.endswith("t") else "a build with the GIL"
        yield f"Python is {observed['python']}, {build}, not {planned}"


def differences(plan: Plan, observed: Description, *, own_environment: bool = True) -> Iterator[str]:
    """Lists how an environment differs from the plan.

    In one that nox or tox made, and so is not the cell's own, only Python, the frameworks and a rule's project
    are held to the plan.
    """
    if plan.python:
        yield from _python_differences(plan.python, observed)
    if plan.os and observed["os"] != plan.os:
        yield f"the os is {observed['os']}, not {plan.os}"
    if plan.arch and observed["arch"] != plan.arch:
        yield f"the arch is {observed['arch']}, not {plan.arch}"
    labelled = [*plan.frameworks, *([plan.project] if plan.is_other_project else [])]
    for name in sorted(plan.packages, key=lambda name: name not in labelled):
        planned, actual = plan.packages[name], observed["packages"].get(name)
        if actual and name in plan.origins:  # a build may give one commit another version each day
            origin = observed.get("origins", {}).get(name)
            if (own_environment or name in labelled) and origin != plan.origins[name]:
                yield f"{name} {actual} is from {origin or 'elsewhere'}, not from the locked {plan.origins[name]}"
        elif (own_environment or name in labelled) and _normalised(actual or "missing") != _normalised(planned):
            yield f"{name} is {actual or 'not installed'}, not {planned}"


def _main_module(state: State, distribution: str) -> str:
    """The module that stands for a distribution. It is empty where none is known."""
    installed = state.get("owned", {}).get(distribution)
    return installed["modules"][0] if installed and installed["modules"] else ""


class Overwritten(NamedTuple):
    in_frameworks: list[str]  # these fail the task
    elsewhere: list[str]  # these are warnings


def overwritten(plan: Plan, state: State) -> Overwritten:
    """Describes each pair of distributions that write different contents to one file."""
    found = Overwritten([], [])
    for first, second, count, paths in state.get("clashes", []):
        main_modules = [_main_module(state, name) for name in (first, second) if name in plan.frameworks]
        top_levels = {module.split(".")[0] for module in main_modules if module}
        in_framework = [path for path in paths if path.split("/")[0].split(".")[0] in top_levels]
        example = (in_framework or paths)[0]
        more = f" and {count - 1} more" if count > 1 else ""
        text = f"{first} and {second} write different contents to {example}{more}. Leave one out with resolve.omit"
        (found.in_frameworks if in_framework else found.elsewhere).append(text)
    return found


def shadowed(plan: Plan, state: State, origins: dict[str, str]) -> Iterator[str]:
    """Lists the frameworks, and the project, that the tests imported from outside the installed distribution."""
    for name in plan.frameworks:
        path = origins.get(_main_module(state, name))
        if (
            path
            and not (plan.is_other_project and name == plan.project)
            and not path.startswith(state["owned"][name]["home"] + os.sep)
        ):
            yield f"{SHADOWED} {name} from {path}, and not the installed one"
    path = origins.get(_main_module(state, plan.project))
    copies = tuple(copy + os.sep for copy in state.get("project_copies", []))
    if path and (plan.installed_project or plan.is_other_project) and not (path + os.sep).startswith(copies):
        yield f"{SHADOWED} {plan.project} from {path}, not the installed one. Leave it out with files.exclude"
