"""Nothing passes that was not seen to run, and nothing that the tests do to their process changes that."""

import venv
from contextlib import closing

import pytest

from helpers.project import PYTHON

FILES = {
    "test_good.py": "def test_good(): pass",
    "test_bad.py": "def test_bad(): assert False",
    "configure/conftest.py": "import pytest\ndef pytest_configure(): pytest.exit('no device', returncode=0)",
    "collect/conftest.py": "import pytest\ndef pytest_collection_finish(): pytest.exit('no device', returncode=0)",
    "collect/test_it.py": "def test_it(): pass",
    "leaves/conftest.py": "import sys\nsys.exit(0)",
    "swallows/conftest.py": """
        def pytest_runtest_protocol(item):
            if item.name == "test_two":
                item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
                item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
                return True
    """,
    "swallows/test_it.py": "def test_one(): pass\ndef test_two(): assert False",
    "again/conftest.py": """
        import os, sys
        if "AGAIN" not in os.environ:
            os.execve(sys.executable, [sys.executable, "-m", "pytest", *sys.argv[1:]], {**os.environ, "AGAIN": "1"})
    """,
    "again/test_it.py": "def test_it(): pass",
    "ci.py": """
        import pytest, subprocess
        pytest.main(["test_good.py"])
        subprocess.run(["pytest", "test_bad.py"])
    """,
    "broken_plugin.py": "import absent",
    "test_mocks.py": """
        import builtins, json, os, time
        from unittest import mock
        def test_fails_with_another_pid(monkeypatch):
            monkeypatch.setattr(os, "getpid", lambda: 42)
            assert False
        def test_leaves_its_mocks():
            for name in "json.dumps os.write os.listdir os.path.realpath time.time_ns builtins.open".split():
                mock.patch(name).start()
        def test_after(): pass
    """,
    "test_environment.py": """
        import os, subprocess, sys
        BEFORE = dict(os.environ)
        def test_variables(): assert (os.environ["PYTHONPATH"], os.environ.get("PYTEST_PLUGINS")) == ("own", None)
        def test_its_own_pytest():
            for env in (BEFORE, {}):
                assert subprocess.run([sys.executable, "-m", "pytest", "test_bad.py"], env=env).returncode == 1
    """,
    "test_hangs.py": "import time\ndef test_hangs(): time.sleep(600)\ndef test_after(): pass",
}
THEN = " || true; pytest test_good.py"
SITE = "$VIRTUAL_ENV/lib/python3/site-packages"
THREAD = "--timeout 1 --timeout-method thread test_hangs.py"

# name: the command, the reason, a part of the detail, and the tests' outcomes
CASES = {
    "setup-plan": ("pytest --setup-plan test_bad.py", "no-tests", "", ""),
    "setup-only-first": ("pytest --setup-only test_bad.py; pytest test_good.py", None, "", "passed"),
    "exit-in-configure": (f"pytest configure{THEN}", "crash", "before it had collected its tests: no device", "passed"),
    "exit-in-collection": (f"pytest collect{THEN}", "crash", "after 0 of its 1 test: no device", "passed"),
    "exit-in-conftest": (f"pytest leaves{THEN}", "tests", "SystemExit: 0", "errored passed"),
    "broken-plugin": (f"python -m pytest -p broken_plugin{THEN}", "tests", "absent", "errored passed"),
    "no-body": ("pytest swallows", "crash", "never reached 1 of its tests, first swallows/", "passed"),
    "own-plugins": (f"PYTEST_PLUGINS=pytester PYTHONPATH=. pytest test_bad.py{THEN}", "tests", "", "failed passed"),
    "isolated": (f"python -I -m pytest test_bad.py{THEN}", "tests", "test_bad", "failed passed"),
    "empty-environment": (f"env -i $(which pytest) test_bad.py{THEN}", "tests", "test_bad", "failed passed"),
    "after-an-own-call": ("python ci.py", "tests", "test_bad", "passed failed"),
    "unseen": (f"PYTHONPATH={SITE} python -S -m pytest test_good.py", "no-report", "entries of PYTHONPATH", ""),
    "replaces-itself": ("pytest -s again", None, "", "passed"),
    "asks-for-help": ("pytest --help; pytest --markers; pytest test_good.py", None, "", "passed"),
    "mocks": ("pytest -p no:cacheprovider test_mocks.py", "tests", "another_pid", "failed passed passed"),
    "environment": ("PYTHONPATH=own pytest test_environment.py", None, "", "passed passed"),
    "environment-xdist": ("PYTHONPATH=own pytest -n1 test_environment.py", None, "", "passed passed"),
    "each-worker": ("pytest -n2 --dist each test_good.py", None, "", "passed passed"),
    "timeout": (f"pytest {THREAD}", "timeout", "after 1s while running test_hangs.py::test_hangs", "errored"),
    "timeout-xdist": (f"pytest -n1 {THREAD}", "timeout", "pytest-timeout ended", "errored passed"),
}


@pytest.fixture(scope="module")
def ran(new_project):
    with closing(new_project()) as project:
        for name, text in FILES.items():
            project.write(name, text)
        suites = {name: {"run": case[0]} for name, case in CASES.items()}
        project.spec(requirements=["pytest", "pytest-xdist", "pytest-timeout"], suites=suites)
        return project.run()


@pytest.mark.parametrize("name", CASES)
def test_a_suite_passes_only_if_each_pytest_was_seen_to_run_its_tests(ran, name):
    _, reason, detail, outcomes = CASES[name]
    suite = ran.suite(name)
    assert (suite["reason"], detail in suite["detail"]) == (reason, True), suite["detail"] + ran.log(name)
    assert [case.outcome for case in ran.cases(name)] == outcomes.split()


def test_a_framework_that_cannot_be_imported_fails_its_cell_with_the_error(project, index):
    index.add("fw", "1.0.0")
    index.add("fw", "2.0.0", files={"space/fw/__init__.py": "import a_missing_library", "tests/__init__.py": ""})
    index.add("fw", "3.0.0", files={"fw.py": "import ctypes\nctypes.string_at(0)"})
    index.add("jax", "1.0.0", files={"jax.py": "raise OSError('no libjax')"})
    project.write("test_it.py", "import pytest\ndef test_a(): pass\ndef test_b(): pytest.importorskip('space.fw')")
    project.spec(
        matrix=[{"fw": ["1.0.0", "2.0.0", "3.0.0"], "beside": "pytest"}, {"fw": "1.0.0", "beside": "jax"}],
        frameworks="fw",
        requirements=["pytest", "${{ matrix.beside }}"],
        resolve={"indexes": {"own": {"url": index.url, "packages": ["fw", "jax"]}}},
        suites={"unit": {"run": "pytest", "retries": 1}},
    )
    cells = list(project.run().cells.values())
    assert [(cell["reason"], cell["counts"]["passed"]) for cell in cells] == [(None, 1), *[("install", 1)] * 3]
    for cell, words in zip(cells[1:], ["named 'a_missing_library'", "ended Python", "OSError: no libjax"], strict=True):
        assert words in cell["detail"]


def test_a_host_needs_a_report_or_proof_that_it_had_nothing_to_run(project):
    project.write("test_it.py", "def test_it(): pass")
    report = "echo '<testsuite><testcase name=\"t\"/></testsuite>' >r.xml"
    first = "if [ $NODE_RANK = 0 ]; then {}; else {}; fi".format
    suites = {
        "no-python": {"run": first("pytest", "echo waiting")},
        "says-so": {"run": first(report, 'python -c pass; touch "$MLMATRIX_IDLE"'), "junit": "r.xml"},
        "empty-report": {"run": first(report, "echo '<testsuite/>' >r.xml"), "junit": "r.xml"},
        "python-left": {"run": first("pytest", "python -c 'raise SystemExit(0)'")},
        "program-died": {"run": first(report, "false || true"), "junit": "r.xml"},
    }
    project.spec(requirements="pytest", suites={name: {**keys, "nodes": 2} for name, keys in suites.items()})
    ran = project.run()
    assert [ran.suite(name)["reason"] for name in suites] == [None, None, None, "no-report", "no-report"], ran
    assert ran.suite("program-died")["detail"].startswith("host 1: ")
    assert "$MLMATRIX_IDLE" in ran.suite("python-left")["detail"]


def test_a_waiver_clears_a_suite_only_where_nothing_is_known_to_be_left_unrun(project):
    project.write("test_known.py", "def test_bad(): assert False\ndef test_good(): pass")
    project.write("test_later.py", "def test_later(): pass")
    project.write("ci.sh", "set -e\npytest test_known.py\npytest test_later.py")
    project.write("ci.py", "import pytest, sys\nsys.exit(pytest.main(['test_known.py']) or pytest.main([]))")
    cleared = {
        "words": ["python", "-m", "pytest", "test_known.py"],
        "says-so": 'pytest test_known.py | cat || true; pytest test_later.py; touch "$MLMATRIX_COMPLETE"',
        "semicolon": "pytest test_known.py -o 'junit_suite_name=a;b'",
    }
    blocked = {
        "script": "bash ci.sh",
        "script-or-true": "bash ci.sh || true",
        "python": ["python", "ci.py"],
        "skips-one": "pytest test_known.py && false || true; pytest test_later.py",
        "never-says-so": 'pytest test_known.py; touch "$MLMATRIX_COMPLETE"',
    }
    project.spec(
        matrix={"python": PYTHON},
        requirements="pytest",
        suites={name: {"run": run} for name, run in {**cleared, **blocked}.items()},
        gate={"waivers": {"test": "test_known.py::test_bad", "reason": "known", "until": "2999-01-01"}},
    )
    project.cli("lock")
    project.run()
    said = project.cli("qualify", project.out)
    assert [name for name in (*cleared, *blocked) if f"suite {name} failed" in said.stdout] == list(blocked), said
    assert (said.code, "$MLMATRIX_COMPLETE" in said.stdout) == (1, True)


def test_the_plugin_reaches_a_nox_session_and_an_existing_environment_with_their_own_pythonpath(project, existing):
    project.write("tools/helper.py", "")
    project.write("test_it.py", "import helper\ndef test_it(): assert False")
    project.write(
        "noxfile.py",
        """
        import nox
        @nox.session(venv_backend="uv")
        def tests(session):
            session.install("pytest")
            session.run("pytest", env={"PYTHONPATH": "tools", "PYTEST_PLUGINS": "helper"}, success_codes=[1])
        """,
    )
    runs = {"nox": "nox", "script": "PYTHONPATH=tools pytest", "module": "env PYTHONPATH=tools python -m pytest"}
    suites = {name: {"run": run} for name, run in runs.items()}
    project.spec(interpreter=str(existing), requirements=["pytest", "nox", "uv"], suites=suites)
    ran = project.run()
    assert [(ran.suite(name)["reason"], ran.suite(name)["counts"]["failed"]) for name in runs] == [("tests", 1)] * 3, (
        ran
    )


@pytest.fixture
def existing(project):
    venv.create(project.home / "existing")
    return project.home / "existing"
