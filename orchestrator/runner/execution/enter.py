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
    return _enter(command, in_own_files=False)


def enter_checkout(*command: str) -> int:
    """Does the same where the working directory is the user's own folder, which mlmatrix must not change."""
    # Bytecode there would hold this cell's paths, and would hide an edit of the same size within the same second.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    return _enter(command, in_own_files=True)


def _enter(command: tuple[str, ...], *, in_own_files: bool) -> int:
    task, root = Task.from_json(os.environ.pop(VARIABLE)), Path.cwd()
    env = environment_of(task, Group())
    words = command or (shutil.which("bash") or "/bin/sh",)
    try:
        os.chdir(task.workdir)
        if task.plan.installed_project or task.plan.editable or task.plan.is_other_project:
            probe = [sys.executable, str(HOOKS / "mlmatrix_probe.py"), *survey_question(task.plan)]
            survey = json.loads(subprocess.check_output(probe, env=env, text=True).rpartition(MARK)[2])
            checkout = Checkout(task.plan, root, Path(tempfile.mkdtemp()))
            if task.plan.is_other_project and not in_own_files:
                env.update(checkout.set_source_aside(survey))
            env.update(checkout.prepare_in_place(survey) if in_own_files else checkout.prepare(survey))
            for name in checkout.without_source:
                print(f"mlmatrix: the source of {name} was not found, so edits are not imported", file=sys.stderr)
        os.execvpe(words[0], words, env)
    except OSError as error:
        culprit = words[0] if os.path.isdir(root / task.workdir) else task.workdir
        print(f"mlmatrix: {culprit}: {error.strerror}", file=sys.stderr)
    return 127
