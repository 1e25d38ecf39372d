"""Environments for the local back end. Each task gets its own, made of hard links, so no task can spoil another's."""

import shutil
from pathlib import Path

from orchestrator.environments import layout, pythons
from orchestrator.environments.contents import Contents, Installed
from orchestrator.environments.entries import write_folder
from orchestrator.environments.environment import Environment
from orchestrator.environments.pythons import Facts
from orchestrator.environments.workshops import HostWorkshop
from orchestrator.errors import CellError
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.target import Target
from orchestrator.spec.settings import Settings
from orchestrator.support.once import Once


class VirtualEnvironments:
    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._once = Once()

    def target_of(self, settings: Settings) -> Target:
        cell = settings.cell
        if settings.root.interpreter:
            return Target.observed(self._existing(settings.root.interpreter), existing=True)
        host = Target.host(cell.python)
        if (cell.os, cell.arch) != (host.os, host.arch):
            return Target.assumed(cell.os, cell.arch, cell.python)
        facts = self.contents.pythons.find(cell.python)
        return Target.observed(facts, existing=False) if facts else host

    def _existing(self, name: str) -> Facts:
        # Never resolved: following the link would leave a virtual environment.
        path = self.contents.spec.folder / Path(name).expanduser() if "/" in name else shutil.which(name)
        if isinstance(path, Path) and path.is_dir():
            path = path / "bin/python"
        facts = self._once(path, lambda: pythons.describe(path)) if path else None
        if facts is None:
            raise CellError(
                "no-interpreter", f"{path or name} does not exist, or is not Python 3.7 or newer. Check `interpreter`."
            )
        return facts

    def make(self, locked: Locked) -> Environment:
        interpreter, version = locked.settings.root.interpreter, locked.settings.cell.python
        facts = self._existing(interpreter) if interpreter else self.contents.pythons.find_or_download(version)
        if facts is None:
            advice = f"Install it, as with `uv python install {version}`, or use --backend docker."
            raise CellError(
                "no-interpreter", f"Python {version} is not on PATH or in pyenv, and uv could not download it. {advice}"
            )
        workshop = HostWorkshop(self.contents.cache, facts)

        def packages() -> list[Installed]:
            parts = (self.contents.dependencies, self.contents.projects)
            return [each for part in parts for each in part(locked, lambda: workshop, workshop)]

        ready = packages()
        files = self.contents.files(locked).entries

        def materialize(root: Path, work: Path) -> None:
            is_intact = all(tree.is_intact() for each in ready for tree in each.trees)
            entries = [
                entry
                for each in (ready if is_intact else packages())
                for tree in each.trees
                for entry in tree.entries()
            ]
            if not interpreter:
                entries[:0] = layout.virtual_environment(root, facts["base_executable"], facts["python"])
            python = facts["executable"] if interpreter else f"{root}/env/bin/python"
            write_folder([*layout.with_interpreter(entries, python), *layout.runner_entries()], root, link=True)
            write_folder(files, work, link=False)

        if interpreter:
            return Environment(
                python=facts["executable"], env={"MLMATRIX_PREFIX": facts["prefix"]}, materialize=materialize
            )
        return Environment(materialize=materialize)
