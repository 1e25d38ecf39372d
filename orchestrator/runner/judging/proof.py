"""Compares what was observed in a cell with what was planned. Each function returns what is wrong, if anything."""

from __future__ import annotations

import os
import re
from typing import Any, Iterator

from ..task import Plan

FRAMEWORKS = {
    "torch": r"torch",
    "tensorflow": r"(tensorflow|tf-nightly)(-(cpu|gpu|rocm|macos|aarch64|cpu-aws|tpu))?|intel-tensorflow",
    "jax": r"jax",
    "mxnet": r"(aws-)?mxnet(-(cu\d+|mkl|native)\w*)?",
}


def framework_of(distribution: str) -> str | None:
    """The framework whose devices the probe can ask this distribution for."""
    return next((name for name, pattern in FRAMEWORKS.items() if re.fullmatch(pattern, distribution)), None)


def _spelling(version: str) -> str:
    """Old wheels spell their version one way in their name and another in their metadata."""
    text = version.lower().lstrip("v")
    for long, short in (("alpha", "a"), ("beta", "b"), ("preview", "rc"), ("pre", "rc")):
        text = text.replace(long, short)
    text = re.sub(r"(?<=\d)-(?=\d+$)", "post", text) if "+" not in text else text
    parts = [str(int(part)) if part.isdigit() else part for part in re.findall(r"\d+|[a-z]+", text)]
    return re.sub(r"(\.0)+(?=$|\.[a-z])", "", ".".join(parts))


def differences(plan: Plan, observed: dict[str, Any], *, own_environment: bool = True) -> Iterator[str]:
    """In an environment that nox or tox made, only Python and the frameworks are held to the plan."""
    python = observed["python"]
    if plan.python and not re.match(re.escape(plan.python) + r"(?!\d)", python):
        yield f"Python is {python}, not {plan.python}"
    elif plan.python and observed["implementation"] != "cpython":
        yield f"Python is {observed['implementation']}, not CPython"
    for key in ("os", "arch"):
        if getattr(plan, key) and observed[key] != getattr(plan, key):
            yield f"the {key} is {observed[key]}, not {getattr(plan, key)}"
    for name, planned in sorted(plan.packages.items(), key=lambda item: item[0] not in plan.frameworks):
        actual = observed["packages"].get(name)
        if (own_environment or name in plan.frameworks) and _spelling(actual or "missing") != _spelling(planned):
            yield f"{name} is {actual or 'not installed'}, not {planned}"


def _main_module(owned: dict[str, Any], distribution: str) -> str | None:
    return next(iter(owned.get(distribution, {}).get("modules", [])), None)


def overwritten(plan: Plan, state: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Distributions that write different contents to one file: where that file is a framework's code, and elsewhere."""
    serious: list[str] = []
    harmless: list[str] = []
    for first, second, count, paths in state.get("clashes", []):
        mains = (_main_module(state["owned"], name) for name in (first, second) if name in plan.frameworks)
        modules = {main.split(".")[0] for main in mains if main}
        hit = [path for path in paths if path.split("/")[0].split(".")[0] in modules]
        more = f" and {count - 1} more" if count > 1 else ""
        text = (
            f"{first} and {second} write different contents to {(hit or paths)[0]}{more}. "
            "Leave one out with resolve.omit"
        )
        (serious if hit else harmless).append(text)
    return serious, harmless


def shadowed(plan: Plan, state: dict[str, Any], modules: dict[str, str]) -> Iterator[str]:
    """Frameworks that the tests imported from somewhere else than the installed distribution."""
    for name in plan.frameworks:
        path = modules.get(_main_module(state.get("owned", {}), name) or "")
        if path and not path.startswith(state["owned"][name]["home"] + os.sep):
            yield f"the tests imported {name} from {path}, and not the installed one"
    path = modules.get(_main_module(state.get("owned", {}), plan.project) or "")
    copies = tuple(copy + os.sep for copy in state.get("project_copies", []))
    if path and plan.installed_project and not (path + os.sep).startswith(copies):
        yield f"the tests imported {plan.project} from {path}, not the installed one. Leave it out with files.exclude"


def device_problem(plan: Plan, devices: dict[str, dict[str, Any]], host: str) -> str | None:
    """`devices` holds, for each framework or tool that was asked, the names that it sees and any error."""
    required = [name for name in map(framework_of, plan.on_device) if name]
    problems = {name: _shortfall(plan, name, seen, host) for name, seen in devices.items()}
    for name in required:
        problems.setdefault(name, f"{name} is listed under on-device, but is not installed")
    if "check" in problems:
        required.append("check")
    if required:
        return next(filter(None, (problems[name] for name in required)), None)
    if not problems:
        return (
            f"nothing in this cell can prove that it has a {plan.accelerator} device. "
            f"Set accelerators.{plan.accelerator}.check"
        )
    if all(problems.values()):
        name, problem = next(iter(problems.items()))
        return (
            f"{problem} To give {name} its {plan.accelerator} build, list it under on-device."
            if name in FRAMEWORKS
            else problem
        )
    return None


def _shortfall(plan: Plan, name: str, seen: dict[str, Any], host: str) -> str | None:
    if seen["error"]:
        return f"{name} could not use the {plan.accelerator} device on {host}: {seen['error']}"
    if name == "check" or len(seen["names"]) >= max(plan.devices, 1):
        return None
    if seen["names"]:
        return f"{name} sees {len(seen['names'])} of the {plan.devices} devices that were asked for on {host}."
    runtime = "NVIDIA" if plan.accelerator == "cuda" else plan.accelerator
    return f"{name} sees only the CPU on {host}. Is the {runtime} runtime installed there?"


def _cpu_problems(devices: dict[str, dict[str, Any]]) -> Iterator[str]:
    """No framework may see a device. A check, as for an instruction set, must succeed whatever it prints."""
    for name, seen in devices.items():
        if name == "check" and seen["error"]:
            yield f"accelerators.cpu.check failed: {seen['error']}"
        elif name != "check" and seen["names"]:
            yield f"{name} sees {seen['names'][0]} in a cpu cell"


def objection(plan: Plan, state: dict[str, Any]) -> tuple[str, str] | None:
    """The reason and detail with which the checks of the environment fail the task."""
    observed = state["observed"]
    wrong = [*plan.unmet, *differences(plan, observed), *overwritten(plan, state)[0]]
    if plan.accelerator == "cpu":
        wrong += _cpu_problems(state.get("devices", {}))
    if wrong:
        return "mismatch", listed(wrong)
    if plan.accelerator == "cpu" or "devices" not in state:
        return None
    problem = device_problem(plan, state["devices"], observed["host"])
    return ("no-accelerator", problem) if problem else None


def listed(problems: list[str]) -> str:
    unique = list(dict.fromkeys(problems))
    return "; ".join(unique[:5]) + (f"; and {len(unique) - 5} more" if len(unique) > 5 else "")
