"""Locks on files, which the system releases when their holder ends."""

import fcntl
from pathlib import Path
from typing import IO

from orchestrator.support.operation import pause


def wait_for_lock(file: IO[str], mode: int) -> None:
    """Polls, since a blocking flock would not notice a stop."""
    while not try_lock(file, mode):
        pause(0.02)


def try_lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            return not try_lock(file, fcntl.LOCK_EX)
    except (FileNotFoundError, IsADirectoryError):
        return False
