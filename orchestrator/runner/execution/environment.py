"""The variables that a task's commands see."""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
from pathlib import Path

from ..hooks.mlmatrix_startup import STARTUP_FOLDER, with_startup
from ..task import Task
from .group import Group
from .observe import HOOKS

ENVIRONMENT = HOOKS.parents[2] / "env"
# Tests that are made from a set get their ids by its order, which must be the same in each shard, retry and worker.
HASH_SEED = "1"
# GKE mounts NVIDIA's driver here and sets no variable. NVIDIA's own toolkit puts it where the system looks anyway.
MOUNTED_DRIVER = Path("/usr/local/nvidia")
_IN_AN_IMAGE = {
    "work": "/mlmatrix/work",
    "env": "/mlmatrix/env",
    "input": "/mlmatrix/input",
    "HOME": "/mlmatrix/home",
    "TMPDIR": "/tmp",
}


def _joined(separator: str, *parts: object) -> str:
    return separator.join(str(part) for part in parts if part)


def input_beside(root: Path) -> Path:
    """Where a back end puts the artifacts that a task needs. `root` is the folder with the project's files."""
    return root.parent / "input"


def environment_of(task: Task, group: Group) -> dict[str, str]:
    env = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", "PYTHONHASHSEED": HASH_SEED, **os.environ}
    env.update(group.environment(for_frameworks=task.nodes is not None))
    env.update(MLMATRIX_SHARD=str(task.shard), MLMATRIX_SHARDS=str(task.shards), MLMATRIX_ATTEMPT="1")
    if task.input_cell:
        env.update(MLMATRIX_INPUT=str(input_beside(Path.cwd())), MLMATRIX_INPUT_CELL=task.input_cell)
    if task.existing:
        env["MLMATRIX_TOOLS"] = str(ENVIRONMENT / "lib/python3/site-packages")
    for name, value in task.env.items():
        if value is None:
            env.pop(name, None)
        else:
            env[name] = value
    env["PYTHONPATH"] = with_startup(env)
    if not task.existing:
        env["VIRTUAL_ENV"] = str(ENVIRONMENT)
        env["PATH"] = _joined(os.pathsep, ENVIRONMENT / "bin", env.get("PATH", os.defpath))
    return with_driver(env)


def prefixes_on_path() -> list[str]:
    """Returns the environments whose programs a command finds where the cell lacks them, pyenv's included."""
    search_path = os.environ.get("PATH", os.defpath)
    folders = [Path(entry) for entry in search_path.split(os.pathsep) if os.path.isabs(entry)]
    pytest = shutil.which("pytest", path=search_path)
    if pytest:
        folders.append(Path(os.path.realpath(pytest)).parent)  # pipx and uv link to an environment of their own
    prefixes = [folder.parent for folder in folders]
    prefixes += [path for folder in folders if folder.name == "shims" for path in folder.parent.glob("versions/*")]
    return sorted({os.path.realpath(prefix) for prefix in prefixes})


def with_driver(env: dict[str, str], home: Path = MOUNTED_DRIVER) -> dict[str, str]:
    """Adds the libraries and programs of a driver that is mounted at `home` to the search paths.

    They come last, as the system's own would, so that a suite can still choose another libcuda.
    """
    env = dict(env)
    for name, folder, default in (("LD_LIBRARY_PATH", home / "lib64", ""), ("PATH", home / "bin", os.defpath)):
        search_path = env.get(name, default)
        if os.path.isdir(folder) and str(folder) not in search_path.split(os.pathsep):
            env[name] = _joined(os.pathsep, search_path, folder)
    return env


def with_launchers(env: dict[str, str]) -> dict[str, str]:
    """Puts launchers for Python and its test tools first on PATH, which restore mlmatrix's entry in PYTHONPATH.

    An existing environment has only that entry to bring it the plugin and the added tools, and a command may drop it.
    """
    if not os.path.exists("/bin/sh"):
        return env
    folder, startup = Path(tempfile.mkdtemp(prefix="mlmatrix-")), shlex.quote(STARTUP_FOLDER)
    for name in ("python", "python3", "pytest", "py.test", "coverage", "nox", "tox"):
        program = shutil.which(name, path=env.get("PATH"))
        if program:
            (folder / name).write_text(
                f'#!/bin/sh\ncase "$PYTHONPATH" in {startup}*) ;;\n'
                f'*) export PYTHONPATH={startup}"${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac\n'
                f'exec {shlex.quote(os.path.abspath(program))} "$@"\n'
            )
            (folder / name).chmod(0o755)
    return {**env, "PATH": _joined(os.pathsep, folder, env.get("PATH", os.defpath))}


def places_of(root: Path) -> list[tuple[str, str]]:
    """This task's own folders as pytest writes them into an id, each with its path in an image."""
    if str(root) == _IN_AN_IMAGE["work"]:
        return []
    own = {**os.environ, "work": str(root), "env": str(ENVIRONMENT), "input": ""}
    if input_beside(root).is_dir():
        own["input"] = str(input_beside(root))
    places = [(own[name], path) for name, path in _IN_AN_IMAGE.items() if len(own.get(name, "")) > 1]
    escaped = [(here.encode("unicode_escape").decode(), there) for here, there in places]
    return sorted({*places, *escaped}, key=lambda place: -len(place[0]))
