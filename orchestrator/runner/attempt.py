"""One attempt at a task, from setup to the exit code."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

from . import gather, processes
from .cases import count
from .evidence import Evidence
from .hooks.mlmatrix_mask import Mask
from .journal import read_sessions
from .judge import judge
from .observe import HOOKS, NoAnswer, Observer, mirror_project
from .output import Output
from .proof import objection
from .supervise import Stopped, Supervisor
from .task import VARIABLE, Task

ENVIRONMENT = HOOKS.parents[2] / "env"


def run(folder: str, parent: str = "", *temporary: str) -> int:
    """Outside a container, `parent` is the orchestrator's pid. Should that die, the `temporary` folders are removed."""
    task = Task.from_json(os.environ.pop(VARIABLE))
    evidence = Evidence(Path(folder))
    evidence.journals.mkdir(parents=True, exist_ok=True)
    fcntl.flock(os.open(evidence.alive, os.O_WRONLY | os.O_CREAT), fcntl.LOCK_EX)
    evidence.started.write_text(str(os.getpid()))
    attempt = _Attempt(task, evidence, int(parent) if parent else None)
    attempt.carry_out()
    if attempt.supervisor.is_abandoned:
        for path in temporary:
            shutil.rmtree(path, ignore_errors=True)
        return 1

    judgement = judge(task, evidence)
    counts = ", ".join(
        f"{number} {name}" for name, number in count(judgement.cases).items() if number and name != "total"
    )
    summary = f"failed ({judgement.reason}): {judgement.detail}" if judgement.reason else f"passed ({counts})"
    sys.stdout.buffer.write(f"mlmatrix: {summary}\n".encode(errors="replace"))
    return 1 if judgement.reason else 0


def _joined(separator: str, *parts: object) -> str:
    return separator.join(str(part) for part in parts if part)


class _Attempt:
    def __init__(self, task: Task, evidence: Evidence, parent: int | None) -> None:
        self.task, self.evidence, self.contained = task, evidence, parent is None
        self.mask = Mask(task.secrets)
        self.output = Output(evidence, self.mask)
        self.supervisor = Supervisor(self.output, evidence, None if self.contained else task.memory, parent)
        self.supervisor.before_stopping = self._dump_stacks
        self.env = self._environment()
        self.observer = Observer(self.supervisor, self.env)
        self.root = Path.cwd()
        self.seconds_left = task.timeout

    def _environment(self) -> dict[str, str]:
        env = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", **os.environ}
        if self.task.existing:
            env["MLMATRIX_TOOLS"] = str(ENVIRONMENT / "lib/python3/site-packages")
        for name, value in self.task.env.items():
            if value is None:
                env.pop(name, None)
            else:
                env[name] = value
        startup = HOOKS.with_name("startup") if self.task.existing else None
        env["PYTHONPATH"] = _joined(os.pathsep, startup, env.get("PYTHONPATH"), HOOKS)
        if not self.task.existing:
            env["VIRTUAL_ENV"] = str(ENVIRONMENT)
            env["PATH"] = _joined(os.pathsep, ENVIRONMENT / "bin", env.get("PATH", os.defpath))
        return env

    def carry_out(self) -> None:
        kills = processes.oom_kills()
        try:
            if self._set_up() and self._check():
                self._test()
        except Stopped as stop:
            self.evidence.record(**{stop.cause: True})
        except NoAnswer as error:
            self.evidence.record(broken=f"the cell's Python could not describe itself: {error}")
        except OSError as error:
            self.evidence.record(
                unstartable=f"{error.filename or 'the suite'}: {error.strerror}. Check run, setup and workdir."
            )
        self.supervisor.end_all()
        if self.contained and processes.oom_kills() > kills:
            self.evidence.record(oom=True)
        self.evidence.record(warnings=gather.gather_artifacts(self.task.artifacts, self.evidence))
        self.output.close()
        self.evidence.record(finished=not self.evidence.state().get("cancelled"))

    def _command(self, command: str | list[str], env: dict[str, str]) -> int:
        """Setup and run share the suite's timeout. The checks between them are not charged to it."""
        deadline = time.monotonic() + self.seconds_left
        code = self.supervisor.run(command, env, deadline)
        self.seconds_left = deadline - time.monotonic()
        return code

    def _set_up(self) -> bool:
        self.evidence.record(phase="setup")
        os.chdir(self.task.workdir)
        code = self._command(self.task.setup, self.env) if self.task.setup else 0
        if code:
            self.evidence.record(setup_exit=code)
        return not code

    def _check(self) -> bool:
        plan = self.task.plan
        self.evidence.record(phase="check")
        observed = self.observer.ask("describe")
        observed["host"] = os.environ.get("MLMATRIX_NODE") or observed["host"]  # a pod's own name says nothing
        files, project_files = self.observer.files(plan)
        self.evidence.record(observed=observed, **files)
        if objection(plan, self.evidence.state()):
            return False
        self.evidence.record(devices=self.mask.value(self.observer.devices(plan, observed["packages"])))
        versions = "".join(f", {name} {observed['packages'].get(name)}" for name in plan.frameworks)
        self.output.note(f"Python {observed['python']}{versions}, {plan.accelerator}, on {observed['host']}")
        if project_files and plan.installed_project:
            for folder in {self.root, Path.cwd()}:
                mirror_project(files["owned"][plan.project]["home"], project_files, folder)
        return not objection(plan, self.evidence.state())

    def _test(self) -> None:
        task = self.task
        owned = self.evidence.state()["owned"].values()
        settings = {
            "folder": str(self.evidence.journals),
            "args": task.pytest_args,
            "secrets": task.secrets,
            "modules": [module for facts in owned for module in facts["modules"]],
        }
        plugins = _joined(",", self.env.get("PYTEST_PLUGINS"), "mlmatrix_pytest")
        env = {**self.env, "MLMATRIX_PYTEST": json.dumps(settings), "PYTEST_PLUGINS": plugins}
        before = gather.stamps(task.junit or [])
        self.evidence.record(phase="run")
        started = time.monotonic()
        try:
            code = self._command(task.run, env)
            self.evidence.record(exit=code, seconds=time.monotonic() - started)
            self.supervisor.end_all()
        finally:
            if task.junit:
                self.evidence.record(**gather.gather_reports(task.junit, before, self.evidence, self.mask))
        self.evidence.record(after=self.observer.ask("describe"))

    def _dump_stacks(self) -> None:
        sessions = [session for session in read_sessions(self.evidence.journals) if not session.closed]
        self.evidence.record(stopped_in=[nodeid for session in sessions for nodeid in session.running])
        ours = processes.descendants()
        processes.send((session.pid for session in sessions if session.pid in ours), signal.SIGUSR2)
        time.sleep(0.3 if sessions else 0)
