"""The variables that a task's commands see."""

from __future__ import annotations

import os

from .group import Group
from .observe import HOOKS
from .task import Task

ENVIRONMENT = HOOKS.parents[2] / "env"


def joined(separator: str, *parts: object) -> str:
    return separator.join(str(part) for part in parts if part)


def environment_of(task: Task, group: Group) -> dict[str, str]:
    env = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", **os.environ}
    env.update(group.environment(for_frameworks=task.nodes is not None))
    env.update(MLMATRIX_SHARD=str(task.shard), MLMATRIX_SHARDS=str(task.shards), MLMATRIX_ATTEMPT="1")
    if task.existing:
        env["MLMATRIX_TOOLS"] = str(ENVIRONMENT / "lib/python3/site-packages")
    for name, value in task.env.items():
        if value is None:
            env.pop(name, None)
        else:
            env[name] = value
    startup = HOOKS.with_name("startup") if task.existing else None
    env["PYTHONPATH"] = joined(os.pathsep, startup, env.get("PYTHONPATH"), HOOKS)
    if not task.existing:
        env["VIRTUAL_ENV"] = str(ENVIRONMENT)
        env["PATH"] = joined(os.pathsep, ENVIRONMENT / "bin", env.get("PATH", os.defpath))
    return env
