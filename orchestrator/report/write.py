"""Makes every report from a run's folder."""

import sys

from orchestrator.errors import ExitCode
from orchestrator.report.markdown import summary_markdown
from orchestrator.report.terminal import print_summary
from orchestrator.report.wording import notes_of, problems_of
from orchestrator.results.coverage import combine_coverage
from orchestrator.results.folder import RunFolder
from orchestrator.results.join import join_shards
from orchestrator.results.merge import write_junit
from orchestrator.results.model import EXIT_CODES
from orchestrator.support.files import atomic_file, write_json, write_text
from orchestrator.support.text import printable


def write_reports(folder: RunFolder) -> ExitCode:
    join_shards(folder)
    run = folder.run_result()
    for warning in combine_coverage(folder):
        print(printable(f"warning: {warning}"), file=sys.stderr)
    problems, notes = problems_of(run, folder.cases), notes_of(run, folder.cases)
    with atomic_file(folder.path / "junit.xml") as stream:
        write_junit(run, folder.cases, stream)
    write_text(folder.path / "summary.md", summary_markdown(run, problems, notes))
    write_json(folder.path / "results.json", run.as_json())
    print_summary(run, problems, notes, folder.path)
    return EXIT_CODES[run.verdict]
