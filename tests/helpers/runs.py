"""Run folders of any size, made without running anything."""

from orchestrator.resolve.lockfile import LockFile
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, Outcome, RunPlan, TaskResult
from orchestrator.runner.evidence.cases import Case, count
from orchestrator.support.files import write_text


def case(test, outcome="passed", message=""):
    made = Case.from_nodeid(test)
    made.time = 0.01
    made.absorb(outcome, message, message and f"Traceback\n{message}")
    return made


def write_run(path, cells, cases_of, packages_of=lambda axes: {}):
    """`cells` has each cell's axes. Each has one suite, with the tests that `cases_of(axes)` gives."""
    folder = RunFolder(path)
    records = [CellRecord("-".join(map("".join, axes.items())), axes, suites=["unit"]) for axes in cells]
    plan = RunPlan("20260101-000000-abcdef", "mylib", "local", "2026-01-01", "", {}, [each.id for each in records])
    with folder.held():
        folder.begin(plan, records, LockFile(), {})
        for number, record in enumerate(records):
            cases = cases_of(record.axes)
            outcome = Outcome("tests", "tests failed") if any(each.is_bad for each in cases) else Outcome()
            observed = {"python": "3.12.1", "packages": packages_of(record.axes)}
            spans = {"unit": [["wait", 0, number], ["run", number, number + 9]]}
            result = TaskResult("unit", outcome, count(cases), observed, logs=["output.log"], spans=spans)
            write_text(
                folder.task(record.id, "unit") / "output.log", "\n".join(each.text for each in cases if each.text)
            )
            folder.write_result(record.id, "unit", result, cases)
    return folder
