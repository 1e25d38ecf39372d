"""Makes every report from a run's folder."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.report.case_table import CaseTable
from orchestrator.report.causes import Cause, causes_of
from orchestrator.report.explanation import explanation
from orchestrator.report.html import report_html
from orchestrator.report.markdown import summary_markdown
from orchestrator.report.wording import notes_of
from orchestrator.results.coverage import combine_coverage
from orchestrator.results.document import results_document
from orchestrator.results.folder import RunFolder
from orchestrator.results.merge import split_junit, write_junit
from orchestrator.results.model import RunResult
from orchestrator.results.suites import settle_suites
from orchestrator.runner.evidence.cases import Case
from orchestrator.support.files import atomic_file, remove, write_json, write_text
from orchestrator.support.text import printable

SPLIT_JUNIT = "junit-split"


@dataclass(frozen=True)
class Reports:
    """What the reports say, for showing it elsewhere."""

    run: RunResult
    causes: list[Cause]
    notes: list[str]
    folder: Path
    explanation: list[str]  # with --explain


def write_reports(folder: RunFolder) -> Reports:
    settle_suites(folder)
    run, case_table = folder.run_result(), CaseTable()
    numbers = {cell: number for number, cell in enumerate(run.plan.cells)}

    def cases_of(cell: str, suite: str) -> list[Case]:
        """Reads a task's tests for junit.xml and adds them to the table, so that each file is read only once."""
        cases = folder.cases(cell, suite)
        case_table.add(numbers[cell], suite, cases)
        return cases

    remove(folder.path / SPLIT_JUNIT)  # which may have older results
    with atomic_file(folder.path / "junit.xml") as stream:
        write_junit(run, cases_of, stream)
    causes = causes_of(run, case_table, folder.path)
    notes = [*notes_of(run, case_table), *(printable(f"warning: {text}") for text in combine_coverage(folder))]
    write_text(folder.path / "summary.md", summary_markdown(run, causes, notes))
    write_text(folder.path / "report.html", report_html(run, case_table, causes, notes, folder.path))
    write_json(folder.path / "results.json", results_document(run))
    lines = list(explanation(run, folder)) if run.plan.options.get("explain") else []
    return Reports(run, causes, notes, folder.path, lines)


def write_split_junit(folder: RunFolder, max_bytes: int) -> None:
    """Writes the tests of junit.xml once more, in files that are each smaller than `max_bytes`."""
    for number, document in enumerate(split_junit(folder.run_result(), folder.cases, max_bytes), 1):
        with atomic_file(folder.path / SPLIT_JUNIT / f"{number:03}.xml") as stream:
            stream.write(document)
