"""`compare`: values that tests record, held against those of a reference cell."""

import shlex
import shutil
from xml.etree import ElementTree

import pytest

from helpers.links import WAIVER, cell, reasons, releases, reporting

LOSS = [{"value": "loss*", "rtol": "1e-3", "against": {"release": "1"}}]
MOVES_IN_3 = reporting('loss=1.0; if [ "$RELEASE" -ge 3 ]; then loss=1.021; fi')


def test_a_drift_is_named_and_its_command_shows_it_again(project):
    project.write(
        "test_it.py",
        """
        import os, pathlib, numpy
        RELEASE = int(os.environ["RELEASE"])

        def test_fit(record_property):
            record_property("loss", numpy.float32(1.021 if RELEASE >= 3 else 1))
            record_property("device", "cpu")

        def test_weights(record_property):
            weights = numpy.ones((40, 50))
            weights[20, 30] += RELEASE == 2
            record_property("loss weights", weights)

        def test_steps(record_property):
            weights, late = numpy.zeros(1), []
            record_property("late", late)
            for step in range(2):
                weights += 1
                late.append(step)
                record_property("steps", weights)

        def test_flaky(record_property):
            is_first = RELEASE == 2 and os.environ["MLMATRIX_ATTEMPT"] == "1"
            record_property("loss", 9 if is_first else 1)
            assert not is_first
        """,
    )
    releases(project, "1234", {"unit": {"run": "pytest", "retries": 1}}, compare=LOSS, requirements=["pytest", "numpy"])
    ran = project.run()
    assert (ran.code, reasons(ran)) == (1, {"1": "passed", "2": "drift", "3": "drift", "4": "drift"}), ran
    assert "loss moves by 2.1% from release>=3" in ran.stdout
    assert "loss weights[20, 30] is 2, and 1 in the reference" in ran.stdout
    steps = ran.tests("unit", cell(1))["test_it.py::test_steps"]["properties"]
    assert steps == [["late", "[0,1]"], ["steps", "[1.0]"], ["steps", "[2.0]"]]
    (drift,) = ran.cells[cell(2)]["drifts"]
    assert (drift["element"], drift["value"], drift["expected"], drift["reference"]) == ([20, 30], 2, 1, cell(1))

    junit = ElementTree.parse(ran.out / "junit.xml")
    assert [found.get("value") for found in junit.findall(".//testcase[@name='test_fit']//property")][:2] == [
        "1.0",
        "cpu",
    ]
    assert (junit.getroot().get("failures"), len(junit.findall(".//failure"))) == ("3", 3)

    command = next(line for line in ran.stdout.splitlines() if "rerun:" in line and "test_fit" in line)
    again = project.cli(*shlex.split(command)[2:], "--out", project.out)
    assert (again.code, reasons(again)) == (1, {"1": "passed", "3": "drift"}), again


def test_a_missing_value_fails_and_a_missing_reference_gives_no_verdict(project):
    suites = {
        "missing": reporting('[ "$RELEASE" = 2 ] || loss=1'),
        "unreferenced": reporting('[ "$RELEASE" = 1 ] || loss=1'),
        "broken": reporting('loss=1; [ "$RELEASE" = 2 ] || exit 1'),
    }
    releases(project, "12", suites, compare=LOSS)
    ran = project.run()
    found = {name: ran.suite(name, cell(2)) for name in suites}
    assert {name: (suite["status"], suite["reason"]) for name, suite in found.items()} == {
        "missing": ("failed", "drift"),
        "unreferenced": ("not-run", "no-reference"),
        "broken": ("not-run", "no-reference"),
    }
    assert "loss is missing" in found["missing"]["detail"]
    assert f"suite broken in {cell(1)}: failed" in found["broken"]["detail"]


def test_a_pattern_that_matches_nothing_fails_a_whole_run_and_the_gate(project):
    rules = [{"when": {"release": "4"}, "requirements": ["six==1.15.0", "six==1.16.0"]}]
    releases(project, "1204", {"unit": MOVES_IN_3}, compare=[*LOSS, {**LOSS[0], "value": "lsos"}], rules=rules)
    assert project.cli("lock", *project.flags).code == 0
    whole = project.run()
    assert (whole.code, set(reasons(whole).values())) == (1, {"no-values", "no-solution"})
    assert '"lsos" matches no value' in whole.stdout
    partial = project.run("--only", "release=2")
    assert (partial.code, '"lsos" matches no value in this partial run' in partial.stdout) == (0, True)
    gate = project.cli("qualify", project.out)
    assert (gate.code, '"lsos" matches no value' in gate.stdout) == (1, True), gate
    assert reasons(project.run("--failed")) == dict.fromkeys("120", "no-values")
    releases(project, "120", {"unit": MOVES_IN_3}, compare=LOSS)
    assert project.run("--failed").code == 0
    assert "nothing to run again" in project.run("--failed").stderr


def test_the_gate_finds_a_rule_that_matches_nothing_beside_another_with_its_pattern(project):
    suites = {"fit": reporting("loss=1"), "quiet": reporting(":")}
    releases(project, "123", suites, compare=[{**LOSS[0], "suite": suite} for suite in suites])
    assert project.cli("lock", *project.flags).code == project.run("--only", "release=2").code == 0
    gate = project.cli("qualify", project.out)
    assert (gate.code, 'compare, rule 2: "loss*" matches no value' in gate.stdout) == (1, True), gate


def test_a_drift_stays_through_reuse_failed_resume_and_parts(project):
    expected = {"1": "passed", "2": "passed", "3": "drift"}
    releases(project, "123", {"unit": MOVES_IN_3}, compare=LOSS)
    assert reasons(project.run()) == expected
    reused = project.run("--reuse")
    assert (reasons(reused), bool(reused.suite("unit", cell(3))["reused_from"])) == (expected, True)
    assert reasons(project.run("--failed")) == {"1": "passed", "3": "drift"}
    shutil.rmtree(project.out / "cells" / cell(1) / "suites")
    assert reasons(project.cli("report", project.out)) == {"1": "cancelled", "3": "no-reference"}
    assert reasons(project.run("--resume")) == {"1": "passed", "3": "drift"}

    parts = [project.home / f"part-{number}" for number in (1, 2)]
    for number, part in enumerate(parts, 1):
        project.cli("run", *project.flags, "--part", f"{number}/2", "--only", "release=3", "--out", part)
    assert reasons(project.cli("merge", *parts, "--out", project.out)) == {"1": "passed", "3": "drift"}


@pytest.mark.slow
def test_a_part_that_ran_twice_keeps_the_drifts_of_both_runs(project):
    losses = project.home / "losses"
    suites = {name: reporting(f'loss=1; grep -qx "{name} $RELEASE" {losses} && loss=2') for name in ("fit", "tune")}
    releases(project, "12", suites, compare=LOSS, gate={"waivers": [{"value": "loss", "suite": "tune", **WAIVER}]})
    assert project.cli("lock", *project.flags).code == 0

    def part(name, *doubled):
        losses.write_text("\n".join(doubled))
        project.cli("run", *project.flags, "--part", "1/1", "--out", project.home / name)
        return project.home / name

    in_fit, moved_together, in_tune = part("a", "fit 2"), part("b", "fit 1", "fit 2"), part("c", "tune 2")
    assert reasons(project.cli("merge", in_fit, moved_together, "--out", project.out))["2"] == "drift"
    assert project.cli("merge", moved_together, in_tune, "--out", project.out).code == 1
    assert project.cli("qualify", project.out).code == 0
    assert (
        "it was: failed (drift): fit: fit: loss is 2"
        in project.cli("merge", in_fit, in_tune, "--out", project.out).stdout
    )
    gate = project.cli("qualify", project.out)
    assert (gate.code, "merged runs failed this cell in another way" in gate.stdout) == (1, True), gate


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["ray", "ray-venv"])
def test_values_are_compared_on_ray(project, new_place, backend):
    releases(project, "123", {"unit": MOVES_IN_3}, compare=LOSS)
    with new_place(backend) as place:
        assert reasons(project.on(place).run()) == {"1": "passed", "2": "passed", "3": "drift"}


def test_changed_runs_the_tests_whose_values_are_compared(project):
    project.write(
        "test_fit.py", "import os\ndef test_fit(record_property): record_property('loss', os.environ['LOSS'])"
    )
    project.write("test_other.py", "def test_other(record_property): record_property('seconds', 1)")

    def spec(loss):
        rules = [{"when": {"release": "1"}, "env": {"LOSS": loss}}]
        releases(
            project,
            "12",
            {"unit": {"run": "pytest"}},
            compare=LOSS,
            env={"LOSS": "1"},
            rules=rules,
            requirements=["pytest"],
        )

    spec("1")
    assert project.run("--changed").code == 0
    spec("2")  # only the reference changes
    ran = project.run("--changed", "--explain")
    assert (reasons(ran)["2"], ran.cells[cell(2)]["counts"]["unaffected"]) == ("drift", 1), ran
    assert "it records a value that is compared" in ran.stdout


@pytest.mark.slow
def test_a_cell_that_needs_no_task_has_not_lost_its_packages(project):
    project.write(
        "test_it.py",
        """
        import os
        def test_it(record_property):
            if os.environ["RELEASE"] == "1":
                record_property("loss", 1)
        """,
    )
    releases(project, "12", {"untouched": {"run": "pytest"}}, compare=LOSS, requirements=["pytest"])
    assert project.run("--changed").code == 1
    ran = project.run("--changed")
    assert (ran.suite("untouched", cell(2))["logs"], "no package differs" in ran.stdout) == ([], True), ran


def test_the_gate_waives_a_drift_and_holds_values_to_the_baseline(project):
    def spec(first="1.0", **keys):
        suite = reporting(f'loss={first}; if [ "$RELEASE" -ge 3 ]; then loss=1.021; fi')
        releases(project, "13", {"unit": suite}, **{"compare": LOSS, **keys})

    def refusal(*flags):
        ran = project.cli("qualify", project.out, *flags)
        assert ran.code in (0, 1), ran
        return ran.stdout if ran.code else None

    spec()
    assert project.cli("lock", *project.flags).code == 0
    project.run()
    assert "loss is 1.021" in refusal()
    spec(gate={"waivers": [{"value": "accuracy", **WAIVER}]})
    assert "loss is 1.021" in refusal()
    spec(gate={"waivers": [{"value": "loss", "when": {"release": "3"}, **WAIVER}]})
    assert refusal() is None
    spec(compare=[{**LOSS[0], "rtol": "1e-4"}], gate={"waivers": [{"test": "fit", **WAIVER}]})
    assert "`compare` has changed for suite unit" in refusal()

    baseline = project.out.rename(project.home / "baseline")
    spec(first="1.021")
    assert (project.run().code, refusal()) == (0, None)
    assert f"fit in {cell(1)}: loss is 1.021, and 1 in the baseline" in refusal("--baseline", baseline)


def test_a_rule_that_compares_nothing_says_so_and_a_waived_value_needs_no_reference(project):
    rules = [*LOSS, {"value": "los*", "against": {"accelerator": "cpu"}}]
    suites = {"unit": reporting('[ "$RELEASE" = 1 ] || loss=1')}
    releases(project, "12", suites, compare=rules)
    assert project.cli("lock", *project.flags).code == 0
    assert '"los*" was held against no other cell' in project.run().stdout
    assert "add a waiver for the value" in project.cli("qualify", project.out).stdout
    releases(project, "12", suites, compare=rules, gate={"waivers": [{"value": "loss", **WAIVER}]})
    gate = project.cli("qualify", project.out)
    assert (gate.code, '"los*" was held against no other cell' in gate.stdout) == (0, True), gate
    project.write("new.py", "")
    assert "the test files have changed" in project.cli("qualify", project.out).stdout


def test_rendered_jobs_are_compared_when_they_are_collected(project, cluster):
    releases(project, "13", {"unit": MOVES_IN_3}, compare=LOSS)
    rendered = project.cli("render", *cluster.where, "--cell", cell(3), "--out", project.out)
    assert "says nothing about a drift" in rendered.stderr
    cluster.kubectl("apply", "-f", "-", stdin=rendered.stdout)
    ran = project.cli("collect", "--out", project.out)
    assert (ran.code, reasons(ran)) == (1, {"1": "passed", "3": "drift"}), ran


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-n 2", "--reruns 1", "--forked"])
def test_values_arrive_through_pytests_plugins(project, flags):
    project.write(
        "test_it.py",
        """
        import os, numpy
        runs = []
        def test_fit(record_property, pytestconfig):
            runs.append(1)
            record_property("loss", numpy.arange(3) / 3)
            assert len(runs) > 1 or os.environ["RELEASE"] == "1" or not pytestconfig.option.reruns
        """,
    )
    plugins = ["numpy", "pytest-xdist", "pytest-rerunfailures", "pytest-forked"]
    plugins += ["pytest<9"] if flags == "--forked" else []  # that plugin fails every test with pytest 9.2
    releases(project, "12", {"unit": {"run": f"pytest {flags}"}}, compare=LOSS, requirements=plugins)
    ran = project.run()
    assert ran.code == 0, ran
    assert ran.cases("unit", cell(2))[0].properties == [["loss", f"[0.0,{1 / 3},{2 / 3}]"]]


@pytest.mark.slow
def test_upgrade_reports_a_drift_and_does_not_store_it(project, index):
    index.add("engine", "1.0", files={"engine.py": "LOSS = 1"})
    project.write("test_it.py", "import engine\ndef test_fit(record_property): record_property('loss', engine.LOSS)")
    keys = {"requirements": ["engine", "pytest"], "rules": [{"when": {"release": "2"}, "constraints": ["engine==1.0"]}]}
    releases(
        project,
        "12",
        {"unit": {"run": "pytest"}},
        compare=LOSS,
        resolve={"indexes": {"own": {"url": index.url, "packages": ["engine"]}}},
        **keys,
    )
    assert project.cli("lock", *project.flags).code == 0
    before = (project.path / "matrix.lock").read_text()
    index.add("engine", "2.0", files={"engine.py": "LOSS = 2"})  # which only the reference takes
    ran = project.cli("upgrade", *project.flags, "--write", "--out", project.out)
    assert (ran.code, "may come from another cell" in ran.stdout) == (1, True), ran
    assert (project.path / "matrix.lock").read_text() == before


@pytest.mark.slow
def test_upgrade_goes_past_what_was_known_and_notices_a_lost_test(project, index):
    project.write("save.py", "import engine, pathlib\ndef test_it(): pathlib.Path('model').write_text(engine.FORMAT)")
    project.write(
        "load.py",
        """
        import engine, os, pathlib, pytest
        def test_it(record_property):
            record_property("loss", int(os.environ["RELEASE"]))
            assert pathlib.Path(os.environ["MLMATRIX_INPUT"], "model").read_text() <= engine.FORMAT
        def test_known():
            assert os.environ["MLMATRIX_INPUT_CELL"] <= os.environ["MLMATRIX_CELL"]
        def test_extra():
            assert engine.FORMAT == "a" or pytest.skip("gone")
        """,
    )
    load = {"run": "pytest load.py", "needs": {"suite": "save", "across": "release"}}
    suites = {"save": {"run": "pytest save.py", "artifacts": "model"}, "load": load}
    resolve = {"indexes": {"own": {"url": index.url, "packages": ["engine"]}}}
    releases(project, "12", suites, compare=LOSS, resolve=resolve, requirements=["engine", "pytest"])
    index.add("engine", "1.0", files={"engine.py": "FORMAT = 'a'"})
    assert project.cli("lock", *project.flags).code == 0

    index.add("engine", "2.0", files={"engine.py": "FORMAT = 'a'"})
    ran = project.cli("upgrade", *project.flags, "--write", "--out", project.out)
    assert (ran.code, "engine==1.0" in (project.path / "matrix.lock").read_text()) == (0, False), ran
    assert "the old packages have this too" in ran.stdout

    index.add("engine", "3.0", files={"engine.py": "FORMAT = 'b'"})
    ran = project.cli("upgrade", *project.flags, "--write", "--out", project.out)
    assert (ran.code, "now skipped or gone" in ran.stdout) == (3, True), ran
    assert "engine==3.0" not in (project.path / "matrix.lock").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("other", ["suite", "rule"])
def test_upgrade_does_not_take_a_new_drift_for_a_known_one(project, index, other):
    index.add("engine", "1.0", files={"engine.py": "LOSS = 1.1"})
    project.write(
        "test_it.py",
        """
        import engine, os
        def test_fit(record_property):
            record_property("loss", 1 if os.environ["RELEASE"] == "1" else engine.LOSS)
        """,
    )
    suites = {name: {"run": "pytest"} for name in (["exact", "rough"] if other == "suite" else ["unit"])}
    rules = [LOSS[0], {**LOSS[0], "rtol": "0.5"}]
    if other == "suite":
        rules = [{**rule, "suite": suite} for rule, suite in zip(rules, suites, strict=True)]
    resolve = {"indexes": {"own": {"url": index.url, "packages": ["engine"]}}}
    releases(project, "12", suites, compare=rules, resolve=resolve, requirements=["engine", "pytest"])
    assert project.cli("lock", *project.flags).code == 0
    index.add("engine", "2.0", files={"engine.py": "LOSS = 2"})
    ran = project.cli("upgrade", *project.flags, "--write", "--out", project.out)
    assert (ran.code, "engine==2.0" in (project.path / "matrix.lock").read_text()) == (1, False), ran
