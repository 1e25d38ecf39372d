"""Profiles, samples, --failed, --fail-fast and --reuse."""

import itertools
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.project import HELD, TRIVIAL, wait_for
from orchestrator.spec.cell import Cell
from orchestrator.spec.sample import sample
from orchestrator.support.cache_claims import gate_shut

USES = {"A": "${{ matrix.a }}", "B": "${{ matrix.b }}"}


def listed(project, *flags):
    ran = project.cli("list", "--json", *flags)
    assert ran.code == 0, ran
    return [each["id"] for each in json.loads(ran.stdout)]


def test_a_profile_selects_cells_and_suites(project):
    profiles = {"pr": {"only": [{"a": 1}, {"b": ">=2"}], "skip": {"a": 3}, "suites": "quick"}, "night": None}
    suites = {"quick": TRIVIAL, "slow": TRIVIAL}
    project.spec(matrix={"a": [1, 2, 3], "b": [1, 2]}, env=USES, profiles=profiles, suites=suites)
    assert listed(project, "--profile", "pr") == ["a1-b1", "a1-b2", "a2-b2"]
    assert len(listed(project, "--profile", "night")) == 6
    ran = project.run("--profile", "pr", "--only", "a=2")
    assert (list(ran.outcomes()), ran.results["partial"]) == ([("a2-b2", "quick", "quick")], True)
    ran = project.cli("list", "--profile", "nigt")
    assert (ran.code, 'Did you mean "night"?' in ran.stderr) == (2, True)


def test_mistakes_in_profiles_are_named_with_their_lines(project):
    project.spec(profiles={"pr": {"only": {"pyton": 1}, "suites": "unti", "sample": "some"}}, gate={"profile": "rp"})
    ran = project.cli("list")
    assert (ran.code, len(ran.stderr.splitlines())) == (2, 4), ran


@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.randoms(use_true_random=False))
def test_pairwise_covers_every_feasible_pair(sizes, random):
    rows = [row for row in itertools.product(*map(range, sizes)) if random.random() < 0.7]
    cells = {Cell(str(row), {f"a{n}": str(v) for n, v in enumerate(row)}, {}, {}): ["unit"] for row in rows}

    def pairs(some):
        return {pair for cell in some for pair in itertools.combinations_with_replacement(cell.axes.items(), 2)}

    kept = sample(cells, "pairwise")
    assert (pairs(kept), sample(dict(cells), "pairwise")) == (pairs(cells), kept)


def test_pairwise_is_small(project):
    project.spec(matrix={axis: [1, 2, 3, 4] for axis in "abcd"})
    assert 16 <= len(listed(project, "--sample", "pairwise")) <= 22


def test_edges_are_taken_among_the_feasible_cells_and_the_rest_is_named(project, index):
    index.add("fw", "1.9.0", "1.10.0", "2.0.0")
    index.add("fw", "3.0.0", python=">=4")
    matrix = {"fw": ["1.10.0", "3.0.0", "1.9.0", "2.0.0"], "b": ["x", "y", "z"]}
    project.spec(matrix=matrix, frameworks="fw", env={"B": USES["B"]}, resolve={"index": index.url})
    ran = project.run("--sample", "edges")
    assert [cell for cell, reason in ran.reasons.items() if reason == "passed"] == ["fw1.9.0-x", "fw2.0.0-z"]
    assert (len(ran.results["left_out"]), ran.results["partial"]) == (7, True)
    assert "leaves out 7 cells: fw1.10.0-x" in ran.stdout


@pytest.mark.slow
def test_failed_runs_again_what_did_not_pass(project):
    suites = {"good": TRIVIAL, "bad": {**TRIVIAL, "run": "test ${{ matrix.a }} = 1 -o -e fixed"}}
    project.spec(matrix={"a": [1, 2]}, suites=suites)
    assert project.run("--failed").code == 2
    assert project.run().code == 1
    project.write("fixed", "")
    project.out = project.home / "again"
    ran = project.run("--failed")
    assert (ran.code, list(ran.outcomes()), ran.results["partial"]) == (0, [("a2", "bad", "bad")], True)
    assert "nothing to run again" in project.run("--failed").stderr


@pytest.mark.parametrize(
    "backend",
    ["local", pytest.param("docker", marks=pytest.mark.slow), pytest.param("kubernetes", marks=pytest.mark.slow)],
)
def test_fail_fast_cancels_the_rest_but_not_for_an_optional_cell(project, place):
    failing = {**TRIVIAL, "run": "sleep ${{ matrix.a }}; false", "when": {"a": [0, 5]}}
    rules = [{"when": {"a": 0}, "optional": True}]
    project.spec(matrix={"a": [0, 5, 9]}, rules=rules, suites={"fails": failing, "held": {**HELD, "when": {"a": 9}}})
    ran = project.run("--fail-fast")
    assert (ran.code, list(ran.reasons.values())) == (1, ["tests", "tests", "cancelled"]), ran
    assert place.leftovers(ran.results["run"]) == []


@pytest.mark.parametrize("change", [None, "source", "env", "failure"])
def test_reuse_skips_only_what_passed_unchanged(project, change):
    suite = {**TRIVIAL, "run": f"echo ran >>{project.home}/runs; echo out; test ! -e {project.home}/broken"}
    project.spec(suites={"unit": suite})
    first = project.run().results["run"]
    if change == "source":
        project.write("new.py", "")
    elif change == "env":
        project.spec(suites={"unit": suite}, env={"A": "b"})
    elif change == "failure":
        (project.home / "broken").touch()
        project.run()
    ran = project.run("--reuse")
    assert (ran.suite("unit")["reused_from"], ran.printed("unit")) == (None if change else first, ["out"])
    assert ((project.home / "runs").read_text().count("ran") == 1) == ("was reused" in ran.stdout) == (not change)


@pytest.mark.slow
def test_reuse_keeps_the_split_in_which_shards_have_passed(project):
    tests = "".join(f"def test_{n}(): time.sleep({n} / 100)\n" for n in range(6))
    project.write(
        "test_it.py", f"import os, time\n{tests}def test_last(): assert os.path.exists('{project.home}/fixed')"
    )
    project.spec(requirements="pytest", suites={"unit": {"run": "pytest", "shards": 3}})
    assert project.run().code == 1
    (project.home / "fixed").touch()
    for reused in (2, 3):
        ran = project.run("--reuse")
        assert (ran.code, ran.cell["counts"]["passed"], ran.stderr.count(", reused")) == (0, 7, reused), ran


def test_fail_fast_writes_its_reports_while_another_command_holds_the_cache(project, new_place):
    project.env["MLMATRIX_CACHE_DIR"] = str(project.home / "cache")
    project.spec(suites={"unit": {**HELD, "run": f"{HELD['run']}; false"}})
    with new_place("local") as place:
        started = project.on(place).start_run("--fail-fast")
        started.wait_until_it_says("running")
        with gate_shut(project.home / "cache"):
            wait_for(lambda: place.release(started.run) or "Cancelling" in started.stderr)
            time.sleep(1)  # in which it comes to the lock
        assert started.finish().cell["reason"] == "tests"
