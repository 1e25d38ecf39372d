"""The runner's part in recording what the tests depend on."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..evidence.folder import Evidence
from ..hooks.mlmatrix_paths import ProjectPaths
from .opens import Opens

if TYPE_CHECKING:
    from ..records.probe import Survey
    from ..records.trace import Surroundings, TraceSettings

_NATIVE = (".so", ".dylib")  # large, and never a copy of a source file that matters


class Tracing:
    def __init__(self, evidence: Evidence, root: Path) -> None:
        self._folder, marks = evidence.trace, evidence.folder / "spans"
        for folder in (self._folder, marks):
            folder.mkdir(exist_ok=True)
        roots = {os.path.realpath(root): "."}
        self.settings: TraceSettings = {"folder": str(self._folder), "marks": str(marks), "roots": roots, "prefix": ""}
        self._installed: dict[str, str] = {}
        self.opens = Opens(marks)
        self.opens.listen(False)
        self.opens.watch(os.path.realpath(root), ProjectPaths(roots))
        self.opens.listen(True)

    def add_installed(self, survey: Survey, packages: list[str], sources: dict[str, str]) -> None:
        """Lets the installed files of these packages stand for their `sources`. Call it while nobody listens."""
        self.settings["prefix"] = survey["observed"]["prefix"]
        for name in set(packages) & set(survey["owned"]):
            home, files = os.path.realpath(survey["owned"][name]["home"]), survey["owned"][name]["files"]
            tops = {top: sources.get(top, f"<installed>/{top}") for top in {file.split("/")[0] for file in files}}
            self.settings["roots"].update({f"{home}/{top}": source for top, source in tops.items()})
            paths = ProjectPaths(self.settings["roots"])
            for top in tops:
                self.opens.watch(f"{home}/{top}", paths)
            for file in files:
                self._installed[paths.of(f"{home}/{file}") or file] = _digest(Path(home, file))

    def close(self) -> None:
        self.opens.listen(False)
        surroundings: Surroundings = {
            "is_watched": self.opens.is_complete,
            "opened": {span: sorted(paths) for span, paths in self.opens.opened.items()},
            "installed": self._installed,
        }
        self._folder.mkdir(exist_ok=True)
        (self._folder / "surroundings.json").write_text(json.dumps(surroundings))


def _digest(file: Path) -> str:
    return "" if file.suffix in _NATIVE or not file.is_file() else hashlib.sha256(file.read_bytes()).hexdigest()
