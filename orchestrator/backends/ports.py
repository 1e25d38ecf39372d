"""Free ports for tasks that share a machine's network. Ray's workers run this too, so it imports nothing of ours."""

import random
import socket
from contextlib import ExitStack, suppress

_RANGE = (20_000, 29_000)  # above Ray's workers, and below the ports that the kernel hands to outgoing connections


def are_free(first: int, count: int) -> bool:
    with suppress(OSError), ExitStack() as stack:
        for port in range(first, first + count):
            stack.enter_context(socket.socket()).bind(("", port))
        return True
    return False


_given: set[int] = set()


def free_ports(count: int) -> int:
    """Finds `count` free ports in a row, and returns the first.

    Tasks bind their ports later, so no port is given out again until half of the range has been used.
    """
    for _ in range(1000):
        first = random.SystemRandom().randrange(*_RANGE)
        if len(_given) > (_RANGE[1] - _RANGE[0]) // 2:
            _given.clear()
        if _given.isdisjoint(range(first, first + count)) and are_free(first, count):
            _given.update(range(first, first + count))
            return first
    raise OSError(0, f"no {count} ports in a row are free", "the network")
