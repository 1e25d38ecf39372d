"""The limits that the manual states hold on every back end, at the limit and past it."""

import hashlib
import json
from contextlib import closing

import pytest

from helpers.project import TRIVIAL

LONG = "$(x) $$ <&> " * 9_700
REPORTS = """
    import sys
    levels = int(sys.argv[1]) - 2
    case = '<testcase name="deep"><failure>' + "x" * 40_000 + "</failure></testcase>"
    open("report.xml", "w").write("<testsuite>" * levels + case + "</testsuite>" * levels)
"""
ENTITY = '<!DOCTYPE testsuite [<!ENTITY a "b">]><testsuite><testcase name="&a;"/></testsuite>'
SUITES = {
    "env": {**TRIVIAL, "run": 'printf %s "$LONG" | sha256sum', "env": {"LONG": LONG}},
    "levels-100": {"run": "python report.py 100", "junit": "report.xml"},
    "levels-101": {"run": "python report.py 101", "junit": "report.xml"},
    "entity": {"run": f"echo '{ENTITY}' >report.xml", "junit": "report.xml"},
    "report": {"run": f"truncate -s {(256 << 20) + 1} report.xml", "junit": "report.xml"},
    "artifacts": {**TRIVIAL, "run": "echo 1 >small; truncate -s 20G huge", "artifacts": ["small", "huge"]},
}
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("docker", "kubernetes", "ray", "ray-venv")]


@pytest.fixture(scope="module", params=["local", *SLOW])
def ran(request, new_place, new_project):
    with new_place(request.param) as place, closing(new_project().on(place)) as project:
        project.write("report.py", REPORTS)
        project.spec(suites=SUITES)
        ran = project.run()
        assert [suite["faults"] for suite in ran.cell["suites"]] == [[]] * len(SUITES), ran
        return ran


def test_an_env_just_within_the_limit_arrives_as_it_is(ran):
    assert ran.printed("env") == [f"{hashlib.sha256(LONG.encode()).hexdigest()}  -"]


def test_a_report_of_100_levels_is_read_and_its_text_is_shortened(ran):
    assert [(case["outcome"], len(case["text"])) for case in ran.tests("levels-100").values()] == [("failed", 1 << 15)]


@pytest.mark.parametrize(
    ("name", "words"), [("levels-101", "100 levels"), ("entity", "entities"), ("report", "256 MiB")]
)
def test_a_report_beyond_a_limit_is_refused(ran, name, words):
    assert (ran.suite(name)["reason"], words in ran.suite(name)["detail"]) == ("no-report", True)


def test_artifacts_beyond_the_limit_are_left_out_and_the_verdict_stands(ran):
    kept = [path.name for path in (ran.folder("artifacts") / "artifacts").iterdir()]
    assert (ran.suite("artifacts")["reason"], kept) == (None, ["small"])
    assert any("match huge were left out" in text and "20 GiB" in text for text in ran.cell["warnings"])


def test_an_env_beyond_the_limit_is_refused(project):
    project.spec(env={"LONG": "x" * 120_001})
    ran = project.run()
    assert (ran.code, "limit of 120 kB" in ran.stderr) == (2, True)


@pytest.mark.slow
def test_the_durations_of_an_earlier_run_never_put_a_task_beyond_the_limit(project):
    cases = "".join(f'<testcase name="t{number}" time="1"/>' for number in range(4000))
    project.write("cases", f"<testsuite>{cases}</testsuite>")
    suite = {"run": "cp cases report.xml", "junit": "report.xml", "shards": 2}
    project.spec(env={"LONG": "x" * 100_000}, suites={"unit": suite})
    assert project.run().code == 0
    ran = project.run()
    assert ran.code == 0, ran
    assert len(json.loads((ran.out / "durations.json").read_text())["tests"]["unit"]) == 4000
