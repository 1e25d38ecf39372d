"""What the scheduler tells whoever is watching."""

from typing import Protocol

from orchestrator.results.model import Outcome


class Progress(Protocol):
    def doing(self, name: str, activity: str) -> None:
        """`name` is a cell's id, or ID/SUITE. An empty activity takes it off the board."""

    def done(self, name: str, outcome: Outcome, summary: str = "") -> None: ...

    def warn(self, text: str) -> None: ...
