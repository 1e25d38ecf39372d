"""Finds that the tests have had another copy or another build of the project than the one that the cell has."""

from __future__ import annotations

import filecmp
import json
import os
import time
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import TYPE_CHECKING, Iterator, Sequence

from ..hooks.mlmatrix_foreign import first_difference
from ..hooks.mlmatrix_startup import ENVIRONMENTS_SUFFIX, FOREIGN_VARIABLE, OWN_PREFIX_VARIABLE
from ..task import Plan
from .copies import Copy
from .modules import is_for_developers, main_module_first, module_of

if TYPE_CHECKING:
    from ..records.probe import Survey
    from ..records.settings import ForeignSettings


class OtherCopies:
    def __init__(self, plan: Plan, root: Path, scratch: Path) -> None:
        self._plan, self._root, self._started = plan, root, time.time()
        self._settings: ForeignSettings | None = None
        self._settings_file, self._log = scratch / "foreign", scratch / "other-copies"
        self._extensions: dict[Path, Path] = {}  # the installed file for each of the wheel's extensions in the source

    def variables(self, survey: Survey, places: list[str], *, has_source: bool) -> dict[str, str]:
        """Returns what has each Python outside the cell's environment compare the project's modules with the cell's."""
        plan, installed = self._plan, survey["owned"].get(self._plan.project)
        if not (installed and (plan.installed_project or plan.is_other_project)):
            return {}
        self._settings = {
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
        self._settings_file.write_text(json.dumps(self._settings))
        return {FOREIGN_VARIABLE: str(self._settings_file), OWN_PREFIX_VARIABLE: survey["observed"]["prefix"]}

    def watch(self, copies: Sequence[Copy], home: Path) -> None:
        """Notes the extensions that the source has got from a wheel. A build in place would replace them."""
        for copy in (copy for copy in copies if copy.is_importable and self._plan.artifact.endswith(".whl")):
            self._extensions.update({copy.source_of(file): home / file for file in copy.files if file.endswith(".so")})

    def found(self) -> list[tuple[bool, str]]:
        """Returns each such module, after whether it is certain to bear on the tests. Those come first."""
        lines = self._log.read_bytes().splitlines() if self._log.exists() else []
        found = {(is_certain, path) for is_certain, path in map(json.loads, lines)}
        found.update((False, module) for module in self._in_environments())
        for source, installed in self._extensions.items():
            # A new build may have a tag that Python prefers, as it does its own to abi3.
            for path in (source.with_name(source.name.partition(".")[0] + suffix) for suffix in EXTENSION_SUFFIXES):
                if path.is_file() and not _is_equal(path, installed.with_name(path.name)):
                    found.add((True, str(path)))
        return sorted(found, reverse=True)

    def _in_environments(self) -> Iterator[str]:
        """Looks into those of tox, nox and a script, since a Python that is started with -I logs nothing."""
        if self._settings is None:
            return
        log = Path(f"{self._settings_file}{ENVIRONMENTS_SUFFIX}")
        named = os.fsdecode(log.read_bytes()).split("\0")[:-1] if log.exists() else []
        made = [file.parent for folder in (self._root, Path.cwd()) for file in folder.glob("*/pyvenv.cfg")]
        for prefix in dict.fromkeys([*map(Path, named), *made]):
            for home in prefix.glob("lib/python3*/site-packages"):
                module = first_difference(self._settings, str(home))
                if module:
                    yield module


def _is_equal(file: Path, installed: Path) -> bool:
    return installed.is_file() and filecmp.cmp(file, installed, shallow=False)
