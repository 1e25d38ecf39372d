"""Shows an operation's events on standard error: as a live board on a terminal, and as plain lines anywhere else."""

import sys
import threading
import time
from functools import cached_property
from typing import TYPE_CHECKING

from orchestrator.api import Activity, CommandStarted, Event, Finding, Finished, Message, Output, Reported, Warned
from orchestrator.support.text import printable

if TYPE_CHECKING:  # rich is imported only once there is something to show, since `list` must start quickly
    from rich.console import Console
    from rich.live import Live
    from rich.table import Table

_BRIEF_ACTIVITIES = (
    "searching",
    "confirming",
    "resolving",
    "submitted",
    "fetching results",
)  # not worth a line in a log
_COLOURS = ("cyan", "magenta", "blue", "bright_cyan", "bright_magenta", "bright_blue")  # none that means a status


class Board:
    def __init__(self) -> None:
        self._live: Live | None = None
        self._guard = threading.Lock()  # the live board is drawn by a thread of its own
        self._active: dict[str, tuple[str, float]] = {}  # by name: the activity, and since when there has been one
        self._finished = 0
        self._colours: dict[str, str] = {}  # of each task's name before its output

    def show(self, event: Event) -> None:
        match event:
            case Message(text):
                self.say(text)
            case Warned(text):
                self.say(f"warning: {text}", "yellow")
            case Activity(name, text):
                self._show_activity(name, text)
            case Output(name, text):
                self._show_output(name, text)
            case Finished():
                self._show_result(event)
            case Reported(result):
                self.close()
                self._finished = 0  # --watch starts another run
                result.print_summary()
            case Finding(level, subject, text):
                print(printable(f"{level:8}{subject:10}{text}"))
            case CommandStarted():
                self.close()

    def close(self) -> None:
        """Takes the live board off the screen."""
        if self._live:
            self._live.stop()
            self._live = None

    def say(self, text: str, style: str = "") -> None:
        from rich.text import Text

        self._console.print(Text(printable(text), style))

    @cached_property
    def _console(self) -> "Console":
        from rich.console import Console

        return Console(stderr=True, soft_wrap=True, highlight=False)

    def _show_activity(self, name: str, activity: str) -> None:
        with self._guard:
            previous, since = self._active.pop(name, ("", time.monotonic()))
            if activity:
                self._active[name] = (activity, since)
        if sys.stderr.isatty() and not self._console.is_dumb_terminal:
            self._start_live_board()
        elif activity not in ("", previous, *_BRIEF_ACTIVITIES):
            self.say(f"{name}: {activity}")

    def _show_output(self, name: str, text: str) -> None:
        """Starts each line with its task's name, since several tasks print at once."""
        from rich.segment import Segment, Segments
        from rich.style import Style

        colour = self._colours.setdefault(name, _COLOURS[len(self._colours) % len(_COLOURS)])
        prefix = Segment(f"{name} | ", Style(color=colour))
        lines = text.removesuffix("\n").split("\n")
        self._console.print(Segments(part for line in lines for part in (prefix, Segment(f"{line}\n"))))

    def _show_result(self, event: Finished) -> None:
        from orchestrator.report.wording import STYLES
        from orchestrator.results.model import Outcome

        with self._guard:
            self._active.pop(event.name, None)
            self._finished += 1
        is_told_by_counts = event.summary and event.reason in (None, "tests")
        headline = "" if is_told_by_counts else event.detail.partition("\n")[0]
        words = [event.name, str(Outcome(event.reason)), "; ".join(filter(None, [headline, event.summary]))]
        self.say(": ".join(filter(None, words)), STYLES[event.status])

    def _start_live_board(self) -> None:
        from rich.live import Live

        if self._live is None:
            self._live = Live(
                console=self._console,
                get_renderable=self._table,
                refresh_per_second=4,
                transient=True,
                redirect_stdout=False,
            )
            self._live.start()

    def _table(self) -> "Table":
        from rich.table import Table
        from rich.text import Text

        with self._guard:
            oldest_first = sorted((since, name, activity) for name, (activity, since) in self._active.items())
        shown = oldest_first[: max(1, min(20, self._console.height - 3))]
        room = max(10, self._console.width - max((len(name) for _, name, _ in shown), default=0) - 10)
        table = Table.grid(padding=(0, 2))
        for is_time in (False, True, False):
            table.add_column(no_wrap=True, overflow="ellipsis", justify="right" if is_time else "left")
        for since, name, activity in shown:
            minutes, seconds = divmod(int(time.monotonic() - since), 60)
            first_line = printable(activity).partition("\n")[0]
            table.add_row(Text(name), Text(f"{minutes}:{seconds:02}", "dim"), Text(first_line[:room], "cyan"))
        cut = f" ({len(shown)} shown)" if len(shown) < len(oldest_first) else ""
        table.add_row(Text(f"{len(oldest_first)} under way{cut}, {self._finished} finished", "bold"))
        return table
