"""--failed, over several runs of any kind."""

import json
import shutil
import signal

import pytest

from helpers.project import TRIVIAL

# Fails while a file has the name of its cell and suite, unless there are arguments.
CHECK = 'set -- ${{ args }}; test $# != 0 -o ! -e "$MARKS/$MLMATRIX_CELL-$MLMATRIX_SUITE${{ vars.v }}"'


class Matrix:
    def __init__(self, project):
        self.project = project
        self.spec()

    def spec(self, values=(1, 2), suites="xy", run=CHECK, **keys):
        env = {"MARKS": str(self.project.home), "A": "${{ matrix.a }}"}
        suites = {name: {**TRIVIAL, "run": run} for name in suites}
        self.project.spec(matrix={"a": list(values)}, vars={"v": ""}, env=env, suites=suites, **keys)

    def breaks(self, *names):
        for path in self.project.home.glob("a?-*"):
            path.unlink()
        for name in names:
            (self.project.home / name).touch()

    def again(self, *flags):
        """The exit code and the suites that ran."""
        self.ran = self.project.run("--failed", *flags)
        if "Results:" not in self.ran.stdout:
            return self.ran.code, []
        return self.ran.code, [f"{cell}-{suite}" for cell, suite, _ in self.ran.outcomes()]


@pytest.fixture
def matrix(project):
    return Matrix(project)


def test_a_failure_stays_until_that_suite_has_passed_whole(project, matrix):
    matrix.breaks("a1-x", "a2-y")
    assert project.run().code == 1
    assert project.run("--only", "a=1", "--suite", "y").code == 0
    assert project.run("--", "-k", "other").code == 0
    assert matrix.again() == (1, ["a1-x", "a2-y"])
    matrix.breaks("a2-y")
    assert matrix.again("--only", "a=1") == (0, ["a1-x"])
    assert "these have not passed either, and were not selected: a2/y." in matrix.ran.stderr
    shutil.rmtree(project.out)
    matrix.breaks()
    assert matrix.again() == (0, ["a2-y"])
    assert matrix.again() == (0, [])
    assert "4 suites passed when last run" in matrix.ran.stderr
    assert "only with arguments after --: a1/y, a2/x." in matrix.ran.stderr


def test_what_the_spec_has_gained_is_run_and_what_was_never_selected_is_named(project, matrix):
    matrix.spec(suites="x")
    matrix.breaks("a1-x")
    assert project.run("--only", "a=1").code == 1
    matrix.spec(values=(1, 2, 3), suites="x")
    assert matrix.again() == (1, ["a1-x", "a3-x"])
    matrix.spec(values=(2, 3), suites="x")
    assert matrix.again() == (0, [])
    assert "These have no result: a2/x." in matrix.ran.stderr


def test_a_pass_with_other_variables_clears_nothing(project, matrix):
    matrix.spec(values=[1], suites="x")
    matrix.breaks("a1-x")
    assert [project.run().code, project.run("--var", "v=1").code] == [1, 0]
    assert matrix.again("--var", "v=1") == (0, [])
    assert "without --var and --project, these have not passed: a1/x." in matrix.ran.stderr
    assert matrix.again() == (1, ["a1-x"])
    matrix.breaks()
    assert matrix.again() == (0, ["a1-x"])
    assert matrix.again("--var", "v=2") == (2, [])


def test_what_a_killed_run_left_and_optional_cells_without_a_verdict_are_run(project, matrix):
    hold = f"until [ $MLMATRIX_SUITE = x -o ! -e {project.home}/a1-y ]; do sleep 0.1; done"
    rules = [{"when": {"a": 2}, "optional": True, "image": {"prebuilt": "needs/container"}}]
    matrix.spec(run=hold, rules=rules)
    assert project.run().code == 0
    matrix.breaks("a1-y")
    started = project.start_run()
    started.wait_until_it_says("a1/x: passed")
    started.finish(signal.SIGKILL)
    matrix.breaks()
    project.out = project.home / "other"
    assert matrix.again() == (0, ["a1-y"])
    assert matrix.ran.reasons == {"a1": "passed", "a2": "no-platform"}
    assert matrix.again() == (3, [])


@pytest.mark.slow
def test_a_runs_folder_is_enough_in_another_checkout(project, matrix):
    matrix.breaks("a1-x", "a2-x")
    assert project.run("--suite", "x").code == 1
    (project.path / ".mlmatrix/matrix.results.json").write_text(json.dumps({"variants": "damaged"}))
    assert matrix.again("--only", "a=1") == (1, ["a1-x"])
    assert matrix.again() == (1, ["a1-x", "a2-x"])
