"""Finds that the tests have had another copy or another build of the project than the one that the cell has."""

from __future__ import annotations

import filecmp
import json
import time
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

from ..hooks.mlmatrix_startup import FOREIGN_VARIABLE, OWN_PREFIX_VARIABLE
from ..task import Plan
from .copies import Copy
from .modules import is_for_developers, main_module_first, module_of

if TYPE_CHECKING:
    from ..records.probe import Survey
    from ..records.settings import ForeignSettings


class OtherCopies:
    def __init__(self, plan: Plan, scratch: Path) -> None:
        self._plan, self._started = plan, time.time()
        self._settings_file, self._log = scratch / "foreign", scratch / "other-copies"
        self._extensions: dict[Path, Path] = {}  # the installed file for each of the wheel's extensions in the source

    def variables(self, survey: Survey, places: list[str], *, has_source: bool) -> dict[str, str]:
        """Returns what has each Python outside the cell's environment compare the project's modules with the cell's."""
        plan, installed = self._plan, survey["owned"].get(self._plan.project)
        if not (installed and (plan.installed_project or plan.is_other_project)):
            return {}
        settings: ForeignSettings = {
            "name": plan.project,
            "modules": main_module_first(plan.project, installed["files"]),
            "home": installed["home"],
            "files": [file for file in installed["files"] if module_of(file) and not is_for_developers(file)],
            "places": places,
            "has_source": has_source,
            "artifact": plan.artifact,
            "started": self._started,
            "log": str(self._log),
        }
        self._settings_file.write_text(json.dumps(settings))
        return {FOREIGN_VARIABLE: str(self._settings_file), OWN_PREFIX_VARIABLE: survey["observed"]["prefix"]}

    def watch(self, copies: Sequence[Copy], home: Path) -> None:
        """Notes the extensions that the source has got from a wheel. A build in place would replace them."""
        for copy in (copy for copy in copies if copy.is_importable and self._plan.artifact.endswith(".whl")):
            self._extensions.update({copy.source_of(file): home / file for file in copy.files if file.endswith(".so")})

    def found(self) -> list[tuple[bool, str]]:
        """Returns each such module, after whether it is certain to bear on the tests. Those come first."""
        lines = self._log.read_bytes().splitlines() if self._log.exists() else []
        found = {(is_pytest, path) for is_pytest, path in map(json.loads, lines)}
        for source, installed in self._extensions.items():
            # A new build may have a tag that Python prefers, as it does its own to abi3.
            for path in (source.with_name(source.name.partition(".")[0] + suffix) for suffix in EXTENSION_SUFFIXES):
                if path.is_file() and not _is_equal(path, installed.with_name(path.name)):
                    found.add((True, str(path)))
        return sorted(found, reverse=True)


def _is_equal(file: Path, installed: Path) -> bool:
    return installed.is_file() and filecmp.cmp(file, installed, shallow=False)
