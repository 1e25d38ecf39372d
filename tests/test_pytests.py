"""The pytest plugin under old pytests and Pythons, under nox and tox, and beside other plugins."""

import pytest

from helpers.project import PYTHON

TESTS = """
    import ctypes, pytest
    def test_passes(): pass
    def test_fails(): assert 1 == 2
    @pytest.mark.xfail
    def test_known(): assert False
    def test_crashes(): ctypes.string_at(0)
"""
OUTCOMES = ["passed", "failed", "skipped", "errored"]


def outcomes(ran, suite, cell=None):
    return [case["outcome"] for case in ran.tests(suite, cell).values()]


def test_it_works_from_pytest_5_on_python_3_7(project, engine):
    project.write("test_it.py", TESTS)
    project.write("broken/conftest.py", "import absent")
    project.spec(
        matrix=[{"python": "3.7", "pytest": ["5", "6", "7"]}, {"python": PYTHON, "pytest": ["8", "9"]}],
        frameworks="pytest",
        suites={
            "passes": {"run": "pytest test_it.py -k passes"},
            "crashes": {"run": "python -m pytest test_it.py"},
            "conftest": {"run": "pytest broken"},
        },
    )
    ran = project.run()
    assert [cell["observed"]["packages"]["pytest"][0] for cell in ran.cells.values()] == list("56789"), ran
    for cell in ran.cells:
        assert [each["reason"] for each in ran.cells[cell]["suites"]] == [None, "crash", "tests"], cell
        assert outcomes(ran, "crashes", cell) == OUTCOMES
        assert "No module named 'absent'" in ran.suite("conftest", cell)["detail"]


def test_it_works_under_nox_and_tox_which_are_held_to_the_planned_framework(project):
    project.write("test_it.py", TESTS)
    project.write(
        "noxfile.py",
        """
        import nox
        @nox.session(venv_backend="uv")
        def tests(session):
            session.install("pytest", *session.posargs[:1])
            session.run("pytest", *session.posargs[1:])
        """,
    )
    project.write(
        "tox.ini", "[testenv]\nskip_install = true\ndeps =\n pytest\n six==1.16.0\ncommands = pytest {posargs}"
    )
    runs = {
        "nox": "nox -- six==1.16.0",
        "nox-passes": "nox -- six==1.16.0 -k passes",
        "nox-other-version": "nox -- six==1.15.0 -k passes",
        "tox": "tox",
    }
    project.spec(
        matrix={"six": "1.16.0"},
        frameworks="six",
        requirements=["nox", "tox", "tox-uv"],
        suites={name: {"run": run} for name, run in runs.items()},
    )
    ran = project.run()
    assert [ran.suite(name)["reason"] for name in runs] == ["crash", None, "mismatch", "crash"], ran
    assert outcomes(ran, "nox") == outcomes(ran, "tox") == OUTCOMES
    assert "six is 1.15.0, not 1.16.0" in ran.suite("nox-other-version")["detail"]


IN_OWN_VENV = (
    "python -m venv --without-pip own; PYTHONPATH=$VIRTUAL_ENV/lib/python3/site-packages own/bin/python -m pytest"
)


@pytest.fixture(scope="module")
def ran(new_project):
    project = new_project()
    project.write(
        "test_it.py",
        """
        import os, pytest
        @pytest.fixture
        def leaky():
            yield
            raise OSError("teardown")
        def test_passes(): pass
        def test_flaky():
            if not os.path.exists("tried"):
                open("tried", "w").close()
                assert False
        def test_teardown(leaky): assert False
        def test_subtests(subtests):
            for number in range(3):
                with subtests.test(number=number): assert number != 1
        def test_in_process(pytester):
            pytester.makepyfile("def test_inner(): assert False")
            pytester.runpytest().assert_outcomes(failed=1)
        """,
    )
    runs = {
        "rerun": "pytest --reruns 1 -k flaky",
        "teardown": "pytest -k teardown",
        "subtests": "pytest -k subtests",
        "pytester": "pytest -p pytester -k in_process",
        "xdist": "pytest -n2 -p pytester -k 'passes or in_process'",
        "own-report": "pytest -k passes --junitxml=report.xml",
        "no-autoload": "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH=. pytest -k passes",
        "cleared": "env -i $(which pytest) -k passes",
        "shown": "pytest -s -p pytester -k in_process",
        "own-venv": f"pytest -k passes; {IN_OWN_VENV} -k teardown || true",
        "own-venv-report": f"{IN_OWN_VENV} -k passes --junitxml=report.xml",
    }
    suites = {name: {"run": run} for name, run in runs.items()}
    suites["own-report"]["junit"] = suites["own-venv-report"]["junit"] = "*.xml"
    project.spec(requirements=["pytest>=9", "pytest-xdist", "pytest-rerunfailures"], suites=suites)
    return project.run()


@pytest.mark.parametrize(
    ("suite", "reason", "counts"),
    [
        ("rerun", None, {"total": 1, "passed": 1, "flaky": 1}),
        ("teardown", "tests", {"total": 1, "errored": 1}),
        ("subtests", "tests", {"total": 1, "failed": 1}),
        ("pytester", None, {"total": 1, "passed": 1}),
        ("xdist", None, {"total": 2, "passed": 2}),
        ("own-report", None, {"total": 1, "passed": 1}),
        ("no-autoload", None, {"total": 1, "passed": 1}),
        ("cleared", "no-report", {}),
        ("shown", None, {"total": 1, "passed": 1}),
        ("own-venv", "no-report", {"total": 1, "passed": 1}),
        ("own-venv-report", None, {"total": 1, "passed": 1}),
    ],
)
def test_each_test_counts_once(ran, suite, reason, counts):
    found = ran.suite(suite)
    assert (found["reason"], {key: n for key, n in found["counts"].items() if n}) == (reason, counts), found["detail"]


def test_a_report_from_a_pytest_without_the_plugin_brings_a_warning(ran):
    assert ran.cell["warnings"] == [
        "a pytest of suite own-venv-report ran without mlmatrix's plugin, so its packages were not checked"
    ]


def test_arguments_reach_every_pytest_call_or_their_own_place(project):
    project.write("test_it.py", TESTS)
    suites = {
        "every": {"run": "pytest -k fails; pytest"},
        "placed": {"run": "printf '[%s]' ${{ args }}", "junit": False},
    }
    project.spec(requirements="pytest", suites=suites)
    ran = project.run("--", "-k", "passes or absent")
    assert (ran.code, ran.results["partial"], ran.suite("every")["counts"]["passed"]) == (0, True, 2)
    assert "[-k][passes or absent]" in ran.log("placed")


def test_coverage_without_a_source_measures_none_of_the_hooks(project):
    project.write("test_it.py", "def test_it(): pass")
    project.spec(requirements=["pytest-cov"], suites={"unit": {"run": "pytest --cov --cov-fail-under=100"}})
    ran = project.run()
    assert ran.code == 0, ran
