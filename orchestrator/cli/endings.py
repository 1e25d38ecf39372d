"""The one place that turns errors into messages and exit codes."""

import sys
import traceback
from collections.abc import Callable

from orchestrator.errors import ExitCode, MlmatrixError
from orchestrator.support import disk
from orchestrator.support.processes import stopping_on_signals
from orchestrator.support.streams import tolerant_streams
from orchestrator.support.text import printable


def carry_out(command: Callable[[], object], *, needs_output: bool = False) -> int:
    """Returns the exit code. `needs_output` says that the command leaves its result on standard output alone."""
    with tolerant_streams() as stdout, stopping_on_signals():
        code = _caught(command)
        sys.stdout.flush()
        if stdout.loss:
            _say(f"standard output could not be written: {stdout.loss.strerror}. Send it somewhere else.")
        return ExitCode.NO_VERDICT if stdout.loss and needs_output and not code else code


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
