"""Reads the user's limit for the cache, and applies it when a command ends."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from orchestrator.errors import Interrupted, UsageError
from orchestrator.pipeline.events import Progress
from orchestrator.spec.units import parse_size
from orchestrator.support import disk
from orchestrator.support.cache import Cache
from orchestrator.support.cache_claims import Claims, claiming
from orchestrator.support.cache_limit import count_additions, keep_within
from orchestrator.support.cache_sizes import size_text

VARIABLE = "MLMATRIX_CACHE_LIMIT"
_DEFAULT = "20G"


def cache_limit() -> int | None:
    """Returns the limit in bytes, or None where it is off."""
    text = os.environ.get(VARIABLE, "").strip() or _DEFAULT
    try:
        return None if text.lower() == "off" else parse_size(text)
    except ValueError as error:
        raise UsageError(f'{VARIABLE}: {error} For no limit, write "off".') from None


@contextmanager
def limited_cache(cache: Cache, progress: Progress) -> Iterator[None]:
    """Protects the entries that the block uses from other commands. After it, brings the cache within its limit."""
    limit = cache_limit()
    with claiming(cache.root) as claims:
        try:
            yield
        finally:
            if claims:
                with suppress(OSError, Interrupted):  # these must not hide how the command itself ended
                    count_additions(cache, claims)
        if claims and claims.inodes and limit:
            _apply(cache, claims, limit, progress)


def _apply(cache: Cache, claims: Claims, limit: int, progress: Progress) -> None:
    """The command's work is done, so nothing here changes its result."""
    try:
        needed = keep_within(cache, claims, limit)
    except Interrupted:
        return
    except OSError as error:
        progress.warn(f"the cache could not be kept within its limit: {disk.describe(error)}")
        return
    if needed:
        progress.warn(
            f"this command alone needs {size_text(needed)} of cache, which is over the limit of {size_text(limit)}. "
            f"Its entries are kept, and others are dropped. Raise {VARIABLE} to keep more."
        )
