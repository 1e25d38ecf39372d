"""In an environment that tox, nox or a script has made: notes a copy of the project that is not the one under test.

Such an environment may well have the index's copy, and an equal version says nothing of the code. So its modules are
compared with the cell's own. Any Python 3 may load this as it starts, so it imports the rest later.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from ..records.settings import ForeignSettings

_VERSION_FILES = ("_version.py", "__version__.py", "version.py")  # which each build writes in its own way
# These make environments and builds, and may themselves depend on the project.
_TOOLS = ("tox", "nox", "pip", "pip3", "virtualenv", "build", "pyproject-build", "_in_process.py", "_backend.py")


def note_other_copy(settings_file: str, is_pytest: bool) -> None:
    """As a process ends, this logs the first module in which its copy of the project differs from the cell's."""
    import atexit
    import json

    if is_pytest:  # which calls this itself, since it may not get to Python's own end
        atexit.unregister(note_other_copy)
    if not os.path.isfile(settings_file) or (not is_pytest and _program() in _TOOLS):
        return
    with open(settings_file, "rb") as stream:
        settings: ForeignSettings = json.load(stream)
    imported = list(_imported(settings["modules"]))
    if is_pytest:  # an import may have failed, or the tests may start the project's programs
        imported += _copies_in(sys.path, settings["files"])
    path = next(_differing(settings, imported), None)
    if path:
        with open(settings["log"], "a", encoding="utf-8") as log:
            log.write(json.dumps([is_pytest or "unittest" in sys.modules, path]) + "\n")


def first_difference(settings: "ForeignSettings", home: str) -> "str | None":
    """Returns the first module in which a copy in this folder differs from the cell's."""
    return next(_differing(settings, list(_copies_in([home], settings["files"]))), None)


def _program() -> str:
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    return str(spec.name).partition(".")[0] if spec else os.path.basename("".join(sys.argv[:1]))


def _imported(packages: "list[str]") -> "Iterator[tuple[str, str]]":
    """Yields each module of these packages as the folder that it is installed in, and its path there."""
    prefixes = tuple(package + "." for package in packages)
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__") if (name + ".").startswith(prefixes) else None
        if isinstance(path, str):
            base, parts = os.path.basename(path), name.split(".")
            file = os.path.join(*(parts if base.startswith("__init__.") else parts[:-1]), base)
            if path.endswith(os.sep + file):  # any other is a second name for a module, as with six.moves
                yield path[: -len(file)], file


def _copies_in(folders: "list[str]", files: "list[str]") -> "Iterator[tuple[str, str]]":
    """Yields one module of each copy in these folders, as `_imported` does."""
    for home in map(str, folders):
        file = next((file for file in files if os.path.isfile(os.path.join(home, file))), None)
        if file:
            yield home, file


def _differing(settings: "ForeignSettings", imported: "list[tuple[str, str]]") -> "Iterator[str]":
    """Yields what those copies have added, changed or lost. A build without a compiler may just lack an extension."""
    import filecmp

    places = tuple(place + os.sep for place in settings["places"])
    files_by_home: dict[str, list[str]] = {}
    for home, file in imported:
        if not (os.path.realpath(os.path.join(home, file)) + os.sep).startswith(places):
            files_by_home.setdefault(home, []).append(file)
    for home, files in files_by_home.items():
        is_rebuilt = settings["has_source"] and _is_rebuilt(settings, home)
        if is_rebuilt and not settings["artifact"].endswith(".whl"):
            continue
        for file in dict.fromkeys([*files, *settings["files"]]):
            path, own = os.path.join(home, file), os.path.join(settings["home"], file)
            is_equal = os.path.isfile(path) and os.path.isfile(own) and filecmp.cmp(path, own, shallow=False)
            if not (is_equal or (is_rebuilt and os.path.basename(file) in _VERSION_FILES)):
                yield path


def _is_rebuilt(settings: "ForeignSettings", home: str) -> bool:
    """Whether the copy in `home` is from a local folder, from the file under test, or from one that the task made."""
    import json
    from urllib.parse import unquote, urlsplit

    if TYPE_CHECKING or __package__:  # the runner has this module too
        from .mlmatrix_probe import distributions
    else:
        from mlmatrix_probe import distributions

    found = distributions([home])
    records = [os.path.join(folder, "direct_url.json") for name, _, folder in found if name == settings["name"]]
    if not (records and os.path.isfile(records[0])):
        return False
    with open(records[0], "rb") as stream:
        url = urlsplit(json.load(stream).get("url", ""))
    path = unquote(url.path)
    is_older = os.path.isfile(path) and os.stat(path).st_mtime < settings["started"]
    return url.scheme == "file" and (not is_older or os.path.basename(path) == settings["artifact"])
