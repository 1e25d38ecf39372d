"""Child processes that end when their operation is stopped."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from orchestrator.errors import Interrupted
from orchestrator.support.disk import check_tool_output
from orchestrator.support.operation import POLL_SECONDS, check_stop, is_stopping


class Command(NamedTuple):
    arguments: Sequence[str]
    env: Mapping[str, str]
    cwd: Path | None = None


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: IO[bytes] | None = None,
    pass_fds: Sequence[int] = (),
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end and captures its output. On a stop it is killed, with all that it started."""
    check_stop()
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        stdin=stdin or subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="surrogateescape",
        start_new_session=True,
        pass_fds=pass_fds,
    ) as process:
        while not is_stopping():
            with suppress(subprocess.TimeoutExpired):
                stdout, stderr = process.communicate(timeout=POLL_SECONDS)
                if process.returncode:
                    check_tool_output(stdout + stderr)
                return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    raise Interrupted("interrupted")


def cpu_count() -> int:
    """The CPUs that this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
