"""What the evidence says about the environment that a task ran in."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Sequence

from ..evidence.journal import Session
from ..task import Task
from . import devices, proof
from .failure import Failure, listed

if TYPE_CHECKING:
    from ..records.observed import Observed, Project
    from ..records.state import State

# The keys of the state without which nothing passes.
_PROOF = {
    "observed": "the environment before the tests",
    "devices": "the devices",
    "after": "the environment after the tests",
}


class Findings:
    def __init__(self, task: Task, state: State, processes: Sequence[Session]) -> None:
        self.task, self.plan, self.state, self.processes = task, task.plan, state, processes

    def mismatch(self) -> Failure | None:
        """Finds an environment that was not the planned one, before, during or after the tests."""
        if "broken" in self.state:
            return Failure("mismatch" if "observed" in self.state else "install", self.state["broken"])
        if "observed" not in self.state:
            return None
        wrong = proof.wrong_environment(self.plan, self.state)
        return wrong or self._changed_environment() or self._doubts() or self._other_copy()

    def _other_copy(self) -> Failure | None:
        """Beside a pytest, programs that run no tests may use any copy of the project under test, as linters do."""
        counts_always = self.plan.is_other_project or not self.processes
        paths = [path for is_certain, path in self.state.get("other_copies", ()) if is_certain or counts_always]
        if not paths:
            return None
        return Failure(
            "mismatch",
            f"the suite had another {self.plan.project} than this cell's: {paths[0]} differs or is missing. "
            "Run the tests on the cell's own installation, or have tox or nox install the very same",
        )

    def _doubts(self) -> Failure | None:
        """Finds that a rule's project may not be what ran."""
        doubts = self.state.get("doubts")
        return Failure("mismatch", listed(doubts)) if doubts else None

    def _changed_environment(self) -> Failure | None:
        changes = self._changes()
        if not changes:
            return None
        is_only_shadowed = all(text.startswith(proof.SHADOWED) for text in changes)
        advice = "" if is_only_shadowed else ". Does the suite's command install packages?"
        return Failure("mismatch", listed(changes) + advice)

    def _changes(self) -> list[str]:
        """How the environment differed from the plan in each pytest process, or else after the command."""
        plan, before = self.plan, self.state["observed"]
        if self.task.existing:  # all of it is under test, so none of it may change
            plan = replace(plan, packages={**before["packages"], **plan.packages})
        changes = []
        for process in self.processes:
            for seen in process.observed:
                is_own = seen["prefix"] == before["prefix"]
                where = "in pytest" if is_own else f"in {seen['prefix']}, where pytest ran,"
                is_stray = not is_own and seen["prefix"] in self.state.get("prefixes_on_path", ())
                if is_stray:
                    where = f"in {seen['prefix']}, whose pytest was on PATH (add pytest to `requirements`),"
                found = proof.differences(plan, seen, own_environment=is_own or is_stray)
                changes += [f"{where} {text}" for text in found]
                if is_own:
                    changes += proof.shadowed(plan, self.state, process.modules)
        if not changes and self.state.get("after"):
            changes = [f"after the command {text}" for text in proof.differences(plan, self.state["after"])]
        return changes

    def missing_proof(self) -> Failure | None:
        """Finds a check of the environment that has left no record. The other findings pass over such a check."""
        needed = {**_PROOF, **({"doubts": "where the project came from"} if self.plan.is_other_project else {})}
        missing = [what for key, what in needed.items() if key not in self.state]
        if not missing:
            return None
        return Failure("mismatch", f"the evidence has no record of {missing[0]}. Did the suite write over it?")

    def packaging_fault(self) -> Failure | None:
        omitted = self.state.get("omitted")
        if not omitted:
            return None
        wheel, place = f"the wheel of {self.plan.project}", "the build"
        if self.plan.artifact and not self.plan.artifact.endswith(".whl"):
            wheel, place = f"the wheel built from {self.plan.artifact}", "the sdist, or to its build"
        return Failure(
            "install",
            f"packaging fault: {wheel} lacks what its source has: {listed(omitted)}\n"
            f"Add that to {place}. If it is left out on purpose, list it under files.unshipped, "
            "or test the source itself with the requirement `-e .`.",
        )

    def import_errors(self) -> list[str]:
        errors = self.state.get("unimportable", {})
        return [f"{name} is installed, but cannot be imported: {error}" for name, error in errors.items()]

    def warnings(self) -> list[str]:
        """What is amiss in the environment without failing the task."""
        warnings = [*proof.overwritten(self.plan, self.state).elsewhere, *devices.cpu_warnings(self.plan, self.state)]
        lacking = self.state.get("compiler_lacks")
        if lacking:
            warnings.append(
                f"image.compiler is set, but the tests find no {' and no '.join(lacking)}. "
                "Outside an image they use the machine's own. Install that, or check the suite's PATH"
            )
        if self._had_gil_on():
            warnings.append(
                "the GIL was on in this free-threaded Python, as after importing an extension that needs it. "
                "Set PYTHON_GIL: 0 in env to keep it off"
            )
        return warnings

    def _had_gil_on(self) -> bool:
        return self.plan.python.endswith("t") and any(process.has_gil_on for process in self.processes)

    def observed(self) -> Observed | None:
        """The environment as results.json reports it, or None where the runner did not get to look."""
        if "observed" not in self.state:
            return None
        before, devices = self.state["observed"], self.state.get("devices", {})
        observed: Observed = {
            "python": before["python"],
            "implementation": before["implementation"],
            "os": before["os"],
            "os_release": before["os_release"],
            "libc": before["libc"],
            "arch": before["arch"],
            "host": before["host"],
            "packages": before["packages"],
            "devices": [{"seen_by": tool, "name": name} for tool, seen in devices.items() for name in seen["names"]],
            "asked_for_devices": list(devices),
        }
        if self.plan.origins:
            observed["origins"] = before.get("origins", {})
        if self._had_gil_on():
            observed["gil"] = True
        if "toolkits" in self.state:
            observed["driver"], observed["toolkits"] = self.state.get("driver"), self.state["toolkits"]
        if self.plan.project:
            observed["project"] = self._project()
        return observed

    def _project(self) -> Project:
        name = self.plan.project
        installed = self.state.get("owned", {}).get(name)
        if not installed:
            return {"name": name, "installed_in": None, "imported_from": None}
        origins = (process.modules.get(module) for process in self.processes for module in installed["modules"])
        return {"name": name, "installed_in": installed["home"], "imported_from": next(filter(None, origins), None)}
