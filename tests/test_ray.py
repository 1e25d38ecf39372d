"""What is particular to Ray. test_conformance.py holds the rest."""

import json
import os
import signal
import sys

import pytest

from helpers.project import HELD, PYTHON, ROOT, TRIVIAL, wait_for
from helpers.ray import ADDRESSES


@pytest.fixture(scope="module")
def mixed(new_place):
    with new_place("ray-mixed") as ray:
        yield ray


@pytest.fixture
def ray(project, mixed):
    project.on(mixed)
    return mixed


@pytest.mark.parametrize("address", ["", "local", "auto"])
def test_without_an_address_it_refuses_and_starts_no_ray(project, address):
    project.spec()
    ran = project.cli("run", "--backend", "ray", RAY_ADDRESS=address)
    assert (ran.code, "never starts Ray itself" in ran.stderr) == (2, True)


@pytest.mark.slow
def test_a_wrong_token_says_what_to_set(project, ray):
    project.spec()
    ran = project.run(RAY_AUTH_TOKEN="wrong")
    assert (ran.code, "RAY_AUTH_TOKEN" in ran.stderr) == (3, True), ran


def test_tasks_are_placed_by_what_they_need(project, ray):
    project.spec(
        matrix={"kind": ["container", "huge"], "include": [{"kind": "any", "accelerator": "tpu"}]},
        rules=[
            {"when": {"kind": "container"}, "image": {"user": "4321"}},
            {"when": {"kind": "huge"}, "resources": {"cpu": 64}},
        ],
        ray={"start-timeout": "2s"},
        suites={name: {**TRIVIAL, "run": "test $(id -u) = 4321"} for name in "abc"},
    )
    ran = project.run()
    assert list(ran.reasons.values()) == ["passed", "unschedulable", "no-device"], ran
    assert "no node has 64 CPU" in ran.cells["huge"]["detail"]
    assert "virtual environments" in project.start("doctor", *ray.flags, prefix=ray.prefix).finish().stdout


def test_a_container_writes_as_its_mounts_owner_and_a_program_is_left_as_it_was(project, ray):
    """One run shows both, since each run on Ray is slow. The service from an image keeps it to the engine's node."""
    (data := project.home / "data").mkdir()
    os.chown(data, 4321, 4321)
    web = {"image": f"python:{PYTHON}-slim", "run": "echo up; exec sleep 600", "ready": "true"}
    suite = {**TRIVIAL, "run": "touch $DATA/made", "services": {"web": web}}
    project.spec(mounts={"data": {"env": "DATA", "host": str(data)}}, suites={"unit": suite})
    ray.prepare(project)
    project.command = [sys.executable, "-P", ROOT / "tests/helpers/ray_program.py"]
    ran = project.start(project.out, prefix=ray.prefix).finish()
    assert (ran.code, ran.stderr) == (0, ""), ran
    expected = {"verdict": "passed", "doctors": [True, True], "changed": [], "is_connected": False}
    assert json.loads(ran.stdout) == expected
    assert ((data / "made").stat().st_uid, ray.leftovers(ran.results["run"])) == (4321, [])
    assert (ran.folder("unit") / "services/web.log").exists()


@pytest.mark.slow
def test_a_container_asks_its_engine_for_the_gpus_that_ray_gave_it(project, ray):
    project.spec(matrix={"accelerator": "cuda"})
    ran = project.run()
    assert (ran.cell["reason"], "could not select device driver" in ran.cell["detail"]) == ("rejected", True), ran


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["cancelled", "killed"])
@pytest.mark.slow
def test_nothing_outlives_the_driver(project, ray, number):
    project.spec(suites={name: {**HELD, "resources": {"cpu": 1}} for name in "ab"})
    started = project.start_run()
    for address in ("node-1", "node-2"):
        started.wait_until_it_says(f"running on {ADDRESSES[address]}")
    assert started.finish(number).code == (130 if number == signal.SIGINT else -9)
    wait_for(lambda: not ray.leftovers(started.run), "the workers to clean up")


@pytest.mark.slow
def test_a_dead_worker_costs_an_attempt(project, ray):
    project.spec(suites={name: {**HELD, "resources": {"cpu": 1}} for name in "ab"})
    started = project.start_run()
    started.wait_until_it_says("running on", times=2)
    ray.kill("node-1")
    started.wait_until_it_says("starts again")
    ran = started.release(ray)
    ray.start("node-1")
    assert (ran.code, [fault["reason"] for suite in ran.cell["suites"] for fault in suite["faults"]]) == (0, ["lost"])
    assert ray.leftovers(started.run) == []


@pytest.mark.slow
def test_a_lost_head_ends_the_run_with_no_verdict_and_it_can_be_resumed(project, ray):
    project.spec(suites={"unit": HELD})
    started = project.start_run(RAY_gcs_rpc_server_reconnect_timeout_s="10")
    started.wait_until_it_says("running on")
    ray.kill("control")
    ran = started.finish()
    ray.restart()
    assert (ran.code, "has not answered for 10s" in ran.stderr) == (3, True), ran
    wait_for(lambda: not ray.docker.busy(started.run) or ray.release(started.run), "the first container to end")
    ran = project.start_run("--resume").release(ray)
    assert (ran.code, ran.faults("unit"), ray.leftovers(started.run)) == (0, [], []), ran
