"""Carries out one command as an operation of its own."""

import inspect
import threading
from collections.abc import Callable
from typing import TypeVar

from orchestrator.errors import MlmatrixError, UsageError
from orchestrator.pipeline.events import Listener, Progress
from orchestrator.support import disk
from orchestrator.support.operation import POLL_SECONDS, BlockingCall, Operation, check_stop

T = TypeVar("T")


def perform(work: Callable[[Progress], T], listener: Listener | None, cancel: threading.Event | None) -> T:
    """The work has a thread of its own, so that a KeyboardInterrupt in the caller's can never cut a clean-up short."""
    if listener is not None and (not callable(listener) or inspect.iscoroutinefunction(listener)):
        raise UsageError("progress takes a plain function, such as `print` or a queue's `put`.")
    if cancel is not None and not hasattr(cancel, "is_set"):
        raise UsageError("cancel takes a threading.Event.")
    progress = Progress(listener)
    with Operation(cancel, progress.warn).as_current() as operation:
        check_stop()
        call = BlockingCall(lambda: work(progress))
        try:
            _wait_for(call)
        except BaseException:
            operation.stop()
            _wait_for(call)
            raise
    if progress.listener_error:
        raise progress.listener_error
    try:
        return call.result()
    except OSError as error:
        raise MlmatrixError(disk.describe(error)) from error


def _wait_for(call: BlockingCall[T]) -> None:
    """Wakes up often, since Python runs a signal's handler only in the main thread, and only while that is awake."""
    while not call.settles_within(POLL_SECONDS):
        pass
