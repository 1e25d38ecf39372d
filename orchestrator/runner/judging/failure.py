"""Why a task has failed: a reason for programs, and a sentence for people."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ..reasons import Reason

_MOST_LISTED = 5


class Failure(NamedTuple):
    reason: Reason
    detail: str


def listed(problems: list[str]) -> str:
    """Joins the first few distinct problems into one line, and counts the rest."""
    unique = list(dict.fromkeys(problems))
    more = f"; and {len(unique) - _MOST_LISTED} more" if len(unique) > _MOST_LISTED else ""
    return "; ".join(unique[:_MOST_LISTED]) + more
