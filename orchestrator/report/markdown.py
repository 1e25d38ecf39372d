"""summary.md."""

import re

from orchestrator.report.wording import Problem, grid_of, label, names, verdict_line
from orchestrator.results.model import RunResult
from orchestrator.support.text import printable

MAX_CHARACTERS = 60_000  # a comment on GitHub holds 65,536


def _text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#@&~$])", r"\\\1", " ".join(printable(text).split()))


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(map(_text, cells))} |"


def summary_markdown(run: RunResult, problems: list[Problem], notes: list[str]) -> str:
    grid = grid_of(run)
    blocks = [f"## {_text(run.plan.name)}\n", f"**{_text(verdict_line(run))}**\n"]
    for problem in problems[:20]:
        code = "".join(f"    {line}\n" for text in problem.lines for line in text.splitlines())
        blocks.append(f"**{_text(names(problem.cells))}**: {_text(problem.heading)}\n\n{code}")
    blocks += [_row(grid.headings), "|" + " --- |" * len(grid.headings)]
    blocks += [_row([*values, *(label(cell) if cell else "" for cell in cells)]) for values, cells in grid.rows]
    blocks += ["", *(f"- {_text(note)}" for note in notes)]
    text = "\n".join(blocks).rstrip() + "\n"
    return (
        text
        if len(text) <= MAX_CHARACTERS
        else text[:MAX_CHARACTERS].rpartition("\n")[0] + "\n\nThe rest is in results.json.\n"
    )
