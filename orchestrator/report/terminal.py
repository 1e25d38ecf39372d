"""The closing summary on standard output: each cause with its first lines, the grid and the verdict."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.report.grid import grid_of
from orchestrator.report.wording import STYLES, label, names, verdict_line
from orchestrator.report.write import Reports
from orchestrator.support.text import printable

MAX_CAUSES = 20


def _print_explanation(lines: list[str]) -> None:
    """There may be a line for each of thousands of tests, which rich would take seconds over."""
    if lines:
        print("", *lines, sep="\n")


def print_summary(reports: Reports) -> None:
    run, causes, notes, folder = reports.run, reports.causes, reports.notes, reports.folder
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 1000)

    def line(text: str = "", style: str = "") -> None:
        console.print(Text(text, style), soft_wrap=True)

    _print_explanation(reports.explanation)
    for cause in causes[:MAX_CAUSES]:
        line()
        line(cause.heading, f"bold {STYLES[cause.status]}")
        line(f"  in {names(cause.cells)}", "dim")
        for text in cause.lines:
            line(f"  {text}")
        if cause.command:
            line(f"  rerun: {cause.command}")
        if cause.log:
            line(printable(f"  log: {folder / cause.log}"), "dim")
    if len(causes) > MAX_CAUSES:
        line(f"\n{len(causes) - MAX_CAUSES} more causes are in report.html.")

    grid = grid_of(run)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in grid.headings:
        table.add_column(Text(heading), overflow="fold")
    for values, cells in grid.rows:
        table.add_row(
            *map(Text, values), *(Text(label(cell), STYLES[cell.outcome.status]) if cell else "" for cell in cells)
        )
    line()
    console.print(table)
    line()
    for note in notes[: 2 * MAX_CAUSES]:
        line(note, "dim")
    line(verdict_line(run), f"bold {STYLES.get(run.verdict, 'yellow')}")
    line(printable(f"Results: {folder}"))
