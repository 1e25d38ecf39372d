"""Compiles bytecode and builds wheels with a cell's own Python: on this machine, or in a container."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrator.environments import layout
from orchestrator.environments.engine import Engine
from orchestrator.environments.entries import Entry, tar_chunks, under, write_folder
from orchestrator.environments.pythons import Facts
from orchestrator.environments.sources.selection import variables_for_git
from orchestrator.runner.evidence.bundle import unpack
from orchestrator.support import processes
from orchestrator.support.cache import Cache
from orchestrator.support.files import digest_of, remove_tree
from orchestrator.support.text import without_logins


@dataclass(frozen=True)
class ToolCall:
    """A tool with all that it is given."""

    tool: str  # a script in runner/tools, called with the source folder, the output folder and `argument`
    argument: str
    source: Sequence[Entry]
    packages: Sequence[Entry] = ()  # under env/
    needs_compiler: bool = False
    needs_git: bool = False
    objects: Sequence[Entry] = ()  # that an earlier build has compiled
    place: str = ""  # calls with the same one run at the same path, which compilers write into their objects


class ToolFailed(Exception):
    """Holds what the tool printed."""


class Toolchain(Protocol):
    """A Python, on this machine or in an image, that runs the tools which compile bytecode and build wheels."""

    @property
    def facts(self) -> Facts: ...

    @property
    def identity(self) -> str:
        """A text that is equal for toolchains whose compiled wheels can stand in for each other."""

    def run(self, call: ToolCall, out: Path) -> None: ...


def _environment(root: str | Path, facts: Facts, call: ToolCall) -> list[Entry]:
    return [
        *layout.virtual_environment(root, facts),
        *call.packages,
        *under("objects", call.objects),
        *layout.runner_entries(),
    ]


def _command(root: str | Path, call: ToolCall, out: str | Path) -> list[str]:
    return [
        f"{root}/env/bin/python",
        f"{root}/{layout.RUNNER}/tools/{call.tool}.py",
        f"{root}/source",
        str(out),
        call.argument,
    ]


_VARIABLES = {"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1", "GIT_OPTIONAL_LOCKS": "0"}
_STEERS_COMPILERS = re.compile(
    r"CC|CXX|CPP|FC|AR|LD|LDSHARED|LDCXXSHARED|\w*FLAGS|CPATH|(C|CPLUS)_INCLUDE_PATH|LIBRARY_PATH|PKG_CONFIG_PATH"
    r"|(CMAKE|SKBUILD|MESON|CYTHON)_\w+|CUDA_HOME|TORCH_CUDA_ARCH_LIST|MACOSX_DEPLOYMENT_TARGET|SDKROOT"
)


def compiler_variables() -> dict[str, str]:
    """The user's variables that change what a build on this machine compiles."""
    return {name: value for name, value in os.environ.items() if _STEERS_COMPILERS.fullmatch(name)}


@dataclass(frozen=True)
class HostToolchain:
    cache: Cache
    facts: Facts

    @property
    def identity(self) -> str:
        words = [self.facts[key] for key in ("base_executable", "python", "os_release", "arch")]
        variables = compiler_variables()
        return " ".join([*words, digest_of(variables)] if variables else words)

    @contextmanager
    def _root(self, call: ToolCall) -> Iterator[tuple[Path, list[int]]]:
        """Yields an empty folder, and the locks that the tool holds too, in case it outlives this process."""
        if not call.place:
            with self.cache.scratch() as root:
                yield root, []
            return
        with self.cache.borrowed(call.place, "scratch") as (root, lock):
            remove_tree(root)
            root.mkdir(mode=0o700)
            try:
                yield root, [lock]
            finally:
                remove_tree(root)

    def run(self, call: ToolCall, out: Path) -> None:
        inherited = {
            name: value for name, value in variables_for_git().items() if not name.startswith(("PYTHON", "UV_", "PIP_"))
        }
        out.mkdir(parents=True)
        with self._root(call) as (root, locks):
            write_folder(
                layout.with_interpreter(_environment(root, self.facts, call), f"{root}/env/bin/python"), root, link=True
            )
            write_folder(call.source, root / "source", link=call.tool == "compile_sources")
            ceiling = {"GIT_CEILING_DIRECTORIES": str(root)}  # the cache may itself lie in a repository
            result = processes.run(
                _command(root, call, out), env={**inherited, **_VARIABLES, **ceiling}, pass_fds=locks
            )
        if result.returncode:
            raise ToolFailed(without_logins(result.stdout + result.stderr))


@dataclass(frozen=True)
class ContainerToolchain:
    engine: Engine
    identity: str  # the base image's id, and which of its Pythons this is
    facts: Facts
    with_tools: Callable[[ToolCall], str]  # that image, with the compiler and the git that a call needs

    def run(self, call: ToolCall, out: Path) -> None:
        image = self.with_tools(call)
        entries = [
            *_environment(layout.ROOT, self.facts, call),
            *under("source", call.source),
            *under("home", [layout.GIT_TRUST]),
            Entry("source"),
            Entry("out"),
        ]
        command = _command(layout.ROOT, call, f"{layout.ROOT}/out")
        variables = {**_VARIABLES, "HOME": f"{layout.ROOT}/home"} if call.needs_git else _VARIABLES
        with self.engine.container(image, command, user="0", environment=variables) as container:
            container.put(tar_chunks(under(layout.ROOT[1:], entries)))
            code, output = container.run()
            if code:
                raise ToolFailed(output)
            out.mkdir(parents=True)
            with container.archive(f"{layout.ROOT}/out") as archive:
                unpack(archive, out, strip=1)
