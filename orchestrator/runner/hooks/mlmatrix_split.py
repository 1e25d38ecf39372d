"""Splits tests into shards. Every shard works the whole split out for itself, from the tests' ids alone."""

from __future__ import annotations

import bisect
import heapq
import zlib
from typing import Iterable, Mapping

MAX_LISTED = 4000  # durations travel in an environment variable, so the quicker tests share their mean
_MAX_SWAPS = 200


def _key(nodeid: str) -> str:
    return format(zlib.crc32(nodeid.encode(errors="replace")), "x")


def pack(durations: Mapping[str, float]) -> str:
    """Milliseconds in hexadecimal: those of a test that is not listed, then KEY:TIME for each that is."""
    times = sorted(((max(1, round(seconds * 1000)), _key(test)) for test, seconds in durations.items()), reverse=True)
    rest = times[MAX_LISTED:] or times
    if not rest:
        return ""
    mean = sum(time for time, _ in rest) // len(rest)
    return ",".join([f"{mean:x}", *(f"{key}:{time:x}" for time, key in times[:MAX_LISTED])])


def split(nodeids: Iterable[str], shards: int, packed: str) -> list[set[str]]:
    """Without durations, each shard gets a run of neighbours, which share their fixtures."""
    tests = sorted(set(nodeids))
    if not packed:
        bounds = [-(-len(tests) * number // shards) for number in range(shards + 1)]
        return [set(tests[start:end]) for start, end in zip(bounds, bounds[1:])]
    default, *pairs = packed.split(",")
    known = dict(pair.split(":") for pair in pairs)
    groups: list[list[tuple[int, str]]] = [[] for _ in range(shards)]
    loads = [(0, number) for number in range(shards)]
    for timed in sorted(((int(known.get(_key(test), default), 16), test) for test in tests), reverse=True):
        load, number = loads[0]
        heapq.heapreplace(loads, (load + timed[0], number))
        groups[number].append(timed)
    for _ in range(_MAX_SWAPS):
        if not _shorten_longest(groups):
            break
    return [{test for _, test in group} for group in groups]


def _shorten_longest(groups: list[list[tuple[int, str]]]) -> bool:
    """Longest first can miss the best by a third. This makes the one move or swap that helps most."""
    loads = [sum(time for time, _ in group) for group in groups]
    longest = groups[loads.index(max(loads))]
    best_gain, best = max(loads) // 100, None
    for group, load in zip(groups, loads):
        gap = max(loads) - load
        if gap <= 2 * best_gain:
            continue
        offers = sorted([(0, ""), *group])
        for mine in longest:
            place = bisect.bisect(offers, (mine[0] - gap // 2, ""))
            for theirs in offers[max(0, place - 1) : place + 1]:
                gain = min(mine[0] - theirs[0], gap - (mine[0] - theirs[0]))
                if gain > best_gain:
                    best_gain, best = gain, (group, mine, theirs)
    if best:
        group, mine, theirs = best
        longest.remove(mine)
        group.append(mine)
        if theirs[1]:
            group.remove(theirs)
            longest.append(theirs)
    return best is not None
