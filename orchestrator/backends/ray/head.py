"""Notices that the cluster's head has gone. Ray would block each call, and then end this process with exit 1."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from orchestrator.errors import MlmatrixError, UsageError
from orchestrator.support.operation import BlockingCall

T = TypeVar("T")

_RAYS_PATIENCE = "RAY_gcs_rpc_server_reconnect_timeout_s"
_SECONDS_TO_END = 600
_ASK_SECONDS = 2


def take_over_patience() -> int:
    """How long the head may be away. Ray, which reads this as it is imported, is told to wait for longer."""
    given = os.environ.get(_RAYS_PATIENCE, "60")
    if not given.isdecimal():
        raise UsageError(f'{_RAYS_PATIENCE} is "{given}". Set it to a number of seconds.')
    os.environ[_RAYS_PATIENCE] = str(int(given) + _SECONDS_TO_END)
    return int(given)


class Head:
    def __init__(self, address: str, patience: int, ask: Callable[[], object]) -> None:
        """`ask` is any question that only the head can answer."""
        self.address, self.patience = address, patience
        self._answered_at = time.monotonic()
        self._is_closed = threading.Event()
        self._asker = threading.Thread(target=self._keep_asking, args=[ask], daemon=True)
        self._asker.start()
        atexit.register(self._close)  # before Ray shuts down under the question

    def _close(self) -> None:
        self._is_closed.set()
        self._asker.join(_ASK_SECONDS)

    def _keep_asking(self, ask: Callable[[], object]) -> None:
        while not self._is_closed.wait(_ASK_SECONDS):
            with suppress(Exception):  # which counts as no answer
                ask()
                self._answered_at = time.monotonic()

    def check(self) -> None:
        """Raises an error that ends the run and no task, so that it can be resumed."""
        if time.monotonic() > self._answered_at + _ASK_SECONDS + self.patience:
            raise MlmatrixError(
                f"the Ray cluster's head at {self.address} has not answered for {self.patience}s. "
                "Once it is back, carry on with `mlmatrix run --resume`."
            )

    def call(self, work: Callable[[], T]) -> T:
        """Does work that blocks while the head is away."""
        self.check()
        call = BlockingCall(work)
        while not call.settles_within(1):
            self.check()
        return call.result()
