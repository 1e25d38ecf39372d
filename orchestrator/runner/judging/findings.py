"""What the evidence says about the environment that a task ran in."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Sequence

from ..evidence.journal import Session
from ..task import Task
from . import proof


class Findings:
    def __init__(self, task: Task, state: dict[str, Any], processes: Sequence[Session]) -> None:
        self.task, self.plan, self.state, self.processes = task, task.plan, state, processes

    def mismatch(self) -> tuple[str, str] | None:
        """The reason and the detail, where the environment was not the planned one."""
        if "broken" in self.state:
            return "mismatch" if "observed" in self.state else "install", self.state["broken"]
        if "observed" not in self.state:
            return None
        objection = proof.objection(self.plan, self.state)
        if objection:
            return objection
        wrong = self._differences()
        is_only_shadowed = all(text.startswith("the tests imported") for text in wrong)
        advice = "" if is_only_shadowed else ". Does the suite's command install packages?"
        return ("mismatch", proof.listed(wrong) + advice) if wrong else None

    def _differences(self) -> list[str]:
        plan, wrong = self.plan, []
        if self.task.existing:  # all of it is under test, so none of it may change
            plan = replace(plan, packages={**self.state["observed"]["packages"], **plan.packages})
        for session in self.processes:
            for seen in session.observed:
                own = seen["prefix"] == self.state["observed"]["prefix"]
                where = "in pytest" if own else f"in {seen['prefix']}, where pytest ran,"
                wrong += [f"{where} {text}" for text in proof.differences(plan, seen, own_environment=own)]
                if own:
                    wrong += proof.shadowed(plan, self.state, session.modules)
        if not wrong and self.state.get("after"):
            wrong = [f"after the command {text}" for text in proof.differences(plan, self.state["after"])]
        return wrong

    def packaging_fault(self) -> tuple[str, str] | None:
        omitted = self.state.get("omitted")
        if not omitted:
            return None
        return "install", (
            f"packaging fault: the wheel of {self.plan.project} lacks what its source has: {proof.listed(omitted)}\n"
            "Add that to the build. If it is left out on purpose, list it under files.exclude, "
            "or test the source itself with the requirement `-e .`."
        )

    def import_errors(self) -> list[str]:
        errors = self.state.get("unimportable", {})
        return [f"{name} is installed, but cannot be imported: {error}" for name, error in errors.items()]

    def observed(self) -> dict[str, Any] | None:
        """What results.json tells of the environment."""
        if "observed" not in self.state:
            return None
        private = ("prefix", "executable", "base_executable")
        observed = {key: value for key, value in self.state["observed"].items() if key not in private}
        asked = self.state.get("devices", {})
        observed["devices"] = [
            {"seen_by": tool, "name": name} for tool, seen in asked.items() for name in seen["names"]
        ]
        observed["asked_for_devices"] = list(asked)
        if self.plan.project:
            owned = self.state.get("owned", {}).get(self.plan.project, {})
            origins = (session.modules.get(name) for session in self.processes for name in owned.get("modules", []))
            observed["project"] = {
                "name": self.plan.project,
                "installed_in": owned.get("home"),
                "imported_from": next(filter(None, origins), None),
            }
        return observed
