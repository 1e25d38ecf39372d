"""mlmatrix bisect"""

import copy
import re
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.cli.history import History
from orchestrator.cli.options import Options
from orchestrator.cli.run import execute, new_run_id
from orchestrator.cli.workspace import Workspace
from orchestrator.errors import ExitCode, MlmatrixError, UsageError
from orchestrator.pipeline.search import first_bad
from orchestrator.report.progress import Board
from orchestrator.resolve.explain import matching
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.lockfile import LockFile
from orchestrator.results.folder import RunFolder
from orchestrator.spec.axes import axis_name
from orchestrator.spec.expand import Block
from orchestrator.spec.fields import as_list
from orchestrator.spec.load import Spec
from orchestrator.support.operation import check_stop
from orchestrator.support.text import counted, printable


def bisect(options: Options, test: str, package: str | None) -> ExitCode:
    space = Workspace(options)
    good, bad, suites = _lock_both(space)
    trials = _Trials(replace(options, cell=None, backend=space.backend_name, test=test), space.spec, test)
    trials.find_suite(bad, suites)
    base, name = trials.find_package(good, bad, package)
    releases = _releases(space, base, name, good.lock.versions[name], bad.lock.versions[name])
    last_good, culprit = first_bad(len(releases), lambda index: trials.fails(base, name, releases[index]))

    passing, failing = releases[last_good], releases[culprit]
    print(printable(f"In {base.settings.cell.id}, {test} passes with {name} {passing} and fails with {failing}."))
    if untested := releases[last_good + 1 : culprit]:
        print(f"The first bad release is that or one that cannot be tested: {', '.join(untested)}.")
    else:
        print(f"The first bad release is {name} {failing}.")
    old = trials.installed.get((name, passing), good.lock.versions)
    new = trials.installed.get((name, failing), bad.lock.versions)
    if others := [f"{each} {old[each]} -> {new[each]}" for each in _differing(old, new) if each != name]:
        print(f"These changed with it, and --package searches one of them: {', '.join(others)}.")
    print(printable(f"{counted(trials.count, 'run')} for {counted(len(releases), 'release')}. Logs: {trials.home}"))
    return ExitCode.PASSED


def _lock_both(space: Workspace) -> tuple[Locked, Locked, list[str]]:
    """The good cell, the bad cell, and the bad one's suites."""
    space.refuse_idle_flags(space.backend_name)
    backend, maker = space.backend(space.backend_name), space.maker(space.backend_name)
    with space.working():
        planned = {each.cell.id: each for each in space.plan(maker.target_of, backend.check, backend.offered())}
    for each in planned.values():
        if each.record.outcome:
            raise UsageError(f"{each.cell.id} cannot run: {each.record.outcome}. Name two cells that do.")
    good, bad = (planned[name].locked if name in planned else None for name in space.options.cell or [])
    if good is None or bad is None or good is bad:
        raise UsageError("--good and --bad must name two different cells that both have the suite.")
    return good, bad, planned[bad.settings.cell.id].record.suites


def _releases(space: Workspace, base: Locked, name: str, good: str, bad: str) -> list[str]:
    """From the good one to the bad one, which may be the older."""
    first, last = (Version(Version(each).public) for each in (good, bad))
    offered = space.locker.listing.files(name, base.request.sources)
    files = matching(offered, f">{min(first, last)},<{max(first, last)}", base.request.cutoff(name))
    between = {Version(file.version.public) for file in files if not (file.yanked or file.version.is_prerelease)}
    return list(map(str, [first, *sorted(between, reverse=first > last), last]))


def _differing(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return sorted(name for name in old.keys() & new.keys() if old[name] != new[name])


@dataclass
class _Trials:
    options: Options
    spec: Spec
    test: str
    suite: str = ""
    count: int = 0
    installed: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)  # in the run of each release
    fails_itself: bool = True  # False where the bad cell does not get as far as the test

    def __post_init__(self) -> None:
        self.home = History(self.options.file).new_folder(f"{new_run_id()}-bisect").path

    def find_suite(self, bad: Locked, suites: list[str]) -> None:
        for suite in suites:
            self.suite, self.fails_itself = suite, len(suites) > 1
            if self.fails(bad):
                return
        raise UsageError(
            f"{self.test} does not fail in {bad.settings.cell.id}. Check its id, or name its --suite. Logs: {self.home}"
        )

    def find_package(self, good: Locked, bad: Locked, wanted: str | None) -> tuple[Locked, str]:
        """A cell, and a package whose version alone decides there whether the test passes. Frameworks come first."""
        old, new = good.lock.versions, bad.lock.versions
        axes = {each.distribution for each in bad.settings.frameworks}
        differing = sorted(_differing(old, new), key=lambda name: name not in axes)
        if wanted and canonicalize_name(wanted) not in differing:
            raise UsageError(f"--package {wanted}: these cells differ only in {', '.join(differing) or 'no package'}.")
        suspects = [str(canonicalize_name(wanted))] if wanted else differing
        for name in suspects:
            answer = self.fails(bad, name, old[name])
            if answer is False:
                return bad, name
            if answer is None and self.fails(good, name, new[name]) and self.fails(good) is False:
                return good, name
        raise NoCulprit(
            f"no one package makes the difference (tried: {', '.join(differing) or 'none differs'}). "
            "Choose cells that are more alike."
        )

    def fails(self, base: Locked, package: str = "", version: str = "") -> bool | None:
        """None where the release does not install, or the test does not run with it."""
        self.count += 1
        space = Workspace(
            replace(self.options, suite=None), self._spec(base, package, version.partition("+")[0]), quiet=True
        )
        (cell,) = space.spec.cells(space.locker.values_of, lambda _: None, {})
        space.locker.keep(LockFile([replace(base.entry, cells=(cell.id,))]))  # all else stays as it is, where it can
        folder = RunFolder(self.home / f"{self.count}-{package}-{version}".strip("-"))
        with folder.held():
            execute(space, folder, new_run_id(), None, None)
        check_stop()
        (result,) = folder.run_result().cells
        if result.outcome.status in ("error", "not-run"):
            raise MlmatrixError(f"{package} {version}: {result.outcome}: {result.outcome.detail}")
        self.installed[package, version] = folder.locks().entries[0].lock.versions
        own = [case for case in folder.cases(cell.id, self.suite) if self.test in (case.id, case.id.partition("[")[0])]
        has_broken = result.outcome.reason in ("tests", "crash", "timeout", "oom") and not own and not self.fails_itself
        has_failed = has_broken or any(case.is_bad for case in own)
        answer = has_failed if has_failed or any(case.is_proof for case in own) else None
        self.fails_itself |= bool(own) and not package
        words = {True: "fails", False: "passes", None: f"stepped over, as {result.outcome}"}[answer]
        Board().say(f"{base.settings.cell.id}{f' with {package} {version}' if package else ''}: {words}")
        return answer

    def _spec(self, base: Locked, package: str, version: str) -> Spec:
        """The spec with this one cell and one suite, and the package held to the version."""
        data, axes = copy.deepcopy(self.spec.document.data), dict(base.settings.cell.axes)
        suite = {**data["suites"][self.suite], "when": None, "shards": None}
        rules = [{**rule, "shards": None} for rule in as_list(data.get("rules"))]
        data.update(suites={self.suite: suite}, rules=rules, profiles=None, gate=None)
        framework = next((each.axis for each in base.settings.frameworks if each.distribution == package), None)
        if framework:
            axes = _with_value(
                axes, framework.rpartition(".")[2], version if version.count(".") > 1 else f"=={version}"
            )
        elif package:
            for keys, key in product((data, *rules), ("requirements", "constraints")):
                if keys.get(key):
                    keys[key] = [_unpinned(line, package) for line in as_list(keys[key])]
            rules.append({"when": {}, "constraints": f"{package}=={version}"})
        block = Block(("matrix",), include=[(("matrix",), axes)])
        return replace(self.spec, document=replace(self.spec.document, data=data, problems=[]), blocks=[block])


class NoCulprit(MlmatrixError):
    exit_code = ExitCode.FAILED


def _with_value(axes: dict[str, Any], name: str, new: str) -> dict[str, Any]:
    inner = {key: _with_value(value, name, new) for key, value in axes.items() if isinstance(value, dict)}
    return axes | inner | {key: new for key in axes if axis_name(key) == name}


def _unpinned(line: str, package: str) -> str:
    found = re.match(r"([\w.-]+)(\[.*?\])?", line)
    return found[0] if found and canonicalize_name(found[1]) == package else line
