"""Gathering JUnit files and writing every report, against a junitparser script that merges the same files."""

import gc
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import compare, measure, median_costs

TESTS = 2000
PEER = """import pathlib, sys, junitparser
merged = junitparser.JUnitXml()
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.xml")):
    for suite in junitparser.JUnitXml.fromfile(str(path)):
        merged.append(suite)  # += would count everything again for each file
merged.update_statistics()
merged.write(sys.argv[2])
"""


def junit(cell):
    failure = f'<failure message="AttributeError: gone">{"a line of the traceback" * 40}</failure>'
    cases = (
        f'<testcase classname="tests.test_module{n // 50}" name="test_case[{n}]" time="{(n + cell) % 997 / 1000}">'
        f"{failure if n % 500 == 0 and cell % 10 > 7 else '<skipped/>' if n % 100 == 1 else ''}</testcase>"
        for n in range(TESTS)
    )
    return f'<testsuites><testsuite name="cell{cell}">{"".join(cases)}</testsuite></testsuites>'


def gather(source, home):
    """What `run` does with each task's report, and at its end."""
    from orchestrator.report.terminal import print_summary
    from orchestrator.report.write import write_reports
    from orchestrator.resolve.lockfile import LockFile
    from orchestrator.results.folder import RunFolder
    from orchestrator.results.model import CellRecord, Outcome, RunPlan, TaskResult
    from orchestrator.runner.evidence.cases import count
    from orchestrator.runner.evidence.junit import read_report

    paths, folder = sorted(source.glob("*.xml")), RunFolder(Path(tempfile.mkdtemp(dir=home)))
    records = [CellRecord(path.stem, {"a": path.stem[:-1], "b": path.stem[-1]}, suites=["unit"]) for path in paths]
    folder.begin(RunPlan("run", "name", "local", "", "", {}, [each.id for each in records]), records, LockFile(), {})
    for path in paths:
        counts = count(cases := read_report(path))
        outcome = Outcome("tests" if counts["failed"] else None)
        folder.write_result(path.stem, "unit", TaskResult("unit", outcome, counts), cases)
    print_summary(write_reports(folder))


def run(folder):
    for cells, turns in ((100, 15), (1000, 5)):
        (source := folder / str(cells)).mkdir()
        for cell in range(cells):
            (source / f"{cell:04}.xml").write_text(junit(cell))
        ours, theirs = median_costs(
            turns,
            partial(measure, [sys.executable, "-m", __name__, source, folder]),
            partial(measure, [sys.executable, "-c", PEER, source, folder / "merged.xml"]),
        )
        compare(f"{cells} cells of {TESTS} tests, median of {turns}", ours.seconds, theirs.seconds, "junitparser")
        compare("their memory", ours.megabytes, theirs.megabytes, "junitparser", "MB")


if __name__ == "__main__":
    gc.set_threshold(100_000)  # as the command does
    gather(*map(Path, sys.argv[1:]))
