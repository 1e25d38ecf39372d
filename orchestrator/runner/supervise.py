"""Runs the cell's commands, and owns their deadline, their memory limit and their end."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from typing import Callable

from . import processes
from .evidence import Evidence
from .output import Output

GRACE_SECONDS = ((signal.SIGINT, 5.0), (signal.SIGTERM, 3.0), (signal.SIGKILL, 10.0))


class Stopped(Exception):
    """A command was ended from outside. `cause` is timed_out, oom or cancelled."""

    def __init__(self, cause: str) -> None:
        self.cause = cause


def arguments(command: str | list[str]) -> list[str]:
    if isinstance(command, list):
        return command
    bash = shutil.which("bash")
    return [bash, "-eo", "pipefail", "-c", command] if bash else ["/bin/sh", "-e", "-c", command]


class Supervisor:
    def __init__(self, output: Output, evidence: Evidence, memory: int | None, parent: int | None) -> None:
        """Both are for where there is no container: `memory` is enforced here, and all ends when `parent` does."""
        self.output, self.evidence, self.memory, self.parent = output, evidence, memory, parent
        self.before_stopping: Callable[[], None] = lambda: None
        self._groups: list[int] = []
        self._cancelled = False
        self._next_measurement = 0.0
        processes.adopt_orphans()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._cancel)

    @property
    def is_abandoned(self) -> bool:
        return self.parent is not None and os.getppid() != self.parent

    def _cancel(self, *_: object) -> None:
        self._cancelled = True

    def run(self, command: str | list[str], env: dict[str, str], deadline: float, stdout: int | None = None) -> int:
        """The exit code, negative for a signal. Raises OSError if it cannot start, and Stopped if it is ended."""
        process = subprocess.Popen(
            arguments(command),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self.output.descriptor if stdout is None else stdout,
            stderr=self.output.descriptor,
            start_new_session=True,
        )
        self._groups.append(process.pid)
        self.evidence.record(group=process.pid)  # for the host, should this process be killed
        pause = 0.002
        while True:
            code = self._reap(process.pid)
            if code is not None:
                process.returncode = code
                return code
            cause = self._reason_to_stop(deadline)
            if cause:
                if cause != "cancelled":
                    self.before_stopping()
                self.end_all(GRACE_SECONDS if cause == "timed_out" else GRACE_SECONDS[-1:])
                raise Stopped(cause)
            time.sleep(pause)
            pause = min(pause * 1.3, 0.05)

    def _reason_to_stop(self, deadline: float) -> str | None:
        now = time.monotonic()
        if self._cancelled or self.is_abandoned:
            return "cancelled"
        if self.memory and now > self._next_measurement:
            self._next_measurement = now + 0.1
            if processes.exceeds(processes.descendants(self._groups), self.memory):
                return "oom"
        return "timed_out" if now > deadline else None

    def _reap(self, wanted: int) -> int | None:
        """Collects every child that has ended, as the first process of a container must."""
        code = None
        with suppress(ChildProcessError):
            for pid, status in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):
                if pid == wanted:
                    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        return code

    def end_all(self, steps: tuple[tuple[signal.Signals, float], ...] = GRACE_SECONDS[1:]) -> None:
        for number, grace in steps:
            give_up = time.monotonic() + grace
            signalled: set[int] = set()
            while time.monotonic() < give_up and not (self._cancelled and number != signal.SIGKILL):
                self._reap(0)
                left = processes.descendants(self._groups).keys()
                if not left:
                    return
                processes.send(left - signalled, number)
                signalled.update(left)
                time.sleep(0.02)
