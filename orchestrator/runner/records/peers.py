"""What the hosts of one task tell each other."""

from __future__ import annotations

from typing import TypedDict

from ..reasons import Reason


class Progress(TypedDict):
    """How far a host's tests have come. From these, all hosts choose the same tests for the next round."""

    ran: list[str]
    again: list[str]  # failed, with retries left
    spent: list[str]  # failed, with none left
    crashed: list[str]
    unreached: list[str]
    scopes: list[str]  # the classes, modules or sessions whose teardown may have failed
    calls: int  # of pytest


class RoundEnded(Progress):
    failed: bool
    is_final: bool  # it has failed in a way that no retry can clear
    goes_on: bool  # it may run another round


class AttemptEnded(TypedDict):
    failed: bool  # False for a host that only had nothing to run
    reason: Reason | None
