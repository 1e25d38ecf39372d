"""What a command has around it on the command line: signals, a board for its progress, and an exit code at its end."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TypedDict

from orchestrator.api import CommandStarted, Event, MlmatrixError
from orchestrator.cli.board import Board
from orchestrator.errors import ExitCode
from orchestrator.support import disk
from orchestrator.support.streams import tolerant_streams
from orchestrator.support.text import printable


class Controls(TypedDict):
    """The keywords that every method of `Matrix` takes."""

    progress: Callable[[Event], None]
    cancel: threading.Event


class Terminal:
    def __init__(self, trailing_arguments: Sequence[str] = ()) -> None:
        self.trailing_arguments = trailing_arguments  # those after --
        self._cancel = threading.Event()
        self._is_command_in_front = False

    @contextmanager
    def controls(self) -> Iterator[Controls]:
        """Shows the progress of the calls in the block. Their results can be printed after it."""
        with closing(Board()) as board:

            def show(event: Event) -> None:
                self._is_command_in_front |= isinstance(event, CommandStarted)
                board.show(event)

            yield Controls(progress=show, cancel=self._cancel)

    def carry_out(self, command: Callable[[], object], *, needs_output: bool = False) -> int:
        """Returns the exit code. `needs_output` says that the command leaves its result on standard output alone."""
        with tolerant_streams() as stdout, self._handling_signals():
            code = _exit_code_of(command)
            sys.stdout.flush()
            if stdout.loss:
                say(f"standard output could not be written: {stdout.loss.strerror}. Send it somewhere else.")
            return ExitCode.NO_VERDICT if stdout.loss and needs_output and not code else code

    @contextmanager
    def _handling_signals(self) -> Iterator[None]:
        """Ctrl-C, SIGTERM and a closed terminal cancel the call, which then cleans up."""
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
            numbers.append(signal.SIGHUP)
        previous = {number: signal.signal(number, self._on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, _frame: object) -> None:
        """The command of `shell` gets Ctrl-C from the terminal itself, and decides what that means."""
        if not (number == signal.SIGINT and self._is_command_in_front):
            self._cancel.set()


def _exit_code_of(command: Callable[[], object]) -> int:
    """The one place that turns errors into messages and exit codes."""
    try:
        command()
    except SystemExit as end:
        return int(end.code or 0)
    except MlmatrixError as error:
        say(str(error))
        return error.exit_code
    except OSError as error:
        say(disk.describe(error))
        return ExitCode.NO_VERDICT
    except Exception:  # Python would exit 1, which says that a test failed
        say(f"{traceback.format_exc()}This is a bug in mlmatrix. Please report it with the lines above.")
        return ExitCode.NO_VERDICT
    return ExitCode.PASSED


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)
