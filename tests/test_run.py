"""A run from end to end, on every back end."""

import base64
import json
import os
import pty
import secrets
import signal
import subprocess
from contextlib import suppress

import pytest

from helpers.project import HELD, TRIVIAL, wait_for


def script(text, **keys):
    return {"run": text, "junit": False, **keys}


@pytest.mark.parametrize(
    "backend",
    ["local", pytest.param("docker", marks=pytest.mark.slow), pytest.param("kubernetes", marks=pytest.mark.slow)],
)
def test_numpy_across_two_pythons(project, place):
    project.write("test_it.py", "import numpy as np\ndef test_sum(): np.ones(2).sum()\ndef test_alias(): np.float_\n")
    project.spec(
        matrix={"python": ["3.10", "3.12"], "numpy": ["1.23.5", "1.26.4", "2.1.3"]},
        frameworks="numpy",
        requirements="pytest",
        suites={"unit": {"run": "pytest"}},
    )
    ran = project.run()
    if "no-interpreter" in ran.reasons.values() and "MLMATRIX_TEST_REQUIRE" not in os.environ:
        pytest.skip("needs Python 3.10 and 3.12")
    assert list(ran.reasons.values()) == ["passed", "passed", "tests", "no-solution", "passed", "tests"], ran
    assert (ran.code, ran.results["verdict"], ran.results["partial"]) == (1, "failed", False)
    assert {(cell, test) for (cell, _, test), outcome in ran.outcomes().items() if outcome != "passed"} == {
        ("py3.10-numpy2.1.3", "test_it.py::test_alias"),
        ("py3.12-numpy2.1.3", "test_it.py::test_alias"),
    }
    assert "numpy 1.23.5 has wheels for Python 3.8 to 3.11 only" in ran.stdout
    assert "`np.float_` was removed" in ran.stdout
    assert ran.cells["py3.12-numpy1.23.5"]["image"] is None
    assert place.leftovers(ran.results["run"]) == []


def test_what_a_task_is_given_and_what_comes_back(project, place):
    token = f"s3cr3t {secrets.token_hex()}"
    project.write("sub/test_it.py", "import os\ndef test_it(): assert not os.environ['TOKEN'], os.environ['TOKEN']\n")
    suites = {
        "defaults": script('echo "[$CUDA_VISIBLE_DEVICES] $OMP_NUM_THREADS $LEAK"', resources={"cpu": 1}),
        "shm": script("df -k /dev/shm | awk 'NR == 2 { print $2 }'"),
        "env": script('echo "$FROM $$(date) $(cat made)" | sed "s/$$//"', env={"FROM": "suite"}, setup="pwd >made"),
        "secret": {"run": 'echo "$TOKEN" ${ABSENT-unset}; printf %s "$TOKEN" | base64 -w0; pytest', "workdir": "sub"},
        "artifacts": script("mkdir -p out/a; echo 1 >out/a/é.txt; echo 2 >b.log", artifacts=["out", "*.log", "none"]),
    }
    project.spec(requirements="pytest", env={"FROM": "top"}, secrets=["TOKEN", "ABSENT?"], suites=suites)
    ran = project.run(TOKEN=token, LEAK="leaked")
    assert ran.printed("defaults") == ["[] 1 "]
    assert place.name == "local" or int(ran.printed("shm")[0]) > 1 << 20
    assert ran.printed("env")[0].startswith("suite (date) /")
    assert ran.printed("secret")[0] == "*** unset"
    assert "AssertionError: ***" in ran.suite("secret")["detail"]
    everything = repr(ran) + "".join(path.read_text() for path in ran.out.rglob("*") if path.is_file())
    assert not any(form in everything for form in (token[7:], base64.b64encode(token.encode()).decode()))
    kept = ran.folder("artifacts") / "artifacts"
    assert [(kept / name).read_text() for name in ("out/a/é.txt", "b.log")] == ["1\n", "2\n"]
    assert "no artifact matches none" in ran.cell["warnings"]
    assert place.leftovers(ran.results["run"]) == []


def test_an_unset_secret_is_refused_before_anything_runs(project):
    project.spec(secrets="TOKEN")
    ran = project.run()
    assert (ran.code, ran.out.exists()) == (2, False)
    assert "TOKEN is not set" in ran.stderr


@pytest.mark.parametrize("backend", ["local", "docker"])
def test_a_host_folder_is_mounted(project, place):
    (data := project.home / "data").mkdir()
    (data / "set").write_text("rows\n")
    data.chmod(0o777)
    mounts = {"in": {"env": "IN", "host": str(data), "read-only": True}, "cache": {"env": "OUT", "host": "../data"}}
    project.spec(mounts=mounts, suites={"unit": script("cat $IN/set; touch $OUT/made; touch $IN/forbidden")})
    ran = project.run()
    assert (ran.printed("unit")[0], (data / "made").exists()) == ("rows", True)
    assert (data / "forbidden").exists() == any("cannot apply mounts.in.read-only" in w for w in ran.cell["warnings"])


def test_no_network_on_docker_and_a_warning_where_it_cannot_be_enforced(project, engine):
    project.spec(suites={"unit": script("ls /sys/class/net || true", network=False)})
    assert "eth0" not in project.run().printed("unit")
    project.flags = ["--backend", "local"]
    assert "cannot apply suites.unit.network" in project.run().cell["warnings"][0]


@pytest.mark.parametrize(("flags", "resources"), [(["--jobs", "1"], {}), ([], {"cpu": os.cpu_count()})])
def test_tasks_keep_within_jobs_and_within_the_machine(project, flags, resources):
    alone = script(f"mkdir {project.home}/busy; sleep 0.5; rmdir {project.home}/busy", resources=resources)
    project.spec(suites=dict.fromkeys("abc", alone))
    assert project.run(*flags).code == 0


def test_a_task_starts_while_other_cells_are_still_being_built(project, index):
    index.add("slow", "1", files={"slow.py": f"'{secrets.token_hex()}'"})
    project.spec(
        matrix={"kind": ["quick", "slow"]},
        resolve={"index": index.url},
        rules=[{"when": {"kind": "slow"}, "requirements": "slow"}],
        suites={"unit": script(f"touch {project.home}/ran")},
    )
    assert project.cli("lock").code == 0
    answer = index.answer
    index.answer = lambda request: (wait_for((project.home / "ran").exists, "the quick cell"), answer(request))
    assert project.run().code == 0


@pytest.mark.parametrize(
    ("backend", "number"),
    [("local", signal.SIGINT), ("local", signal.SIGTERM), ("docker", signal.SIGINT), ("kubernetes", signal.SIGTERM)],
)
def test_a_signal_stops_every_task_and_keeps_what_had_finished(project, place, number):
    project.spec(suites={"quick": TRIVIAL, "stubborn": script("trap '' INT TERM; setsid sleep 600 & sleep 600")})
    started = project.start_run()
    started.wait_until_it_says("quick: passed")
    started.wait_until_it_says("stubborn: running")
    ran = started.finish(number)
    assert (ran.code, ran.results["verdict"]) == (130, "incomplete")
    assert [ran.suite(name)["reason"] for name in ("quick", "stubborn")] == [None, "cancelled"]
    assert place.leftovers(ran.results["run"]) == []


def test_a_container_that_is_removed_from_outside_starts_again(project, engine):
    project.spec(suites={"unit": HELD})
    started = project.start_run()
    started.wait_until_it_says("running")
    engine.client.api.remove_container(engine.leftovers(started.run)[0], force=True)
    started.wait_until_it_says("starts again")
    ran = started.release(engine)
    assert (ran.code, [fault["reason"] for fault in ran.suite("unit")["faults"]]) == (0, ["lost"])


def test_with_no_back_end_named_it_says_which_it_takes_and_where_the_results_are(project):
    project.spec()
    ran = project.cli("run")
    assert "Using the local back end, since no Docker engine answers." in ran.stderr
    (results,) = project.path.glob(".mlmatrix/runs/*/results.json")
    assert json.loads(results.read_text())["run"] == results.parent.name
    assert f"Results: .mlmatrix/runs/{results.parent.name}" in ran.stdout


def test_progress_is_live_on_a_terminal_and_plain_elsewhere(project):
    project.spec(suites={"unit": script("sleep 1")})
    assert "\x1b" not in project.run().stderr
    screen, terminal = pty.openpty()
    env = {**project.env, "TERM": "xterm"}
    process = subprocess.Popen([*project.command, "run"], cwd=project.path, env=env, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as stream:
        while piece := stream.read(4096):
            shown += piece
    assert (process.wait(), b"1 under way" in shown) == (0, True)
