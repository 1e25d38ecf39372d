"""The request to stop, and child processes that obey it."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from orchestrator.errors import Interrupted
from orchestrator.support.disk import check_tool_output

T = TypeVar("T")

POLL_SECONDS = 0.1
STOP = threading.Event()
SIGNALLED = threading.Event()  # STOP came from outside, and not from --fail-fast or an error


def check_stop() -> None:
    if STOP.is_set():
        raise Interrupted("interrupted")


def pause(seconds: float) -> None:
    STOP.wait(seconds)
    check_stop()


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Turns Ctrl-C, SIGTERM and a closed terminal into STOP, so that clean-up is never cut short by an exception."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)

    def stop(*_: object) -> None:
        SIGNALLED.set()
        STOP.set()

    STOP.clear()
    SIGNALLED.clear()
    previous = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def run(
    command: Sequence[str | Path], *, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end and captures its output. On STOP it is killed, with all that it started."""
    check_stop()
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="surrogateescape",
        start_new_session=True,
    ) as process:
        while not STOP.is_set():
            with suppress(subprocess.TimeoutExpired):
                stdout, stderr = process.communicate(timeout=POLL_SECONDS)
                if process.returncode:
                    check_tool_output(stdout + stderr)
                return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    raise Interrupted("interrupted")


def interruptible(work: Callable[[], T]) -> T:
    """For calls that can block on the network: on STOP the call is abandoned, and ends with this process."""
    check_stop()
    result: Future[T] = Future()

    def carry_out() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=carry_out, daemon=True).start()
    while not wait([result], POLL_SECONDS).done:
        check_stop()
    return result.result()


def cpu_count() -> int:
    """The CPUs that this process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
