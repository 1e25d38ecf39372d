"""Makes every report from a run's folder."""

from orchestrator.errors import ExitCode
from orchestrator.report.markdown import summary_markdown
from orchestrator.report.terminal import print_summary
from orchestrator.report.wording import problems_of
from orchestrator.results.folder import RunFolder
from orchestrator.results.merge import write_junit
from orchestrator.results.model import EXIT_CODES
from orchestrator.support.files import atomic_file, write_json, write_text


def write_reports(folder: RunFolder) -> ExitCode:
    run = folder.run_result()
    problems = problems_of(run, folder.cases)
    with atomic_file(folder.path / "junit.xml") as stream:
        write_junit(run, folder.cases, stream)
    write_text(folder.path / "summary.md", summary_markdown(run, problems))
    write_json(folder.path / "results.json", run.as_json())
    print_summary(run, problems, folder.path)
    return EXIT_CODES[run.verdict]
