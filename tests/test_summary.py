"""The words of the closing summary, of summary.md and of the progress lines."""

from dataclasses import replace

import pytest

from helpers.project import PYTHON
from helpers.runs import case, write_run
from orchestrator.report.terminal import print_summary
from orchestrator.report.wording import label, left_over, verdict_line
from orchestrator.report.write import write_reports
from orchestrator.results.model import CellRecord, CellResult, Outcome, RunPlan, RunResult, TaskResult
from orchestrator.runner.evidence.cases import count
from orchestrator.runner.judging.tally import Tally, all_skipped


@pytest.fixture(scope="module")
def ran(new_project):
    project = new_project()
    project.write(
        "test_it.py",
        """
        import os, pytest
        MODE = os.environ["MODE"]
        @pytest.mark.parametrize("n", range(3))
        def test_cold(n): assert MODE != "flaky" or os.path.exists(f"{n}.warm") or not open(f"{n}.warm", "w"), "cold"
        def test_boom(): MODE == "crash" and os.abort()
        """,
    )
    for name in "ab":
        project.write(f"test_{name}.py", "import os\nif os.environ['MODE'] == 'import': import gone\n")
    project.spec(
        matrix={"python": PYTHON, "mode": ["flaky", "crash", "import"]},
        requirements="pytest",
        env={"MODE": "${{ matrix.mode }}"},
        suites={"unit": {"run": "pytest", "retries": 1}},
    )
    return project.run()


@pytest.mark.parametrize(
    "words",
    [
        "test_boom crashes where mode=crash (1 cell)",
        "2 modules fail at collection where mode=import (1 cell)",
        "failed (2 modules not collected)",
        "passed (4, 3 of them flaky)",
        "flaky: test_it.py::test_cold[0], test_it.py::test_cold[1] and 1 more passed only on a retry, after: Assert",
    ],
)
def test_the_terminal_and_the_markdown_say_the_same(ran, words):
    assert words in ran.stdout, ran
    assert words in (ran.out / "summary.md").read_text().replace("\\", "")


def test_progress_lines_count_no_test_twice_and_name_a_crash(ran):
    assert "flaky/unit: passed: 4 passed (3 of them flaky) in " in ran.stderr
    assert "failed (crash): killed by SIGABRT while running test_it.py::test_boom; 3 passed, 1 errored in" in ran.stderr
    assert ran.cells[f"py{PYTHON}-import"]["detail"].startswith("2 modules failed, first test_a.py")


def summary_of(path, cells, cases_of, outcomes=None):
    """`outcomes` replaces the outcome of some of the cells, which are numbered from 1."""
    folder = write_run(path, [{"n": str(n)} for n in range(1, cells + 1)], lambda axes: cases_of(int(axes["n"])))
    for n, outcome in (outcomes or {}).items():
        folder.write_result(f"n{n}", "unit", replace(folder.result(f"n{n}", "unit"), outcome=outcome), cases_of(n))
    return write_reports(folder)


@pytest.mark.parametrize(
    ("cells", "tests", "heading"),
    [
        (1, ["t.py::a", "t.py::b"], "2 tests fail in the one cell that ran them"),
        (2, ["t.py::a", "t.py::b"], "2 tests fail in both cells that ran them"),
        (2, ["t.py::a"], "a fails in both cells that ran it"),
        (3, ["t.py"], "t.py fails at collection in all 3 cells that ran the suite"),
        (1, ["tests/gpu"], "tests/gpu fails at collection in the one cell that ran the suite"),
    ],
)
def test_a_heading_is_a_sentence(tmp_path, cells, tests, heading):
    reports = summary_of(tmp_path, cells, lambda n: [case(test, "errored", "no") for test in tests])
    assert [cause.heading for cause in reports.causes] == [heading]


def test_modules_and_tests_with_one_error_are_counted_apart(tmp_path):
    cases = [case(test, "errored", "no") for test in ("a.py", "b.py", "t.py::a")]
    reports = summary_of(tmp_path, 1, lambda n: [*cases, case("t.py::b")])
    assert [cause.tests for cause in reports.causes] == [["a.py", "b.py"], ["t.py::a"]]
    assert "failed (1 of 2, 2 modules not collected)" in (tmp_path / "summary.md").read_text()
    assert Tally(cases).failure().detail.startswith("1 test and 2 modules failed")
    assert all_skipped(cases[:1]) == "the only module was skipped"


@pytest.mark.parametrize(
    ("reason", "detail", "words"),
    [
        ("oom", "killed at 4Gi while running t.py::a", "a runs out of memory"),
        ("timeout", "pytest-timeout ended pytest after 5s while running t.py::a", "a times out"),
        ("timeout", "stopped after 60s while running t.py::a", "a is running when suite unit times out"),
        ("mismatch", "six is 1, not 2", "suite unit failed (mismatch)"),
    ],
)
def test_the_test_that_was_running_heads_what_ended_it(tmp_path, reason, detail, words):
    ended = replace(case("t.py::a", "errored", "did not finish"), crashed=True)
    (cause,) = summary_of(tmp_path, 1, lambda n: [ended], {1: Outcome(reason, detail)}).causes
    assert cause.heading == f"{words} in the one cell that ran it"


def test_a_cell_in_which_the_test_crashed_has_run_it_and_one_that_skipped_it_has_not(tmp_path):
    crashed = replace(case("t.py::a", "errored", "did not finish"), crashed=True)
    cases = {1: case("t.py::a", "failed", "no"), 2: crashed, 3: case("t.py::a", "skipped")}
    reports = summary_of(tmp_path, 3, lambda n: [cases[n]], {2: Outcome("crash", "killed while running t.py::a")})
    headings = [cause.heading for cause in reports.causes]
    assert headings == ["a fails in 1 of the 2 cells that ran it", "a crashes where n>=2 (1 cell)"]


def flaky(test, message):
    made = case(test)
    made.note_failure("failed", message, "")
    return made


def test_a_cell_that_needed_a_retry_is_not_said_to_lack_the_failure(tmp_path):
    reports = summary_of(tmp_path, 2, lambda n: [flaky("t.py::a", "no") if n == 1 else case("t.py::a", "failed", "no")])
    assert reports.causes[0].lines[-1].startswith("From n1, where a retry got past this, to n2")


def test_notes_come_before_the_grid_and_those_without_room_are_counted(tmp_path, capsys):
    reports = summary_of(tmp_path, 3, lambda n: [flaky(f"t.py::{name}", name * 2 + "!") for name in "uvwxyz"])
    assert reports.notes[-2:] == [
        "flaky: t.py::y passed only on a retry, after: yy! (every cell)",
        "flaky: 1 more test is in report.html",
    ]
    print_summary(replace(reports, notes=[f"note {n}" for n in range(27)]))
    notes, grid, verdict = capsys.readouterr().out.strip().split("\n\n")
    assert notes.endswith(f"note 24\n{left_over(2, 'note')}")
    assert (grid.split()[:2], verdict.splitlines()[0]) == (["n", "result"], "PASSED: 3 cells: 3 passed")


def test_one_and_many_are_spelt_rightly():
    only = CellResult(CellRecord("a", {}), [TaskResult("unit", Outcome(), count([flaky("t.py::a", "no")]))])
    lost = CellResult(CellRecord("b", {}, outcome=Outcome("lost")), [])
    plan = RunPlan("run", "mylib", "local", "", "", {}, [])
    assert label(only) == "passed (1, flaky)"
    assert verdict_line(RunResult(plan, [only, lost, lost])) == "INCOMPLETE: 3 cells: 1 passed, 2 errors"
