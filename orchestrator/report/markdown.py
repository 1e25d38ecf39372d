"""summary.md, and the grid as a Markdown table."""

import re

from orchestrator.report.causes import Cause
from orchestrator.report.grid import grid_of
from orchestrator.report.inputs import input_tables
from orchestrator.report.wording import entries, left_over, names, verdict_line
from orchestrator.results.model import RunResult
from orchestrator.support.text import printable

MAX_BYTES = 60_000  # a comment on GitHub holds 65,536 characters, and a step's summary 1 MiB


def escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#@&~$])", r"\\\1", " ".join(printable(text).split()))


def table(headings: list[str], rows: list[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(map(escaped, row))} |" for row in (headings, *rows)]
    return [lines[0], "|" + " --- |" * len(headings), *lines[1:]]


def within(size: int, blocks: list[str], noun: str, place: str = "report.html") -> list[str]:
    """Returns as many blocks as fit into `size` bytes, so that no section crowds out those after it."""
    for number, block in enumerate(blocks):
        size -= len(block.encode(errors="replace")) + 1
        if size < 100:
            return [*blocks[:number], f"\n{left_over(len(blocks) - number, noun, place)}\n"]
    return blocks


def _cause(cause: Cause) -> str:
    texts = [*cause.lines, f"rerun: {cause.command}"] if cause.command else cause.lines
    code = "".join(f"    {line}\n" for text in texts for line in text.splitlines())
    return f"**{escaped(cause.heading)}**: {escaped(names(cause.cells))}\n\n{code}"


def summary_markdown(run: RunResult, causes: list[Cause], notes: list[str]) -> str:
    grid = grid_of(run)
    texts = entries(grid, causes)
    rows = [[*values, *(texts[cell.record.id] if cell else "" for cell in cells)] for values, cells in grid.rows]
    blocks = [f"## {escaped(run.plan.name)[:200]}\n", f"**{escaped(verdict_line(run))}**\n"]
    blocks += within(MAX_BYTES // 2 - 1000, list(map(_cause, causes)), "cause")
    loads = ["\n".join([f"{escaped(found.title)}:\n", *table(*found.as_text()), ""]) for found in input_tables(run)]
    blocks += [*within(MAX_BYTES // (6 if loads else 3), table(grid.headings, rows), "row"), ""]
    blocks += within(MAX_BYTES // 6, loads, "table")
    blocks += within(MAX_BYTES // 6, [f"- {escaped(note)}" for note in notes], "note")
    return "\n".join(blocks).rstrip() + "\n"
