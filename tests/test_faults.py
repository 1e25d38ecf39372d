"""What a cluster does to a run. Each fault has its own reason, and none is a test failure."""

import json
from contextlib import closing

import pytest

from helpers.project import HELD, TRIVIAL, wait_for
from helpers.proxy import Proxy


def overlay(**keys):
    return {"containers": [{"name": "tests", **keys}]}


def quota(**hard):
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "room"}, "spec": {"hard": hard}}


def test_tasks_that_cannot_start_each_say_why(project, cluster):
    kinds = {
        "image": overlay(image=f"{cluster.registry}/absent:1"),
        "unschedulable": {"nodeSelector": {"pool": "absent"}},
        "rejected": overlay(securityContext={"allowPrivilegeEscalation": True}),
        "invalid": {"noSuchField": "1"},
    }
    started = {}
    for kind, pod in kinds.items():
        project.out = project.home / kind
        project.spec(kubernetes={"pod": pod, "start-timeout": "8s"})
        started[kind] = project.start_run()
        started[kind].wait_until_it_says("Run ")
    ran = {kind: each.finish() for kind, each in started.items()}
    assert [each.cell["reason"] for each in ran.values()] == ["image", "unschedulable", "rejected", "rejected"]
    words = ("image-pull-secrets", "didn't match Pod's node affinity/selector", "violates PodSecurity", "noSuchField")
    for each, expected in zip(ran.values(), words, strict=True):
        assert (each.code, each.cell["counts"]["total"], cluster.leftovers(each.results["run"])) == (3, 0, [])
        assert expected in each.cell["detail"]


@pytest.mark.parametrize("resource", ["pods", pytest.param("count/jobs.batch", marks=pytest.mark.slow)])
def test_a_full_quota_means_waiting(project, cluster, resource):
    cluster.apply(quota(**{resource: "0"}))
    project.spec()
    started = project.start_run()
    started.wait_until_it_says("waiting for quota")
    cluster.apply(quota(**{resource: "5"}))
    assert started.finish().code == 0


@pytest.mark.slow
def test_tasks_without_a_pod_share_their_questions(project, cluster):
    cluster.apply(quota(pods="0"))
    project.spec(suites={f"s{number}": TRIVIAL for number in range(12)})
    started = project.start_run()
    started.wait_until_it_says("waiting for quota", times=12)
    asked = [each for each in cluster.audit() if (each["verb"], each["objectRef"]["resource"]) == ("list", "events")]
    assert 0 < len(asked) < 12


@pytest.mark.slow
def test_a_queue_means_waiting(project, cluster):
    """Kueue's webhook suspends a Job, and later lets it go. Here kubectl does both."""
    project.spec(kubernetes={"queue": "nightly", "start-timeout": "1m"})
    manifests = project.cli("render", *cluster.where, "--out", project.out).stdout
    cluster.kubectl("apply", "-f", "-", stdin=manifests.replace("  backoffLimit", "  suspend: true\n  backoffLimit"))
    started = project.start("collect", "--out", project.out)
    started.wait_until_it_says("waiting in the queue nightly")
    cluster.kubectl("patch", "job", cluster.get("jobs")[0]["metadata"]["name"], "-p", '{"spec": {"suspend": false}}')
    assert started.finish().code == 0


def test_evicted_and_deleted_pods_start_again_a_bounded_number_of_times(project, cluster):
    project.spec(suites={"unit": HELD})
    started = project.start_run()
    for kind in ("evict", "pods", "jobs", "evict"):
        (pod,) = wait_for(cluster.running, "the next attempt")
        cluster.evict(pod) if kind == "evict" else cluster.kubectl("delete", kind, "--all", "--wait=false")
        wait_for(lambda pod=pod: pod["metadata"]["uid"] not in json.dumps(cluster.running()))
    ran = started.finish()
    assert (ran.code, ran.cell["reason"], ran.faults("unit")) == (3, "evicted", ["evicted", "lost", "lost"]), ran
    assert (ran.cell["counts"]["total"], cluster.leftovers(started.run)) == (0, [])


@pytest.fixture
def proxy(project, cluster):
    with closing(Proxy(cluster, project.home)) as proxy:
        project.env["KUBECONFIG"] = str(proxy.kubeconfig)
        yield proxy


def test_refusals_lost_answers_broken_watches_and_an_expired_token_cost_time_only(project, cluster, proxy):
    gone = json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": 410}}).encode()
    planned = {"POST": [429, 503, "lost answer", 401], "/log": [500, 502], "DELETE": [504], "watch=true": [410]}
    lines = [gone, None]

    def intercept(request):
        key = next((key for key in planned if key in request.requestline and planned[key]), None)
        fault = planned[key].pop(0) if key else None
        if fault == 401:
            proxy.log_in("second")
        if fault == "lost answer":
            request.send_on().close()
        elif fault or (not planned["POST"] and request.headers["Authorization"] != "Bearer second"):
            request.reply(fault or 401, b"{}", Retry_After=1)
        else:
            return False
        return True

    proxy.intercept = intercept
    proxy.rewrite = lambda path, line: lines.pop(0) if "watch=true" in path and lines else line
    project.spec()
    ran = project.run()
    assert (ran.code, ran.faults("unit"), cluster.leftovers(ran.results["run"])) == (0, [], []), ran
    assert not any([*planned.values(), lines])


def test_a_bundle_that_fails_its_checksum_is_never_a_pass(project, cluster, proxy):
    proxy.rewrite = lambda path, line: line[:20] + line[20:].swapcase() if line.startswith(b"H4sI") else line
    project.spec()
    ran = project.run()
    assert (ran.code, ran.cell["reason"]) == (3, "lost")
    assert "fails its checksum" in ran.cell["detail"]


def test_the_output_of_a_lost_attempt_is_kept(project, engine):
    project.spec(suites={"unit": HELD})
    started = project.start_run()
    started.wait_until_it_says("running")
    (container,) = wait_for(lambda: engine.busy(started.run))
    wait_for(
        lambda: engine.client.containers.get(container["Id"]).exec_run("grep -rq holding ../evidence").exit_code == 0
    )
    engine.client.api.kill(container["Id"])
    started.wait_until_it_says("starts again")
    ran = started.release(engine)
    (fault,) = ran.suite("unit")["faults"]
    assert (ran.code, "holding" in (ran.out / fault["log"]).read_text()) == (0, True), ran
    assert fault["log"] in (ran.out / "report.html").read_text()
