"""Failures are grouped by cause, and each group gets the simplest condition that explains it."""

import itertools
from collections import Counter

import pytest

from helpers.planted import score
from helpers.runs import case, write_run

AXES = {"python": ["3.10", "3.12"], "numpy": ["1.9.0", "1.26.4", "2.1.3", "2.2.0"], "precision": ["fp32", "bf16"]}
CELLS = [dict(zip(AXES, row, strict=True)) for row in itertools.product(*AXES.values())]


def packages(axes):
    is_new = (axes["python"], axes["precision"]) in {("3.10", "fp32"), ("3.12", "bf16")}
    return {"numpy": axes["numpy"], "protobuf": "5.0" if is_new else "4.2"}


def report(project, fails, message=lambda axes: "AttributeError: gone"):
    def cases(axes):
        return [case("t.py::test_ok"), case("t.py::test_it", *(["failed", message(axes)] if fails(axes) else []))]

    write_run(project.out, CELLS, cases, packages)
    return project.cli("report", project.out)


@pytest.mark.parametrize(
    ("fails", "sentence"),
    [
        (lambda a: a["numpy"][0] == "2", "where numpy>=2.1.3, on every Python (8 of 8 cells)"),
        (lambda a: a["numpy"] == "1.9.0", "where numpy<=1.9.0, on every Python (4 of 4 cells)"),
        (lambda a: a["numpy"] == "2.1.3", "where numpy==2.1.3, on every Python (4 of 4 cells)"),
        (lambda a: a["python"] == "3.12" and a["precision"] == "fp32", "where python>=3.12 and precision=fp32 (4 of 4"),
        (lambda a: packages(a)["protobuf"] == "5.0", "where protobuf>=5.0, on every Python (8 of 8 cells)"),
        (lambda a: CELLS.index(a) in (0, 7, 10), "in 3 of 16 cells, and no axis or package explains it"),
        (lambda a: True, "in all 16 cells that ran it"),
    ],
)
def test_the_condition_leads_every_report(project, fails, sentence):
    ran = report(project, fails)
    assert ran.stdout.strip().startswith(f"test_it fails {sentence}"), ran
    for name in ("summary.md", "report.html"):
        assert sentence in (ran.out / name).read_text().replace("\\u003c", "<").replace("\\", "")


def test_the_packages_are_compared_with_the_nearest_cell_that_passes(project):
    ran = report(project, lambda axes: axes["numpy"] == "2.2.0")
    assert "to python3.10-numpy2.2.0-precisionfp32: numpy 2.1.3 -> 2.2.0\n" in ran.stdout


def test_two_causes_of_one_tests_failure_are_told_apart_by_their_messages(project):
    ran = report(
        project,
        lambda axes: axes["numpy"] == "2.2.0" or (axes["numpy"], axes["python"]) == ("1.9.0", "3.12"),
        lambda axes: "TypeError: new" if axes["numpy"] == "2.2.0" else "ImportError: old",
    )
    assert "where numpy>=2.2.0, on every Python (4 of 4" in ran.stdout
    assert "where python>=3.12 and numpy<=1.9.0 (2 of 2" in ran.stdout


def test_many_tests_with_one_message_are_one_cause_and_the_summary_stays_within_githubs_limit(project):
    cells = [{"n": str(number), "note": "é" * 40} for number in range(400)]

    def cases(axes):
        shared = [case(f"t.py::test_{n}", "failed", f"OSError: at 0x{n}f in /tmp/a{n}/b") for n in range(30)]
        return [*shared, case(f"t.py::test_own_{axes['n']}", "failed", "long " * 90)]

    write_run(project.out, cells, cases)
    assert project.cli("report", project.out).stdout.strip().startswith("30 tests fail in all 400 cells that ran them")
    summary = (project.out / "summary.md").read_text()
    assert (len(summary.encode()) < 65_536, "more causes" in summary, "| n |" in summary) == (True, True, True)


def test_planted_causes_are_named_and_none_is_wrong_and_sure():
    total = sum(score(60).values(), Counter())
    assert total["wrong and sure"] == 0
    assert total["named"] + total["among its alternatives"] >= 0.95 * total.total()


def test_a_cell_that_fails_in_another_way_is_not_said_to_pass(project):
    write_run(
        project.out,
        [{"n": "1"}, {"n": "2"}],
        lambda axes: [case(f"t.py::test_{n}", "failed" if n == axes["n"] else "passed") for n in "12"],
    )
    ran = project.cli("report", project.out)
    for text in (ran.stdout, *((ran.out / name).read_text() for name in ("summary.md", "report.html"))):
        assert ("which passes" in text, "From n2, which does not have this failure, to n1" in text) == (False, True)


def test_the_summary_names_the_tests_and_modules_that_every_cell_skipped(project):
    def cases(axes):
        is_first = axes["n"] == "1"
        return [
            case("t.py::once", *(["passed"] if is_first else ["skipped", "first only"])),
            case("t.py::nowhere", "skipped", "needs a GPU"),
            case("t.py::known", "skipped", "expected to fail"),
            case("gone.py", "skipped", "no module named cupy"),
            case("some.py::it") if is_first else case("some.py", "skipped", "first only"),
            *(case(f"z.py::own{n}", "skipped", f"reason {n}") for n in range(12)),
        ]

    write_run(project.out, [{"n": "1"}, {"n": "2"}], cases)
    ran = project.cli("report", project.out)
    for text in (ran.stdout, (ran.out / "summary.md").read_text()):
        named = [line.partition("cell: ")[2] for line in text.splitlines() if "skipped in every cell" in line]
        assert named[:2] == ["gone.py (no module named cupy)", "t.py::nowhere (needs a GPU)"]
        assert (ran.code, len(named), named[-1]) == (0, 11, "4 more for other reasons, which report.html lists")
