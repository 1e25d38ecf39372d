"""Work that several threads need and only one should do."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import cache, wraps
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Once:
    """Runs each key's work once. Later callers wait for it and get the same value, or the same exception."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._results: dict[Hashable, Future[Any]] = {}

    def __call__(self, key: Hashable, work: Callable[[], T]) -> T:
        mine: Future[T] = Future()
        with self._guard:
            result: Future[T] = self._results.setdefault(key, mine)
        if result is mine:
            try:
                mine.set_result(work())
            except BaseException as error:
                mine.set_exception(error)
        return result.result()


def constant(function: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Like `functools.cache`, under which every thread that asks at the same time would compute the value too."""
    guard, cached = threading.Lock(), cache(function)

    @wraps(function)
    def guarded(*arguments: *Arguments) -> T:
        with guard:
            return cached(*arguments)

    return guarded
