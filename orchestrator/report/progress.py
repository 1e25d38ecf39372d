"""Progress on standard error: a live board on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from orchestrator.report.wording import STYLES
from orchestrator.results.model import Outcome
from orchestrator.support.text import printable

_QUIET = ("resolving", "submitted", "fetching results")  # too brief to be worth a line in a log


class Board:
    def __init__(self, *, quiet: bool = False) -> None:
        self.console = Console(stderr=True, soft_wrap=True, highlight=False, quiet=quiet)
        self.is_live = sys.stderr.isatty() and not self.console.is_dumb_terminal and not quiet
        self._guard = threading.Lock()
        self._active: dict[str, tuple[str, float]] = {}
        self._warned: set[str] = set()
        self._finished = 0

    @contextmanager
    def showing(self) -> Iterator["Board"]:
        if not self.is_live:
            yield self
            return
        with Live(
            console=self.console,
            get_renderable=self._table,
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
        ):
            yield self

    def say(self, text: str, style: str = "") -> None:
        self.console.print(Text(printable(text), style))

    def warn(self, text: str) -> None:
        with self._guard:
            is_new = text not in self._warned
            self._warned.add(text)
        if is_new:
            self.say(f"warning: {text}", "yellow")

    def doing(self, name: str, activity: str) -> None:
        with self._guard:
            previous, since = self._active.pop(name, ("", time.monotonic()))
            if activity:
                self._active[name] = (activity, since)
        if activity not in ("", previous, *_QUIET) and not self.is_live:
            self.say(f"{name}: {activity}")

    def done(self, name: str, outcome: Outcome, summary: str = "") -> None:
        with self._guard:
            self._active.pop(name, None)
            self._finished += 1
        words = [name, str(outcome), summary or outcome.detail.partition("\n")[0]]
        self.say(": ".join(filter(None, words)), STYLES[outcome.status])

    def _table(self) -> Table:
        with self._guard:
            active = sorted(self._active.items(), key=lambda item: (item[1][1], item[0]))
        shown = active[: max(1, min(20, self.console.height - 3))]
        table = Table.grid(padding=(0, 2))
        for is_time in (False, True, False):
            table.add_column(no_wrap=True, overflow="ellipsis", justify="right" if is_time else "left")
        for name, (activity, since) in shown:
            minutes, seconds = divmod(int(time.monotonic() - since), 60)
            room = max(10, self.console.width - max(len(each) for each, _ in shown) - 10)
            table.add_row(
                Text(name),
                Text(f"{minutes}:{seconds:02}", "dim"),
                Text(printable(activity).partition("\n")[0][:room], "cyan"),
            )
        table.add_row(Text(f"{len(active)} under way, {self._finished} finished", "bold"))
        return table
