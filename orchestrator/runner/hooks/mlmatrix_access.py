"""An audit hook that records the files, folders, packages and programs that a test uses."""

from __future__ import annotations

import os
import sys
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, Callable, Iterator

if TYPE_CHECKING:
    from .mlmatrix_calls import LIBRARY, Calls
    from .mlmatrix_paths import ProjectPaths
else:
    from mlmatrix_calls import LIBRARY

CHILD = "a child process"
_STARTS = {
    "subprocess.Popen": 1,
    "os.posix_spawn": 1,
    "os.exec": 1,
    "os.spawn": 2,
    "os.system": 0,
}  # the command's place
# Libraries start these to learn about the machine. None of them runs Python.
_HARMLESS = frozenset(
    (
        *("uname", "lscpu", "nproc", "sysctl", "sw_vers", "file", "getconf", "hostname", "which", "git", "fc-list"),
        *("ldconfig", "ldd", "ld", "objdump", "gcc", "g++", "cc", "c++", "clang", "nvcc", "ptxas", "nvidia-smi"),
    )
)
_COMPILERS = ("numba.", "torch._dynamo.", "triton.", "taichi.", "warp.")  # they read bytecode, which then never runs
_QUOTE_SOURCE = ("_pytest.", "hypothesis.")  # they read it for their messages
_LOADERS = ("importlib._bootstrap", "_frozen_importlib", "_pytest.", "coverage.", "hypothesis.", "doctest")
_SCANNERS = (*_LOADERS, "importlib.metadata", "importlib_metadata", "pkg_resources")
_WRITING = os.O_WRONLY | os.O_RDWR


class Uses:
    """What one span has used so far."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.compiled: set[int] = set()
        self.reads: set[tuple[int, str]] = set()
        self.lasting_reads: set[str] = set()
        self.listings: set[tuple[int, str]] = set()
        self.installed: set[str] = set()  # the outermost names within site-packages
        self.follows: set[int] = set()
        self.untraced = ""


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


class Access:
    """It holds the functions that it needs, since tests replace them."""

    def __init__(self, paths: ProjectPaths, calls: Calls, uses: Uses) -> None:
        self.uses = uses  # of the span that is running
        self._paths, self._calls = paths, calls
        self._writers: dict[str, int] = {}  # the span that last wrote each file
        self._frame, self._normalise, self._cwd, self._decode = sys._getframe, os.path.normpath, os.getcwd, os.fsdecode
        self._path_types = (str, bytes, os.PathLike)
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "os.rename": self._on_rename,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "import": self._on_import,
            "exec": self._on_code,
            "function.__new__": self._on_code,
            "object.__setattr__": self._on_code,
            "object.__getattr__": self._on_inspection,
            "sys.setprofile": self._on_profiler,
            **dict.fromkeys([*_STARTS, "os.fork", "os.forkpty"], self._on_child),
        }

    def start(self) -> None:
        handlers = self._handlers

        def audit(event: str, arguments: tuple[Any, ...]) -> None:  # it is called for each id(), so it must be quick
            if event in handlers:
                try:
                    handlers[event](self._frame(1), event, *arguments)
                except Exception as error:  # it would reach the test
                    self.uses.untraced = f"what led to a {type(error).__name__} in the tracer"

        sys.addaudithook(audit)

    def stop(self) -> None:
        self._handlers.clear()  # an audit hook cannot be removed

    def _absolute(self, path: Any) -> str | None:
        if not isinstance(path, self._path_types):  # a file descriptor
            return None
        text = self._decode(path)
        return self._normalise(text if text.startswith("/") else f"{self._cwd()}/{text}")

    def _libraries_below(self, frame: FrameType | None) -> Iterator[FrameType]:
        """The frames from this one outwards, up to the first of the project's."""
        while frame is not None and self._paths.of_code(frame.f_code.co_filename) is None:
            yield frame
            frame = frame.f_back

    def _on_open(self, frame: FrameType, _event: str, file: Any, _mode: Any, flags: int) -> None:
        absolute = self._absolute(file)
        if absolute is None or absolute.startswith("/dev/") or _module_of(frame) == "mlmatrix_probe":
            return
        path = self._paths.of(absolute)
        if path is None and "-packages/" in absolute:
            self._on_installed(absolute)
        elif "/__pycache__/" not in absolute:
            if not flags & (os.O_TRUNC | os.O_WRONLY):
                self.uses.follows.add(self._writers.get(absolute, 0))
            if flags & _WRITING:
                self._writers[absolute] = self.uses.number
            if path is not None and not flags & os.O_TRUNC:
                self._on_read(frame, path)

    def _on_installed(self, absolute: str) -> None:
        inner = absolute.rpartition("-packages/")[2]
        if not inner.endswith("/entry_points.txt"):  # pytest reads those of all packages
            self.uses.installed.add(inner.replace("__pycache__/", "").partition("/")[0])

    def _on_read(self, frame: FrameType, path: str) -> None:
        libraries = list(self._libraries_below(frame))
        is_by_library = any("-packages/" in library.f_code.co_filename for library in libraries)
        if path.endswith(".py"):
            modules = [_module_of(library) for library in libraries]
            if any(library.f_code.co_name == "getsourcelines" for library in libraries):
                if not any(module.startswith(_QUOTE_SOURCE) for module in modules):
                    self.uses.lasting_reads.add(path)  # linecache keeps it
                return
            if "linecache" in modules or any(module.startswith(_LOADERS) for module in modules):
                return
        if is_by_library and not any(_module_of(library).startswith("_pytest.") for library in libraries):
            self.uses.lasting_reads.add(path)
        self.uses.reads.add((self._calls.nearest(frame), path))

    def _on_rename(self, _frame: FrameType, _event: str, _source: Any, target: Any, *_: Any) -> None:
        absolute = self._absolute(target)
        if absolute:
            self._writers[absolute] = self.uses.number

    def _on_listing(self, frame: FrameType, _event: str, folder: Any) -> None:
        path = self._paths.of(self._absolute("." if folder is None else folder) or "")
        modules = map(_module_of, self._libraries_below(frame))
        if path is not None and not any(module.startswith(_SCANNERS) for module in modules):
            self.uses.listings.add((self._calls.nearest(frame), path))

    def _on_import(self, _frame: FrameType, _event: str, _module: str, extension: str | None, *_: Any) -> None:
        """An extension module is loaded without being opened."""
        path = self._paths.of(extension or "")
        if path is not None:
            self.uses.lasting_reads.add(path)

    def _on_code(self, _frame: FrameType, _event: str, *arguments: Any) -> None:
        if type(arguments[-1]) is CodeType:
            self._calls.watch(arguments[-1])

    def _on_inspection(self, frame: FrameType, _event: str, owner: Any, name: str) -> None:
        is_own = name == "f_code" and _module_of(frame).startswith("mlmatrix_")
        if name in ("__code__", "f_code") and not is_own and self._is_translating(frame):
            self.uses.compiled.update({self._calls.number(getattr(owner, name))} - {LIBRARY})

    def _is_translating(self, frame: FrameType) -> bool:
        """Whether this frame reads a function's bytecode or source. The source may come from linecache, unopened."""
        if _module_of(frame) == "inspect" and frame.f_code.co_name == "findsource":
            return not any(_module_of(library).startswith(_QUOTE_SOURCE) for library in self._libraries_below(frame))
        return _module_of(frame).startswith(_COMPILERS)

    def _on_profiler(self, frame: FrameType, _event: str) -> None:
        if not hasattr(sys, "monitoring") and _module_of(frame) not in ("threading", "mlmatrix_calls"):
            self.uses.untraced = "the calls under a test's own profile function"

    def _on_child(self, frame: FrameType, event: str, *arguments: Any) -> None:
        command = arguments[_STARTS[event]] if event in _STARTS else ""
        words = [command] if isinstance(command, self._path_types) else list(command)
        program = self._decode(words[0]).rpartition("/")[2] if words else ""
        # Outside the tests, a plugin such as pytest-benchmark starts a Python to learn about the machine.
        is_a_plugins = self.uses.number == 0 and self._calls.nearest(frame) == LIBRARY
        if program not in _HARMLESS and not is_a_plugins:
            self.uses.untraced = f"{CHILD}, {program}" if program else CHILD
