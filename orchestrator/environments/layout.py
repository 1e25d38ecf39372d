"""Where things are in an environment. The layout is the same in an image, under /mlmatrix, and in a local folder.

env/      a virtual environment. Packages are in lib/python3, which lib/python3.X links to, so that a pure wheel
          is the same layer for every Python.
runner/   the runner
work/     the tests' working directory
input/    the artifacts of another suite, for a suite with `needs`
home/     the user's home
evidence/ what the runner leaves
"""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from posixpath import dirname

from orchestrator import runner
from orchestrator.environments.entries import Entry, digest_of_entries, under
from orchestrator.environments.pythons import Facts, program_names
from orchestrator.runner.judging.proof import python_in
from orchestrator.spec.pythons import short_name

ROOT = "/mlmatrix"
SITE = "lib/python3/site-packages"
RUNNER = "runner/mlmatrix_runner"
SHEBANG = f"#!{ROOT}/env/bin/python\n".encode()

# git refuses a checkout that belongs to another user than the one who calls it.
GIT_TRUST = Entry(".gitconfig", b"[include]\n\tpath = /etc/gitconfig\n[safe]\n\tdirectory = *\n")

_START_HOOKS = "import mlmatrix_startup; mlmatrix_startup.start()"
_RUNNER_SOURCE = Path(runner.__file__).parent


@cache
def runner_entries() -> tuple[Entry, ...]:
    files = sorted(path for path in _RUNNER_SOURCE.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return tuple(Entry(f"{RUNNER}/{path.relative_to(_RUNNER_SOURCE)}", path.read_bytes()) for path in files)


@cache
def runner_digest() -> str:
    return digest_of_entries(runner_entries())


def input_entries(files: Iterable[Entry]) -> list[Entry]:
    """Returns the folder for a task's input, which lies beside its working directory and is as writable."""
    return [Entry("input", for_all=True), *under("input", files)]


def runner_command(root: str | Path, python: str | None = None) -> list[str]:
    """Returns the command that starts the runner.

    `python` is that of an existing environment. The runner ignores the site packages and variables of either kind.
    """
    return [python or f"{root}/env/bin/python", "-I", "-S", f"{root}/{RUNNER}/__main__.py"]


def virtual_environment(root: str | Path, facts: Facts) -> list[Entry]:
    base_python, version, python = facts["base_executable"], facts["python"], python_in(facts)
    configuration = f"home = {dirname(base_python)}\ninclude-system-site-packages = false\nversion = {version}\n"
    pip = SHEBANG + b'import runpy\nrunpy.run_module("pip", run_name="__main__", alter_sys=True)\n'
    return [
        Entry("env/pyvenv.cfg", configuration.encode()),
        Entry("env/bin/python", link=base_python),
        *(Entry(f"env/bin/{name}", link="python") for name in ("python3", *program_names(python))),
        *(Entry(f"env/bin/{name}", pip, executable=True) for name in ("pip", "pip3")),
        Entry(f"env/lib/python{short_name(python)}", link="python3"),
        Entry("env/lib64", link="lib"),
        Entry(f"env/{SITE}/pip.py", (_RUNNER_SOURCE / "tools/bundled_pip.py").read_bytes()),
        # The pytest plugin is loaded whatever variables a command sets for itself.
        Entry(f"env/{SITE}/mlmatrix.pth", f"{root}/{RUNNER}/hooks\n{_START_HOOKS}\n".encode()),
    ]


def tools_beside(python: str) -> list[Entry]:
    """Returns the launcher through which the added tools start an existing environment's Python."""
    return [Entry("env/bin/python", f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n'.encode(), executable=True)]


def with_interpreter(entries: Iterable[Entry], python: str) -> list[Entry]:
    """Points the scripts at a Python outside an image. A shebang cannot hold a space or a long path, but sh can."""
    is_plain = shlex.quote(python) == python and len(python) < 120
    shebang = f"#!{python}\n" if is_plain else f"#!/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''\n"
    changed = []
    for entry in entries:
        content = _script(entry) if entry.path.startswith("env/bin/") else None
        changed.append(replace(entry, content=shebang.encode() + content) if content is not None else entry)
    return changed


def _script(entry: Entry) -> bytes | None:
    """Returns what follows a script's shebang, if mlmatrix wrote that shebang."""
    if isinstance(entry.content, Path):
        with entry.content.open("rb") as stream:
            return stream.read() if stream.read(len(SHEBANG)) == SHEBANG else None
    return entry.content[len(SHEBANG) :] if entry.content and entry.content.startswith(SHEBANG) else None
