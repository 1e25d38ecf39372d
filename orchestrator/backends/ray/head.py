"""Notices that the cluster's head has gone. Ray itself would block each call, and in the end kill this process."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from orchestrator.errors import Interrupted, MlmatrixError, UsageError
from orchestrator.support.operation import BlockingCall

T = TypeVar("T")

TIMEOUT_VARIABLE = "RAY_gcs_rpc_server_reconnect_timeout_s"
_PING_SECONDS = 2


def head_timeout() -> int:
    """The seconds for which the head may be away, from the variable that sets this for Ray."""
    given = os.environ.get(TIMEOUT_VARIABLE, "60")
    if not given.isdecimal():
        raise UsageError(f'{TIMEOUT_VARIABLE} is "{given}". Set it to a number of seconds.')
    return int(given)


class Head:
    """Pings the head from a thread, and makes the calls that block while it is away."""

    def __init__(self, address: str, timeout: int, ping: Callable[[], object]) -> None:
        """`ping` is any call that only the head can answer."""
        self._address, self._timeout = address, timeout
        self._answered_at = time.monotonic()
        self._closed = threading.Event()
        self._calls: set[BlockingCall[Any]] = set()
        self._pinger = threading.Thread(target=self._keep_pinging, args=[ping], daemon=True)
        self._pinger.start()

    def _keep_pinging(self, ping: Callable[[], object]) -> None:
        while not self._closed.wait(_PING_SECONDS):
            with suppress(Exception):  # an error counts as no answer
                ping()
                self._answered_at = time.monotonic()

    @property
    def is_lost(self) -> bool:
        return time.monotonic() > self._answered_at + _PING_SECONDS + self._timeout

    def check(self) -> None:
        """Raises an error if the head is lost. It ends the run and no task, so that the run can be resumed."""
        if self._closed.is_set():
            raise Interrupted("the connection to Ray is closed.")
        if self.is_lost:
            raise MlmatrixError(
                f"the Ray cluster's head at {self._address} has not answered for {self._timeout}s. "
                "Once it is back, carry on with `mlmatrix run --resume`."
            )

    def call(self, work: Callable[[], T]) -> T:
        """Does work that blocks while the head is away, and abandons it if the head is lost."""
        self.check()
        call = BlockingCall(work)
        self._calls.add(call)
        while not call.settles_within(1):
            self.check()
        self._calls.remove(call)
        return call.result()

    def close(self) -> None:
        """Returns once no thread is inside Ray. Used after its shutdown, Ray would start a cluster of its own."""
        self._closed.set()
        self._pinger.join()
        for call in list(self._calls):
            while not call.settles_within(1):
                pass
