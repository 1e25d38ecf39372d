"""Every way in which a suite can end, on every back end. One run on each holds all the cases as suites."""

from collections import Counter
from contextlib import closing
from typing import NamedTuple

import pytest


class Ending(NamedTuple):
    reason: str | None
    detail: str = ""
    body: str = "pass"  # of test_middle, between two tests that pass
    keys: dict = {}  # noqa: RUF012
    outcomes: str = ""  # of all the tests that are reported, in order


IGNORES_SIGNALS = "[signal.signal(each, signal.SIG_IGN) for each in (2, 15)]; time.sleep(600)"
EATS_MEMORY = "kept = [bytearray(b'x') * (20 << 20) for _ in range(50)]; time.sleep(60)"
SEGFAULT = "ctypes.string_at(0)"
GREEN_REPORT = '<testsuite><testcase name="old"/></testsuite>'
RUNNING = "while running {file}::test_middle"
CUT_SHORT = "passed errored"
ALL_PASS = "passed passed passed"
ONE_FAILS = "passed failed passed"

ENDINGS = {
    # The slowest comes first, so that the others run while it waits.
    "timeout": Ending("timeout", f"after 20s {RUNNING}", IGNORES_SIGNALS, {"timeout": "20s"}, CUT_SHORT),
    "passes": Ending(None, outcomes=ALL_PASS),
    "fails": Ending("tests", "test_middle: assert 1 == 2", "assert 1 == 2", outcomes=ONE_FAILS),
    "or-true": Ending("tests", "test_middle", "assert False", {"run": "pytest {file} || true"}, ONE_FAILS),
    "later-command-fails": Ending(
        "tests", "exited with code 3", keys={"run": "pytest {file}; exit 3"}, outcomes=ALL_PASS
    ),
    "all-skipped": Ending(
        "no-tests", "skipped", "pytest.skip('no GPU')", {"run": "pytest {file} -k middle"}, "skipped"
    ),
    "none-collected": Ending("no-tests", "no test was collected", keys={"run": "pytest {file} -k absent || true"}),
    "only-collected": Ending("no-tests", keys={"run": "pytest {file} --collect-only"}),
    "no-report": Ending("no-report", "ran no pytest", keys={"run": "python {file}"}),
    "older-report": Ending("no-report", "older than this attempt", keys={"run": "true", "junit": "old.xml"}),
    "exit-code-passes": Ending(None, keys={"run": ["python", "{file}"], "junit": False}, outcomes="passed"),
    "exit-code-fails": Ending("tests", "code 1", keys={"run": "false | cat", "junit": False}, outcomes="failed"),
    "segfault": Ending("crash", f"SIGSEGV {RUNNING}", SEGFAULT, outcomes=CUT_SHORT),
    "segfault-or-true": Ending("crash", RUNNING, SEGFAULT, {"run": "python -m pytest {file} || true"}, CUT_SHORT),
    "segfault-xdist": Ending("crash", RUNNING, SEGFAULT, {"run": "pytest -n1 {file}"}, "passed errored passed"),
    "os-exit": Ending("crash", RUNNING, "os._exit(0)", outcomes=CUT_SHORT),
    "pytest-exit": Ending("crash", "", "pytest.exit('enough', returncode=0)", outcomes=CUT_SHORT),
    "crash-at-exit": Ending(
        "crash", "at exit", "atexit.register(ctypes.string_at, 0)", {"run": "pytest {file} || true"}, ALL_PASS
    ),
    "oom": Ending("oom", f"at 200Mi {RUNNING}", EATS_MEMORY, {"resources": {"memory": "200Mi"}}, CUT_SHORT),
    "import-error": Ending("tests", "No module named 'absent'", "pass\nimport absent", outcomes="errored"),
    "broken-conftest": Ending("tests", "No module named 'absent'", keys={"run": "pytest broken"}, outcomes="errored"),
    "setup-fails": Ending("setup", "code 7\nno data", keys={"setup": "echo no data; exit 7"}),
    "no-such-program": Ending("setup", "pytset", keys={"run": ["pytset"]}),
    "starts-pytest": Ending(
        None,
        body="assert subprocess.run([sys.executable, '-m', 'pytest', 'test_fails.py']).returncode == 1",
        outcomes=ALL_PASS,
    ),
    "two-calls": Ending(None, keys={"run": "pytest {file} -k first; pytest {file} -k last"}, outcomes="passed passed"),
    "replaces-a-package": Ending(
        "mismatch",
        "in pytest iniconfig is 0.0.1, not",
        keys={"run": "python downgrade.py; pytest {file}"},
        outcomes=ALL_PASS,
    ),
}


def file_of(name):
    return f"test_{name.replace('-', '_')}.py"


@pytest.fixture(scope="module", params=["local", "docker", "kubernetes", "ray"])
def ran(request, new_place, new_project):
    with new_place(request.param) as place, closing(new_project().on(place)) as project:
        suites = {}
        for name, ending in ENDINGS.items():
            run = ending.keys.get("run", "pytest {file}")
            words = [word.format(file=file_of(name)) for word in ([run] if isinstance(run, str) else run)]
            suites[name] = {**ending.keys, "run": words[0] if isinstance(run, str) else words}
            project.write(
                file_of(name),
                "import atexit, ctypes, os, signal, subprocess, sys, time, pytest\n"
                f"def test_first(): pass\ndef test_middle(): {ending.body}\ndef test_last(): pass\n",
            )
        project.write("old.xml", GREEN_REPORT)
        project.write("broken/conftest.py", "import absent")
        project.write(
            "downgrade.py",
            """
            import importlib.metadata
            path = next(each for each in importlib.metadata.files("iniconfig") if each.name == "METADATA").locate()
            path.unlink()
            path.write_text("Name: iniconfig\\nVersion: 0.0.1\\n")
            """,
        )
        project.spec(requirements=["pytest", "pytest-xdist"], suites=suites)
        ran = project.run("--jobs", "4")
        assert place.leftovers(ran.results["run"]) == []
        return ran


@pytest.mark.parametrize("name", ENDINGS)
def test_each_ending_has_its_own_reason(ran, name):
    expected, suite = ENDINGS[name], ran.suite(name)
    assert (suite["reason"], suite["faults"]) == (expected.reason, []), suite["detail"]
    assert expected.detail.format(file=file_of(name)) in suite["detail"]
    assert [case["outcome"] for case in ran.tests(name).values()] == expected.outcomes.split()


@pytest.mark.parametrize("name", ["segfault", "segfault-or-true", "segfault-xdist", "timeout"])
def test_the_test_that_did_not_finish_has_its_stack(ran, name):
    assert f'{file_of(name)}", line 3 in test_middle' in ran.tests(name)[f"{file_of(name)}::test_middle"]["text"]


def test_a_cell_passes_only_if_each_of_its_suites_does(ran):
    assert (ran.code, ran.results["verdict"], ran.cell["status"]) == (1, "failed", "failed")


def test_a_cell_counts_the_tests_of_all_its_suites(ran):
    expected = Counter(outcome for ending in ENDINGS.values() for outcome in ending.outcomes.split())
    assert ran.cell["counts"] == {"total": expected.total(), "flaky": 0, **expected}
