"""Keeps the checkout's source away from a project that a rule has given the cell, such as an earlier release.

The source is taken out of the task's copy of the working directory. An import hook alone would miss a Python that is
started with -I or with an empty environment.
"""

from __future__ import annotations

import filecmp
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from ..task import Plan
from .copies import MAX_DEPTH, Copy
from .modules import is_for_developers, is_named_like_tooling, main_module_first
from .omissions import Omissions

if TYPE_CHECKING:
    from ..records.probe import Survey

_FOLDER_OF_TESTS = re.compile(r"_*(tests?|(unit|integration)_?tests?|test_?data|fixtures)_*")
_NAMED_AS_TEST = re.compile(r"test.*\.py|.*_test\.py")
_DEFINES_TESTS = re.compile(rb"^\s*(async\s+)?def test|^class Test", re.MULTILINE)
_LACKING_PACKAGE = 'raise ModuleNotFoundError(f"No module named {__name__!r}", name=__name__)\n'


class OtherProject:
    def __init__(self, plan: Plan, root: Path, survey: Survey) -> None:
        """`root` is the working directory."""
        self.plan, self.root, self.name = plan, root, plan.project
        installed = survey["owned"].get(self.name)
        self.home = Path(installed["home"] if installed else survey["observed"]["prefix"])
        self.files = installed["files"] if installed else []
        self.modules = main_module_first(self.name, self.files)
        self.own_folder = None if plan.project_folder == "." else root / plan.project_folder
        self.search_path = [path for path in survey["path"] if root not in (Path(path), *Path(path).parents)]
        editable = [survey["owned"][name]["files"] for name in plan.editable if name in survey["owned"]]
        shared = {_top_of(file) for files in editable for file in files}  # a namespace, whose source must stay
        self.tops = sorted({module.split(".")[0] for module in self.modules} - shared)
        self.replaced: list[Path] = []  # the packages that hold tests, and so have stayed with the installed code
        self.hidden: dict[str, tuple[str, bool]] = {}  # as Omissions.imports_to_watch has them
        self._stamps = self._stamps_of_code()

    def set_source_aside(self) -> None:
        sources = [path for path in self._sources() if self._is_ours_to_change(path)]
        if not self.own_folder:
            omissions = Omissions(
                [Copy(path.name, path, []) for path in sources], self.home, self.root, self.search_path
            )
            beside = omissions.imports_to_watch() if sources else {}
            self.hidden = {**beside, **omissions.whole_packages(self.name, wheel_is_empty=False)}
        for path in sources:
            for metadata in self._metadata_in(path.parent):
                _remove(metadata)
            if path.is_dir() and not path.is_symlink() and any(_is_of_tests(file, path) for file in _files_in(path)):
                self._replace_code(path)
                self.replaced.append(path)
            else:
                _remove(path)

    def _sources(self) -> Iterator[Path]:
        """Yields each package or module of the working directory that has the name of an installed one."""
        usual = {self.root, self.root / "src"}
        for place, folders, names in os.walk(self.root):
            folder = Path(place)
            is_usual = folder in usual
            if folder == self.own_folder or ("__init__.py" in names and not is_usual):
                folders.clear()
                continue
            found = [name for name in (*folders, *names) if _top_of(name) in self.tops and _holds_code(folder / name)]
            yield from (folder / name for name in found if is_usual or self._is_like_installed(folder, name))
            is_deep = len(folder.relative_to(self.root).parts) >= MAX_DEPTH
            folders[:] = [name for name in folders if not (is_deep or _is_without_source(name))]

    def _is_like_installed(self, folder: Path, name: str) -> bool:
        """Away from the usual places a name proves little, since a repository may well be laid out as mylib/mylib."""
        top = _top_of(name)
        sources = (file for file in self.files if _top_of(file) == top and file.endswith(".py"))
        is_module = name != top or (folder / name / "__init__.py").is_file()
        return not is_named_like_tooling(top) and (is_module or any((folder / file).is_file() for file in sources))

    def _is_ours_to_change(self, path: Path) -> bool:
        """What lies behind a link may be the user's own, and a folder that holds the project's own is none of it."""
        is_inside = self.root.resolve() in (path.parent.resolve(), *path.parent.resolve().parents)
        return is_inside and not (self.own_folder and path in (self.own_folder, *self.own_folder.parents))

    def _metadata_in(self, folder: Path) -> list[Path]:
        """Returns what a build has left there, which would give today's version to importlib.metadata."""
        found = (*folder.glob("*.egg-info"), *folder.glob("*.dist-info"))
        return [path for path in found if re.sub(r"[_.]+", "-", path.stem.split("-")[0]).lower() == self.name]

    def _code_of(self, package: Path) -> list[str]:
        """Returns the installed files of a package without its tests, by their paths within it."""
        home = self.home / package.name
        inner = (file.partition("/")[2] for file in self.files if file.startswith(f"{package.name}/"))
        return [file for file in inner if (home / file).is_file() and not _is_of_tests(home / file, home)]

    def _replace_code(self, package: Path) -> None:
        """Leaves a package with today's tests and the installed code, since pytest imports the two together."""
        for path in _files_in(package):
            if not _is_of_tests(path, package):
                path.unlink()
        for folder, _, _ in os.walk(package, topdown=False):
            with suppress(OSError):  # it has tests
                os.rmdir(folder)
        home = self.home / package.name
        for folder, _, _ in os.walk(package):
            inner = Path(folder).relative_to(package)
            if not (home / inner).is_dir() and not any(map(_FOLDER_OF_TESTS.fullmatch, inner.parts)):
                Path(folder, "__init__.py").write_text(_LACKING_PACKAGE)  # it would import as an empty namespace
        for file in self._code_of(package):
            (package / file).parent.mkdir(parents=True, exist_ok=True)
            if not os.path.lexists(package / file):
                shutil.copy(home / file, package / file)
        libraries = f"{package.name}.libs"  # auditwheel's, which the extensions look for beside their package
        if (self.home / libraries).is_dir() and not os.path.lexists(package.with_name(libraries)):
            package.with_name(libraries).symlink_to(self.home / libraries)

    def places(self) -> list[str]:
        """Returns the folders that the project may be imported from."""
        own = [self.own_folder] if self.own_folder else []
        return [os.path.realpath(path) for path in (self.home, *self.replaced, *own)]

    def _stamps_of_code(self) -> dict[str, tuple[int, int]]:
        stamps = {}
        for file in (file for file in self.files if file.endswith((".py", ".so"))):
            with suppress(OSError):
                status = (self.home / file).stat()
                stamps[file] = status.st_size, status.st_mtime_ns
        return stamps

    def doubts(self) -> Iterator[str]:
        """Yields each sign that code other than the installed project's may have run under its name."""
        name, now = self.name, self._stamps_of_code()
        has_only_a_link = not self.modules and any(file.endswith(".pth") for file in self.files)
        if has_only_a_link or any(file.startswith("__editable__") for file in self.files):
            yield f"the environment has {name} as an editable install, whose version says nothing of its code"
        if now != self._stamps:
            yield f"the suite has changed the installed {name}. Does it install the checkout?"
        for path in self._sources():
            for file in self._foreign_code(path)[:1]:
                yield f"the suite had {os.path.relpath(file, self.root)}, which is not the installed {name}'s"

    def _foreign_code(self, source: Path) -> list[Path]:
        """Returns the modules in a source that are not the installed ones, as after `git checkout`."""
        if self.own_folder and source in (self.own_folder, *self.own_folder.parents):
            return []
        files = _files_in(source) if source.is_dir() else [source]
        code = [file for file in files if file.suffix in (".py", ".so") and not _is_of_tests(file, source)]
        return [file for file in code if not self._is_as_installed(file, file.relative_to(source.parent))]

    def _is_as_installed(self, file: Path, name: Path) -> bool:
        if (self.home / name).is_file():
            return filecmp.cmp(file, self.home / name, shallow=False)
        return file.read_bytes() == _LACKING_PACKAGE.encode()

    def missing_extras(self) -> list[str]:
        """Returns the extras that were asked for and that this release lacks, which a resolver passes over."""
        texts = [
            (path / "METADATA").read_bytes() for path in self._metadata_in(self.home) if path.suffix == ".dist-info"
        ]
        offered = re.findall(r"^Provides-Extra: *(\S+)", b"".join(texts).decode(errors="replace"), re.MULTILINE)
        known = {re.sub(r"[-_.]+", "-", extra).lower() for extra in offered}
        return [extra for extra in self.plan.project_extras if texts and extra not in known]


def _top_of(path: str) -> str:
    return path.split("/")[0].partition(".")[0]


def _holds_code(path: Path) -> bool:
    if not path.is_dir():
        return path.name == f"{_top_of(path.name)}.py" or path.suffix == ".so"
    return "." not in path.name and any(file.suffix == ".py" for file in _files_in(path))


def _is_without_source(folder: str) -> bool:
    return folder.startswith(".") or folder in ("site-packages", "node_modules") or is_for_developers(folder)


def _files_in(package: Path) -> Iterator[Path]:
    """Yields the files and the links. It follows no link."""
    for place, folders, names in os.walk(package):
        links = [name for name in folders if Path(place, name).is_symlink()]
        yield from (Path(place, name) for name in (*names, *links))


def _is_of_tests(file: Path, package: Path) -> bool:
    """Whether a file belongs to the tests. A name such as test_util.py is not enough, since libraries ship those."""
    folders = file.relative_to(package).parts[:-1]
    if "__pycache__" in folders:
        return False
    if file.name == "conftest.py" or any(map(_FOLDER_OF_TESTS.fullmatch, folders)):
        return True
    return bool(_NAMED_AS_TEST.fullmatch(file.name) and file.is_file() and _DEFINES_TESTS.search(file.read_bytes()))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()
