"""`mlmatrix shell`: a command of the user's, where the suite's command would run."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ..checkout.prepare import Checkout
from ..hooks.mlmatrix_probe import MARK
from ..task import VARIABLE, Task
from .environment import environment_of
from .group import Group
from .observe import HOOKS, survey_question


def enter(*command: str) -> int:
    """Replaces this process with the command, or with a shell. It returns only if that cannot start."""
    task, root = Task.from_json(os.environ.pop(VARIABLE)), Path.cwd()
    env = environment_of(task, Group())
    words = command or (shutil.which("bash") or "/bin/sh",)
    try:
        os.chdir(task.workdir)
        if task.plan.installed_project or task.plan.editable:
            probe = [sys.executable, str(HOOKS / "mlmatrix_probe.py"), *survey_question(task.plan)]
            survey = json.loads(subprocess.check_output(probe, env=env, text=True).rpartition(MARK)[2])
            env.update(Checkout(task.plan, root, Path(tempfile.mkdtemp())).prepare(survey))
        os.execvpe(words[0], words, env)
    except OSError as error:
        culprit = words[0] if os.path.isdir(root / task.workdir) else task.workdir
        print(f"mlmatrix: {culprit}: {error.strerror}", file=sys.stderr)
    return 127
