"""Finds each cell's lock in matrix.lock, or resolves it: once for each distinct input."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.errors import CellError, SpecError, UsageError
from orchestrator.resolve.explain import matching
from orchestrator.resolve.listing import Listing
from orchestrator.resolve.lock import Floating, Lock
from orchestrator.resolve.lockfile import LockEntry, LockFile, entry_name, read_lock_file
from orchestrator.resolve.pytorch import label_of
from orchestrator.resolve.request import Request, Requests, is_met_by
from orchestrator.resolve.solver import solve
from orchestrator.resolve.suites import resolve_additions, with_locked_commits
from orchestrator.resolve.target import Target
from orchestrator.resolve.usable import is_sound, on_device, release_of
from orchestrator.resolve.workspaces import advice_to_use_published
from orchestrator.runner.judging.proof import framework_of
from orchestrator.spec.axes import NEWEST_PYTHON
from orchestrator.spec.cell import NEWEST_PYTHON_SERIES, Cell
from orchestrator.spec.frameworks import Framework
from orchestrator.spec.load import Spec
from orchestrator.spec.repositories import Repository, is_git
from orchestrator.spec.settings import Settings
from orchestrator.spec.versions import Series, Wanted, parse_version
from orchestrator.support.files import digest_of
from orchestrator.support.once import Once
from orchestrator.support.text import without_logins

TargetOf = Callable[[Settings], Target]
Steering = Callable[[Request, Callable[[Request], Lock]], Lock]  # gets a request, and the usual way to resolve one

_DEVICE = "on-"  # starts the digest of the device in an entry's input


class StaleLock(UsageError):
    pass


@dataclass(frozen=True)
class Locked:
    """A cell with its lock, and the request that the lock answers. With `base`, it is one suite of the cell."""

    spec: Spec
    cell: Cell  # with its floating versions pinned
    request: Request
    entry: LockEntry
    base: "Locked | None" = None  # the cell's own lock, to which `entry` adds the suite's packages
    suite: str = ""

    @property
    def name(self) -> str:
        return entry_name(self.cell.id, self.suite)

    @property
    def settings(self) -> Settings:
        return self.spec.settle(self.cell)

    @cached_property
    def lock(self) -> Lock:
        """All that is installed."""
        return self.base.lock.with_additions(self.entry.lock) if self.base else self.entry.lock


def installed_as(framework: Framework, installed: dict[str, str]) -> str | None:
    """The distribution under which an existing environment has a framework, such as tensorflow-gpu for tensorflow."""
    family = framework_of(framework.distribution)
    relatives = [name for name in installed if family and framework_of(name) == family]
    return next((name for name in (framework.distribution, *relatives) if name in installed), None)


class Locker:
    """Gives each cell its lock. `frozen` refuses to resolve anything. `upgrade` resolves everything afresh."""

    def __init__(self, requests: Requests, *, frozen: bool = False, upgrade: bool = False) -> None:
        if frozen and upgrade:
            raise UsageError("--upgrade resolves afresh, so it cannot be combined with --locked or --check.")
        self.spec: Spec = requests.spec
        self.requests, self.frozen, self.upgrade = requests, frozen, upgrade
        self.file = read_lock_file(self.spec.lock_path)
        self.listing = Listing()
        self.renews = False  # whether an entry with an earlier form of digest is replaced
        self.releases: dict[str, list[str]] = {}
        self.recorded = LockFile() if upgrade or self.file is None else self.file
        self.compared_with = self.file if upgrade else None  # for saying which packages have moved
        self._run: Path | None = None
        self._steer: Steering = lambda request, resolve: resolve(request)
        self._once = Once()

    def keep(self, locks: LockFile) -> None:
        """Makes a resumed run use the locks that it had resolved."""
        self.recorded = LockFile([*locks.entries, *self.recorded.entries], {**self.recorded.releases, **locks.releases})

    def start_from(self, locks: LockFile) -> None:
        """Uses these locks in place of those in matrix.lock."""
        self.recorded = locks

    def keep_to_run(self, locks: LockFile, folder: Path) -> None:
        """Gives each cell exactly what it had in that run, or refuses."""
        self.recorded, self._run, self.frozen = locks, folder, True

    def steered(self, previous: LockEntry, steer: Steering) -> "Locker":
        """Returns a locker that resolves this entry's cells anew, through `steer`, and prefers the entry's versions.

        Its entries still have the spec's own input, so a run or matrix.lock can take them.
        """
        other = copy.copy(self)
        other.recorded, other._steer, other._once = LockFile([replace(previous, input="")]), steer, Once()
        other.frozen = False
        return other

    def _stale(self, what: str) -> StaleLock:
        if self._run:
            return StaleLock(
                f"the run in {self._run} has no environment for {what} as the spec is now. Select a cell that it had, "
                "with the same spec, requirements and --var, or leave out --run."
            )
        state = f"is out of date for {what}" if self.file else "does not exist"
        hint = " If it is current for the source, then --project has other requirements than the source."
        hint = hint if self.file and self.requests.project else ""
        return StaleLock(f"{self.spec.lock_path} {state}. Run `mlmatrix lock`.{hint}")

    def values_of(self, series: Series) -> list[str]:
        key = str(series)
        if key not in self.releases:
            self.releases[key] = self.recorded.releases.get(key) or self._look_up(series)
        return self.releases[key]

    def _look_up(self, series: Series) -> list[str]:
        if self.frozen:
            raise self._stale(f"the axis {series.axis}")
        if series == NEWEST_PYTHON_SERIES:
            return [NEWEST_PYTHON]
        settings = self.spec.sample_of(series)
        sources = self.requests.sources(settings, self.requests.read_lines(settings))
        request = Request(Target.host(settings.cell.python), sources, (), options=settings.keys.resolve)
        name = settings.frameworks[0].name
        files = self.listing.files(name, sources)
        if not files:
            raise CellError(
                "index", f"{name} was not found on the index. Check the package's name and the index's address."
            )
        values = series.values(file.version for file in matching(files, "", request.cutoff(name)) if not file.yanked)
        if not values:
            raise SpecError(
                [self.spec.document.describe(("matrix", series.axis), f"{name} has no release in this range.")]
            )
        return values

    def recorded_versions(self, cell: Cell) -> dict[str, str]:
        """A cell's floating versions as matrix.lock has them, for selecting cells without resolving."""
        entry = self.recorded.for_cell(cell.id, f"{cell.os}-{cell.arch}")
        return _versions(self.spec.settle(cell), entry.lock) if entry else {}

    def is_recorded_infeasible(self, cell: Cell) -> bool:
        entry = self.recorded.for_cell(cell.id, f"{cell.os}-{cell.arch}")
        return bool(entry and entry.lock.infeasible)

    def lock(self, cell: Cell, target_of: TargetOf) -> Locked:
        locked = _with_builds(self._lock(self.spec.settle(cell), target_of))
        return _with_sources_checked(_with_release_checked(locked))

    def lock_suite(self, base: Locked, suite: str) -> Locked:
        """Locks a suite's own requirements on top of its cell's lock. Raises CellError where they conflict."""
        target, name = base.request.target, entry_name(base.cell.id, suite)
        request = self._shared(self.requests.make(base.settings.with_requirements_of(suite), target))
        pins = [(package.name, package.sha256) for package in base.lock.packages]
        digest = digest_of(request.digest, request.device.digest, pins)[:16]
        recorded = (
            entry.lock for entry in self.recorded.with_digest(digest, name) if entry.platform == target.platform
        )
        added = next((lock for lock in recorded if lock.fits(target)), None)
        if added is None:
            if self.frozen:
                raise self._stale(f"suite {suite} of cell {base.cell.id} on {target.platform}")
            exact = replace(request, frameworks=tuple(_exactly(axis, base.lock) for axis in request.frameworks))
            exact = with_locked_commits(exact, base.request, base.lock)
            previous = self._previous_additions(base, name)
            resolve = partial(resolve_additions, cell=base.lock, listing=self.listing, previous=previous)
            added = self._once((digest, target), lambda: self._steer(exact, resolve))
        entry = LockEntry(target.platform, digest, (name,), added)
        return _with_sources_checked(_with_builds(Locked(self.spec, base.cell, request, entry, base, suite)))

    def _previous_additions(self, base: Locked, name: str) -> Lock:
        """Returns what a suite added last time. Where the cell's nightly is upgraded, its companions here are too."""
        platform = base.entry.platform
        entries = (self.recorded.for_cell(key, platform) for key in (name, base.cell.id))
        of_suite, of_cell = (entry.lock if entry else Lock() for entry in entries)
        nightlies = {axis.distribution for axis in base.request.frameworks if axis.nightly}
        moved = [package for package in of_cell.to_upgrade if package.name in nightlies]
        return replace(of_suite, to_upgrade=(*of_suite.to_upgrade, *moved))

    def _lock(self, settings: Settings, target_of: TargetOf) -> Locked:
        cell, target = settings.cell, target_of(settings)
        if target.installed is not None:
            return self._lock_existing(settings, target)
        first = self._request(settings, target)
        for entry in self.recorded.with_digest(first.digest, cell.id):
            if entry.platform == target.platform and entry.input.partition("+")[0] == first.digest:
                lock = replace(entry.lock, was_searched=f"+{_DEVICE}" in entry.input)
                locked = self._pinned(settings, first, lock, target_of)
                if (
                    locked.entry.input == entry.input
                    and lock.fits(locked.request.target)
                    and is_sound(locked.request, lock)
                ):
                    return locked
        lock = self._solve(cell, first)
        locked = self._pinned(settings, first, lock, target_of)
        is_same = (locked.request.digest, locked.request.device) == (first.digest, first.device)
        if is_same and lock.fits(locked.request.target):
            return locked
        pins = tuple(_exactly(framework, lock) for framework in locked.request.frameworks)
        final = replace(self._solve(cell, replace(locked.request, frameworks=pins)), floating=lock.floating)
        return replace(locked, entry=replace(locked.entry, input=_input(first, locked.request, final), lock=final))

    def _request(self, settings: Settings, target: Target) -> Request:
        """The cell's request, with the form of digest under which matrix.lock has it."""
        request = self.requests.make(settings, target)
        if self.renews or not self.recorded.entries:
            return request
        for without_limits, as_spelt in product((False, True), repeat=2):
            earlier = replace(request, as_spelt=as_spelt, without_limits=without_limits)
            entries = self.recorded.with_digest(earlier.digest)
            if entries and (not without_limits or all(request.limits.are_kept_by(entry.lock) for entry in entries)):
                return earlier
        return request

    def _pinned(self, settings: Settings, first: Request, lock: Lock, target_of: TargetOf) -> Locked:
        """Applies the rules that compare versions, now that the floating ones are known."""
        request = first
        if lock.floating:
            settings = self.spec.settle(settings.cell.pinned(_versions(settings, lock)))
            request = self._request(settings, target_of(settings))
        entry = LockEntry(request.target.platform, _input(first, request, lock), (settings.cell.id,), lock)
        return Locked(self.spec, settings.cell, self._shared(request), entry)

    def _shared(self, request: Request) -> Request:
        """Returns one shared object for the cells whose requests are equal."""
        first = self._once(("request", request.digest, request.target), lambda: request)
        return first if first == request else request

    def _lock_existing(self, settings: Settings, target: Target) -> Locked:
        installed = dict(target.installed or {})
        versions = {}
        for framework in settings.frameworks:
            if framework.wanted.floats and not framework.wanted.specifier:
                message = (
                    f"{framework.wanted.pick} cannot be asserted of an existing environment. "
                    "Name a version or a specifier."
                )
                raise SpecError([self.spec.document.describe(("matrix", framework.axis), message)])
            if (name := installed_as(framework, installed)) and parse_version(installed[name]):
                versions[framework.axis] = installed[name]
        settings = self.spec.settle(settings.cell.pinned(versions))
        request = self._request(settings, target)
        key = (target.platform, request.digest)
        entries = self.recorded.with_digest(request.digest, settings.cell.id)
        lock = next((entry.lock for entry in entries if (entry.platform, entry.input) == key), None)
        if lock is None or not lock.fits(target) or (lock.infeasible and not is_sound(request, lock)):
            lock = self._solve(settings.cell, request)
        return Locked(self.spec, settings.cell, self._shared(request), LockEntry(*key, (settings.cell.id,), lock))

    def _solve(self, cell: Cell, request: Request) -> Lock:
        if self.frozen:
            raise self._stale(f"cell {cell.id} on {request.target.platform}")
        previous = self.recorded.for_cell(cell.id, request.target.platform)
        key = (request.digest, request.target, request.device)
        resolve = partial(solve, listing=self.listing, previous=previous.lock if previous else None)
        lock = self._once(key, lambda: self._steer(request, resolve))
        return _with_holds_kept(lock, previous.lock) if previous else lock

    def is_unreviewed(self, locked: Locked) -> bool:
        """Whether the cell is infeasible although a matrix.lock exists that does not say so."""
        if not locked.lock.infeasible or self.file is None:
            return False
        entry = self.file.for_cell(locked.cell.id, locked.entry.platform)
        if entry:
            return not entry.lock.infeasible
        similar = self.file.with_digest(locked.request.digest)
        return not any(other.input == locked.entry.input and other.lock.infeasible for other in similar)


def _with_holds_kept(lock: Lock, previous: Lock) -> Lock:
    held = {name: bad for name, bad in previous.held.items() if lock.versions.get(name) == previous.versions.get(name)}
    return replace(lock, held=held) if held else lock


def _input(first: Request, final: Request, lock: Lock) -> str:
    """Returns an entry's input. What is asked of the device is part of it only where that has changed the lock."""
    device = [f"{_DEVICE}{final.device.digest}"] if lock.was_searched else []
    return "+".join(dict.fromkeys([first.digest, final.digest, *device]))


def _with_release_checked(locked: Locked) -> Locked:
    """Refuses a lock in which an override has replaced the release that a rule names, or `omit` has left it out."""
    release, name = locked.request.release, locked.request.project_name
    if not release or locked.lock.infeasible or name in (locked.request.target.installed or {}):
        return locked
    url = without_logins(Requirement(release).url or "")
    package = next((package for package in locked.lock.packages if package.name == name), None)
    if package and url and is_git(url):
        is_as_asked = package.file == "git" and Repository.parse(package.url).is_like(Repository.parse(url))
    else:
        is_as_asked = bool(
            package and (package.url if url else is_met_by(release, package.version) and not package.url)
        )
    if not is_as_asked:
        message = (
            f"cell {locked.cell.id} would get {f'{name} {package.label}' if package else f'no {name}'}, and not "
            f"{without_logins(release)}. Take {name} out of resolve.omit, resolve.overrides and any requirement with "
            "a URL. If it is listed under [tool.uv] instead, name that list under resolve.ignore-uv."
        )
        raise SpecError([locked.spec.document.describe(locked.settings.place_of_project, message)])
    return locked


def _with_sources_checked(locked: Locked) -> Locked:
    for package in locked.lock.packages:
        if origin := locked.request.unreached.get(package.name):
            raise UsageError(
                f"{package.name} comes from {origin}, says {origin.file}, but in cell {locked.name} only a published "
                f"package asks for it. Add {package.name} to requirements. {advice_to_use_published(package.name)}"
            )
    return locked


def _with_builds(locked: Locked) -> Locked:
    """Tells the request and the cell what was locked: torch's build, and the releases that use the device."""
    request, lock, cell = locked.request, locked.lock, locked.cell
    installed = request.target.installed or {}
    if label := label_of(lock.versions.get("torch") or installed.get("torch", "")):
        request = replace(request, torch_label=label)
    if releases := {name: str(release_of(name, lock)) for name in on_device(request, lock)}:
        cell = replace(cell, on_device=releases)
    return replace(locked, request=request, cell=cell)


def floating_of(framework: Framework, lock: Lock) -> Floating | None:
    """Returns what a framework's floating version resolved to.

    A rule can change which build a cell gets after the version was chosen.
    """
    names = [
        name
        for name in lock.floating
        if name == framework.distribution or (framework_of(name) or name) == framework_of(framework.distribution)
    ]
    return lock.floating[names[0]] if names and framework.wanted.floats else None


def _versions(settings: Settings, lock: Lock) -> dict[str, str]:
    return {
        framework.axis: floating.version
        for framework in settings.frameworks
        if (floating := floating_of(framework, lock))
    }


def _exactly(framework: Framework, lock: Lock) -> Framework:
    floating = floating_of(framework, lock)
    return (
        replace(framework, wanted=Wanted("exact", f"=={floating.version.partition('+')[0]}")) if floating else framework
    )
