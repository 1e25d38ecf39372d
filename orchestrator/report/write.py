"""Makes every report from a run's folder."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.report.causes import Cause, causes_of
from orchestrator.report.census import Census
from orchestrator.report.html import report_html
from orchestrator.report.markdown import summary_markdown
from orchestrator.report.wording import notes_of
from orchestrator.results.coverage import combine_coverage
from orchestrator.results.folder import RunFolder
from orchestrator.results.join import join_shards
from orchestrator.results.merge import write_junit
from orchestrator.results.model import RunResult
from orchestrator.runner.evidence.cases import Case
from orchestrator.support.files import atomic_file, write_json, write_text
from orchestrator.support.text import printable


@dataclass(frozen=True)
class Reports:
    """What the reports say, for showing it elsewhere."""

    run: RunResult
    causes: list[Cause]
    notes: list[str]
    folder: Path


def write_reports(folder: RunFolder) -> Reports:
    join_shards(folder)
    run, census = folder.run_result(), Census()
    numbers = {cell: number for number, cell in enumerate(run.plan.cells)}

    def cases_of(cell: str, suite: str) -> list[Case]:
        """Each task's tests are read once, and one task's are in memory at a time."""
        census.add(numbers[cell], suite, cases := folder.cases(cell, suite))
        return cases

    with atomic_file(folder.path / "junit.xml") as stream:
        write_junit(run, cases_of, stream)
    causes = causes_of(run, census)
    notes = [*notes_of(run, census), *(printable(f"warning: {text}") for text in combine_coverage(folder))]
    write_text(folder.path / "summary.md", summary_markdown(run, causes, notes))
    write_text(folder.path / "report.html", report_html(run, census, causes, notes, folder.path))
    write_json(folder.path / "results.json", run.as_json())
    return Reports(run, causes, notes, folder.path)
