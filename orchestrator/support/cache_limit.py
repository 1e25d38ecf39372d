"""Keeps the cache within its limit, by dropping the entries that were used longest ago.

Measuring a large cache takes seconds. So each command only adds what it has made to a running total, which errs on the
high side, and the cache is measured when that total passes the limit.
"""

import fcntl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from orchestrator.support.cache import Cache
from orchestrator.support.cache_claims import Claims, claims_in, gate_shut, inode_of, lists_of_claims
from orchestrator.support.cache_sizes import Measured, Total, measure, sizes_under
from orchestrator.support.files import remove
from orchestrator.support.flocks import is_locked, try_lock

_KEPT_SHARE = 0.9  # of the limit, so that the next few runs have room
_SLACK_SHARE = 0.05  # of the limit: what must be added before a cache that stays near or over it is measured again


@dataclass(frozen=True)
class _Usage:
    """The running total, and how the last measuring ended."""

    bytes: int = 0
    measured_bytes: int = 0
    limit: int = 0  # 0 where the cache has yet to be measured
    kept_for: list[str] = field(default_factory=list)  # the other commands whose claims kept it over the limit
    is_too_small: bool = False  # one command alone needed more than the limit, and has said so


def count_additions(cache: Cache, claims: Claims) -> None:
    """Adds what a command has made to the running total."""
    made = [
        path
        for claim, inodes in list(claims.inodes.items())
        if not claim.startswith(("locks/", "scratch/"))
        for path, before in zip((f"{cache.root}/{claim}", f"{cache.root}/{claim}.json"), inodes, strict=True)
        if inode_of(path) != before
    ]
    if added := sum(sizes_under(made).values()):
        with gate_shut(cache.root):
            usage = _read_usage(cache)
            _write_usage(cache, replace(usage, bytes=usage.bytes + added))


def keep_within(cache: Cache, claims: Claims, limit: int) -> int | None:
    """Drops entries if the cache has outgrown the limit.

    Where this command alone needs more, and no earlier one has said so, it returns the bytes that it needs.
    """
    with cache.lock_file("trimming") as turn:
        if not try_lock(turn, fcntl.LOCK_EX):  # another command is seeing to it
            return None
        with gate_shut(cache.root):
            before = _read_usage(cache)
            running, killed = lists_of_claims(cache.root)
        if not killed and not _is_due(before, limit, running):  # a killed command has not counted what it made
            return None
        with cache.in_use():
            entries = measure(cache)
            size, kept_for = _drop_oldest(cache, claims, entries, limit)
        needed = Total(entry for entry in entries if entry.claim in claims.inodes).bytes
        was_said = before.is_too_small and before.limit == limit
        with gate_shut(cache.root):
            meanwhile = max(0, _read_usage(cache).bytes - before.bytes)
            is_too_small = needed > limit or (was_said and size > limit)
            _write_usage(cache, _Usage(size + meanwhile, size, limit, kept_for, is_too_small))
        for listing in killed:
            remove(listing)
        return needed if needed > limit and not was_said else None


def _is_due(usage: _Usage, limit: int, running: Sequence[Path]) -> bool:
    if not usage.limit:
        return True
    if usage.bytes <= limit:
        return False
    has_grown = usage.bytes > usage.measured_bytes + _SLACK_SHARE * limit
    is_released = not {listing.name for listing in running}.issuperset(usage.kept_for)
    return has_grown or is_released or usage.limit != limit


def _drop_oldest(cache: Cache, own: Claims, entries: Sequence[Measured], limit: int) -> tuple[int, list[str]]:
    """Returns the bytes that are left, and the other commands whose claims keep those over the limit."""
    with cache.scratch() as trash, gate_shut(cache.root):  # the gate opens before the slow work of deleting
        claims = {listing.name: claims_in(listing) for listing in lists_of_claims(cache.root)[0]}
        claimed = set().union(*claims.values())
        # A running command's scratch folders go when it ends, so nothing has to make room for them.
        entries = [entry for entry in entries if entry.kind != "scratch" or entry.claim not in claimed]
        total = Total(entries)
        if total.bytes > limit:
            unused = [entry for entry in entries if entry.claim not in claimed and not _is_borrowed(cache, entry)]
            _move_oldest(cache, unused, total, limit, trash)
    return total.bytes, sorted(claims.keys() - {own.name}) if total.bytes > limit else []


def _move_oldest(cache: Cache, unused: Sequence[Measured], total: Total, limit: int, trash: Path) -> None:
    def move(entries: Sequence[Measured], goal: float) -> None:
        for entry in entries:
            if total.bytes > goal and _moved(cache, entry, trash):
                total.take_away(entry)

    in_order = sorted(unused, key=lambda entry: (entry.kind != "scratch", entry.used))
    move([entry for entry in in_order if entry.kind != "records"], _KEPT_SHARE * limit)
    records = [entry for entry in in_order if entry.kind == "records"]
    if total.bytes - Total(records).bytes <= limit:  # they are costly to make again, so they go only if that is enough
        move(records, limit)


def _is_borrowed(cache: Cache, entry: Measured) -> bool:
    """Whether a process that has outlived its command still works in this folder."""
    return entry.name.startswith("mlmatrix-") and is_locked(cache.root / "locks" / entry.name)


def _moved(cache: Cache, entry: Measured, trash: Path) -> bool:
    """The record goes first, since a record without its entry would be reported as damage."""
    try:
        for name in (f"{entry.name}.json", entry.name):
            with suppress(FileNotFoundError):
                (cache.root / entry.kind / name).rename(trash / f"{entry.kind}-{name}")
    except PermissionError:
        return False
    return True


def _read_usage(cache: Cache) -> _Usage:
    return _Usage(**(cache.read_record(cache.usage) or {}))


def _write_usage(cache: Cache, usage: _Usage) -> None:
    cache.write_record(cache.usage, asdict(usage))
