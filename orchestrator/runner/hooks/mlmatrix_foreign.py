"""In an environment that tox, nox or a script has made: notes a copy of the project that is not the one under test.

Such an environment may well have the index's copy, and an equal version says nothing of the code. So each module that
was imported is compared with the cell's own. Any Python 3 may load this as it starts, so it imports the rest later.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

    from ..records.settings import ForeignSettings

_VERSION_FILES = ("_version.py", "__version__.py", "version.py")  # which each build writes in its own way


def note_other_copy(settings_text: str, is_pytest: bool) -> None:
    """As a process ends, this logs the first module of the project that it has from another copy."""
    import filecmp
    import json

    settings: ForeignSettings = json.loads(settings_text)
    places = tuple(place + os.sep for place in settings["places"])
    for path, inner in _imported(settings["modules"]):
        own = os.path.join(settings["home"], inner)
        if (os.path.realpath(path) + os.sep).startswith(places):
            continue
        if os.path.isfile(own) and os.path.isfile(path) and filecmp.cmp(path, own, shallow=False):
            continue
        may_differ = not settings["is_wheel"] or os.path.basename(path) in _VERSION_FILES
        if may_differ and settings["has_source"] and _is_built_here(settings["name"], path[: -len(inner)]):
            continue
        with open(settings["log"], "a", encoding="utf-8") as log:
            log.write(json.dumps([is_pytest, path]) + "\n")
        return


def _imported(packages: "list[str]") -> "Iterator[tuple[str, str]]":
    """Yields the file of each module in these packages, and the path that it has in a wheel."""
    prefixes = tuple(package + "." for package in packages)
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__") if (name + ".").startswith(prefixes) else None
        if isinstance(path, str):
            file, parts = os.path.basename(path), name.split(".")
            inner = os.path.join(*(parts if file.startswith("__init__.") else parts[:-1]), file)
            if path.endswith(os.sep + inner):  # any other is a second name for a module, as with six.moves
                yield path, inner


def _is_built_here(name: str, home: str) -> bool:
    """Whether the copy in `home` was installed from a local path."""
    import json

    distributions = __import__("mlmatrix_probe").distributions
    records = [os.path.join(folder, "direct_url.json") for found, _, folder in distributions([home]) if found == name]
    for record in filter(os.path.isfile, records):
        with open(record, "rb") as stream:
            return str(json.load(stream).get("url")).startswith("file:")
    return False
