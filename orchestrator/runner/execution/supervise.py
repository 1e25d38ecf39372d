"""Runs the cell's commands, and owns their deadline, their memory limit and their end."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Callable

from ..evidence.folder import Evidence
from . import processes
from .output import Output

if TYPE_CHECKING:
    from ..records.state import StopCause

GRACE_SECONDS = ((signal.SIGINT, 5.0), (signal.SIGTERM, 3.0), (signal.SIGKILL, 10.0))


class Stopped(Exception):
    """A command was ended from outside."""

    def __init__(self, cause: StopCause) -> None:
        self.cause = cause


def arguments(command: str | list[str]) -> list[str]:
    """The arguments that run a command. A script goes to a shell that stops at its first failure."""
    if isinstance(command, list):
        return command
    bash = shutil.which("bash")
    return [bash, "-eo", "pipefail", "-c", command] if bash else ["/bin/sh", "-e", "-c", command]


class Supervisor:
    def __init__(self, output: Output, evidence: Evidence, memory: int | None, parent: int | None) -> None:
        """Where there is no container to do it, this enforces `memory`, and ends everything when `parent` ends."""
        self.output, self.evidence, self.memory, self.parent = output, evidence, memory, parent
        self.before_stopping: Callable[[], None] = lambda: None
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self._spared: set[int] = set()
        self._cancelled = False
        self._next_measurement = 0.0
        processes.adopt_orphans()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._cancel)

    @property
    def is_abandoned(self) -> bool:
        return self.parent is not None and os.getppid() != self.parent

    @property
    def _groups(self) -> list[int]:
        return list(self._children)

    def _cancel(self, *_: object) -> None:
        self._cancelled = True

    def start(self, command: str | list[str], env: dict[str, str], stdout: int, stderr: int | None = None) -> int:
        """Starts a command in a process group of its own, and returns its pid. Raises OSError if it cannot start."""
        process = subprocess.Popen(
            arguments(command),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stdout if stderr is None else stderr,
            start_new_session=True,
        )
        self._children[process.pid] = process
        self.evidence.record(groups=self._groups)  # for the host, should this process be killed
        return process.pid

    def run(
        self,
        command: str | list[str],
        env: dict[str, str],
        deadline: float,
        stdout: int | None = None,
        has_peer_failed: Callable[[], bool] = lambda: False,
    ) -> int:
        """Runs a command and returns its exit code, negative for a signal. Raises Stopped if it has to be ended."""
        pid = self.start(command, env, self.output.descriptor if stdout is None else stdout, self.output.descriptor)
        pause = 0.002
        while True:
            code = self.exit_code(pid)
            if code is not None:
                return code
            cause = self._cause_to_stop(deadline)
            if not cause and has_peer_failed():
                cause = "peer_failed"
            if cause:
                if cause != "cancelled":
                    self.before_stopping()
                self.end_all(GRACE_SECONDS[-1:] if cause in ("oom", "cancelled") else GRACE_SECONDS, keep_spared=True)
                raise Stopped(cause)
            processes.wait_for_end(pid, pause)
            pause = min(pause * 1.3, 0.05)

    def pause(self) -> None:
        """Sleeps briefly, in a wait for anything but a command. Raises Stopped if the attempt must end."""
        cause = self._cause_to_stop(float("inf"))
        if cause:
            raise Stopped(cause)
        time.sleep(0.05)

    def spare_running(self) -> None:
        """Lets what runs now, such as a service, last from one round of tests to the next."""
        self._spared = set(processes.descendants(self._groups))

    def _cause_to_stop(self, deadline: float) -> StopCause | None:
        now = time.monotonic()
        if self._cancelled or self.is_abandoned:
            return "cancelled"
        if self.memory and now > self._next_measurement:
            self._next_measurement = now + 0.1
            if processes.exceeds(processes.descendants(self._groups), self.memory):
                return "oom"
        return "timed_out" if now > deadline else None

    def exit_code(self, wanted: int) -> int | None:
        """A child's exit code, if it has ended. This reaps all children, as a container's first process must."""
        with suppress(ChildProcessError):
            for pid, status in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):
                if pid in self._children:
                    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                    self._children[pid].returncode = code
        return self._children[wanted].returncode if wanted in self._children else None

    def end_all(
        self, steps: tuple[tuple[signal.Signals, float], ...] = GRACE_SECONDS[1:], *, keep_spared: bool = False
    ) -> None:
        """Ends all that was started. Each step is a signal, and the seconds to wait before the next."""
        for number, grace in steps:
            give_up = time.monotonic() + grace
            signalled: set[int] = set()
            while time.monotonic() < give_up and not (self._cancelled and number != signal.SIGKILL):
                self.exit_code(0)
                left = processes.descendants(self._groups, self._spared if keep_spared else ()).keys()
                if not left:
                    return
                processes.send(left - signalled, number)
                signalled.update(left)
                time.sleep(0.02)
