"""The closing summary on standard output: each failure's first lines, the grid and the verdict."""

import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.report.wording import STYLES, Problem, grid_of, label, names, verdict_line
from orchestrator.results.model import RunResult
from orchestrator.support.text import printable

MAX_PROBLEMS = 20


def print_summary(run: RunResult, problems: list[Problem], notes: list[str], folder: Path) -> None:
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 1000)

    def line(text: str = "", style: str = "") -> None:
        console.print(Text(text, style), soft_wrap=True)

    for problem in problems[:MAX_PROBLEMS]:
        line()
        line(f"{names(problem.cells)}: {problem.heading}", f"bold {STYLES[problem.cells[0].outcome.status]}")
        for text in problem.lines:
            line(f"  {text}")
        if problem.log:
            line(printable(f"  log: {folder / problem.log}"), "dim")
    if len(problems) > MAX_PROBLEMS:
        line(f"\n{len(problems) - MAX_PROBLEMS} more problems are in results.json.")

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
    for note in notes[: 2 * MAX_PROBLEMS]:
        line(note, "dim")
    line(verdict_line(run), f"bold {STYLES.get(run.verdict, 'yellow')}")
    line(printable(f"Results: {folder}"))
