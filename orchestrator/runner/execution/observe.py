"""Asks the cell what it is. Each question goes to a process of its own, so the tests start with nothing imported."""

from __future__ import annotations

import json
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Container, Iterable

from ..checkout.modules import main_module_first
from ..hooks.mlmatrix_probe import MARK
from ..judging.proof import FRAMEWORKS
from ..task import Plan
from .supervise import Stopped, Supervisor

HOOKS = Path(__file__).parents[1] / "hooks"
PROBE_SECONDS = 300

# accelerator -> the vendor's command, and the pattern of a device's name in its output
_VENDOR_TOOLS = {
    "cuda": (["nvidia-smi", "-L"], r"^GPU \d+: (.+?)(?: \(UUID.*)?$"),
    "rocm": (["rocminfo"], r"^ *Name: +(gfx\w+)"),
    "neuron": (["neuron-ls", "--json-output"], r'"neuron_device": *(\d+)'),
}


class NoAnswer(Exception):
    pass


def survey_question(plan: Plan) -> list[str]:
    names = [*plan.frameworks, plan.project, *plan.editable]
    return ["survey", *map(re.escape, names), *FRAMEWORKS.values()]


def facts_in(survey: dict[str, Any]) -> dict[str, Any]:
    """What the judge needs of a survey."""
    owned = {
        name: {"home": facts["home"], "modules": main_module_first(name, facts["files"])}
        for name, facts in survey["owned"].items()
    }
    clashes = []
    for first, second, paths in survey["clashes"]:
        samples = {path.split("/")[0]: path for path in reversed(paths)}
        clashes.append([first, second, len(paths), sorted(samples.values())[:20]])
    return {"observed": survey["observed"], "owned": owned, "clashes": clashes}


class Observer:
    def __init__(self, supervisor: Supervisor, env: dict[str, str]) -> None:
        self.supervisor, self.env = supervisor, env

    def _capture(self, command: str | list[str]) -> str:
        with tempfile.TemporaryFile() as answer:
            try:
                code = self.supervisor.run(command, self.env, time.monotonic() + PROBE_SECONDS, answer.fileno())
            except OSError as error:
                raise NoAnswer(f"{error.filename}: {error.strerror}") from None
            except Stopped as stop:
                if stop.cause != "timed_out":
                    raise
                raise NoAnswer(f"no answer in {PROBE_SECONDS}s") from None
            answer.seek(0)
            text = answer.read().decode(errors="replace")
        if code:
            raise NoAnswer(f"exit code {code}. {text.strip()[-300:]}".strip())
        return text

    def ask(self, *question: str, python: str = sys.executable) -> dict[str, Any]:
        _, mark, answer = self._capture([python, str(HOOKS / "mlmatrix_probe.py"), *question]).rpartition(MARK)
        if not mark:
            raise NoAnswer("it ended without an answer")
        return dict(json.loads(answer.split("\n")[0]))

    def import_error(self, module: str, pythons: Iterable[str]) -> str | None:
        """Why one of these Pythons cannot import the module."""
        try:
            return next(
                filter(None, (self.ask("import_error", module, python=path)["error"] for path in pythons)), None
            )
        except NoAnswer as error:
            return f"importing {module} ended Python: {error}"

    def devices(self, plan: Plan, frameworks: list[str], deviceless: Container[str] = ()) -> dict[str, dict[str, Any]]:
        """What each framework or tool sees. The `deviceless` have answered already, in the tests' own process."""
        seen = {
            name: {"names": [], "error": None} if name in deviceless else self._framework(name, plan.accelerator)
            for name in frameworks
        }
        if plan.check:
            seen["check"] = self._tool(plan.check, r"\A\s*(.{1,200})")
        elif not seen and plan.accelerator in _VENDOR_TOOLS:
            command, pattern = _VENDOR_TOOLS[plan.accelerator]
            seen[command[0]] = self._tool(command, pattern)
            visible = self.env.get("CUDA_VISIBLE_DEVICES")
            if plan.accelerator == "cuda" and visible is not None:  # which nvidia-smi does not obey
                del seen[command[0]]["names"][len([each for each in visible.split(",") if each not in ("", "-1")]) :]
        return seen

    def _framework(self, name: str, accelerator: str) -> dict[str, Any]:
        try:
            return self.ask("device", name, accelerator)
        except NoAnswer as error:
            return {"names": [], "error": f"importing it failed: {error}"}

    def _tool(self, command: str | list[str], pattern: str) -> dict[str, Any]:
        try:
            return {"names": re.findall(pattern, self._capture(command), re.MULTILINE), "error": None}
        except NoAnswer as error:
            return {"names": [], "error": str(error)}
