"""One call of the API, such as a run: its request to stop, and where its warnings go.

Code at any depth finds its operation through a context variable, so several can run in one process. A thread belongs
to the operation that started it, provided that it comes from `start_thread` or a `ThreadPool`.
"""

import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, TypeVar

from orchestrator.errors import Interrupted

T = TypeVar("T")

POLL_SECONDS = 0.1


class Operation:
    def __init__(self, cancel: threading.Event | None = None, warn: Callable[[str], None] = lambda _: None) -> None:
        """`cancel` belongs to the caller, who may share it among operations. It is read and never set."""
        self._cancel, self._stop = cancel or threading.Event(), threading.Event()
        self.warn = warn
        self.many_files_lock = threading.RLock()

    @property
    def is_cancelled(self) -> bool:
        """Whether the caller asked it to stop, as opposed to fail-fast or an error."""
        return self._cancel.is_set()

    @property
    def is_stopping(self) -> bool:
        return self._stop.is_set() or self._cancel.is_set()

    def stop(self) -> None:
        self._stop.set()

    @contextmanager
    def as_current(self) -> Iterator["Operation"]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)


_current: contextvars.ContextVar[Operation] = contextvars.ContextVar("operation")


def current_operation() -> Operation:
    """Returns the operation of this thread. Code that runs outside any operation is never stopped."""
    return _current.get(None) or Operation()


def is_stopping() -> bool:
    operation = _current.get(None)
    return operation is not None and operation.is_stopping


def check_stop() -> None:
    if is_stopping():
        raise Interrupted("interrupted")


def despite_stop() -> AbstractContextManager[Operation]:
    """Lets a short last step wait for the cache's locks, where a stop would otherwise end it."""
    return Operation(warn=current_operation().warn).as_current()


def pause(seconds: float) -> None:
    """Sleeps, and raises Interrupted as soon as the operation is stopped."""
    wake_at = time.monotonic() + seconds
    while not is_stopping() and (left := wake_at - time.monotonic()) > 0:
        time.sleep(min(left, POLL_SECONDS))
    check_stop()


def many_files_lock() -> AbstractContextManager[object]:
    """Returns the lock that this operation's threads hold while they visit thousands of files.

    Threads that do so side by side pass the GIL on at every system call, which takes several times as long as taking
    turns. Each operation has its own, so that none has to wait for another before it can stop.
    """
    return current_operation().many_files_lock


def start_thread(work: Callable[[], object]) -> threading.Thread:
    """Starts a thread that belongs to this operation, and that does not keep the process from ending."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
    thread.start()
    return thread


class ThreadPool(ThreadPoolExecutor):
    """A pool whose work belongs to the operation that submits it."""

    def submit(self, work: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        return super().submit(contextvars.copy_context().run, lambda: work(*arguments, **keywords))


class BlockingCall(Generic[T]):
    """A call that may block for ever, made in a thread of its own so that the caller can give up on it."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._result: Future[T] = Future()
        start_thread(lambda: self._carry_out(work))

    def _carry_out(self, work: Callable[[], T]) -> None:
        try:
            self._result.set_result(work())
        except BaseException as error:
            self._result.set_exception(error)

    def ends_within(self, seconds: float) -> bool:
        """Waits for the call to end. Raises Interrupted if the operation is stopped first."""
        give_up = time.monotonic() + seconds
        while not wait([self._result], POLL_SECONDS).done and time.monotonic() < give_up:
            check_stop()
        return self._result.done()

    def settles_within(self, seconds: float) -> bool:
        """Waits for the call to end, even while the operation is being stopped."""
        return bool(wait([self._result], seconds).done)

    def result(self) -> T:
        return self._result.result()


def interruptible(work: Callable[[], T]) -> T:
    """Makes a call that can block on the network, and abandons it if the operation is stopped."""
    check_stop()
    call = BlockingCall(work)
    call.ends_within(float("inf"))
    return call.result()
