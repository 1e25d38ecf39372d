"""`mlmatrix shell`: a command of the user's, where the suite's command would run."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .environment import environment_of
from .group import Group
from .hooks.mlmatrix_probe import MARK
from .mirror import mirror_project
from .observe import HOOKS, main_module_first
from .task import VARIABLE, Task


def enter(*command: str) -> int:
    task, root = Task.from_json(os.environ.pop(VARIABLE)), Path.cwd()
    env = environment_of(task, Group())
    words = command or (shutil.which("bash") or "/bin/sh",)
    try:
        os.chdir(task.workdir)
        if task.plan.installed_project:
            probe = [sys.executable, str(HOOKS / "mlmatrix_probe.py"), "files", task.plan.project]
            answer = subprocess.check_output(probe, env=env, text=True).rpartition(MARK)[2]
            for name, owned in json.loads(answer)["owned"].items():
                mirror_project(
                    {**owned, "modules": main_module_first(name, owned)},
                    owned["files"],
                    [root, root / task.plan.project_folder],
                )
        os.execvpe(words[0], words, env)
    except OSError as error:
        print(
            f"mlmatrix: {words[0] if os.path.isdir(root / task.workdir) else task.workdir}: {error.strerror}",
            file=sys.stderr,
        )
    return 127
