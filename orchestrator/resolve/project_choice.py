"""Which project a cell has: the one under test, which --project can replace, or another that a rule gives it."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.errors import SpecError, UsageError
from orchestrator.resolve.dist import is_source_folder, parse_project
from orchestrator.resolve.projects import SDIST_SUFFIXES, is_installable
from orchestrator.resolve.requirements import BadRequirement, Line, parse_line, split_extras
from orchestrator.resolve.workspaces import Projects
from orchestrator.spec.document import Location
from orchestrator.spec.load import Spec
from orchestrator.spec.settings import Settings
from orchestrator.support.once import Once
from orchestrator.support.text import without_logins

_NAME = r"[A-Za-z0-9][\w.-]*"
_VERSIONED_OR_URL = re.compile(rf"{_NAME}\s*(\[[^\]]*\])?\s*[<>=!~(@;]|[\w+]+://")


@dataclass(frozen=True)
class ProjectChoice:
    """A project on disk, or a release from an index or a URL, or neither."""

    path: Path | None = None
    release: str = ""  # a requirement
    extras: tuple[str, ...] = ()
    is_off: bool = False  # the spec or --project says that there is none
    is_other: bool = False  # a rule has put it in place of the project under test


def is_off(project: str) -> bool:
    return project.lower() in ("false", "no", "off")


class ProjectChooser:
    def __init__(self, spec: Spec, flag: str | None, projects: Projects) -> None:
        """`flag` is the value of --project, which is relative to the current folder."""
        self._spec, self._flag, self._projects, self._once = spec, flag, projects, Once()

    def of(self, settings: Settings) -> ProjectChoice:
        return self._once(settings.project_key, lambda: self._choose(settings))

    def under_test(self, settings: Settings) -> ProjectChoice:
        """Returns what the cell would have without its rule."""
        return self._once((settings.root.project,), lambda: self._replaceable(settings.root.project, ("project",)))

    def named_path(self, settings: Settings) -> Path:
        """Returns the path in the top-level `project`, which need not exist where --project replaces it."""
        return self._path_in(settings.root.project or ".")

    def _path_in(self, text: str) -> Path:
        name = "." if text.lower() == "true" else split_extras(text)[0] or "."
        return (self._spec.folder / Path(name).expanduser()).resolve()

    def _choose(self, settings: Settings) -> ProjectChoice:
        text, place = settings.rule_project, settings.place_of_project
        if not text:
            return self.under_test(settings)
        if is_off(text):
            return ProjectChoice(is_off=True, is_other=True)
        try:
            if _VERSIONED_OR_URL.match(text) and not self._path_in(text).exists():
                return self._required(text)
            if self._is_under_test(self._path_in(text), settings):
                return self._replaceable(text, place)
            if self._is_own_name(split_extras(text)[0], settings):
                return self._required(text)
            path, extras = self._on_disk(text)
        except BadRequirement as error:
            raise SpecError([self._spec.document.describe(place, str(error))]) from None
        is_replacement = bool(self._flag) and path == self.under_test(settings).path
        return ProjectChoice(path, extras=extras, is_other=not is_replacement)

    def _is_under_test(self, path: Path, settings: Settings) -> bool:
        """The spec's own folder is that project too, unless the top-level `project` names another folder."""
        named = self.named_path(settings)
        return path == named or (path == self._spec.folder and not is_source_folder(named))

    def _is_own_name(self, name: str, settings: Settings) -> bool:
        """Whether a bare word is the project's own name. Any other is a path, so a missing dist/ is never fetched."""
        if not re.fullmatch(_NAME, name) or (self._path_in(name).is_dir() and is_installable(self._path_in(name))):
            return False
        home = next(filter(Path.is_dir, (self.named_path(settings), self._spec.folder)))
        packages = (home / parent / name.replace("-", "_") / "__init__.py" for parent in (".", "src"))
        return canonicalize_name(name) == self._projects.at(home).name or any(map(Path.is_file, packages))

    def _on_disk(self, text: str) -> tuple[Path, tuple[str, ...]]:
        try:
            return parse_project(text, self._spec.folder)
        except BadRequirement as error:
            name = split_extras(text)[0]
            if re.fullmatch(_NAME, name) and not name.endswith((".whl", *SDIST_SUFFIXES)):
                raise BadRequirement(f"{error} For a package from an index, give a version: {name}>=0.") from None
            raise

    def _required(self, text: str) -> ProjectChoice:
        line = parse_line(text, [self._spec.folder], Line())
        if line.marker or (not line.path and Requirement(line.text).marker):
            raise BadRequirement("a project cannot have a marker. Choose its cells with the rule's `when`.")
        if line.path:
            return ProjectChoice(line.path, extras=line.extras, is_other=True)
        extras = tuple(sorted(map(canonicalize_name, Requirement(line.text).extras)))
        return ProjectChoice(release=line.text, extras=extras, is_other=True)

    def _replaceable(self, typed: str | None, place: Location) -> ProjectChoice:
        """Returns the project under test, as the spec names it here or as --project replaces it."""
        text, folder = self._flag or typed, self._spec.folder
        if not text or text.lower() == "true":
            return ProjectChoice(folder if is_installable(folder) else None)
        if is_off(text):
            return ProjectChoice(is_off=True)
        try:
            path, extras = parse_project(text, Path.cwd() if self._flag else folder)
        except BadRequirement as error:
            advice = " Only a rule's project can be a requirement." if _VERSIONED_OR_URL.match(text) else ""
            if self._flag:
                raise UsageError(without_logins(f"--project: {error}{advice}")) from None
            raise SpecError([self._spec.document.describe(place, without_logins(f"{error}{advice}"))]) from None
        if self._flag and not extras:  # a wheel in place of the folder keeps the spec's extras
            extras = split_extras(typed or "")[1]
        return ProjectChoice(path, extras=extras)
