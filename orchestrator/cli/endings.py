"""The one place that turns errors into messages and exit codes."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from orchestrator.errors import ExitCode, MlmatrixError
from orchestrator.support import disk
from orchestrator.support.operation import Operation
from orchestrator.support.streams import tolerant_streams
from orchestrator.support.text import printable


def carry_out(command: Callable[[], object], *, needs_output: bool = False) -> int:
    """Returns the exit code. `needs_output` says that the command leaves its result on standard output alone."""
    with (
        tolerant_streams() as stdout,
        _cancelled_by_signals() as cancel,
        Operation(cancel, lambda text: _say(f"warning: {text}")).as_current(),
    ):
        code = _caught(command)
        sys.stdout.flush()
        if stdout.loss:
            _say(f"standard output could not be written: {stdout.loss.strerror}. Send it somewhere else.")
        return ExitCode.NO_VERDICT if stdout.loss and needs_output and not code else code


@contextmanager
def _cancelled_by_signals() -> Iterator[threading.Event]:
    """Ctrl-C, SIGTERM and a closed terminal set an event, so that clean-up is never cut short by an exception."""
    cancel, numbers = threading.Event(), [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, lambda *_: cancel.set()) for number in numbers}
    try:
        yield cancel
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _caught(command: Callable[[], object]) -> int:
    try:
        command()
    except SystemExit as end:
        return int(end.code or 0)
    except MlmatrixError as error:
        _say(str(error))
        return error.exit_code
    except OSError as error:
        _say(disk.describe(error))
        return ExitCode.NO_VERDICT
    except Exception:  # Python would exit 1, which says that a test failed
        _say(f"{traceback.format_exc()}This is a bug in mlmatrix. Please report it with the lines above.")
        return ExitCode.NO_VERDICT
    return ExitCode.PASSED


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
