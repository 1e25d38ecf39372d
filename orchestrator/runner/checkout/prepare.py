"""Prepares the local packages' source in the working directory, so that the tests test what was installed."""

from __future__ import annotations

import marshal
import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from ..hooks.mlmatrix_startup import CHECKOUT_VARIABLE
from ..task import Plan
from .copies import Copy, complete, find_copies
from .modules import is_for_developers, main_module_first, module_of
from .omissions import Omissions
from .other_copies import OtherCopies
from .other_project import OtherProject

if TYPE_CHECKING:
    from ..records.probe import Survey
    from ..records.settings import CheckoutSettings


class Checkout:
    def __init__(self, plan: Plan, root: Path, scratch: Path) -> None:
        """`root` is the working directory. `scratch` takes what the cell's Pythons are told, and what they answer."""
        self.plan, self.root = plan, root
        self.settings_file, self.reads_file = scratch / "checkout", scratch / "unshipped-reads"
        self.other_copies = OtherCopies(plan, root, scratch)
        self.settings: CheckoutSettings = {
            "editable": {},
            "roots": [],
            "unshipped": [],
            "code": [],
            "watched": {},
            "shipped": [],
            "hidden": {},
            "guarded": [],
            "places": [],
            "strays": str(scratch / "stray-imports"),
            "prefix": "",
            "reads": str(self.reads_file),
        }
        self.project_copies: list[str] = []  # where the project may be imported from
        self.lacking: list[Path] = []  # the modules that the project's wheel should have
        self.without_source: list[str] = []  # the packages that cannot be imported from the user's own files
        self.sources: dict[str, str] = {}  # of each top-level package or file in a wheel, within the working directory
        self.other: OtherProject | None = None

    @property
    def has_projects_source(self) -> bool:
        """Whether the source in the working directory is that of the installed project."""
        return self.other is None or self.other.own_folder is not None

    def set_source_aside(self, survey: Survey) -> dict[str, str]:
        """Keeps the source from a project that a rule has given. Returns the variables that the commands need."""
        other = self.other = OtherProject(self.plan, self.root, survey)
        other.set_source_aside()
        self.settings["hidden"] = {
            module: (source, may_tests_import)
            for module, (source, may_tests_import) in other.hidden.items()
            if not self._is_left_out_on_purpose(os.path.relpath(source, self.root))
        }
        self.settings["guarded"], self.settings["places"] = other.tops, other.places()
        self.settings["shipped"] = list(filter(None, map(module_of, other.files)))
        self.project_copies = other.places()
        return self._variables(survey)

    def warnings(self) -> list[str]:
        extras = self.other.missing_extras() if self.other else []
        return [f'this release of {self.plan.project} has no extra "{extra}", so that adds nothing' for extra in extras]

    def doubts(self) -> list[str]:
        """The signs that other code has stood in for a rule's project."""
        if self.other is None:
            return []
        log = Path(self.settings["strays"])
        strays = dict.fromkeys(os.fsdecode(log.read_bytes()).splitlines() if log.exists() else [])
        return [*(f"the suite imported {path}, not the installed one" for path in strays), *self.other.doubts()]

    def prepare(self, survey: Survey) -> dict[str, str]:
        """Prepares each local package, and returns the variables that the commands need."""
        plan = self.plan
        folders = {plan.project: plan.project_folder} if plan.installed_project and self.has_projects_source else {}
        for name, folder in {**folders, **plan.editable}.items():
            if name in survey["owned"]:
                self._prepare_package(name, self.root / folder, survey)
        foreign = self.other_copies.variables(survey, self.project_copies, has_source=self.has_projects_source)
        return {**self._variables(survey), **foreign}

    def prepare_in_place(self, survey: Survey) -> dict[str, str]:
        """Has the editable packages imported from the user's own files, and writes nothing among those.

        A module that only the build makes, such as a compiled extension, comes from the installed wheel.
        """
        for name, folder in self.plan.editable.items():
            if name not in survey["owned"]:
                continue
            home, files = Path(survey["owned"][name]["home"]), survey["owned"][name]["files"]
            modules = main_module_first(name, files)
            copies = find_copies(home, files, {module.split(".")[0] for module in modules}, self.root / folder, [])
            if modules and not copies:
                self.without_source.append(name)
            for copy in copies:
                for file in copy.files:
                    module = module_of(file)
                    if module and not copy.source_of(file).exists():
                        self.settings["editable"].setdefault(module, str(home / file))
            self._import_from(copies, set(modules))
        return self._variables(survey)

    def _variables(self, survey: Survey) -> dict[str, str]:
        if not (self.other or self.settings["editable"] or self.settings["unshipped"] or self.settings["watched"]):
            return {}
        self.settings["prefix"] = survey["observed"]["prefix"]
        # marshal is the one format that needs no import to be read.
        self.settings_file.write_bytes(marshal.dumps(dict(self.settings), 2))
        return {CHECKOUT_VARIABLE: str(self.settings_file)}

    def _prepare_package(self, name: str, folder: Path, survey: Survey) -> None:
        home, files = Path(survey["owned"][name]["home"]), survey["owned"][name]["files"]
        modules = main_module_first(name, files)
        others = [self.root] if is_for_developers(os.path.relpath(Path.cwd(), self.root)) else [self.root, Path.cwd()]
        others = [] if self.other and name == self.plan.project else others
        copies = find_copies(home, files, {module.split(".")[0] for module in modules}, folder, others)
        is_editable = name in self.plan.editable
        for copy in copies:
            self.sources.setdefault(copy.top, os.path.relpath(copy.path, self.root))
            if copy.is_importable or is_editable:
                complete(copy, home, overwrite=not is_editable)
        if name == self.plan.project and not self.other:
            self.project_copies = [str(home), *(os.path.realpath(copy.path) for copy in copies)]
            self.other_copies.watch(copies, home)
        if is_editable:
            self._import_from(copies, set(modules))
        else:
            installed = [path for path in survey["path"] if self.root not in (Path(path), *Path(path).parents)]
            omissions = Omissions(copies, home, folder, installed)
            self._look_for_omissions(copies, omissions)
            if self.plan.artifact:  # a folder may be installed only for its dependencies
                self.settings["watched"].update(omissions.whole_packages(name, wheel_is_empty=not modules))

    def _import_from(self, copies: list[Copy], modules: set[str]) -> None:
        """Has the cell's Pythons import an editable package's modules from their source."""
        for copy in copies:
            for file in copy.files:
                module = module_of(file)
                if module and module in modules and file.endswith(".py"):
                    self.settings["editable"].setdefault(module, str(copy.source_of(file)))
            if copy.is_importable and str(copy.path.parent) not in self.settings["roots"]:
                self.settings["roots"].append(str(copy.path.parent))

    def _look_for_omissions(self, copies: list[Copy], omissions: Omissions) -> None:
        self.lacking = omissions.modules()
        self.settings["unshipped"] = list(map(str, omissions.data()))
        self.settings["watched"] = omissions.imports_to_watch()
        self.settings["shipped"] = list(filter(None, map(module_of, omissions.code)))
        code = set(omissions.code)
        self.settings["code"] = [str(copy.source_of(file)) for copy in copies for file in copy.files if file in code]

    def omitted(self) -> list[str]:
        """The modules that the project's wheel lacks, and the other files that were used from the source."""
        reads = os.fsdecode(self.reads_file.read_bytes()).splitlines() if self.reads_file.exists() else []
        paths = (os.path.relpath(path, self.root) for path in dict.fromkeys([*map(str, self.lacking), *reads]))
        return [path for path in paths if not self._is_left_out_on_purpose(path)]

    def _is_left_out_on_purpose(self, path: str) -> bool:
        globs = map(os.path.normpath, self.plan.unshipped)
        return any(fnmatchcase(path, glob) or fnmatchcase(path, f"{glob}/*") for glob in globs)
