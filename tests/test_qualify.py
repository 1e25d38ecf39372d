"""The gate. Most tests change the spec's gate and qualify one run again, since the gate is no part of its identity."""

import hashlib
import json
import shutil
import subprocess
from contextlib import closing

import pytest

from helpers.index import Index, wheel

TESTS = """
    import ctypes, os, time, fw, pytest
    def test_passes(): time.sleep(1.5 * os.path.exists("slow"))
    @pytest.mark.parametrize("n", [1, 2])
    def test_old_api(n): assert fw.__version__ < "2"
    @pytest.mark.skip
    def test_idle(): pass
    def test_flaky(): assert os.environ["MLMATRIX_ATTEMPT"] != "1"
"""
WAIVER = {"test": "test_it.py::test_old_api", "when": {"fw": "2"}, "reason": "upstream", "until": "2999-01-01"}
UNIT = {"run": "pytest", "retries": 1}


class Release:
    def __init__(self, project, index):
        index.add("fw", "1.0.0", "2.0.0")
        index.add("fw", "3.0.0", python=">=4")
        self.project, self.index = project, index
        project.write("test_it.py", TESTS)
        project.write(*wheel("mylib", "1", python=">=3.7", requires=["fw>=0.9"]))
        self.spec()
        assert project.cli("lock").code == 0

    def spec(self, **keys):
        spec = {"matrix": {"fw": ["1.0.0", "2.0.0", "3.0.0"]}, "frameworks": "fw", "project": "mylib-1-*.whl"}
        spec.update(requirements="pytest", resolve={"indexes": {"own": {"url": self.index.url, "packages": "fw"}}})
        self.project.spec(**{**spec, "suites": {"unit": UNIT}, "gate": {"waivers": [WAIVER]}, **keys})

    def run(self, name, *flags):
        self.project.out = self.project.home / name
        return self.project.run(*flags).out

    def qualify(self, *arguments):
        """The violations by rule."""
        self.ran = self.project.cli("qualify", *arguments)
        assert self.ran.code in (0, 1), self.ran
        self.answer = json.loads((arguments[0] / "qualification.json").read_text())
        assert (self.ran.code == 0) == self.answer["qualified"] == (not self.answer["violations"])
        found = self.answer["violations"]
        return {one["rule"]: " ".join(each["detail"] for each in found if each["rule"] == one["rule"]) for one in found}


@pytest.fixture(scope="module")
def finished(new_project):
    with closing(Index()) as index, closing(new_project()) as project:
        release = Release(project, index)
        yield release, release.run("whole")


@pytest.fixture
def release(project, index):
    return Release(project, index)


@pytest.mark.parametrize(
    ("gate", "rule", "words"),
    [
        ({}, None, ""),
        ({"waivers": None}, "cells", "fw2.0.0: suite unit failed (tests): test_it.py::test_old_api[1], "),
        (
            {"waivers": {**WAIVER, "test": "test_it.py::test_old_api[1]"}},
            "cells",
            ": test_it.py::test_old_api[2]. Fix",
        ),
        ({"waivers": {**WAIVER, "test": "test_it.py::test_old"}}, "cells", "test_old_api"),
        ({"waivers": {**WAIVER, "when": {"fw": "1"}}}, "cells", "test_old_api"),
        ({"waivers": [WAIVER, {**WAIVER, "until": "2020-01-01"}]}, "waivers", "ended on 2020-01-01"),
        ({"waivers": None, "profile": "old"}, None, ""),
        ({"require": {"fw": "3"}}, "require", "fw3.0.0: infeasible"),
        ({"require": {"accelerator": "cuda"}}, "require", "no cell that the gate checks matches"),
        ({"min-tests": 4, "max-skipped": "20%", "max-flaky": 2}, None, ""),
        ({"min-tests": 5}, "min-tests", "executed 4 tests"),
        ({"max-skipped": "19%"}, "max-skipped", "skipped 1 of 5"),
        ({"max-flaky": 0}, "max-flaky", "test_flaky"),
        ({"every-test-runs": True}, "every-test-runs", "test_it.py::test_idle"),
        ({"support-claims": True}, "support-claims", "claims fw>=0.9"),
    ],
)
def test_each_rule(finished, gate, rule, words):
    release, out = finished
    release.spec(gate={"waivers": WAIVER, **gate}, profiles={"old": {"only": {"fw": "1"}}}, backend="docker")
    violations = release.qualify(out)
    assert list(violations) == ([rule] if rule else []), release.ran
    assert words in violations.get(rule, "")
    assert ("claims Python 3.7" in release.ran.stdout) == (rule == "support-claims")


def test_a_waiver_that_is_not_needed_is_reported_and_one_without_an_end_is_refused(finished):
    release, out = finished
    release.spec(gate={"waivers": [WAIVER, {**WAIVER, "test": "*::test_passes"}]})
    assert (release.qualify(out), "*::test_passes is no longer needed" in release.ran.stdout) == ({}, True)
    release.spec(gate={"waivers": {"test": "t", "reason": " "}})
    ran = release.project.cli("qualify", out)
    assert (ran.code, "until: this key is required" in ran.stderr, "not a reason" in ran.stderr) == (2, True, True)


@pytest.mark.parametrize(
    ("keys", "file", "rule", "words"),
    [
        ({"suites": {"unit": {**UNIT, "env": {"A": "b"}}}}, None, "cells", "suite unit has changed since run"),
        ({"suites": {"unit": UNIT, "new": UNIT}}, None, "cells", "suite new was not in the run"),
        ({"requirements": ["pytest", "six"]}, None, "lock", "no current matrix.lock"),
        ({}, ("test_new.py", ""), "cells", "the test files have changed"),
        (
            {"files": {"exclude": "other/"}, "project": "other/*.whl"},
            ("other/{}", None),
            "cells",
            "the artifact has changed",
        ),
    ],
)
def test_a_run_of_something_else_does_not_qualify(finished, keys, file, rule, words):
    release, out = finished
    release.spec(**keys)
    name, data = wheel("mylib", "1", python=">=3.7", requires=["fw>=0.9"], files={"mylib.py": "other"})
    added = file and release.project.write(file[0].format(name), data if file[1] is None else file[1])
    violations = release.qualify(out)
    if added:
        added.unlink()
    assert words in violations[rule], release.ran


def test_a_waived_failure_in_one_run_hides_no_other_failure_in_the_next(finished):
    release, out = finished
    release.spec()
    other = shutil.copytree(out, out.with_name("other"))
    assert release.qualify(out, other) == {}
    tests = other / "cells/fw2.0.0/suites/unit/tests.json"
    tests.write_text(tests.read_text().replace("test_old_api[2]", "test_unwaived"))
    assert "failed suite unit in another way" in release.qualify(out, other)["cells"]


def test_runs_of_one_artifact_qualify_together_unless_they_leave_tests_out(release):
    old, new = release.run("old", "--only", "fw=1"), release.run("new", "--only", "fw=>=2")
    assert "fw3.0.0: was not in the run" in release.qualify(old)["cells"]
    assert release.qualify(old, new) == {}
    assert (
        "may have left some out"
        in release.qualify(old, release.run("some", "--only", "fw=>=2", "--", "-k", "pass"))["cells"]
    )
    lock = release.project.path / "matrix.lock"
    lock.write_text(lock.read_text().replace("iniconfig==", "iniconfig==0."))
    assert "differ from those in matrix.lock" in release.qualify(old, new)["lock"]


@pytest.mark.parametrize(
    ("body", "suite", "is_cleared"),
    [
        ("ctypes.string_at(0)", {"run": "pytest"}, False),
        ("ctypes.string_at(0)", {"run": "pytest", "retries": 1}, True),
        ("assert False", {"run": "pytest -x"}, False),
        ("assert False", {"run": "pytest; pytest --lf"}, False),
        ("time.sleep(60)", {"run": "pytest", "shards": 3, "timeout": "8s"}, False),
    ],
)
def test_a_waiver_hides_no_test_that_did_not_run(release, body, suite, is_cleared):
    release.project.write(
        "test_it.py", f"import ctypes, time\ndef test_a(): pass\ndef test_b(): {body}\ndef test_c(): pass"
    )
    gate = {"waivers": {**WAIVER, "test": "*::test_b", "when": None}, "profile": "one"}
    release.spec(suites={"unit": suite}, gate=gate, profiles={"one": {"only": {"fw": "1"}}})
    assert (release.qualify(release.run("out", "--profile", "one")) == {}) == is_cleared, release.ran


def test_the_baseline_blocks_on_what_got_worse_and_shows_the_rest(release):
    project = release.project
    project.write("test_more.py", "def test_gone(): pass\ndef test_skipped(): pass\ndef test_fixed(): 1 / 0\n")
    baseline = release.run("baseline")
    project.write(
        "test_more.py",
        "import pytest\ndef test_skipped(): pytest.skip()\ndef test_fixed(): pass\ndef test_new(): 1 / 0",
    )
    project.write("slow", "")
    release.spec(rules=[{"when": {"fw": "2"}, "constraints": "fw<2"}, {"when": {"fw": "1"}, "optional": True}])
    project.cli("lock")
    assert "baseline" in release.qualify(release.run("now"), "--baseline", baseline)
    blocking = " ".join(each["detail"] for each in release.answer["violations"])
    for words in (
        "test_gone has vanished",
        "test_skipped is now skipped",
        "test_new newly fails",
        "has become infeasible",
    ):
        assert words in blocking
    for words in ("test_fixed is fixed", "test_passes has slowed down"):
        assert (words in blocking, words in release.ran.stdout) == (False, True)


def test_the_evidence_is_bound_to_the_wheel_the_commit_the_lock_and_the_images(release, engine, registry):
    path = release.project.path
    git = ["git", "-C", path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "all"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    release.run("first", "--registry", registry)
    out = release.run("out", "--registry", registry, "--reuse")
    assert release.qualify(out) == {}
    assert [each["cell"] for each in release.answer["reused"]] == ["fw1.0.0"]

    statement = json.loads((out / "statement.json").read_text())
    sums = [hashlib.sha256(file.read_bytes()).hexdigest() for file in (*path.glob("*.whl"), path / "matrix.lock")]
    images = [cell["image"] for cell in json.loads((out / "results.json").read_text())["cells"] if cell["image"]]
    assert statement["subject"] == [{"name": "mylib-1-py3-none-any.whl", "digest": {"sha256": sums[0]}}]
    assert [each["digest"] for each in statement["predicate"]["configuration"]] == [
        {"gitCommit": subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()},
        {"sha256": sums[1]},
        *({"sha256": image.rpartition(":")[2]} for image in images),
    ]
    assert (statement["predicate"]["result"], statement["predicate"]["warnedTests"]) == ("WARNED", ["fw2.0.0/unit"])
    assert (out / "compatibility.md").read_text().splitlines()[2:] == [
        "| 1.0.0 | yes |",
        "| 2.0.0 | yes, with known issues |",
        "| 3.0.0 | does not install |",
    ]
