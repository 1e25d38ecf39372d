"""run --changed: its records, its results, and how it goes with the other flags."""

import json
import shutil
import signal

import pytest

from helpers.changes import NO_TASK, Edited
from helpers.project import HELD, wait_for

FILES = {
    "pyproject.toml": """
        [build-system]
        requires = ["flit_core"]
        build-backend = "flit_core.buildapi"
        [project]
        name = "lib"
        version = "1"
        description = "x"
    """,
    "README.md": "words\n",
    "src/lib/__init__.py": """
        def double(x):
            return 2 * x

        def half(x):
            return x / 2
    """,
    "tests/data.txt": "1",
    "tests/test_lib.py": """
        import ctypes, pytest
        import lib

        def test_double():
            assert lib.double(2) == 4

        def test_half():
            assert lib.half(2) == 1

        @pytest.mark.skip
        def test_skipped():
            pass

        def test_native():
            assert ctypes.CDLL(None).open(b"tests/data.txt", 0) > 0
    """,
}
ALL = {"double", "half", "native", "skipped"}
LIB = "src/lib/__init__.py"


def check_round_trip(edited):
    assert edited.run() == ALL
    assert edited.ran.cell["counts"]["unaffected"] == 0
    assert edited.after_writing("README.md", "other words\n") is NO_TASK
    counts = edited.ran.cell["counts"]
    assert (edited.ran.cell["status"], counts["total"], counts["unaffected"]) == ("passed", 0, 4)
    assert edited.after(LIB, "2 * x", "3 * x", code=1) == {"double"}
    assert f"{LIB}: double has changed" in edited.ran.stdout
    assert (edited.ran.cell["counts"]["failed"], edited.ran.cell["counts"]["unaffected"]) == (1, 3)
    assert edited.ran.results["partial"]


@pytest.mark.parametrize("backend", ["local", "docker", pytest.param("kubernetes", marks=pytest.mark.slow)])
def test_only_affected_tests_run_on_each_back_end(project, place):
    edited = Edited(project, FILES)
    check_round_trip(edited)
    assert edited.after_writing("tests/data.txt", "2", code=1) == {"double", "native"}
    assert "it did not pass last time" in edited.ran.stdout


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ray", "ray-venv"])
def test_only_affected_tests_run_on_ray(project, new_place, kind):
    with new_place(kind) as place:
        check_round_trip(Edited(project.on(place), FILES))


def test_shards_retries_and_xdist_record_and_split_only_the_affected_tests(project):
    suite = {"run": "pytest -n2", "shards": 2, "retries": 1}
    edited = Edited(project, FILES, suite=suite, requirements=["pytest", "pytest-xdist"])
    check_round_trip(edited)
    assert edited.after(LIB, "3 * x", "x + x") == {"double"}
    assert edited.run() is NO_TASK


def test_a_new_test_runs_alone_and_a_removed_one_is_forgotten(project):
    edited = Edited(project, FILES, suite={"run": "pytest --junitxml=out.xml", "junit": "out.xml"})
    edited.run()
    assert edited.after_writing("tests/test_more.py", "def test_more(): pass\n") == {"more"}
    assert "it is new" in edited.ran.stdout
    assert edited.after("tests/test_lib.py", "def test_half", "def test_new(): pass\ndef test_half") == {"new"}
    (project.path / "tests/test_more.py").unlink()
    assert edited.run() == set()
    assert edited.ran.cell["counts"]["unaffected"] == 5


def test_skipped_tests_alone_are_no_pass(project):
    edited = Edited(project, {"test_it.py": "import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip()\n"})
    edited.run()
    assert edited.after("test_it.py", "def test_a(): pass", "", code=1) == {"b"}
    assert edited.ran.cell["reason"] == "no-tests"
    assert edited.run(code=1) == {"b"}


def test_a_broken_module_fails_until_it_is_fixed_and_costs_no_record(project):
    edited = Edited(project, FILES)
    edited.run()
    edited.after(LIB, "x / 2", "x /", code=1)
    edited.run(code=1)
    assert edited.after(LIB, "x /", "x * 0.5") == {"half"}


def test_a_failure_outside_the_tests_is_not_hidden_by_leaving_out_the_test_behind_it(project):
    edited = Edited(project, FILES)
    edited.run()
    crash = "import atexit, os; atexit.register(os.abort); return x / 2"
    assert edited.after(LIB, "return x / 2", crash, code=1) == {"half"}
    assert edited.run(code=1) == {"half"}


def test_a_failure_in_a_plain_run_is_withdrawn_and_a_flaky_test_runs_again(project):
    flag = project.home / "broken"
    test = f"""
        import os
        def test_a(): assert not os.path.exists({str(flag)!r}) or os.environ["MLMATRIX_ATTEMPT"] == "2"
        def test_b(): pass
    """
    edited = Edited(project, {"test_it.py": test})
    edited.run()
    flag.touch()
    assert project.run("--", "-k", "test_a").code == 1
    assert edited.run(code=1) == {"a"}
    edited.define(retries=1)
    assert edited.run() == {"a"}
    flag.unlink()
    assert edited.run() == {"a"}
    assert "did not pass before, and nothing has changed" in edited.ran.stderr
    assert edited.run() is NO_TASK


def test_records_serve_another_checkout_and_a_damaged_or_foreign_one_means_a_full_run(project):
    project.env["MLMATRIX_CACHE_DIR"] = str(project.home / "cache")
    edited = Edited(project, FILES)
    recorded = project.run("--record")
    assert (recorded.code, recorded.results["partial"]) == (0, False)
    assert "unaffected" not in recorded.cell["counts"]

    project.path = shutil.copytree(project.path, project.home / "elsewhere")
    records = shutil.copytree(project.home / "cache/records", project.home / "other cache/records")
    project.env.update(MLMATRIX_CACHE_DIR=str(records.parent), USER="other", PATH=f"{project.env['PATH']}:/other")
    assert edited.after(LIB, "x / 2", "x * 0.5") == {"half"}
    project.env["TZ"] = "Asia/Tokyo"
    assert edited.run() == ALL
    edited.define(env={"MODE": "other"})
    assert edited.run() == ALL
    assert "the suite's definition has changed" in edited.ran.stdout
    for path in records.iterdir():
        path.write_text(path.read_text().replace("test_half", "test_halt"))
    assert edited.run() == ALL


@pytest.mark.parametrize(
    "suite",
    [
        {"run": "pytest", "junit": False},
        {"run": "pytest", "nodes": 2},
        {"run": "pytest; echo '<testsuite><testcase name=\"c\"/></testsuite>' > c.xml", "junit": "c.xml"},
    ],
    ids=["exit code", "hosts", "another runner"],
)
def test_what_cannot_be_traced_runs_whole(project, suite):
    edited = Edited(project, {"test_it.py": "def test_a(): pass\n"}, suite=suite)
    assert edited.run() == edited.run() != set()


def test_python_3_7_runs_whole(project):
    edited = Edited(project, {"test_it.py": "def test_a(): pass\n"}, python="3.7")
    assert edited.run() == edited.run() == {"a"}
    assert "from Python 3.8" in edited.ran.stdout


def test_coverage_is_no_dependency_unless_it_has_a_threshold(project):
    edited = Edited(project, FILES, suite={"run": "pytest --cov=lib"}, requirements=["pytest", "pytest-cov"])
    edited.run()
    assert edited.after(LIB, "x / 2", "x * 0.5") == {"half"}
    edited.define(run="pytest --cov=lib --cov-fail-under=100")
    edited.run()
    assert edited.after(LIB, "def half", "def unused():\n    return 1\n\ndef half", code=1) == ALL


def test_such_a_run_never_qualifies_whole_or_in_parts(project):
    edited = Edited(project, FILES)
    assert project.cli("lock", *project.flags).code == 0
    edited.run()
    assert "had --changed" in project.cli("qualify", project.out).stdout
    assert edited.run("--part", "1/1") is NO_TASK
    merged = project.home / "merged"
    assert project.cli("merge", project.out, "--out", merged).code == 0
    results = json.loads((merged / "results.json").read_text())
    assert (results["partial"], results["cells"][0]["counts"]["unaffected"]) == (True, 4)
    refused = project.cli("qualify", merged)
    assert (refused.code, "had --changed" in refused.stdout) == (1, True)


def test_a_resumed_run_keeps_its_choice(project):
    hold = project.home / "hold"
    edited = Edited(
        project, FILES, suite={"run": f"while [ -e {hold} ]; do touch {hold}-seen; sleep 0.1; done; pytest"}
    )
    edited.run()
    edited.edit(LIB, "x / 2", "x * 0.5")
    hold.touch()
    started = project.start_run("--changed", "--explain")
    wait_for((project.home / "hold-seen").exists)
    assert started.finish(signal.SIGINT).code == 130
    hold.unlink()
    assert edited.run("--resume") == {"half"}


def test_watch_runs_after_each_save_and_outlives_a_broken_spec(project):
    edited = Edited(project, FILES)
    started = project.start_run("--watch")
    started.wait_until_it_says("Watching")
    edited.edit(LIB, "2 * x", "3 * x")
    started.wait_until_it_says("Watching", 2)
    assert "failed (tests)" in started.stderr
    project.write("matrix.yaml", "suites: [")
    started.wait_until_it_says("Watching", 3)
    assert "matrix.yaml:" in started.stderr
    edited.define()
    started.wait_until_it_says("Watching", 4)
    project.write("tests/test_more.py", "def test_more(): pass\n")
    started.wait_until_it_says("Watching", 5)
    ran = started.finish(signal.SIGINT)
    assert (ran.code, ran.stderr.count("Watching")) == (130, 5)
    assert {test.partition("::")[2] for test in ran.tests(edited.suite)} == {"test_double", "test_more"}


@pytest.mark.parametrize(
    "flags", ["--explain", "--changed --reuse", "--changed --record", "--watch --resume", "--changed --test a.py::b"]
)
def test_flags_that_cannot_go_together_are_refused(project, flags):
    project.spec(suites={"unit": HELD})
    ran = project.run(*flags.split())
    assert ran.code == 2
    assert flags.split()[0] in ran.stderr


@pytest.mark.parametrize(
    ("python", "version"),
    [
        ("3.10", "7.0.1"),
        pytest.param("3.8", "5.4.3", marks=pytest.mark.slow),
        pytest.param("3.12", "8.0.2", marks=pytest.mark.slow),
    ],
)
def test_older_pytests_are_traced_too(project, python, version):
    check_round_trip(Edited(project, FILES, python, requirements=[f"pytest=={version}"]))
