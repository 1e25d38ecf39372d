"""What `retries` runs again, and what it must never hide."""

from contextlib import closing

import pytest

HEAD = "import atexit, ctypes, os, pytest\nN = int(os.environ['MLMATRIX_ATTEMPT'])\n"
CRASH = "ctypes.string_at(0)"
REPORT = "echo '<testsuite><testcase>'$([ $MLMATRIX_ATTEMPT = 2 ] || echo '<failure/>')'</testcase></testsuite>'"

# name: the tests' bodies, more keys, the reason, and each test's outcome with the number of its failed attempts
CASES = {
    "always-fails": (["assert False", "assert N == 1"], {"retries": 2}, "tests", "failed2 passed0"),
    "passes-at-last": (["assert N == 3"], {"retries": 2}, None, "passed2"),
    "too-late": (["assert N == 3"], {}, "tests", "failed1"),
    "skips-next-time": (["assert N > 1; pytest.skip()"], {}, "tests", "failed0"),
    "vanishes": (["assert False\nif N > 1: del test_0", "pass"], {}, "tests", "failed0 passed0"),
    "many-crashes": ([CRASH, CRASH, CRASH, "pass"], {}, "crash", "errored1 errored0 errored0 passed0"),
    "crash-at-exit": ([f"N > 1 or atexit.register(lambda: {CRASH})", "assert N > 1"], {}, "crash", "passed0 failed0"),
    "stops-at-first": (["assert N > 1", "pass"], {"run": "pytest -x {file}"}, None, "passed1 passed0"),
    "xdist": (["assert N > 1", "assert N == 1"], {"run": "pytest -n1 {file}"}, None, "passed1 passed0"),
    "later-call": (
        ["assert N > 1", "assert not os.getenv('SECOND')"],
        {"run": "pytest {file}; SECOND=1 pytest {file}"},
        "tests",
        None,
    ),
    "import-error": (["pass\nassert N > 1"], {}, "tests", "errored0"),
    "exit-code": ([], {"run": "[ $MLMATRIX_ATTEMPT = 2 ]", "junit": False}, None, "passed1"),
    "own-report": ([], {"run": f"{REPORT} >r.xml", "junit": "r.xml"}, None, "passed1"),
    "oom": (
        ["N > 1 or [bytearray(b'x') * (1 << 30), __import__('time').sleep(60)]"],
        {"resources": {"memory": "200Mi"}},
        "oom",
        "errored0",
    ),
}


@pytest.fixture(scope="module")
def ran(new_project):
    with closing(new_project()) as project:
        suites = {}
        for name, (bodies, keys, *_) in CASES.items():
            file = f"test_{name.replace('-', '_')}.py"
            project.write(file, HEAD + "".join(f"def test_{n}(): {body}\n" for n, body in enumerate(bodies)))
            suites[name] = {"retries": 1, **keys, "run": keys.get("run", "pytest {file}").format(file=file)}
        project.spec(requirements=["pytest", "pytest-xdist"], suites=suites)
        return project.run()


@pytest.mark.parametrize("name", CASES)
def test_only_a_pass_within_its_retries_clears_a_failure(ran, name):
    *_, reason, outcomes = CASES[name]
    assert ran.suite(name)["reason"] == reason, ran.log(name)
    if outcomes:
        assert [f"{case['outcome']}{len(case['failures'])}" for case in ran.tests(name).values()] == outcomes.split()
