"""One request -> one lock: every form of version. `presets` chooses the frameworks' builds."""

import re
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.errors import CellError, UsageError
from orchestrator.resolve import uv
from orchestrator.resolve.explain import Infeasible, allows_python, conflict_in, diagnose, matching
from orchestrator.resolve.integrity import check_all_hashed, check_hashes, compile_checked
from orchestrator.resolve.keeping import compile_keeping, pins_of
from orchestrator.resolve.listing import File, Listing
from orchestrator.resolve.lock import Floating, Lock, Package
from orchestrator.resolve.nightlies import lock_with_nightlies, nightly_files
from orchestrator.resolve.origins import with_origins_shown
from orchestrator.resolve.presets import lock_with_builds
from orchestrator.resolve.pytorch import first_label, with_torch_index
from orchestrator.resolve.request import Request
from orchestrator.resolve.unreleased import nightlies_of
from orchestrator.resolve.upgrading import upgraded
from orchestrator.resolve.usable import CONFIRMED, is_doubtful, undeclared_needs
from orchestrator.resolve.workspaces import name_in
from orchestrator.spec.builds import table
from orchestrator.spec.frameworks import Framework
from orchestrator.spec.repositories import Repository
from orchestrator.spec.versions import parse_version
from orchestrator.support.text import without_logins

Specifiers = dict[str, str]  # what is asked of each framework's distribution
Solution = dict[str, Package]


def solve(request: Request, listing: Listing, previous: Lock | None = None) -> Lock:
    """Resolves a request to a lock.

    `previous` is an outdated lock of the same cell. Its versions stay wherever they can.
    """

    def resolve(chosen: Request, earlier: Lock) -> Lock:
        return lock_with_nightlies(chosen, listing, lambda limited: _Solver(limited, listing, earlier).lock())

    if previous and previous.to_upgrade:
        lock = upgraded(request, previous, lambda changed, kept: solve(changed, listing, kept))
        return with_origins_shown(lock, request, previous)
    try:
        for local in request.locals:
            if not allows_python(local.metadata.requires_python, request.target):
                raise Infeasible(f"{local.metadata.name} needs Python {local.metadata.requires_python}.")
        if request.target.installed is None:
            lock = lock_with_builds(request, listing, previous or Lock(), resolve)
            lock = with_origins_shown(lock, request, previous or Lock())
        else:
            chosen = with_torch_index(request, listing, first_label(request))
            lock = _solve_for_existing(chosen, request.target.installed, listing, previous)
    except Infeasible as reason:
        lock = Lock(infeasible=str(reason))
    return replace(lock, infeasible=lock.infeasible + CONFIRMED) if is_doubtful(request, lock.infeasible) else lock


def _solve_for_existing(
    request: Request, installed: Mapping[str, str], listing: Listing, previous: Lock | None
) -> Lock:
    """Resolves what an existing environment lacks.

    Its packages stand in as empty wheels, so none is replaced or added to.
    """
    frameworks = [
        name for framework in request.frameworks for name in (framework.distribution, framework.stands_for) if name
    ]
    omit = [*request.options.omit, *(name for name in frameworks if name not in installed)]
    with tempfile.TemporaryDirectory(prefix="mlmatrix-") as folder:
        stubs = [_stub(Path(folder), name, version) for name, version in installed.items() if parse_version(version)]
        request = replace(
            request,
            frameworks=(),
            constraints=(*request.constraints, *stubs),
            options=request.options.model_copy(update={"omit": omit}),
            sources=replace(
                request.sources, pinned={k: v for k, v in request.sources.pinned.items() if k not in installed}
            ),
        )
        solver = _Solver(request, listing, previous or Lock())
        solution = solver.resolve({})
        packages = tuple(package for name, package in sorted(solution.items()) if name not in installed)
        solver.check_hashes(packages)
    return Lock(packages)


def _stub(folder: Path, name: str, version: str) -> str:
    stem = f"{name.replace('-', '_')}-{Version(version)}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return f"{name} @ {path.as_uri()}"


def _narrowed(specifiers: Specifiers, name: str, clause: str) -> Specifiers:
    return {**specifiers, name: ",".join(filter(None, [specifiers[name], clause]))}


def _asked(framework: Framework, specifiers: Specifiers) -> str:
    """Returns what follows a framework's name in its requirement."""
    return f" @ git+{Repository.parse(framework.url)}" if framework.url else specifiers[framework.distribution]


def _is_as_asked(package: Package, framework: Framework, specifier: str) -> bool:
    if not framework.url:
        return matches_specifier(package.version, specifier)
    asked, locked = Repository.parse(without_logins(framework.url)), Repository.parse(package.url)
    return package.file == "git" and locked.is_like(asked)


class _Solver:
    def __init__(self, request: Request, listing: Listing, previous: Lock) -> None:
        requirements = tuple(dict.fromkeys([*request.requirements, *request.device_builds.values()]))
        self.request, self.listing, self.previous = replace(request, requirements=requirements), listing, previous
        self.upper_bounds: dict[str, str] = {}
        self.warnings: list[str] = []

    def lock(self) -> Lock:
        frameworks = self.request.frameworks
        specifiers = {axis.distribution: "" if axis.url else axis.wanted.specifier for axis in frameworks}
        for framework in frameworks:
            if framework.wanted.pick == "oldest":
                specifiers = self._oldest(framework.distribution, specifiers)
        solution, asked = self._supported(specifiers), specifiers
        for framework in frameworks:
            name = framework.distribution
            if framework.wanted.pick in ("latest", "nightly"):
                solution = self._newest(framework, specifiers, asked, solution)
            elif framework.wanted.pick == "pre" and not Version(solution[name].version).is_prerelease:
                raise Infeasible(
                    f"{name} has no pre-release that is newer than {solution[name].version} and installs here."
                )
            if framework.wanted.floats and not framework.url:  # so that settling the next one cannot move it
                specifiers = {**specifiers, name: f"=={Version(solution[name].version).public}"}
        solution = self._cpu_torch(specifiers, solution)
        replaced = {framework.stands_for for framework in frameworks}
        packages = tuple(
            self._wheel_if_any(package) for name, package in sorted(solution.items()) if name not in replaced
        )
        self.check_hashes(packages)
        floating = {
            framework.distribution: self._floating(solution[framework.distribution])
            for framework in frameworks
            if framework.wanted.floats
        }
        return Lock(packages, floating, warnings=tuple(self.warnings))

    def check_hashes(self, packages: Sequence[Package]) -> None:
        limits = self.request.limits
        check_hashes(packages, self.request, self.listing)
        unhashed = {package.name for package in packages if not limits.hashes_of(package.name)}
        if limits.need_hashes and unhashed:
            request = replace(
                self.request,
                requirements=limits.need_hashes,
                constraints=(*self.request.constraints, *self._as_constraints(), *pins_of(packages).values()),
            )
            check_all_hashed(unhashed & self._compile(request, {}, []).keys(), limits)

    def _as_constraints(self) -> list[str]:
        return [re.sub(r"\[.*?\]", "", line) for line in self.request.requirements]

    def _floating(self, package: Package) -> Floating:
        earlier = self.previous.floating.get(package.name)
        if earlier and earlier.version == package.version:
            is_held = package.name in self.previous.held
            return earlier if is_held else replace(earlier, capped=self.upper_bounds.get(package.name, ""))
        return Floating(package.version, datetime.now(UTC).date().isoformat(), self.upper_bounds.get(package.name, ""))

    def resolve(self, specifiers: Specifiers, more_constraints: tuple[str, ...] = ()) -> Solution:
        frameworks = self.request.frameworks
        pins = [
            f"{framework.distribution}[{','.join(framework.extras)}]{_asked(framework, specifiers)}"
            for framework in frameworks
        ]
        replaced = [
            f"{framework.stands_for}{specifiers[framework.distribution]}"
            for framework in frameworks
            if framework.stands_for and not framework.nightly
        ]
        request = replace(
            self.request,
            requirements=(*pins, *self.request.requirements),
            constraints=(*self.request.constraints, *replaced, *more_constraints),
        )
        prereleases = [framework.distribution for framework in frameworks if framework.wanted.pick == "pre"]
        flags = [f"--prerelease-package={name}=allow" for name in (*prereleases, *nightlies_of(request))]
        flags += [f"--refresh-package={name}" for name in nightlies_of(request)]  # a file may be replaced each night
        solution = self._compile_axes(request, specifiers, flags)
        for framework in frameworks:
            name = framework.distribution
            if name not in solution or not _is_as_asked(solution[name], framework, specifiers[name]):
                raise UsageError(
                    f"resolve.omit or resolve.overrides replaces {name}, which is the axis {framework.axis}. Remove it "
                    "there. If it is listed under [tool.uv] instead, name that list under resolve.ignore-uv."
                )
            # Something depends on tensorflow where the cell has tensorflow-cpu: both must agree, and one is installed.
            if framework.stands_for in solution:
                releases = {Version(solution[key].version).release[:3] for key in (name, framework.stands_for)}
                if len(releases) > 1:
                    major, minor, patch = (*min(releases), 0, 0)[:3]
                    below = f"<{major}.{minor}.{patch + 1}"
                    narrowed = _narrowed(specifiers, name, below)
                    return self.resolve(narrowed, more_constraints)
        return self._with_undeclared_needs(specifiers, more_constraints, solution)

    def _with_undeclared_needs(
        self, specifiers: Specifiers, constraints: tuple[str, ...], solution: Solution
    ) -> Solution:
        """Holds back a package that needs a later torch without saying so, or else moves torch up."""
        installed = self.request.target.installed or {}
        for entry in undeclared_needs({name: package.version for name, package in solution.items()}):
            name = entry["package"]
            ways = [f"{name}<{entry['since']}", f"torch>={entry['torch-since']}"]
            if name in installed or set(ways) & set(constraints):  # a vendor or an override has decided
                continue
            for way in ways:
                with suppress(Infeasible):
                    return self.resolve(specifiers, (*constraints, way))
            raise Infeasible(f"{name} {solution[name].version} needs torch {entry['torch-since']} or later.")
        return solution

    def _compile_axes(self, request: Request, specifiers: Specifiers, flags: list[str]) -> Solution:
        """Resolves with the frameworks at their versions.

        An override replaces what a cell asks of its framework, so that is asked again as a constraint.
        """
        overridden = set(map(name_in, (*request.options.overrides, *request.limits.overrides)))
        axes = [framework for framework in request.frameworks if framework.distribution in overridden]
        if again := [f"{framework.distribution}{_asked(framework, specifiers)}" for framework in axes]:
            with suppress(Infeasible):
                return self._compile(replace(request, constraints=(*request.constraints, *again)), specifiers, flags)
        return self._compile(request, specifiers, flags)

    def _compile(self, request: Request, specifiers: Specifiers, flags: list[str]) -> Solution:
        """Resolves with each package on its own index.

        uv gives an index of its own to a direct requirement only, so such packages become direct as they turn up.
        """
        direct = {canonicalize_name(Requirement(line).name) for line in request.requirements}
        indirect = request.sources.pinned.keys() - direct
        try:
            solution = {
                package.name: package for package in compile_keeping(self.previous, request, self.listing, flags)
            }
            needed = indirect & solution.keys()
            if not needed:
                return solution
        except uv.UvFailed as failure:
            output = str(failure)
            needed = indirect & set(re.findall(r"[\w.-]+", output))
            no_source = re.findall(r"source distribution is required for `([^`]+)`", output)
            if set(no_source) & set(request.options.build):  # it may be built, and has only wheels
                build = [name for name in request.options.build if name not in no_source]
                return self._compile(
                    replace(request, options=request.options.model_copy(update={"build": build})), specifiers, flags
                )
            if not needed:
                raise diagnose(output, request, self._of_releases(specifiers), self.listing) from None
        return self._compile(replace(request, requirements=(*request.requirements, *sorted(needed))), specifiers, flags)

    def _of_releases(self, specifiers: Specifiers) -> Specifiers:
        """Leaves out the frameworks that come from a repository, about which no index can say anything."""
        from_git = {framework.distribution for framework in self.request.frameworks if framework.url}
        return {name: specifier for name, specifier in specifiers.items() if name not in from_git}

    def _resolve_alone(self, line: str, **options: object) -> Package | None:
        """What a requirement resolves to without its dependencies, within all else that is asked of that package."""
        request = replace(
            self.request,
            requirements=(line,),
            constraints=(*self.request.constraints, *self._as_constraints(), line),
            options=self.request.options.model_copy(update=options),
        )
        try:
            return next(iter(compile_checked(request, self.listing, ["--no-deps"])), None)
        except uv.UvFailed as failure:
            error = diagnose(str(failure), request, {}, self.listing)
            if isinstance(error, CellError):
                raise error from None
            return None

    def _files(self, name: str) -> list[File]:
        try:
            return self.listing.files(name, self.request.sources)
        except CellError:  # uv has answered, with logins that the listing may lack
            return []

    def _oldest(self, name: str, specifiers: Specifiers) -> Specifiers:
        self._supported(specifiers)  # an impossible cell is explained once, and not by trying every release
        above = ""
        while candidate := self._resolve_alone(f"{name}{above}", resolution="lowest"):
            version = Version(candidate.version).public
            above = f">{version}"
            with suppress(Infeasible, UsageError):
                self._supported(pinned := {**specifiers, name: f"=={version}"})
                return pinned
        raise Infeasible(f"no release of {name} installs here.")

    def _supported(self, specifiers: Specifiers) -> Solution:
        """Resolves without the frameworks' releases that exclude the cell's Python.

        uv ignores an upper bound on Python. For a framework, such a release is not installable.
        """
        solution = self.resolve(specifiers)
        for name in self._of_releases(specifiers):
            for file in self._files(name):
                if file.name == solution[name].file and not allows_python(file.requires_python, self.request.target):
                    reason = f"{name} {file.version} needs Python {file.requires_python}."
                    self.upper_bounds.setdefault(name, reason)
                    try:
                        return self._supported(_narrowed(specifiers, name, f"!={file.version}"))
                    except Infeasible:
                        raise Infeasible(reason) from None
        return self._with_supported_project(specifiers, solution)

    def _with_supported_project(self, specifiers: Specifiers, solution: Solution) -> Solution:
        """Does the same for a release that a rule gives as the project."""
        request = self.request
        package = solution.get(request.project_name) if request.release else None
        for file in self._files(package.name) if package and not package.url else ():
            if package and file.name == package.file and not allows_python(file.requires_python, request.target):
                self.request = replace(request, constraints=(*request.constraints, f"{package.name}!={file.version}"))
                try:
                    return self._supported(specifiers)
                except Infeasible:
                    raise Infeasible(f"{package.name} {file.version} needs Python {file.requires_python}.") from None
        return solution

    def _newest(self, framework: Framework, specifiers: Specifiers, asked: Specifiers, solution: Solution) -> Solution:
        """Asks for the newest release for this Python by name, since uv may have traded it for another package.

        `asked` is what the spec asks, where `specifiers` also has the floating versions that were settled before.
        """
        name, target = framework.distribution, self.request.target
        earlier = self.previous.floating.get(name)
        was_capped = bool(earlier and earlier.capped)
        stays = solution[name].version == self.previous.versions.get(name) and (
            not was_capped or self.previous.fits(target)
        )
        if stays and not was_capped:
            return solution
        if framework.nightly:
            files = nightly_files(framework.nightly, self.request, self.listing)
            files = [file for file in files if matches_specifier(str(file.version), specifiers[name])]
        else:
            files = matching(self._files(name), specifiers[name], self.request.cutoff(name))
            files = [file for file in files if not (file.yanked or file.version.is_prerelease)]
        later = [file for file in files if Version(file.version.public) > Version(solution[name].version)]
        fitting = [Version(file.version.public) for file in later if allows_python(file.requires_python, target)]
        if fitting and not stays:
            with suppress(Infeasible, UsageError):
                solution = self._supported({**specifiers, name: f"=={max(fitting)}"})
        if any(Version(file.version.public) > Version(solution[name].version) for file in later):
            self.upper_bounds[name] = self._upper_bound(name, specifiers, asked, solution)
        return solution

    def _upper_bound(self, name: str, specifiers: Specifiers, asked: Specifiers, solution: Solution) -> str:
        """Says what rules out all later releases, or nothing if the resolver would take one."""
        above = f">{Version(solution[name].version).public}"
        try:
            self._supported(_narrowed(asked, name, above))
        except (Infeasible, UsageError) as reason:
            return str(reason) if str(reason).startswith(f"{name} ") else conflict_in(str(reason), name)
        settled = [f"{other} {solution[other].version}" for other in specifiers if specifiers[other] != asked[other]]
        try:
            if settled:
                self._supported(_narrowed(specifiers, name, above))
        except (Infeasible, UsageError):
            return f"no later {name} installs with {' and '.join(settled)}, which was chosen first."
        return ""

    def _cpu_torch(self, specifiers: Specifiers, solution: Solution) -> Solution:
        """Gives a cpu cell the CPU build of torch, where the index has one.

        A mirror can hold several builds of one release, and uv takes whichever label sorts last.
        """
        is_chosen = "torch" not in solution or "+" in specifiers.get("torch", "") or solution["torch"].file == "git"
        if is_chosen or self.request.target.os != "linux" or self.request.torch_for != "cpu":
            return solution
        names = [name for name in ("torch", *table()["pytorch"]["followers"]) if name in solution]
        if not solution["torch"].version.endswith("+cpu"):
            clauses = tuple(f"{name}=={Version(solution[name].version).public}+cpu" for name in names)
            with suppress(Infeasible):
                solution = self.resolve(specifiers, clauses)
        if any(name.startswith("nvidia-") for name in solution) and not solution["torch"].version.endswith("+cpu"):
            self.warnings.append(
                f"the index has no CPU build of torch {solution['torch'].version}, "
                "so this cell has the CUDA build with its "
                "devices hidden. Set accelerators.cpu.index to a mirror of PyTorch's CPU index to save gigabytes."
            )
        return solution

    def _wheel_if_any(self, package: Package) -> Package:
        """Replaces an sdist by a wheel of the same release, if there is one.

        resolve.build allows a build. It does not ask for one.
        """
        if package.is_wheel or package.url:
            return package
        wheel = self._resolve_alone(f"{package.name}=={package.version}", build=[])
        allows = self.request.limits.allows_file
        return (
            wheel
            if wheel and (allows(wheel.name, wheel.sha256) or not allows(package.name, package.sha256))
            else package
        )


def matches_specifier(version: str, specifier: str) -> bool:
    return Requirement(f"x{specifier}").specifier.contains(version, prereleases=True)
