"""Standard output and error that never raise, so that a reader who leaves changes neither the work nor the verdict."""

import errno
import io
import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any


class Outlet(io.RawIOBase):
    """Writes to a descriptor. After the first error that leads to /dev/null, for nox and child processes too."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.loss: OSError | None = None  # why output was lost that somebody was still waiting for

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.descriptor

    def isatty(self) -> bool:
        return os.isatty(self.descriptor)

    def write(self, data: Any) -> int:
        try:
            return os.write(self.descriptor, data)
        except BlockingIOError:  # some CI agents hand out non-blocking pipes
            select.select([], [self.descriptor], [])
            return 0
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.ECONNRESET):
                self.loss = error
            _discard(self.descriptor)
            return len(data)


def _discard(descriptor: int) -> None:
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), descriptor)


def flush_or_discard() -> None:
    """Flushes both streams at the end of a process that is not ours.

    Python exits 120 where its own last flush fails.
    """
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            _discard(stream.fileno())


def _fill_closed_descriptors() -> None:
    """Opens /dev/null on each closed standard descriptor.

    Otherwise the next file to be opened would become standard output.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _text_stream(outlet: Outlet, replaced: Any) -> io.TextIOWrapper:
    if replaced:
        with suppress(OSError):
            replaced.flush()
    encoding = replaced.encoding if replaced else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(outlet), encoding, "backslashreplace", line_buffering=True)


@contextmanager
def tolerant_streams() -> Iterator[Outlet]:
    """Replaces sys.stdout and sys.stderr, and yields the outlet of the first."""
    _fill_closed_descriptors()
    outlet = Outlet(1)
    stdout, stderr = _text_stream(outlet, sys.stdout), _text_stream(Outlet(2), sys.stderr)
    with stdout, stderr, redirect_stdout(stdout), redirect_stderr(stderr):
        yield outlet
