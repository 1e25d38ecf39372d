"""Environments outside images. Each task gets its own, so no task can spoil another's."""

import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from orchestrator.environments import layout, pythons
from orchestrator.environments.entries import Entry
from orchestrator.environments.environment import Environment, Files
from orchestrator.environments.packages.contents import Contents
from orchestrator.environments.packages.overlaps import without_overlaps
from orchestrator.environments.packages.store import FileSet
from orchestrator.environments.packages.toolchains import HostToolchain
from orchestrator.environments.pythons import Facts
from orchestrator.errors import CellError
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.target import Target
from orchestrator.spec.pythons import is_free_threaded
from orchestrator.spec.settings import Settings
from orchestrator.support.files import digest_of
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

    def base_layers(self, settings: Settings) -> Sequence[str]:
        return ()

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
            image = " with an image.base that has it" if is_free_threaded(version) else ""
            advice = f"Install it, as with `uv python install {version}`, or use --backend docker{image}."
            raise CellError(
                "no-interpreter", f"Python {version} is not on PATH or in pyenv, and uv could not download it. {advice}"
            )
        file_sets, work = self._file_sets(locked, facts), self.contents.files(locked).entries

        def files(root: str, _: Facts | None) -> tuple[Sequence[Entry], Sequence[Entry]]:
            nonlocal file_sets
            if not self.contents.store.recheck(file_sets):
                file_sets = self._file_sets(locked, facts)
            return _entries(file_sets, root, facts, is_existing=bool(interpreter)), work

        environment = Environment(
            interpreter=digest_of(facts["base_executable"], facts["python"]),
            dependencies=digest_of([package.sha256 for package in locked.lock.packages]),
            files=files,
        )
        if interpreter:
            return replace(environment, python=facts["executable"], env={"MLMATRIX_PREFIX": facts["prefix"]})
        return environment

    def with_input(
        self, environment: Environment, locked: Locked, entries: Sequence[Entry], owner: str
    ) -> AbstractContextManager[Environment]:
        return nullcontext(replace(environment, input=entries))

    def _file_sets(self, locked: Locked, facts: Facts | None) -> list[FileSet]:
        """Returns the file sets of a cell's environment.

        Without the cell's Python on this machine there is no bytecode, and only pure packages can be built.
        """
        compiler = HostToolchain(self.contents.cache, facts) if facts else None

        def toolchain() -> HostToolchain:
            if compiler is None:
                raise CellError("install", f"compiled code needs Python {locked.settings.cell.python} on this machine.")
            return compiler

        dependencies = self.contents.dependencies(locked, toolchain, compiler)
        projects = self.contents.projects(locked, toolchain, compiler)
        installed = without_overlaps(dependencies, locked.request.target.markers, on_top=projects)
        runner = self.contents.store.runner_bytecode(compiler)
        return [*(file_set for package in installed for file_set in package.file_sets), *filter(None, [runner])]

    def packages_for_elsewhere(self, locked: Locked) -> list[FileSet]:
        return self._file_sets(locked, self.contents.pythons.find(locked.request.target.short_name))

    def portable(self, locked: Locked) -> Files:
        """Returns the files for another machine, whose Python is known only once a task has been placed.

        Nothing is made until then.
        """

        def files(root: str, facts: Facts | None) -> tuple[Sequence[Entry], Sequence[Entry]]:
            assert facts is not None
            if not locked.lock.fits(Target.observed(facts, existing=False)):
                raise CellError("no-platform", f"the locked wheels do not fit {facts['host']} ({facts['libc']}).")
            file_sets = self.packages_for_elsewhere(locked)
            return _entries(file_sets, root, facts, is_existing=False), self.contents.files(locked).entries

        return files


def _entries(file_sets: list[FileSet], root: str, facts: Facts, *, is_existing: bool) -> list[Entry]:
    entries = [entry for file_set in file_sets for entry in file_set.entries]
    if not is_existing:
        # Of two entries with one path the later counts. As in an image, a wheel may replace only our scripts.
        skeleton = layout.virtual_environment(root, facts)
        entries = [*skeleton, *entries, *(entry for entry in skeleton if not entry.path.startswith("env/bin/"))]
    python = facts["executable"] if is_existing else f"{root}/env/bin/python"
    return [*layout.with_interpreter(entries, python), *layout.runner_entries()]
