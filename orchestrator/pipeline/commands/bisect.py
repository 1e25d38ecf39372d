"""Finds the release of a package that broke a test."""

from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.backends.base import Backend
from orchestrator.errors import CellError, NoCulprit, UsageError
from orchestrator.pipeline.commands.bisect_unreleased import bisect_unreleased
from orchestrator.pipeline.commands.trials import Trials
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.results import BisectResult
from orchestrator.pipeline.searching.bisection import bound_between, first_bad
from orchestrator.pipeline.setup import Setup, open_backend, open_setup, using_cache
from orchestrator.pipeline.stages.locking import PlannedCell, lock_cells
from orchestrator.resolve.explain import matching
from orchestrator.resolve.locker import Locked


def bisect(request: Request, progress: Progress, *, test: str, package: str | None) -> BisectResult:
    """The request's two cells are the good one and the bad one."""
    with open_setup(request, progress) as setup:
        with open_backend(setup) as backend:
            good_cell, bad_cell = _lock_both(setup, backend)
        trial_request = replace(
            request, cell_ids=(), suites=(), backend=backend.name, single_test=test, locks_of_run=None
        )
        trials = Trials(trial_request, setup.spec, progress)
        suite = trials.find_suite(_installable_suites(bad_cell))
        good, bad = (_locked_for(cell, suite) for cell in (good_cell, bad_cell))
        if found := bisect_unreleased(setup, trials, good, bad, test=test, package=package):
            return found
        base, name = _find_package(trials, good, bad, package)
        releases = _releases(setup, base, name, good.lock.versions[name], bad.lock.versions[name])
    passing, failing = first_bad(len(releases), lambda index: trials.fails(base, name, releases[index]))

    old = trials.installed.get((name, releases[passing]), good.lock.versions)
    new = trials.installed.get((name, releases[failing]), bad.lock.versions)
    return BisectResult(
        test=test,
        cell=base.settings.cell.id,
        package=name,
        last_good=releases[passing],
        first_bad=releases[failing],
        untested=releases[passing + 1 : failing],
        moved_with_it={other: (old[other], new[other]) for other in _differing(old, new) if other != name},
        trials=trials.count,
        releases=len(releases),
        folder=trials.folder,
        bound=bound_between(name, releases[passing], releases[failing]),
    )


def _lock_both(setup: Setup, backend: Backend) -> tuple[PlannedCell, PlannedCell]:
    """The good cell and the bad cell."""
    backend.refuse_unused_settings()
    executor, builder = backend.executor, backend.environment_builder(setup.contents)
    with using_cache(setup):
        matrix = lock_cells(setup, builder.target_of, executor.check, executor.offered())
    cells = {cell.record.id: cell for cell in matrix.selected}
    for name, cell in cells.items():
        if cell.record.outcome:
            raise UsageError(f"{name} cannot run: {cell.record.outcome}. Name two cells that do.")
    good, bad = map(cells.get, setup.request.cell_ids)
    if good is None or bad is None or good is bad:
        raise UsageError("--good and --bad must name two different cells that both have the suite.")
    return good, bad


def _installable_suites(cell: PlannedCell) -> dict[str, Locked]:
    """Returns the lock of each suite that has one. Where none has, it raises with the reason."""
    record = cell.record
    suites = [suite for suite in record.suites if not record.environment_of(suite).outcome]
    if not record.suites:
        raise UsageError(f"no suite matches {record.id}. Name two cells that have the suite.")
    return {suite: _locked_for(cell, suite) for suite in suites or record.suites}


def _locked_for(cell: PlannedCell, suite: str) -> Locked:
    try:
        return cell.locked_for(suite)
    except CellError as error:
        raise UsageError(f"{error}\nName two cells in which the suite can be installed.") from None


def _find_package(trials: Trials, good: Locked, bad: Locked, wanted: str | None) -> tuple[Locked, str]:
    """A cell, and a package whose version alone decides there whether the test passes. Frameworks come first."""
    old, new = good.lock.versions, bad.lock.versions
    frameworks = {framework.distribution for framework in bad.settings.frameworks}
    differing = sorted(_differing(old, new), key=lambda name: name not in frameworks)
    advice = _advice_on_projects(good, bad)
    if wanted and advice and canonicalize_name(wanted) in (good.request.project_name, bad.request.project_name):
        raise UsageError(f"--package {wanted}: {advice}")
    if wanted and canonicalize_name(wanted) not in differing:
        raise UsageError(f"--package {wanted}: these cells differ only in {', '.join(differing) or 'no package'}.")
    suspects = [str(canonicalize_name(wanted))] if wanted else differing
    for name in suspects:
        answer = trials.fails(bad, name, old[name])
        if answer is False:
            return bad, name
        if answer is None and trials.fails(good, name, new[name]) and trials.fails(good) is False:
            return good, name
    raise NoCulprit(
        f"no one package makes the difference (tried: {', '.join(differing) or 'none differs'}). "
        + (f"Also, {advice}" if advice else "Choose cells that are more alike.")
    )


def _advice_on_projects(good: Locked, bad: Locked) -> str:
    """Says so if a rule gives the cells different projects, and no releases lie between those."""
    has_other = good.request.has_other_project or bad.request.has_other_project
    if not has_other or good.settings.project_key == bad.settings.project_key:
        return ""
    if bad.request.release and good.request.release and good.request.project_name == bad.request.project_name:
        return ""
    return (
        "the project differs between these cells, and only its releases can be searched. "
        "Name two cells that each have a release of it."
    )


def _releases(setup: Setup, base: Locked, name: str, good: str, bad: str) -> list[str]:
    """From the good one to the bad one, which may be the older."""
    first, last = (Version(Version(text).public) for text in (good, bad))
    offered = setup.locker.listing.files(name, base.request.sources)
    files = matching(offered, f">{min(first, last)},<{max(first, last)}", base.request.cutoff(name))
    between = {Version(file.version.public) for file in files if not (file.yanked or file.version.is_prerelease)}
    return list(map(str, [first, *sorted(between, reverse=first > last), last]))


def _differing(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return sorted(name for name in old.keys() & new.keys() if old[name] != new[name])
