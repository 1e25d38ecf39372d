"""Reading the JUnit files that suites leave, and what mlmatrix writes from them."""

import json
import os
import pty
import subprocess
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest
import xmlschema

from helpers.places import lacking
from helpers.project import CORPUS, NO_CORPUS, PYTHON, TRIVIAL

PUBLIC = json.loads((CORPUS / "junit/expected.json").read_text()) if CORPUS.is_dir() else {}
PASSING = '<testcase name="fine"/>'
ENTITIES = (
    '<!DOCTYPE a [<!ENTITY x SYSTEM "file:///etc/passwd">]><testsuite><testcase name="a">&x;</testcase></testsuite>'
)

# name: the report, the reason, and the outcomes of its tests
OWN = {
    "lying-header": (
        f'<testsuite tests="9" failures="0">{PASSING}<testcase><failure/></testcase></testsuite>',
        "tests",
        "passed failed",
    ),
    "nested": (
        f"<testsuites>{PASSING}<testsuite><testsuite>{PASSING}</testsuite></testsuite></testsuites>",
        None,
        "passed passed",
    ),
    "worst-wins": ("<testsuite><testcase><skipped/><error/><failure/></testcase></testsuite>", "tests", "errored"),
    "status": ('<testsuite><testcase name="a" status="notrun"/></testsuite>', "no-tests", "skipped"),
    "suite-error": (f"<testsuite>{PASSING}<error>boom</error></testsuite>", "tests", "passed errored"),
    "interrupted": (f'<testsuite name="pytest">{PASSING}<testcase/></testsuite>', "tests", "passed errored"),
    "raw-output": (
        b'<testsuite><testcase name="a"><system-out>\x1b[31m\x00\xff</system-out></testcase></testsuite>',
        None,
        "passed",
    ),
    "utf-16": (f"<testsuite>{PASSING}</testsuite>".encode("utf-16"), None, "passed"),
    "cut-short": (f"<testsuite>{PASSING}", "no-report", ""),
    "not-junit": ("<coverage/>", "no-report", ""),
    "entities": (ENTITIES, "no-report", ""),
    "too-deep": ("<testsuite>" * 5000 + PASSING + "</testsuite>" * 5000, "no-report", ""),
}  # fmt: skip


def run_with_reports(project, reports):
    for name, content in reports.items():
        project.write(f"given/{name}", content)
    project.spec(suites={name: {"run": f"cp given/{name} report.xml", "junit": "report.xml"} for name in reports})
    return project.run()


@pytest.fixture(scope="module")
def public(new_project):
    if not PUBLIC:
        lacking("corpus", NO_CORPUS)
    return run_with_reports(new_project(), {name: (CORPUS / "junit" / name).read_bytes() for name in PUBLIC})


@pytest.fixture(scope="module")
def own(new_project):
    return run_with_reports(new_project(), {name: content for name, (content, _, _) in OWN.items()})


@pytest.mark.parametrize("name", PUBLIC or [None])
def test_a_public_report_gives_its_expected_status_and_counts(public, name):
    expected, suite = PUBLIC[name], public.suite(name)
    assert (suite["status"], suite["reason"]) == (expected["status"], expected.get("reason"))
    assert expected.get("counts", {}).items() <= suite["counts"].items()


@pytest.mark.parametrize("name", OWN)
def test_each_kind_of_report_is_read_right(own, name):
    cases = json.loads((own.folder(name) / "tests.json").read_text())
    assert (own.suite(name)["reason"], " ".join(case["outcome"] for case in cases)) == OWN[name][1:]


def test_a_report_beyond_the_size_limit_is_refused_unread(project):
    project.spec(suites={"unit": {"run": "python -c \"open('r.xml', 'w').truncate(20 << 30)\"", "junit": "r.xml"}})
    cell = project.run().cell
    assert (cell["reason"], "limit of 256 MiB" in cell["detail"]) == ("no-report", True)


@pytest.fixture(scope="module")
def mixed(new_project):
    project = new_project()
    project.write(
        "test_it.py",
        r"""
        import os, pytest
        def test_passes(): pass
        @pytest.mark.parametrize("text", ["[bold]<b>|`x`"])
        def test_fails(text):
            os.write(1, b"\x1b[31mred\x00\xff\xfe")
            if os.environ["MODE"] != "good":
                raise ValueError("\x1b[2J\x07 \udcff ]]> went wrong")
        """,
    )
    project.spec(
        matrix=[{"python": PYTHON, "mode": ["good", "../b a\x1b[31md"]}, {"python": "3.99"}],
        requirements="pytest",
        env={"MODE": "${{ matrix.mode }}"},
        suites={"unit": {"run": "pytest --color=yes"}, "silent": {"run": "true", "when": {"mode": {"not": "good"}}}},
    )
    return project, project.run()


def test_the_merged_report_is_valid_whatever_the_tests_print(mixed):
    _, ran = mixed
    xmlschema.validate(ran.out / "junit.xml", Path(__file__).with_name("junit.xsd"))
    good, bad, silent, absent = ElementTree.parse(ran.out / "junit.xml").getroot()

    assert good.get("name") == f"py{PYTHON}-good/unit"
    assert {("python", PYTHON), ("mode", "good")} <= {(each.get("name"), each.get("value")) for each in good.iter()}
    assert "went wrong" in bad.find(".//failure").get("message")
    assert "no-report" in silent.find(".//error").get("message")
    assert "no-interpreter" in absent.find(".//skipped").get("message")
    names = [(case.get("classname"), case.get("name")) for suite in (good, bad) for case in suite.iter("testcase")]
    assert len(set(names)) == 4


def test_the_summary_shows_each_failures_first_lines_as_plain_text(mixed):
    _, ran = mixed
    assert "test_it.py::test_fails[[bold]<b>|`x`]\n    ValueError: \\x07 \\udcff ]]> went wrong" in ran.stdout
    assert "FAILED: 3 cells: 1 passed, 1 failed, 1 not-run" in ran.stdout
    assert not {"\x1b", "\x07"} & set(ran.stdout + ran.stderr + (ran.out / "summary.md").read_text())
    assert sorted(path.name for path in (ran.out / "cells").iterdir()) == sorted(ran.cells)


def test_report_writes_the_same_files_again(mixed):
    project, ran = mixed
    paths = [ran.out / name for name in ("results.json", "junit.xml", "summary.md")]
    before = [path.read_bytes() for path in paths]
    for path in paths:
        path.unlink()
    again = project.cli("report", ran.out)
    assert (again.code, again.stdout, [path.read_bytes() for path in paths]) == (1, ran.stdout, before)


def test_a_terminal_gets_a_live_board(project):
    project.spec(suites={"unit": {**TRIVIAL, "run": "sleep 1"}})
    ours, theirs = pty.openpty()
    env = {**project.env, "TERM": "xterm"}
    with subprocess.Popen([*project.command, "run", *project.flags], cwd=project.path, env=env, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"1 under way, 0 finished" in shown


@pytest.mark.parametrize(
    ("modes", "code"),
    [
        ("pass optional-fail", 0),
        ("pass fail", 1),
        ("optional-fail", 1),
        ("pass absent", 3),
        ("fail absent", 1),
        ("pass no-suite", 1),
    ],
)
def test_the_exit_code_follows_the_required_cells(project, modes, code):
    project.spec(
        matrix=[{"mode": mode, "python": "3.99" if mode == "absent" else PYTHON} for mode in modes.split()],
        rules=[{"when": {"mode": "optional-fail"}, "optional": True}],
        suites={"unit": {**TRIVIAL, "run": "test ${{ matrix.mode }} = pass", "when": {"mode": {"not": "no-suite"}}}},
    )
    assert project.run().code == code
