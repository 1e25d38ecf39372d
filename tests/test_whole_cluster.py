"""Faults that need the cluster alone, since they fill it or stop a part of it."""

import pytest

from helpers.places import stopped
from helpers.project import HELD, TRIVIAL, wait_for


@pytest.mark.slow
def test_the_clock_stands_while_the_runs_own_pods_hold_the_room(project, whole_cluster):
    slow = {**TRIVIAL, "run": "sleep 9", "resources": {"cpu": 1.5}}
    project.spec(kubernetes={"start-timeout": "8s"}, suites={"one": slow, "other": slow})
    ran = project.run()
    assert (ran.code, "waiting for this run's other pods" in ran.stderr) == (0, True), ran


@pytest.mark.slow
def test_a_preempted_pod_starts_again(project, whole_cluster):
    cluster = whole_cluster
    project.spec(suites={"unit": {**HELD, "resources": {"cpu": 1.5}}})
    started = project.start_run()
    (pod,) = wait_for(cluster.running)
    cluster.kubectl("create", "priorityclass", cluster.namespace, "--value=1000")
    container = {**pod["spec"]["containers"][0], "command": ["true"], "volumeMounts": []}
    keys = {"restartPolicy": "Never", "priorityClassName": cluster.namespace, "containers": [container]}
    keys["securityContext"] = pod["spec"]["securityContext"]
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "urgent"}, "spec": keys})
    cluster.kubectl("delete", "priorityclass", cluster.namespace)
    started.wait_until_it_says("preempted")
    ran = started.release(cluster)
    assert (ran.code, ran.faults("unit")) == (0, ["evicted"])


@pytest.mark.slow
def test_a_restart_of_the_api_server_costs_time_and_one_of_the_node_an_attempt(project, whole_cluster):
    project.spec(suites={"unit": HELD})
    started = project.start_run()
    started.wait_until_it_says("running")
    for part in ("apiserver", "node-1"):
        with stopped(part):
            assert "starts again" not in started.stderr
    started.wait_until_it_says("starts again")
    ran = started.release(whole_cluster)
    assert (ran.code, ran.faults("unit"), whole_cluster.leftovers(started.run)) == (0, ["lost"], []), ran


@pytest.mark.slow
def test_two_groups_that_do_not_fit_together_take_turns(project, whole_cluster):
    group = {**TRIVIAL, "run": "sleep 1", "nodes": 2, "resources": {"cpu": 0.8}}
    project.spec(suites={"one": group, "other": group})
    ran = project.run()
    assert (ran.code, [suite["faults"] for suite in ran.cell["suites"]]) == (0, [[], []]), ran


@pytest.mark.slow
def test_a_group_that_stays_incomplete_gives_its_room_back_and_is_retried(project, whole_cluster):
    project.spec(
        kubernetes={"start-timeout": "3s"}, suites={"unit": {**TRIVIAL, "nodes": 2, "resources": {"cpu": 1.5}}}
    )
    ran = project.run()
    assert (ran.code, ran.cell["reason"], len(ran.suite("unit")["faults"])) == (3, "unschedulable", 3), ran
    assert ("Insufficient cpu" in ran.cell["detail"], whole_cluster.leftovers(ran.results["run"])) == (True, [])
