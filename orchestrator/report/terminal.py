"""The closing summary on standard output: each cause with its first lines, the notes, the grid and the verdict."""

import sys
from collections.abc import Iterator
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.report.causes import Cause
from orchestrator.report.grid import Grid, grid_of
from orchestrator.report.inputs import InputTable, input_tables
from orchestrator.report.wording import STYLES, entries, left_over, names, verdict_line
from orchestrator.report.write import Reports
from orchestrator.support.text import printable

MAX_CAUSES = 20
MAX_NOTES = 25
MAX_INPUT_TABLES = 4


def _print_explanation(lines: list[str]) -> None:
    """There may be a line for each of thousands of tests, which rich would take seconds over."""
    if lines:
        print("", *lines, sep="\n")


def _lines_of(cause: Cause, folder: Path) -> Iterator[tuple[str, str]]:
    """Yields each line with its style."""
    yield cause.heading, f"bold {STYLES[cause.status]}"
    yield f"  in {names(cause.cells)}", "dim"
    yield from ((f"  {text}", "") for text in cause.lines)
    if cause.command:
        yield f"  rerun: {cause.command}", ""
    if cause.log:
        yield printable(f"  log: {folder / cause.log}"), "dim"


def print_summary(reports: Reports) -> None:
    run, causes, notes, folder = reports.run, reports.causes, reports.notes, reports.folder
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 1000)

    def line(text: str = "", style: str = "") -> None:
        console.print(Text(text, style), soft_wrap=True)

    _print_explanation(reports.explanation)
    for cause in causes[:MAX_CAUSES]:
        line()
        for text, style in _lines_of(cause, folder):
            line(text, style)
    if len(causes) > MAX_CAUSES:
        line(f"\n{left_over(len(causes) - MAX_CAUSES, 'cause')}")
    if notes:
        line()
    for note in notes[:MAX_NOTES]:
        line(note, "yellow" if note.startswith("warning: ") else "dim")
    if len(notes) > MAX_NOTES:
        line(left_over(len(notes) - MAX_NOTES, "note"), "dim")
    _print_input_tables(console, input_tables(run))
    if run.cells:
        line()
        console.print(_table(grid_of(run), causes))
    line()
    line(verdict_line(run), f"bold {STYLES.get(run.verdict, 'yellow')}")
    line(printable(f"Results: {folder}"))


def _print_input_tables(console: Console, tables: list[InputTable]) -> None:
    for table in tables[:MAX_INPUT_TABLES]:
        console.print(Text(printable(f"\n{table.title}:")), soft_wrap=True)
        console.print(_input_table(table))
    if len(tables) > MAX_INPUT_TABLES:
        console.print(Text(left_over(len(tables) - MAX_INPUT_TABLES, "such table"), "dim"))


def _input_table(inputs: InputTable) -> Table:
    table, (headings, rows) = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), inputs.as_text()
    for heading in headings:  # a line for each axis, or four columns would not fit
        table.add_column(Text(heading.replace("loaded in ", "loaded in\n").replace(", ", "\n")), overflow="fold")
    for name, *texts in rows:
        table.add_row(Text(name), *(Text(text, STYLES.get(text.partition(" ")[0], "")) for text in texts))
    return table


def _table(grid: Grid, causes: list[Cause]) -> Table:
    table, texts = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), entries(grid, causes)
    for heading in grid.headings:
        table.add_column(Text(heading), overflow="fold")
    for values, cells in grid.rows:
        shown = (Text(texts[cell.record.id], STYLES[cell.outcome.status]) if cell else "" for cell in cells)
        table.add_row(*map(Text, values), *shown)
    return table
