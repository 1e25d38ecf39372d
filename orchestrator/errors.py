"""Every error that mlmatrix reports without a traceback, and the exit codes."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any

from orchestrator.runner.reasons import Reason


class ExitCode(IntEnum):
    PASSED = 0
    FAILED = 1
    USAGE = 2
    NO_VERDICT = 3
    INTERRUPTED = 130


class MlmatrixError(Exception):
    """A message for the user: what happened, the likely cause and what to try."""

    exit_code = ExitCode.NO_VERDICT

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles without calling `__init__` again, since that of a subclass takes other arguments than `args`."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class UsageError(MlmatrixError):
    exit_code = ExitCode.USAGE


class SpecError(UsageError):
    """Everything that is wrong with a spec, one problem to a line."""

    def __init__(self, problems: Iterable[str]) -> None:
        super().__init__("\n".join(dict.fromkeys(problems)))


class Interrupted(MlmatrixError):
    exit_code = ExitCode.INTERRUPTED


class NothingToRun(MlmatrixError):
    """Failures were to be run again, and there are none. No run was started."""

    def __init__(self, text: str, *, any_passed: bool) -> None:
        super().__init__(text)
        self.any_passed = any_passed
        self.exit_code = ExitCode.PASSED if any_passed else ExitCode.FAILED


class NoCulprit(MlmatrixError):
    """A bisection found no one package that makes the difference."""

    exit_code = ExitCode.FAILED


class CellError(MlmatrixError):
    """Ends one cell and leaves the others running. `reason` is one of the reasons in results.json."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
