"""What a spec's CI has to run, in terms that no CI service owns."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.backends.local.executor import check_without_container
from orchestrator.environments.sources.selection import git
from orchestrator.errors import CellError, UsageError
from orchestrator.resolve.project_choice import is_off
from orchestrator.resolve.projects import is_installable
from orchestrator.resolve.requirements import split_extras
from orchestrator.spec.axes import host_defaults
from orchestrator.spec.cell import Cell
from orchestrator.spec.fields import as_list
from orchestrator.spec.ids import slug
from orchestrator.spec.load import Spec
from orchestrator.spec.parts import USUAL_PLATFORM, platform_of
from orchestrator.spec.pythons import is_free_threaded
from orchestrator.spec.references import Scope
from orchestrator.spec.sample import sample
from orchestrator.spec.selection import Selection

MAX_PARTS = 4  # on each platform
PARTS, RESULTS, DIST = ".mlmatrix/parts", ".mlmatrix/results", "dist"  # nothing in .mlmatrix counts as a test's file
MERGE = f"mlmatrix merge {PARTS}/* --out {RESULTS}"
SEARCH_TIME = "45m"  # GitLab ends a job after an hour, unless the project says otherwise
CLUSTERS = ("kubernetes", "ray")


@dataclass(frozen=True)
class Workflow:
    """One kind of run: that of a pull request, of the night or of a release."""

    profile: str | None
    cells: Sequence[Cell]
    parts: dict[str, int]  # how many, by platform

    @property
    def is_mixed(self) -> bool:
        """Whether it has cells that an ordinary Linux runner cannot host."""
        return set(self.parts) != {USUAL_PLATFORM}


@dataclass(frozen=True)
class Layout:
    """Paths are from the repository's root, where the jobs run."""

    spec: Spec
    root: Path
    source: str | None  # None if the user has to fill it in
    pull_request: Workflow
    nightly: Workflow
    release: Workflow

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    @property
    def cells(self) -> list[Cell]:
        """Those that any workflow runs."""
        return list(dict.fromkeys([*self.pull_request.cells, *self.nightly.cells, *self.release.cells]))

    @property
    def spec_file(self) -> str:
        return self._relative(self.spec.folder / self.spec.path.name)

    @property
    def lock_file(self) -> str:
        return self._relative(self.spec.folder / self.spec.lock_path.name)

    @property
    def name(self) -> str:
        """Starts the name of each file and job, so that a repository can have those of several specs."""
        words = slug(self.spec_file.rpartition(".")[0].removesuffix("matrix")).replace(".", "-")
        return f"mlmatrix-{words}" if words else "mlmatrix"

    @property
    def python(self) -> str:
        """The jobs' Python is this one, since a cell that names none has that of its host."""
        return host_defaults()["python"]

    @property
    def branches(self) -> list[str]:
        head = git(self.root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
        return [head.strip().removeprefix("origin/")] if head else ["main", "master"]

    @property
    def has_submodules(self) -> bool:
        return (self.root / ".gitmodules").is_file()

    @property
    def secrets(self) -> list[str]:
        """As the spec names them, with a question mark after those that are optional."""
        names = as_list(Scope(self.spec.variables).fill(self.spec.document.data.get("secrets")))
        return [name for name in names if re.fullmatch(r"[A-Za-z_]\w*\??", name or "")]

    @property
    def project(self) -> Path | None:
        """The path in the spec's `project`, unless there is none or it depends on the cell."""
        typed = Scope(self.spec.variables).fill_text(str(self.spec.document.data.get("project") or "true"))
        if is_off(typed) or "${{" in typed:
            return None
        return (self.spec.folder / ("." if typed.lower() == "true" else split_extras(typed)[0])).resolve()

    @property
    def package(self) -> str | None:
        """The folder that a release is built from, if the project is one."""
        folder = self.project
        if folder and folder.is_dir() and folder.is_relative_to(self.root) and is_installable(folder):
            return self._relative(folder)
        return None

    @property
    def needs_containers(self) -> bool:
        """Whether the runners need an engine of their own."""
        spec = self.spec
        if spec.run_keys.backend in ("local", *CLUSTERS) or spec.document.data.get("interpreter"):
            return False
        if spec.run_keys.backend == "docker":
            return True
        try:
            return any(check_without_container(spec.settle(cell), "") for cell in self.cells)
        except CellError:
            return True

    def lacks_an_image(self, cell: Cell) -> bool:
        """Whether a container would not have the cell's Python. The official images have no free-threaded build."""
        if not is_free_threaded(cell.python) or cell.os != "linux":
            return False
        image = self.spec.settle(cell).keys.image
        return not (image.base or image.dockerfile or image.prebuilt)

    def command(self, name: str, workflow: Workflow | None = None) -> str:
        """Returns the start of a command line that reads the spec, with the workflow's profile."""
        words = ["mlmatrix", name, *([] if self.spec_file == "matrix.yaml" else ["--file", self.spec_file])]
        return shlex.join([*words, *(["--profile", workflow.profile] if workflow and workflow.profile else [])])

    def run_script(self, workflow: Workflow, part: str, name: str, is_merged: str) -> list[str]:
        """Returns the lines that run one part. The last three are expressions of the shell.

        What `is_merged` runs every test, so that a miss of --changed lasts no longer than its pull request.
        """
        platform = " --this-platform" if workflow.is_mixed else ""
        where, has_lock = f'--part "{part}"{platform} --out "{PARTS}/{name}"', f"[ -f {shlex.quote(self.lock_file)} ]"
        run = self.command("run", workflow)
        if workflow is self.pull_request:
            return [
                f"if {has_lock}; then locked=yes; fi",
                f"if {is_merged}; then record=yes; else changed=yes; fi",
                f'{run} ${{changed:+"--changed"}} ${{record:+"--record"}} ${{locked:+"--locked"}} {where}',
            ]
        if workflow is self.release:
            return [f"{run} --locked{f' --project {DIST}' if self.package else ''} {where}"]
        upgrade = f"{self.command('upgrade', workflow)} --max-time {SEARCH_TIME}"
        return [f"if {has_lock}; then {upgrade} {where}; else {run} {where}; fi"]

    def build_script(self, platforms: Sequence[str]) -> list[str]:
        """Returns the lines that make what all parts of a release share. The gate needs a lock, committed or not."""
        others = "".join(f" --platform {platform}" for platform in platforms if platform != USUAL_PLATFORM)
        lines = [f"if [ ! -f {shlex.quote(self.lock_file)} ]; then {self.command('lock', self.release)}{others}; fi"]
        return [f"uv build --out-dir {DIST} {shlex.quote(self.package)}", *lines] if self.package else lines


def check_for_parts(prefix: str = "") -> str:
    """Returns a line that stops a merge if every part was refused or lost, as with a lock that is out of date."""
    message = f"{prefix}No part has results. The jobs before this one say why."
    return f'ls {PARTS}/*/plan.json || {{ echo "{message}"; exit 1; }}'


def for_gate(merge: str) -> str:
    """Returns the merge as a line that fails only if the parts are refused. The gate decides all else."""
    return f"{merge} || [ $? != 2 ]"


def root_of(folder: Path) -> Path:
    """Returns the root of the repository that has this folder, or else the folder itself."""
    top = git(folder, "rev-parse", "--show-toplevel")
    return Path(top.removesuffix("\n")).resolve() if top else folder


def lay_out(spec: Spec, cells: Sequence[Cell], source: str | None) -> Layout:
    profiles = spec.run_keys.profiles
    layout = Layout(
        spec,
        root_of(spec.folder),
        source,
        pull_request=_workflow(spec, cells, "pr" if "pr" in profiles else None),
        nightly=_workflow(spec, cells, next((name for name in ("nightly", "night") if name in profiles), None)),
        release=_workflow(spec, cells, spec.run_keys.gate.profile),
    )
    for path in filter(None, (layout.spec_file, layout.package)):
        if not path.isprintable() or re.search(r"[$*?\[\]]|^[-!#~]", path):  # a service would take it for a pattern
            raise UsageError(f"a CI file cannot name the path {path!r}. Rename it, without special characters.")
    return layout


def _workflow(spec: Spec, cells: Sequence[Cell], profile: str | None) -> Workflow:
    selection = Selection().within(spec, profile)
    selected = selection.candidates(spec, cells)
    if spec.run_keys.backend in CLUSTERS:  # which spreads the work itself
        return Workflow(profile, selected, {USUAL_PLATFORM: 1})
    parts = {}
    for platform, size in Counter(map(platform_of, selected)).items():
        if selection.sample:
            suites = {cell: spec.suites_of(cell) for cell in selected if platform_of(cell) == platform}
            size = len(sample(suites, selection.sample))
        parts[platform] = max(1, min(size, MAX_PARTS))
    return Workflow(profile, selected, parts)
