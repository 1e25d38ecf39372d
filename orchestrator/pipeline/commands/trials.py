"""The runs of a bisection. Each has one test in one cell, with one package held to a release."""

import copy
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from packaging.utils import canonicalize_name

from orchestrator.errors import MlmatrixError, UsageError
from orchestrator.pipeline.commands.run import run_stages
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.history.folder import History
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.setup import open_backend, open_setup
from orchestrator.pipeline.stages.locking import expand
from orchestrator.pipeline.stages.recording import new_run_id
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.lockfile import LockFile, entry_name
from orchestrator.results.folder import RunFolder
from orchestrator.spec.axes import axis_name
from orchestrator.spec.expand import Block
from orchestrator.spec.fields import as_list
from orchestrator.spec.load import Spec
from orchestrator.spec.needs import needs_of
from orchestrator.support.operation import check_stop


class Trials:
    def __init__(self, request: Request, spec: Spec, progress: Progress) -> None:
        """The request names the back end and the single test."""
        self._request, self._spec, self._progress = request, spec, progress
        self._test, self._suite = request.single_test, ""
        self._fails_itself = True  # False where the bad cell does not get as far as the test
        self.folder = History(request.spec_file).new_folder(f"{new_run_id()}-bisect").path
        self.count = 0
        self.installed: dict[tuple[str, str], dict[str, str]] = {}  # all versions, in the trial of each release

    def find_suite(self, suites: Mapping[str, Locked]) -> str:
        """Chooses the first of the bad cell's suites in which the test fails, for all later trials."""
        needs = needs_of(self._spec.document.data)
        if all(suite in needs for suite in suites):
            raise UsageError(
                f"suite {next(iter(suites))} has `needs`, and a bisection runs one suite in one cell. "
                "Add the releases in between to the matrix, and run that."
            )
        suites = {suite: bad for suite, bad in suites.items() if suite not in needs}
        for suite, bad in suites.items():
            self._suite, self._fails_itself = suite, len(suites) > 1
            if self.fails(bad):
                return suite
        raise UsageError(
            f"{self._test} does not fail in {bad.settings.cell.id}. Check its id, or name its --suite. "
            f"Logs: {self.folder}"
        )

    def fails(self, base: Locked, package: str = "", version: str = "", value: str = "") -> bool | None:
        """None where the release does not install, or the test does not run with it.

        `value` is for the package's axis, where the version does not say which build is meant.
        """
        folder = self._run(base, package, version, value)
        (result,) = folder.run_result().cells
        if result.outcome.status in ("error", "not-run"):
            raise MlmatrixError(f"{package} {version}: {result.outcome}: {result.outcome.detail}")
        entries = folder.locks().entries  # none where the release has no build for the cell's device
        self.installed[package, version] = {
            name: found for entry in entries for name, found in entry.lock.versions.items()
        }

        cases = folder.cases(result.record.id, self._suite)
        own = [case for case in cases if self._test in (case.id, case.id.partition("[")[0])]
        broke_before_it = not own and result.outcome.reason in ("tests", "crash", "timeout", "oom", "disk")
        has_failed = any(case.is_bad for case in own) or (broke_before_it and not self._fails_itself)
        answer = has_failed if has_failed or any(case.is_proof for case in own) else None
        if own and not package:
            self._fails_itself = True
        words = {True: "fails", False: "passes", None: f"stepped over, as {result.outcome}"}[answer]
        self._progress.say(f"{base.settings.cell.id}{f' with {package} {version}' if package else ''}: {words}")
        return answer

    def _run(self, base: Locked, package: str, version: str, value: str) -> RunFolder:
        self.count += 1
        folder = RunFolder(self.folder / f"{self.count}-{package}-{version}".strip("-"))
        spec = self._narrowed_spec(base, package, version.partition("+")[0], value)
        with open_setup(self._request, Progress(), spec) as setup, open_backend(setup) as backend:
            (cell,) = expand(setup, {})
            locks = filter(None, [base.base, base])
            entries = [replace(locked.entry, cells=(entry_name(cell.id, locked.suite),)) for locked in locks]
            setup.locker.keep(LockFile(entries))  # all else stays, where it can
            with folder.held():
                run_stages(setup, backend, folder, new_run_id())
        check_stop()
        return folder

    def _narrowed_spec(self, base: Locked, package: str, version: str, value: str) -> Spec:
        """The spec with this one cell and one suite, and the package held to the version."""
        data, axes = copy.deepcopy(self._spec.document.data), dict(base.settings.cell.axes)
        suite = {**data["suites"][self._suite], "when": None, "shards": None}
        rules = [{**rule, "shards": None} for rule in as_list(data.get("rules"))]
        data.update(suites={self._suite: suite}, rules=rules, profiles=None, gate=None, compare=None)
        framework = next((found.axis for found in base.settings.frameworks if found.distribution == package), None)
        for found in (found for found in base.settings.frameworks if found.url):  # the cell's axes lack the logins
            axes = with_value(axes, found.axis.rpartition(".")[2], found.url)
        if framework:
            value = value or (version if version.count(".") > 1 else f"=={version}")
            axes = with_value(axes, framework.rpartition(".")[2], value)
        elif package and base.request.release and package == base.request.project_name:
            rules.append({"when": {}, "project": f"{package}[{','.join(base.request.project_extras)}]=={version}"})
        elif package:
            for keys, key in product((data, suite, *rules), ("requirements", "constraints")):
                if keys.get(key):
                    keys[key] = [_unpinned(line, package) for line in as_list(keys[key])]
            rules.append({"when": {}, "constraints": f"{package}=={version}"})
        block = Block(("matrix",), include=[(("matrix",), axes)])
        return replace(self._spec, document=replace(self._spec.document, data=data, problems=[]), blocks=[block])


def with_value(axes: dict[str, Any], name: str, new: str) -> dict[str, Any]:
    inner = {key: with_value(value, name, new) for key, value in axes.items() if isinstance(value, dict)}
    return axes | inner | {key: new for key in axes if axis_name(key) == name}


def _unpinned(line: str, package: str) -> str:
    found = re.match(r"([\w.-]+)(\[.*?\])?", line)
    return found[0] if found and canonicalize_name(found[1]) == package else line
