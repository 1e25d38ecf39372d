"""Runs that are killed, resumed, abandoned, short of disk, or not alone."""

import os
import signal
import subprocess

import pytest

from helpers.project import HELD, TRIVIAL, wait_for


def killed_while_running(project):
    stamped = {**HELD, "run": f"date +%s.%N; {HELD['run']}"}
    project.spec(suites={"quick": {**TRIVIAL, "run": "date +%s.%N"}, "held": stamped})
    started = project.start_run()
    started.wait_until_it_says("quick: passed")
    started.wait_until_it_says("held: running")
    started.finish(signal.SIGKILL)
    return started.run


@pytest.mark.parametrize("backend", ["local", pytest.param("docker", marks=pytest.mark.slow), "kubernetes"])
def test_resume_adopts_what_runs_and_repeats_nothing_that_finished(project, place):
    run = killed_while_running(project)
    first = [path.read_text() for path in project.out.glob("cells/*/suites/quick/output.log")]
    left = set(map(str, place.leftovers(run)))
    resumed = project.start_run("--resume")
    resumed.wait_until_it_says("held: running")
    if place.name == "kubernetes":
        assert set(place.leftovers(run)) <= left
    elif place.name == "docker":
        assert len(place.leftovers(run)) == 1
    ran = resumed.release(place)
    assert (ran.code, ran.results["run"], [ran.log("quick")]) == (0, run, first), ran
    assert ran.suite("held")["faults"] == []
    assert place.leftovers(run) == []


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["docker", "kubernetes"])
def test_resume_gathers_what_finished_meanwhile(project, place):
    run = killed_while_running(project)
    wait_for(lambda: place.release(run) or not place.busy(run), "the task to end")
    ran = project.run("--resume")  # a task that started again would be held for ever
    assert (ran.code, place.leftovers(run)) == (0, [])


@pytest.mark.slow
def test_a_kill_at_any_moment_is_survived(project):
    suites = {f"s{number}": {**TRIVIAL, "run": f"exit {number % 2}"} for number in range(6)}
    project.spec(suites=suites)
    for moment in ("Run ", "building", "running", "passed", "failed"):
        started = project.start_run("--resume", "--jobs", "1")
        wait_for(lambda started=started, moment=moment: started.process.poll() is not None or moment in started.stderr)
        started.finish(signal.SIGKILL)
    ran = project.run("--resume")
    assert [ran.suite(name)["reason"] for name in suites] == [None, "tests"] * 3


@pytest.mark.parametrize(
    ("name", "flags", "words"),
    [
        ("matrix.yaml", [], "matrix.yaml has changed since"),
        ("source.py", [], "its files or its requirements have changed"),
        (None, ["--suite", "unit"], "cannot be resumed with"),
    ],
)
def test_resume_refuses_another_spec_source_or_selection(project, name, flags, words):
    project.spec()
    results = project.run().results
    if name:
        with (project.path / name).open("a") as file:
            file.write("env: {A: b}\n")
    ran = project.run("--resume", *flags)
    assert (ran.code, ran.results) == (2, results)
    assert words in ran.stderr


def test_local_tasks_end_with_their_orchestrator(project, new_place):
    with new_place("local") as place:
        run = killed_while_running(project.on(place))
        wait_for(lambda: not place.leftovers(run), "the tasks to notice")


@pytest.mark.parametrize("backend", ["docker", pytest.param("kubernetes", marks=pytest.mark.slow)])
def test_clean_removes_one_runs_leftovers_and_no_others(project, new_project, place):
    other = new_project().on(place)
    runs = [killed_while_running(each) for each in (project, other)]
    assert project.cli("clean", "--out", project.out).code == 0
    assert [bool(place.leftovers(run)) for run in runs] == [False, True]
    assert other.cli("clean", "--out", other.out).code == 0


def test_clean_prunes_only_what_mlmatrix_made(project, index):
    index.add("tool", "1")
    project.spec(requirements="tool", resolve={"index": index.url})
    cache = project.home / "cache"
    project.env["MLMATRIX_CACHE_DIR"] = str(cache)
    assert project.run().code == 0
    (cache / "wheels/notes.txt").write_text("mine")
    assert project.cli("clean", "--older-than", "1d").code == 0
    assert len(list((cache / "wheels").iterdir())) > 1
    assert project.cli("clean").code == 0
    assert [path.name for path in (cache / "wheels").iterdir()] == ["notes.txt"]
    assert project.run().code == 0


@pytest.mark.parametrize(
    "backend",
    ["local", pytest.param("docker", marks=pytest.mark.slow), pytest.param("kubernetes", marks=pytest.mark.slow)],
)
def test_two_runs_at_once_share_a_cache_and_a_place_but_not_a_folder(project, place, index):
    index.add("tool", "1")
    project.env["MLMATRIX_CACHE_DIR"] = str(project.home / "cache")
    project.spec(requirements="tool", resolve={"index": index.url}, suites={"unit": HELD})
    first = project.start_run()
    project.out = project.home / "second"
    second = project.start_run()
    for started in (first, second):
        started.wait_until_it_says("running")
    refused = project.run()
    assert (refused.code, "another mlmatrix is using" in refused.stderr) == (2, True)
    assert "a run is using the cache" in project.cli("clean").stderr
    assert first.finish(signal.SIGINT).code == 130
    ran = second.release(place)
    assert (ran.code, ran.suite("unit")["faults"]) == (0, [])


@pytest.mark.parametrize("full", ["out", "cache"])
def test_a_full_disk_gives_a_clear_error_and_the_run_resumes(project, index, full):
    (disk := project.home / full).mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system")
    try:
        index.add("big", "1", files={"big.txt": os.urandom(1 << 20).hex()})
        project.env["MLMATRIX_CACHE_DIR"] = str(project.home / "cache")
        suite = {**TRIVIAL, "run": "head -c 2000000 /dev/zero >kept", "artifacts": "kept"}
        project.spec(requirements="big", resolve={"index": index.url}, suites={"unit": suite})
        ran = project.run()
        assert (ran.code, "No space left on device. Free some space" in ran.stderr) == (3, True), ran
        subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True)
        assert project.run("--resume").code == 0
    finally:
        subprocess.run(["umount", disk], check=True)
