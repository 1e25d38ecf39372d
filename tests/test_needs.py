"""`needs`: one suite's artifacts as the input of another, in its own cell and across cells."""

import shlex
import shutil
import signal
from pathlib import Path

import pytest

from helpers.links import WAIVER, cell, reasons, releases, table
from helpers.project import HELD
from orchestrator.report.headings import failed_subject
from orchestrator.runner.evidence.cases import Case
from orchestrator.runner.execution.gather import artifact_stamps

SAVE = {
    "run": 'mkdir -p models/.hidden; echo "$RELEASE" | tee models/.hidden/version >"models/é $MLMATRIX_SHARD"',
    "junit": False,
    "artifacts": ["models"],
}
LOAD = {
    "run": 'saved=$(cat "$MLMATRIX_INPUT/models/.hidden/version"); echo "$saved from $MLMATRIX_INPUT_CELL"\n'
    'ls "$MLMATRIX_INPUT/models"; echo spoilt >"$MLMATRIX_INPUT/models/.hidden/version"; [ "$saved" -le "$RELEASE" ]',
    "junit": False,
    "needs": {"suite": "save", "across": ["release"]},
}
NEWER_FAILS = {"11": "passed", "12": "passed", "21": "failed", "22": "passed"}


def printed(ran, saved, loaded):
    return ran.printed(f"load/from-{cell(saved)}", cell(loaded))


def check_each_pair(project):
    releases(project, "12", {"save": SAVE, "load": LOAD})
    ran = project.run()
    assert (ran.code, table(ran)) == (1, NEWER_FAILS), ran
    assert printed(ran, 1, 2) == [f"1 from {cell(1)}", "é 1"]
    assert [suite["name"] for suite in ran.cells[cell(1)]["suites"]] == ["save", "load"]
    return ran


def test_each_cell_loads_what_each_has_saved(project, place):
    ran = check_each_pair(project)
    assert not place.leftovers(ran.results["run"])
    assert "| release=2 | failed (1 of 1) | passed |" in (ran.out / "summary.md").read_text()
    if place.name == "docker":
        assert not [
            tag for image in place.client.images.list("mlmatrix/my-project*") for tag in image.tags if "input-" in tag
        ]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["ray", "ray-venv", "ray-mixed", "tiny"])
def test_artifacts_travel_on_the_other_back_ends(project, new_place, backend):
    with new_place(backend) as place:
        check_each_pair(project.on(place))


def test_shards_save_together_and_one_test_loads_from_all(project):
    project.write(
        "test_save.py",
        """
        import os, pathlib, pytest
        @pytest.mark.parametrize("name", "ab")
        def test_save(name):
            pathlib.Path("models").mkdir(exist_ok=True)
            pathlib.Path("models", name).write_text(os.environ["RELEASE"])
        """,
    )
    project.write(
        "test_load.py",
        """
        import os, pathlib, pytest
        @pytest.mark.parametrize("path", sorted(pathlib.Path(os.environ["MLMATRIX_INPUT"]).glob("models/*")), ids=str)
        def test_load(path, record_property):
            assert len(os.listdir(path.parent)) == 2
            assert (path.name, path.read_text(), os.environ["RELEASE"]) != ("b", "1", "2")
            record_property("saved", int(path.read_text()))
        """,
    )
    needs = {"suite": "save", "across": "release", "from": "older"}
    suites = {
        "save": {"run": "pytest test_save.py", "artifacts": "models", "shards": 2},
        "load": {"run": "pytest test_load.py", "needs": needs, "shards": 2},
    }
    releases(project, "12", suites, requirements=["pytest"])
    ran = project.run()
    assert table(ran) == {"11": "passed", "12": "failed", "22": "passed"}, ran
    assert ran.suite("load", cell(2))["counts"]["total"] == 4
    assert "test_load[/mlmatrix/input/models/b] (from release=1) fails" in ran.stdout
    assert f"load/from-{cell(1)}/shard-" in next(line for line in ran.stdout.splitlines() if "log:" in line)

    command = next(line for line in ran.stdout.splitlines() if "rerun:" in line)
    words = shlex.split(command)[2:]
    words[words.index("--test") + 1] += " (from release=1)"  # as it is pasted from a report
    again = project.cli(*words, "--out", project.out)
    assert table(again) == {"12": "failed", "22": "passed"}, again
    assert [suite["name"] for suite in again.cells[cell(1)]["suites"]] == ["save"]
    assert again.suite("save", cell(1))["counts"]["passed"] == 2


def test_no_consumer_passes_without_whole_artifacts_from_a_producer_that_passed(project):
    save = """
        case $RELEASE in
          1) echo 1 >models/a ;;
          2) echo 2 >models/a; exit 1 ;;
          3) ;; # and so only the checkout's file is there
          4) echo $MLMATRIX_SHARD >models/a ;;
        esac
    """
    suites = {
        "save": {**SAVE, "run": save, "shards": 2},
        "load": {**LOAD, "run": '[ "$(ls "$MLMATRIX_INPUT/models")" = a ]', "when": {"release": "1"}},
        "last": {"run": "true", "junit": False, "needs": "load", "when": {"release": "1"}},
    }
    project.write("models/old", "left from a run by hand")
    releases(project, "1234", suites, rules=[{"when": {"release": "2"}, "optional": True}])
    ran = project.run()
    assert (ran.code, table(ran)) == (3, {"11": "passed", "21": "not-run", "31": "not-run", "41": "not-run"}), ran
    assert (ran.suite("last", cell(1))["reason"], table(ran, "last")) == ("no-input", {"11": "not-run"})
    for text in (
        f"suite save did not pass in {cell(2)}",
        "wrote no file for models",
        "left different files as models/a",
    ):
        assert text in ran.stdout


def test_each_named_artifact_must_be_there(project):
    releases(project, "1", {"save": {**SAVE, "artifacts": ["models", "tokenizer.json"]}, "load": LOAD})
    ran = project.run()
    assert (ran.code, "wrote no file for tokenizer.json" in ran.suite("load")["detail"]) == (3, True), ran


def test_a_link_to_a_folder_is_followed_unless_it_leads_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models/step-1").mkdir(parents=True)
    Path("models/step-1/weights").touch()
    Path("models/latest").symlink_to("step-1")
    Path("models/step-1/all").symlink_to("..")
    assert list(artifact_stamps(["models"])) == ["models/latest/weights", "models/step-1/weights"]


@pytest.mark.slow
def test_a_consumer_loads_what_a_retried_producer_saved_last(project, place):
    project.write(
        "test_it.py",
        """
        import os, pathlib
        ATTEMPT = os.environ["MLMATRIX_ATTEMPT"]
        def test_save():
            pathlib.Path("model").write_text(ATTEMPT)
            assert ATTEMPT == "2"
        def test_load():
            assert pathlib.Path(os.environ["MLMATRIX_INPUT"], "model").read_text() == "2" == ATTEMPT
        """,
    )
    suites = {
        "save": {"run": "pytest -k save", "artifacts": "model", "retries": 1},
        "load": {"run": "pytest -k load", "needs": LOAD["needs"], "retries": 1},
    }
    releases(project, "12", suites, requirements=["pytest"])
    ran = project.run()
    assert (ran.code, len(table(ran)), ran.cells[cell(1)]["counts"]["flaky"]) == (0, 4, 3), ran


def test_a_test_that_fails_on_several_inputs_is_one_test():
    def heading(*inputs):
        cases = [Case("t.py::test_it", "t", "test_it", input=axes, input_axes=axes) for axes in inputs]
        return failed_subject(cases, is_of_modules=False).words

    assert heading("keras=3, backend=jax", "keras=3, backend=torch") == "test_it (from keras=3) fails"
    assert heading("keras=3", "keras=4") == "test_it (from 2 cells) fails"


def test_a_suite_follows_another_in_its_own_cell(project):
    suites = {
        "load": {**LOAD, "needs": "save"},
        "save": SAVE,
        "last": {"run": 'ls "$MLMATRIX_INPUT"', "junit": False, "needs": "load"},
    }
    releases(project, "1", suites)
    ran = project.run("--suite", "last", "--jobs", "1")
    assert (ran.code, ran.printed("load")[0], ran.printed("last")) == (0, f"1 from {cell(1)}", []), ran
    assert {"suite": "load", "from": cell(1), "status": "passed"} in ran.cell["inputs"]


def test_the_table_stays_through_failed_reuse_changed_and_parts(project):
    releases(project, "12", {"save": SAVE, "load": LOAD})
    assert table(project.run("--changed")) == table(project.run("--changed")) == NEWER_FAILS
    assert table(project.run("--failed")) == {"11": "passed", "21": "failed"}
    reused = project.run("--reuse")
    assert (table(reused), bool(reused.suite("load", cell(2))["reused_from"])) == (NEWER_FAILS, True)
    parts = [project.home / f"part-{number}" for number in (1, 2)]
    for number, part in enumerate(parts, 1):
        project.cli("run", *project.flags, "--part", f"{number}/2", "--suite", "load", "--out", part)
    assert table(project.cli("merge", *parts, "--out", project.out)) == NEWER_FAILS


def test_a_pass_is_not_reused_for_other_artifacts(project):
    for saved, status in (("1", "passed"), ("2", "failed")):
        releases(project, "1", {"save": {**SAVE, "env": {"RELEASE": saved}}, "load": LOAD})
        assert table(project.run("--reuse")) == {"11": status}


def test_a_resumed_run_loads_what_was_saved_before_and_notices_a_lost_file(project, new_place):
    held = {**LOAD, "run": f"{HELD['run']}\n{LOAD['run']}"}
    releases(project, "12", {"save": SAVE, "load": {**held, "when": {"release": "2"}}})
    with new_place("local") as place:
        started = project.on(place).start_run()
        started.wait_until_it_says("/save: passed", times=2)
        assert reasons(started.finish(signal.SIGINT))["2"] == "cancelled"
        lost = project.out / "cells" / cell(1) / "suites/save/artifacts/models/é 1"
        shutil.move(lost, project.home)
        ran = project.start_run("--resume").release(place)
        assert (table(ran), "only 1 of the 2 artifacts" in ran.stdout) == ({"12": "not-run", "22": "passed"}, True)
        shutil.move(project.home / lost.name, lost)
        assert table(project.start_run("--resume").release(place)) == {"12": "passed", "22": "passed"}


def test_the_gate_waives_one_pair_and_wants_each_of_todays_pairs(project):
    def spec(values, source):
        load = {**LOAD, "run": f'fail="<failure/>"; {{ {LOAD["run"]}; }} && fail=\n', "junit": "report.xml"}
        load["run"] += "echo \"<testsuite><testcase name='load'>$fail</testcase></testsuite>\" >report.xml\n"
        load["run"] += 'touch "$MLMATRIX_COMPLETE"'
        releases(
            project,
            values,
            {"save": SAVE, "load": load},
            gate={"waivers": [{"test": "load", "from": source, **WAIVER}]},
        )
        assert project.cli("lock", *project.flags).code == 0

    spec("12", {"release": "1"})
    assert table(project.run()) == NEWER_FAILS
    assert "load (from release=2)" in project.cli("qualify", project.out).stdout
    spec("12", {"release": ">=2"})
    assert project.cli("qualify", project.out).code == 0
    spec("123", {"release": ">=2"})
    assert project.cli("run", *project.flags, "--cell", cell(3), "--out", project.home / "more").code == 0
    refused = project.cli("qualify", project.out, project.home / "more")
    assert (refused.code, f"did not run on the artifacts of {cell(3)}" in refused.stdout) == (1, True), refused


@pytest.mark.slow
def test_the_gate_says_that_a_waiver_needs_a_passed_test_beside_it(project):
    project.write("test_it.py", "def test_load(): assert False")
    suites = {"save": SAVE, "load": {"run": "pytest", "needs": LOAD["needs"]}}
    releases(project, "1", suites, requirements=["pytest"], gate={"waivers": [{"test": "*test_load", **WAIVER}]})
    assert (project.cli("lock", *project.flags).code, project.run().code) == (0, 1)
    gate = project.cli("qualify", project.out)
    assert (gate.code, "a suite in which no test has passed" in gate.stdout) == (1, True), gate


def test_render_refuses_a_suite_with_needs(project, cluster):
    releases(project, "1", {"save": SAVE, "load": LOAD})
    refused = project.cli("render", *cluster.where, "--out", project.out)
    assert (refused.code, "suite load has `needs`" in refused.stderr, project.out.exists()) == (2, True, False)
