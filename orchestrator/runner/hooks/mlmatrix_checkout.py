"""What each Python in a cell does about the project's source in the working directory.

It imports editable packages from there. And it notes each use of a file or a package there that the wheel lacks.
"""

from __future__ import annotations

import marshal
import os
import sys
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
    if (settings["unshipped"] or settings["packages"]) and hasattr(sys, "addaudithook"):  # Python 3.8
        sys.addaudithook(_Uses(settings))


class _Editable:
    """An import hook that takes these modules from their files, and not from the wheel that was built of them."""

    def __init__(self, files: dict[str, str]) -> None:
        self.files = files

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return spec_from_file_location(name, self.files[name]) if name in self.files else None


class _Uses:
    """An audit hook that logs what the wheel lacks: files that its code reads, and packages that are imported.

    It holds the functions that it needs, since tests replace them in their modules.
    """

    def __init__(self, settings: CheckoutSettings) -> None:
        self.unshipped, self.code, self.log = set(settings["unshipped"]), set(settings["code"]), settings["reads"]
        self.packages = settings["packages"]
        self.open, self.write, self.close, self.frame = os.open, os.write, os.close, sys._getframe
        self.flags, self.normalise = os.O_WRONLY | os.O_CREAT | os.O_APPEND, os.path.normpath
        self.suffixes = tuple({"/" + os.path.basename(path) for path in self.unshipped})

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "import":  # only a statement raises it, and not pytest's collecting a module
            path = self.packages.pop(arguments[0].partition(".")[0], None)
            if path:
                self._note(path)
        elif event == "open" and str(arguments[0]).endswith(self.suffixes) and not arguments[2] & (1 | 2):  # to read
            path = self.normalise(str(arguments[0]))
            if path in self.unshipped and self._is_asked_by_the_project():
                self.unshipped.discard(path)
                self._note(path)

    def _note(self, path: str) -> None:
        descriptor = self.open(self.log, self.flags)
        self.write(descriptor, f"{path}\n".encode(errors="surrogateescape"))
        self.close(descriptor)

    def _is_asked_by_the_project(self) -> bool:
        frame: Any = self.frame()
        while frame is not None and frame.f_code.co_filename not in self.code:
            frame = frame.f_back
        return frame is not None
