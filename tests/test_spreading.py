"""Shards and retries may cost time, and never turn a failure into a pass or a skip."""

from contextlib import closing

import pytest

HEAD = "import ctypes, os, pytest, unittest\nN = int(os.environ['MLMATRIX_ATTEMPT'])\nSTATE = []\n"
SECOND = "def test_second():\n    STATE or pytest.skip()\n    assert False\n"


def with_store(scope, end, parameters=None):
    return f"@pytest.fixture(scope={scope!r}, params={parameters})\ndef store(request):\n    yield STATE\n    {end}\n"


def chain(mark, first="pass"):
    return f"{mark}\ndef test_first():\n    STATE.append(1)\n    {first}\n{mark}\n{SECOND}"


USES = "def test_uses(store): pass\ndef test_bystander(): pass\n"
SHARDS, RETRIES = {"shards": 2}, {"retries": 1}

# name: a module, the suite's keys, and the tests' outcomes. All of these suites must fail.
CASES = {
    "group": (chain("@pytest.mark.xdist_group('a')"), SHARDS, "passed failed"),
    "dependency": (chain("@pytest.mark.dependency"), SHARDS, "passed failed"),
    "order": (chain("@pytest.mark.order(1)"), SHARDS, "passed failed"),
    "loadfile": (chain(""), {**SHARDS, "run": "pytest -n1 --dist loadfile"}, "passed failed"),
    "excused": (
        with_store("session", "1 / 0") + "@pytest.mark.xfail\ndef test_a(store): assert False\ndef test_b(): pass",
        SHARDS,
        "errored passed",
    ),
    "flaky-first": (chain("@pytest.mark.dependency", "assert N > 1; N > 1 or STATE.clear()"), RETRIES, "passed failed"),
    "session": (with_store("session", "1 / 0") + USES, RETRIES, "passed errored"),
    "module-xdist": (with_store("module", "1 / 0") + USES, {**RETRIES, "run": "pytest -n1"}, "passed errored"),
    "crash-in-teardown": (with_store("session", "ctypes.string_at(0)") + USES, RETRIES, "passed errored"),
    "next-parameter": (
        with_store("session", "assert request.param", [0, 1]) + "def test_uses(store): pass",
        RETRIES,
        "passed errored",
    ),
    "finalizer": (
        "def test_adds(request): request.session.addfinalizer(lambda: 1 / 0)\ndef test_bystander(): pass",
        RETRIES,
        "passed errored",
    ),
    "shared-fixture": (
        with_store("module", "pass") + "def test_spoils(store): store.append(1)\ndef test_it(store): assert not store",
        RETRIES,
        "passed failed",
    ),
    "shared-class": (
        "class T(unittest.TestCase):\n def test_a(self): STATE.append(1)\n def test_b(self): assert not STATE",
        RETRIES,
        "passed failed",
    ),
    "moving-values": (
        "@pytest.mark.parametrize('pair', [(N, 0), (3 - N, 0)])\ndef test_it(pair): assert pair[0] == 2",
        RETRIES,
        "passed failed",
    ),
    "moving-values-shards": (
        "S = int(os.environ['MLMATRIX_SHARD'])\n"
        "@pytest.mark.parametrize('pair', [(S, 0), (3 - S, 0)])\ndef test_it(pair): assert pair[0] == 1",
        SHARDS,
        "passed failed",
    ),
}
IDS = """
    import os, sys, tempfile, pytest
    @pytest.mark.parametrize("text", [__file__, sys.prefix, tempfile.gettempdir(), str(hash("text"))])
    def test_it(text): pass
"""


def file_of(name):
    return f"test_{name.replace('-', '_')}.py"


@pytest.fixture(scope="module")
def ran(new_project):
    with closing(new_project()) as project:
        suites = {"ids": {"run": "pytest test_ids.py", **SHARDS}, "document": {"run": "pytest doc", **SHARDS}}
        for name, (text, keys, _) in CASES.items():
            project.write(file_of(name), HEAD + text)
            suites[name] = {**keys, "run": f"{keys.get('run', 'pytest')} {file_of(name)}"}
        suites["unlisted"] = {"run": "pytest test_unlisted.py", "junit": False, **SHARDS}
        project.write("test_unlisted.py", IDS.replace("__file__", "os.environ['MLMATRIX_SHARD']"))
        project.write("test_ids.py", IDS)
        project.write("doc/guide.rst", ">>> a = 1\n\nText.\n\n>>> a\n1\n")
        project.write(
            "doc/conftest.py",
            """
            import sybil, sybil.parsers.rest
            pytest_collect_file = sybil.Sybil([sybil.parsers.rest.DocTestParser()], pattern="*.rst").pytest()
            """,
        )
        project.spec(requirements=["pytest", "pytest-xdist", "sybil"], suites=suites)
        return project.run()


@pytest.mark.parametrize("name", CASES)
def test_a_suite_that_fails_under_pytest_fails_however_it_is_spread(ran, name):
    assert ran.suite(name)["status"] == "failed", ran.suite(name)
    assert [case.outcome for case in ran.cases(name)] == CASES[name][2].split()


def test_ids_are_the_same_in_every_task_and_a_documents_examples_stay_together(ran):
    assert [ran.suite(name)["reason"] for name in ("ids", "document", "unlisted")] == [None, None, "no-report"], ran
    places = {"/mlmatrix/work/test_ids.py", "/mlmatrix/env", "/tmp"}
    assert {f"test_ids.py::test_it[{path}]" for path in places} < set(ran.tests("ids"))
    assert ran.suite("document")["counts"]["passed"] == 2
