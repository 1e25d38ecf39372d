"""An API server or an engine that is away or confused costs time, which the run says, and never a result."""

import json
import signal
from contextlib import closing

import pytest

from helpers.project import HELD, TRIVIAL, wait_for
from helpers.proxy import Proxy, Relay


@pytest.fixture
def proxy(project, cluster):
    with closing(Proxy(cluster, project.home)) as proxy:
        project.env["KUBECONFIG"] = str(proxy.kubeconfig)
        yield proxy


@pytest.fixture
def relay(project, engine):
    if not engine.env["DOCKER_HOST"].startswith("unix://"):
        pytest.skip("the engine is not on a Unix socket")
    with closing(Relay(engine.env["DOCKER_HOST"], project.home / "relay")) as relay:
        project.env["DOCKER_HOST"] = relay.address
        yield relay


def answer_all(status, body=b"{}"):
    return lambda request: request.reply(status, body) or True


@pytest.mark.slow
def test_the_watch_survives_answers_that_make_no_sense(project, cluster, proxy):
    bare = {"metadata": {"resourceVersion": "1", "labels": {}}}
    events = [b"[]", b'{"type": "ADDED"}', json.dumps({"type": "MODIFIED", "object": bare}).encode(), b"\xff"]
    listings = [b"<html>Please log in</html>", b"null", b'{"metadata": {}, "items": [7]}']

    def intercept(request):
        if "watch=true" in request.path:  # no watch ever works
            request.reply(200, events.pop(0) if events else b"null")
        elif "/pods?" in request.path and listings:
            request.reply(200, listings.pop(0))
        else:
            return False
        return True

    proxy.intercept = intercept
    project.spec(suites={"unit": HELD})
    started = project.start_run()
    wait_for(lambda: started.process.poll() is not None or not events, "each answer to be given")
    ran = started.release(cluster)
    assert (ran.code, ran.faults("unit"), listings, "Traceback" in ran.stderr) == (0, [], [], False), ran


def test_tasks_that_end_or_are_due_during_an_outage_keep_their_first_attempt(project, cluster, proxy):
    project.spec(suites={"first": HELD, "second": HELD, "third": TRIVIAL})
    started = project.start_run("--jobs", "2")
    started.wait_until_it_says("running on", times=2)
    proxy.intercept, proxy.rewrite = answer_all(503), lambda path, line: None
    cluster.release(started.run)
    started.wait_until_it_says("waiting for the cluster", times=2)
    wait_for(lambda: not cluster.busy(started.run), "the pods to end")
    proxy.intercept, proxy.rewrite = lambda request: False, lambda path, line: line
    ran = started.finish()
    assert (ran.code, [suite["faults"] for suite in ran.cell["suites"]]) == (0, [[], [], []]), ran


@pytest.mark.slow
def test_a_watch_that_is_silently_dead_gives_no_task_up(project, cluster, proxy):
    bookmark = json.dumps({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}}).encode()
    asked = []

    def rewrite(path, line):
        if "attempt" in path:
            asked.append(path)
        if "watch=true" in path and b'"ADDED"' not in line:
            return bookmark
        return line

    proxy.rewrite = rewrite
    project.spec(kubernetes={"start-timeout": "3s"}, suites={"unit": HELD})
    started = project.start_run()
    wait_for(lambda: started.process.poll() is not None or asked, "the start timeout")
    wait_for(lambda: started.process.poll() is not None or cluster.running())
    proxy.rewrite = lambda path, line: None if "watch=true" in path else line
    ran = started.release(cluster)
    assert (ran.code, ran.faults("unit"), bool(asked)) == (0, [], True), ran


@pytest.mark.slow
def test_a_login_that_stays_refused_ends_the_run_and_resume_adopts_its_jobs(project, cluster, proxy):
    project.spec(suites={"unit": HELD, "other": HELD})
    started = project.start_run()
    started.wait_until_it_says("running on", times=2)
    proxy.kubeconfig.write_text("half written: [")
    proxy.intercept, proxy.rewrite = answer_all(401), lambda path, line: None
    cluster.release(started.run)
    ran = started.finish()
    assert (ran.code, "refuses the login" in ran.stderr, "run --resume" in ran.stderr) == (3, True, True), ran
    proxy.intercept, proxy.rewrite = lambda request: False, lambda path, line: line
    proxy.log_in("second")
    ran = project.run("--resume")  # a second attempt would be held for ever
    assert (ran.code, ran.faults("unit")) == (0, []), ran


@pytest.mark.slow
def test_collect_from_a_server_that_never_answers_spends_no_attempt(project, cluster, proxy):
    project.spec()
    cluster.kubectl("apply", "-f", "-", stdin=project.cli("render", *cluster.where, "--out", project.out).stdout)
    proxy.intercept = answer_all(502)
    ran = project.cli("collect", "--out", project.out)
    assert (ran.code, "Check the kubeconfig's context" in ran.stderr) == (3, True), ran
    proxy.intercept = lambda request: False
    ran = project.cli("collect", "--out", project.out)
    assert (ran.code, ran.faults("unit")) == (0, []), ran


def test_an_engine_that_is_away_costs_no_attempt(project, engine, relay):
    project.spec(suites={"unit": HELD})
    started = project.start_run()
    started.wait_until_it_says("running")
    relay.cut()
    started.wait_until_it_says("waiting for the Docker engine")
    engine.release(started.run)
    wait_for(lambda: not engine.busy(started.run), "the container to end")
    relay.is_cut = False
    ran = started.finish()
    assert (ran.code, ran.faults("unit"), engine.leftovers(started.run)) == (0, [], []), ran


@pytest.mark.slow
def test_a_frozen_engine_is_named_and_the_run_can_be_stopped_and_resumed(project, engine, relay):
    project.spec(suites={"unit": HELD})
    started = project.start_run()
    started.wait_until_it_says("running")
    relay.flows.clear()
    started.wait_until_it_says("waiting for the Docker engine")
    assert started.finish(signal.SIGINT).code == 130
    relay.flows.set()
    ran = project.start_run("--resume").release(engine)
    assert (ran.code, engine.leftovers(started.run)) == (0, []), ran
