"""Compares a record with the project as it is now, and says which tests must run and why."""

import posixpath
import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.changes.dependencies import Dependency, is_prose
from orchestrator.changes.names import Names, changed_statements
from orchestrator.changes.outline import Outline, module_name, short_name
from orchestrator.changes.reading import F_STRING
from orchestrator.changes.record import Record, bits_of
from orchestrator.changes.tree import Tree

# The build's own files, and those that pytest or Python looks for without being told.
_SETTINGS = re.compile(
    r"(^|/)(setup\.(py|cfg)|MANIFEST\.in|meson\.build|CMakeLists\.txt|hatch\.toml|(hatch|pdm)_build\.py"
    r"|\.?pytest\.(ini|toml))$"
)
_LOOKED_FOR = re.compile(r"(^|/)(conftest\.py|__init__\.py|sitecustomize\.py|tox\.ini|pyproject\.toml)$")
_TEST_MODULE = re.compile(r"(^|/)(test[^/]*|[^/]*_test)\.py$")
_TEST_DOCUMENT = re.compile(r"(^|/)test[^/]*\.txt$")  # which pytest takes for doctests
_NO_DATA = re.compile(r"\.(pyi?|lock)$|^(\.|docs?/|pyproject\.toml$|tox\.ini$)")
_ASK_IF_THERE = ("exists", "lexists", "is_file", "isfile", "is_dir", "isdir")
_ASK_FOR_SIZE = ("getsize", "st_size")
_NEW_VERSION = "the project's version has changed"
_VERSION_NAMES = ("__version__", "__version_tuple__", "version_tuple", "_version")


@dataclass(frozen=True)
class Now:
    """What a cell would test now."""

    tree: Tree
    packages: dict[str, list[str]]  # the version and the digest of each
    own_packages: list[str]  # those whose files are in the tree
    version: str
    python: int  # the minor version
    conditions: dict[str, str]  # a digest of each thing that all tests depend on, by what a message calls it


@dataclass
class Choice:
    """A test that is in neither of the two tables is new."""

    reasons: dict[str, str] = field(default_factory=dict)  # why each of these tests runs
    unaffected: dict[str, bool] = field(default_factory=dict)  # each with whether it has passed, and was not skipped
    for_all: str = ""  # why every test runs
    for_task: str = ""  # why pytest must collect the tests, even if none is known to be affected

    @property
    def needs_task(self) -> bool:
        return bool(self.for_all or self.for_task or self.reasons or not any(self.unaffected.values()))


def choose(record: Record, now: Now, compared: Container[str] = ()) -> Choice:
    """The `compared` tests run in any case."""
    if condition := next(iter(_differences(record.conditions, now.conditions)), None):
        return Choice(for_all=f"{condition} has changed")
    if not record.tests and record.runs_whole:
        return Choice(for_all=record.runs_whole)
    impact = Impact(record, now)
    reasons = dict(enumerate(map(impact.reason_for, record.dependencies.all))) if impact.has_changes else {}
    changed = bits_of(number for number, reason in reasons.items() if reason)

    def first_reason(bits: int) -> str:
        return reasons[(bits & -bits).bit_length() - 1] or "" if bits else ""

    if for_all := impact.for_all():
        return Choice(for_all=for_all)
    if for_all := first_reason(record.shared & changed):
        return Choice(for_all=f"{for_all}, which reaches every test")
    choice, skipped = Choice(dict.fromkeys(record.unpassed, "it did not pass last time")), set(record.skipped)
    for test, bits in record.tests.items():
        if bits & changed:
            choice.reasons[test] = first_reason(bits & changed)
        elif test in compared:
            choice.reasons[test] = "it records a value that is compared"
        else:
            choice.unaffected[test] = test not in skipped
    choice.for_task = next(impact.for_task(), "") if record.has_passed else "the suite did not pass last time"
    return Choice(for_all=record.runs_whole) if choice.needs_task and record.runs_whole else choice


def _differences(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, str]:
    """Says of each key that differs what has become of it."""
    return {
        key: "is new" if key not in before else "was removed" if key not in after else "has changed"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    }


class Impact:
    def __init__(self, record: Record, now: Now) -> None:
        self._record, self._now, self._after = record, now, now.tree
        self._before = Tree(record.digests, record.links, record.settings, now.tree.outlines)
        self._files = {path: f"{path} {what}" for path, what in _differences(record.digests, now.tree.digests).items()}
        self._come_or_gone = [path for path in self._files if (path in record.digests) != (path in now.tree.digests)]
        self._packages = _differences(record.packages, now.packages)
        self.has_changes = bool(self._files or self._packages or record.version != now.version)
        dependencies = record.dependencies.all
        self._loaded = {dependency.path for dependency in dependencies if dependency.kind in ("module", "function")}
        self._test_files = {dependency.path for dependency in dependencies if dependency.kind == "tests"}

    def for_all(self) -> str:
        """Why no record can be trusted, if that is so."""
        reasons = [f"package {name} {what}" for name, what in self._packages.items() if what != "has changed"]
        reasons += [self._files[path] for path in _differences(self._before.settings, self._after.settings)]
        links = {*self._before.links, *self._after.links}
        reasons += [text for path, text in self._files.items() if path in links or _SETTINGS.search(path)]
        reasons += [self._files[path] for path in self._come_or_gone if self._acts_by_being_there(path)]
        return next(iter(reasons), "")

    def _acts_by_being_there(self, path: str) -> bool:
        """A new test module is imported before any test runs, and may set something up for the whole process."""
        folder = posixpath.dirname(path)
        if _LOOKED_FOR.search(path):
            return not folder or any(loaded.startswith(f"{folder}/") for loaded in self._loaded)
        outline = self._after.outline(path) if _TEST_MODULE.search(path) else None
        return any(statement.acts_on_import for statement in outline.statements) if outline else False

    def for_task(self) -> Iterator[str]:
        """Yields why there may be new tests, or a module that cannot be imported, or a project that does not build."""
        yield from (f"package {name} {what}" for name, what in self._packages.items())
        for path, reason in self._files.items():
            may_be_tests = self._record.collects_any_file or _TEST_DOCUMENT.search(path)
            is_for_build = path.endswith(("pyproject.toml", ".gitignore")) or path not in self._after.digests
            is_new_module = path.endswith(".py") and path not in self._before.digests
            if may_be_tests or is_for_build or is_new_module or (path.endswith(".py") and self._may_not_load(path)):
                yield reason

    def _may_not_load(self, path: str) -> bool:
        if path not in self._loaded:
            return False
        before, after = self._before.outline(path), self._after.outline(path)
        if before is None or after is None or changed_statements(before, after):
            return True
        edited = (after.functions.get(name) for name in self._edited_functions(path))
        has_f_string = any(function and F_STRING in function.names for function in edited)
        if has_f_string and self._now.python < 12:  # a newer Python's parser cannot be held to their older rules
            return True
        return not self._after.compiles(path, self._now.python)

    def _edited_functions(self, path: str) -> list[str]:
        old, new = (
            {name: function.digest for name, function in (tree.outline(path) or Outline()).functions.items()}
            for tree in (self._before, self._after)
        )
        return list(_differences(old, new))

    @cached_property
    def _changed_modules(self) -> list[str]:
        return [path for path in self._files if path in self._loaded]

    @cached_property
    def _data_files(self) -> list[str]:
        return [path for path in self._files if not (is_prose(path) or _NO_DATA.search(path))]

    @cached_property
    def _unreadable(self) -> str:
        """Why a change cannot be followed to the functions that it reaches."""
        trees = self._before, self._after
        unreadable = (path for path in self._changed_modules if not all(tree.outline(path) for tree in trees))
        return next(map(self._files.__getitem__, unreadable), "")

    @cached_property
    def _edited(self) -> dict[Dependency, str]:
        return {
            Dependency("function", path, name): f"{path}: {name} has changed"
            if path in self._after.digests
            else self._files[path]
            for path in self._changed_modules
            for name in self._edited_functions(path)
        }

    @cached_property
    def _definitions(self) -> str:
        for path in self._changed_modules:
            if changed_statements(self._before.outline(path) or Outline(), self._after.outline(path) or Outline()):
                return self._files[path]
        return ""

    @cached_property
    def _names(self) -> Names | None:
        """None where no name can have changed, which saves reading every module's outline."""
        has_new_version = self._record.version != self._now.version
        if not (self._changed_modules or self._come_or_gone or self._data_files or has_new_version):
            return None
        never_run = self._edited.keys() - set(self._record.dependencies.all)
        names = Names({path: self._after.outline(path) or Outline() for path in self._loaded}, self._test_files)
        for path in self._changed_modules:
            before = self._before.outline(path) or Outline()
            if path in self._after.digests:
                names.compare(path, before, self._after.outline(path) or Outline())
            else:
                names.remove(path, before, self._files[path])
        for function in sorted(never_run):
            self._change_unseen(function, names)
        for path in self._data_files:  # nothing tells of a test that only asks after a file
            for name in _ASK_FOR_SIZE + (_ASK_IF_THERE if path in self._come_or_gone else ()):
                names.change_name(name, self._files[path])
        for path in self._come_or_gone:
            names.change_inside(posixpath.basename(path), self._files[path])
            if path.endswith(".py") and (path in self._loaded or not _TEST_MODULE.search(path)):
                names.change_module(module_name(path), self._files[path])
        for name in _VERSION_NAMES if has_new_version else ():
            names.change_name(name, _NEW_VERSION)
        names.spread()
        return names

    def _change_unseen(self, dependency: Dependency, names: Names) -> None:
        """A function that no test was seen to run may have been handed to a compiler, or to a native thread.

        From Python 3.12 all threads are traced.
        """
        reason, functions = self._edited[dependency], (self._after.outline(dependency.path) or Outline()).functions
        outer = functions[dependency.name].outer if dependency.name in functions else ""
        if not outer:
            names.change_inside(short_name(dependency.name), reason)
        elif self._now.python < 12:
            names.reached.setdefault(Dependency("function", dependency.path, outer), reason)

    def reason_for(self, dependency: Dependency) -> str | None:
        """Why the tests that have this dependency must run, or None if it is as it was."""
        kind, path, name = dependency
        if kind in ("function", "module", "tests"):
            through_names = self._names.reason_for(dependency) if self._names else None
            return self._unreadable or self._edited.get(dependency) or through_names
        if kind == "file":
            return self._files.get(path)
        if kind == "folder":
            return self._new_or_gone_in(path)
        if kind == "package":
            return self._package(name)
        cause = self._untraced[kind]
        return cause and f"{cause} (not traced: {name})"

    def _new_or_gone_in(self, folder: str) -> str | None:
        prefix = "" if folder == "." else f"{folder}/"
        for path in (path for path in self._come_or_gone if path.startswith(prefix)):
            child = prefix + path.removeprefix(prefix).partition("/")[0]
            trees = self._before, self._after
            if not all(any(other.startswith(f"{child}/") for other in tree.digests) for tree in trees):
                return self._files[path]
        return None

    def _package(self, name: str) -> str | None:
        if name in self._now.own_packages:  # a test has read its metadata
            described = (reason for path, reason in self._files.items() if path.endswith("pyproject.toml"))
            return _NEW_VERSION if self._record.version != self._now.version else next(described, None)
        if self._packages.get(name) != "has changed":
            return None
        (old, _), (new, _) = self._record.packages[name], self._now.packages[name]
        return f"{name} has moved from {old} to {new}" if old != new else f"package {name} has changed"

    @cached_property
    def _untraced(self) -> dict[str, str | None]:
        """The first change that counts for each kind of dependency that stands for many."""
        package = next(filter(None, map(self._package, self._packages)), None)
        others = {path: reason for path, reason in self._files.items() if not is_prose(path)}
        not_built_from = {*(path for path in self._record.copied if path.endswith(".py")), *self._test_files}
        return {
            "definitions": self._definitions,
            "code": next((reason for path, reason in others.items() if path.endswith(".py")), package),
            "build": next((reason for path, reason in others.items() if path not in not_built_from), package),
            "anything": next(iter(others.values()), package),
        }
