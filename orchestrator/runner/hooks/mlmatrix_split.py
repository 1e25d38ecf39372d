"""Splits tests into shards. Every shard works the whole split out for itself, from the tests' ids alone."""

from __future__ import annotations

import bisect
import heapq
import zlib
from typing import Iterable, Mapping

MAX_LISTED = 4000  # durations travel in an environment variable, so the quicker tests share their mean
_MAX_SWAPS = 200
_TOLERATED = 1.1  # how much longer the longest shard may be for keeping files whole


def _key(nodeid: str) -> str:
    return format(zlib.crc32(nodeid.encode(errors="replace")), "x")


def pack(durations: Mapping[str, float]) -> str:
    """Packs the tests' durations into a short text, as milliseconds in hexadecimal.

    The time of any test that is not listed comes first, and then KEY:TIME for each that is.
    """
    times = sorted(((max(1, round(seconds * 1000)), _key(test)) for test, seconds in durations.items()), reverse=True)
    rest = times[MAX_LISTED:] or times
    if not rest:
        return ""
    mean = sum(time for time, _ in rest) // len(rest)
    return ",".join([f"{mean:x}", *(f"{key}:{time:x}" for time, key in times[:MAX_LISTED])])


def split(nodeids: Iterable[str], shards: int, packed: str, groups: Mapping[str, int] | None = None) -> list[set[str]]:
    """The tests of each shard. Those with the same number in `groups` are never parted.

    A file's tests share their fixtures, and often more than they declare. So files, and then classes, are cut only as
    far as the balance needs it, the longest first.
    """
    default, *pairs = (packed or "1").split(",")
    known = dict(pair.split(":") for pair in pairs)
    times = {test: int(known.get(_key(test), default), 16) for test in sorted(set(nodeids))}
    members: dict[object, list[str]] = {}
    for test in times:
        members.setdefault(groups[test] if groups else test, []).append(test)

    def deal(longest_whole: float) -> list[list[str]]:
        units = _units(list(members.values()), times, longest_whole)
        return _by_time(units, times, shards) if packed else _by_neighbours(units, len(times), shards)

    def longest(parts: list[list[str]]) -> int:
        return max(_time(part, times) for part in parts)

    finest, total = deal(0), sum(times.values())
    for share in (1, 1 / 2, 1 / 4, 1 / 10):  # of a shard's time
        parts = deal(_TOLERATED * share * total / shards)
        if longest(parts) <= _TOLERATED * longest(finest):
            return list(map(set, parts))
    return list(map(set, finest))


def _time(tests: Iterable[str], times: Mapping[str, int]) -> int:
    return sum(times[test] for test in tests)


def _units(groups: list[list[str]], times: Mapping[str, int], longest_whole: float) -> list[list[str]]:
    """Joins the groups of each file, or else of each class, that takes no longer than `longest_whole`."""
    places = []
    totals: dict[str, int] = {}
    for group in groups:
        path = group[0].partition("[")[0]
        places.append((path.partition("::")[0], path.rpartition("::")[0]))
        for place in set(places[-1]):
            totals[place] = totals.get(place, 0) + _time(group, times)
    units: dict[object, list[str]] = {}
    for number, (group, around) in enumerate(zip(groups, places)):
        whole = next((place for place in around if totals[place] <= longest_whole), number)
        units.setdefault(whole, []).extend(group)
    return list(units.values())


def _by_neighbours(units: list[list[str]], count: int, shards: int) -> list[list[str]]:
    """Gives each shard an equal stretch of neighbouring tests, for where no durations are known."""
    parts: list[list[str]] = [[] for _ in range(shards)]
    before = 0
    for unit in units:
        parts[(2 * before + len(unit) - 1) * shards // (2 * count)] += unit  # where its middle test falls
        before += len(unit)
    return parts


def _by_time(units: list[list[str]], times: Mapping[str, int], shards: int) -> list[list[str]]:
    """Gives each unit, the longest first, to the shard with the least work, and then evens the shards out."""
    by_name = {unit[0]: unit for unit in units}
    groups: list[list[tuple[int, str]]] = [[] for _ in range(shards)]
    loads = [(0, number) for number in range(shards)]
    for timed in sorted(((_time(unit, times), name) for name, unit in by_name.items()), reverse=True):
        load, number = loads[0]
        heapq.heapreplace(loads, (load + timed[0], number))
        groups[number].append(timed)
    for _ in range(_MAX_SWAPS):
        if not _shorten_longest(groups):
            break
    return [[test for _, name in group for test in by_name[name]] for group in groups]


def _shorten_longest(groups: list[list[tuple[int, str]]]) -> bool:
    """Makes the move or swap that shortens the longest shard most, and returns whether there was one.

    Dealing the longest first can miss the best split by a third.
    """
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
