"""build_project.py SOURCE OUT REQUEST: calls a project's PEP 517 build back end for its wheel or its metadata.

It installs nothing and needs no index. Where the back end wants more than it was given, it writes requires.json and
ends, and the host starts it again with those packages.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from typing import Any


def main(source: str, out: str, text: str) -> None:
    request = json.loads(text)
    os.chdir(os.path.join(source, request["subfolder"]))
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    os.environ.update(request["env"])
    sys.path[:1] = [os.path.abspath(path) for path in request["backend_path"]]
    module, _, attributes = request["backend"].partition(":")
    backend: Any = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)

    wanted: list[str] = getattr(backend, "get_requires_for_build_wheel", list)() if request["ask"] else []
    if wanted:
        with open(os.path.join(out, "requires.json"), "w") as stream:
            json.dump(list(wanted), stream)
    elif request["metadata_only"] and hasattr(backend, "prepare_metadata_for_build_wheel"):
        backend.prepare_metadata_for_build_wheel(out)
    else:
        backend.build_wheel(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
