"""What each Python in a cell does about the project's source in the working directory.

It imports editable packages from there. And it notes each use of a file or a module there that the wheel lacks.
Beside a project that a rule has given the cell, it hides such modules.
"""

from __future__ import annotations

import marshal
import os
import sys
from importlib.machinery import (
    BYTECODE_SUFFIXES,
    EXTENSION_SUFFIXES,
    SOURCE_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    PathFinder,
    SourceFileLoader,
    SourcelessFileLoader,
)
from importlib.util import spec_from_file_location
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..records.settings import CheckoutSettings


def start(settings_file: str) -> None:
    with open(settings_file, "rb") as stream:
        settings: CheckoutSettings = marshal.load(stream)
    if settings["editable"] and os.path.realpath(sys.prefix) == settings["prefix"]:
        sys.meta_path.insert(0, _Editable(settings["editable"]))
        sys.path.extend(settings["roots"])
    if settings["watched"]:
        sys.meta_path.insert(0, _Imports(settings))
    if settings["guarded"]:
        sys.meta_path.insert(0, _Strays(settings))
    if settings["hidden"]:
        _hide(settings)
    if settings["unshipped"] and hasattr(sys, "addaudithook"):  # Python 3.8
        sys.addaudithook(_Reads(settings))


class _Editable:
    """An import hook that takes these modules from their files, and not from the wheel that was built of them."""

    def __init__(self, files: dict[str, str]) -> None:
        self.files = files

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return spec_from_file_location(name, self.files[name]) if name in self.files else None


class _Watcher:
    """Logs uses of what the wheel lacks. It holds the functions that it needs, since tests replace them."""

    def __init__(self, log: str) -> None:
        self.log, self.flags = log, os.O_WRONLY | os.O_CREAT | os.O_APPEND
        self.open, self.write, self.close, self.frame = os.open, os.write, os.close, sys._getframe
        self.normalise = os.path.normpath

    def note(self, path: str) -> None:
        descriptor = self.open(self.log, self.flags)
        self.write(descriptor, f"{path}\n".encode(errors="surrogateescape"))
        self.close(descriptor)


class _Imports(_Watcher):
    """An import hook that finds nothing itself, and logs the unshipped modules that are imported from the source."""

    def __init__(self, settings: CheckoutSettings) -> None:
        super().__init__(settings["reads"])
        self.watched, self.shipped, self.absolute = settings["watched"], set(settings["shipped"]), os.path.abspath

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name not in self.watched:
            return
        source, may_tests_import = self.watched[name]
        callers = _callers(self.frame(1))
        is_script = "runpy" in callers  # python -m
        if not is_script and (callers[0] in self.shipped or not may_tests_import) and source in self._places_of(name):
            self.note(source)

    def _places_of(self, name: str) -> list[str]:
        spec = PathFinder.find_spec(name)
        places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        return [self.absolute(place) for place in places if place]


def _callers(frame: Any) -> list[str]:
    """The modules whose code has led to an import, from the innermost to the first that is not importlib's.

    For an import statement that is one module. A program that loads a module by its name goes through importlib.
    """
    callers: list[str] = []
    while frame is not None and (not callers or callers[-1].startswith("importlib")):
        if not frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
            callers.append(str(frame.f_globals.get("__name__")))
        frame = frame.f_back
    return callers or [""]


class _Strays(_Watcher):
    """An import hook that finds nothing itself, and logs where a rule's project is not taken from its installation."""

    def __init__(self, settings: CheckoutSettings) -> None:
        super().__init__(settings["strays"])
        self.guarded, self.resolve = set(settings["guarded"]), os.path.realpath
        self.places = tuple(place + os.sep for place in settings["places"])
        if self.resolve(sys.prefix) != settings["prefix"]:  # such as tox's, whose version the pytest plugin records
            self.places += (self.resolve(sys.prefix) + os.sep,)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        spec = PathFinder.find_spec(name, path) if name in self.guarded else None
        if spec and spec.origin and not self.resolve(spec.origin).startswith(self.places):
            self.note(f"{name} from {spec.origin}")


def _hide(settings: CheckoutSettings) -> None:
    """Has Python overlook the modules that only the checkout has, as if they were not there."""
    hidden, shipped, frame, resolve = settings["hidden"], set(settings["shipped"]), sys._getframe, os.path.realpath
    sources = (
        source[: -len("/__init__.py")] if source.endswith("/__init__.py") else source for source, _ in hidden.values()
    )
    folders = {resolve(os.path.dirname(source)) for source in sources}

    class Finder(FileFinder):
        def find_spec(self, name: str, target: Any = None) -> Any:
            if name in hidden:
                callers = _callers(frame(1))
                if "runpy" not in callers and (callers[-1] in shipped or not hidden[name][1]):
                    return None
            return super().find_spec(name, target)

    def finder_for(path: str) -> FileFinder:
        if resolve(path) not in folders:
            raise ImportError(path)
        return Finder(
            path,
            (ExtensionFileLoader, EXTENSION_SUFFIXES),
            (SourceFileLoader, SOURCE_SUFFIXES),
            (SourcelessFileLoader, BYTECODE_SUFFIXES),
        )

    sys.path_hooks.insert(0, finder_for)
    for path in [path for path in sys.path_importer_cache if resolve(path) in folders]:
        del sys.path_importer_cache[path]


class _Reads(_Watcher):
    """An audit hook that logs the unshipped data files that the wheel's code reads."""

    def __init__(self, settings: CheckoutSettings) -> None:
        super().__init__(settings["reads"])
        self.unshipped, self.code = set(settings["unshipped"]), set(settings["code"])
        self.suffixes = tuple({"/" + os.path.basename(path) for path in self.unshipped})

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and str(arguments[0]).endswith(self.suffixes) and not arguments[2] & (1 | 2):  # to read
            path = self.normalise(str(arguments[0]))
            if path in self.unshipped and self._is_asked_by_the_project():
                self.unshipped.discard(path)
                self.note(path)

    def _is_asked_by_the_project(self) -> bool:
        frame: Any = self.frame()
        while frame is not None and frame.f_code.co_filename not in self.code:
            frame = frame.f_back
        return frame is not None
