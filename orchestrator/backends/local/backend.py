"""The local back end: virtual environments on this machine."""

import json
import os
import platform
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from orchestrator.backends.base import Backend
from orchestrator.backends.conditions import Conditions, UnknownConditions
from orchestrator.backends.local.executor import INHERITED, LocalExecutor
from orchestrator.backends.protocol import Attempt, Order
from orchestrator.environments import layout
from orchestrator.environments.environment import EnvironmentBuilder
from orchestrator.environments.packages.contents import Contents
from orchestrator.environments.packages.toolchains import compiler_variables
from orchestrator.environments.venvs.builder import VirtualEnvironments
from orchestrator.environments.venvs.kept import KeptFolder
from orchestrator.support import processes
from orchestrator.support.files import read_json, remove_tree
from orchestrator.support.processes import Command

_NAMES_THE_MACHINE = re.compile(r"^(PATH|USER|LOGNAME|PYENV_ROOT)$|CERT|CA_BUNDLE|PROXY", re.IGNORECASE)


class LocalBackend(Backend):
    name = "local"
    uses_this_machines_python = True
    has_shell = True

    def connect(self) -> LocalExecutor:
        return LocalExecutor(self.infrastructure.cache)

    def environment_builder(self, contents: Contents) -> EnvironmentBuilder:
        return VirtualEnvironments(contents)

    def describe_conditions(self, order: Order, conditions: Conditions) -> Any:
        system = platform.platform(), processes.cpu_count()
        return system, conditions.variables(INHERITED), self.describe_surroundings(order, conditions)

    def describe_surroundings(self, order: Order, conditions: Conditions) -> Any:
        variables = conditions.variables([name for name in INHERITED if not _NAMES_THE_MACHINE.search(name)])
        interpreter = None
        if python := order.python:
            interpreter = conditions.files(conditions.once(python, lambda: _import_folders(python)))
        return variables, compiler_variables(), interpreter, conditions.mounts(order), conditions.devices(order)

    @contextmanager
    def shell(
        self, attempt: Attempt, command: Sequence[str], *, on_terminal: bool, checkout: Sequence[Path] = ()
    ) -> Iterator[Command]:
        executor, scratch = self.connect(), Path(tempfile.mkdtemp(prefix="mlmatrix-")).resolve()
        try:
            with executor.room_for(attempt), self.infrastructure.cache.scratch() as root:
                env = {"TERM": os.environ.get("TERM", "dumb")}
                env.update(executor.lay_out(attempt, 0, KeptFolder(root), scratch, copies_files=not checkout))
                runner = layout.runner_command(root, attempt.order.python)
                entry, folder = ("enter_checkout", checkout[0]) if checkout else ("enter", scratch / "work")
                yield Command([*runner, entry, *command], env, folder)
        finally:
            remove_tree(scratch)


def _import_folders(python: str) -> tuple[str, ...]:
    """Where an existing environment imports from, with the sources of what it has installed as editable."""
    script = "import sys; path = sys.path[:]; import json; print(); print(json.dumps(path))"
    try:
        folders = json.loads(processes.run([python, "-I", "-c", script]).stdout.splitlines()[-1])
    except (ValueError, IndexError):
        raise UnknownConditions(f"{python} does not say where it imports from.") from None
    # The standard library goes by Python's version, and its folder may hold the packages of another environment.
    folders = [folder for folder in folders if not Path(folder, "os.py").exists()]
    return (*(source for folder in folders for source in _editable_sources(Path(folder))), *folders)


def _editable_sources(site: Path) -> Iterator[str]:
    for origin in map(read_json, sorted(site.glob("*.dist-info/direct_url.json"))):
        match origin:
            case {"url": str(url), "dir_info": {"editable": True}}:
                yield unquote(urlsplit(url).path)
