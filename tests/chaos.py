"""`nox -s chaos`: a run on a cluster that is being broken must equal an undisturbed one. It takes several minutes."""

import signal
from collections import Counter

from helpers.places import stopped
from helpers.project import wait_for

TESTS = """
    import os, time, pytest
    PART = int(os.environ["PART"])

    @pytest.mark.parametrize("number", range(4))
    def test_it(number):
        time.sleep(1)
        if PART % 5 == number:
            pytest.skip("not this part's")
        assert (PART + number) % 7
"""


def test_chaos_changes_no_result(project, whole_cluster):
    cluster = whole_cluster
    project.write("test_it.py", TESTS)
    project.spec(
        matrix={"part": list(range(24))},
        requirements="pytest",
        env={"PART": "${{ matrix.part }}"},
        kubernetes={"pod": {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}},
        suites={"one": {"run": "pytest"}, "other": {"run": "pytest -k 'not 0'"}},
    )
    calm = project.run()
    expected = (calm.code, calm.reasons, calm.outcomes())
    assert Counter(calm.reasons.values()).keys() == {"passed", "tests"}

    project.out = project.home / "disturbed"
    started = project.start_run("--jobs", "8")
    for pod in wait_for(lambda: cluster.running()[1:] and cluster.running())[:3]:
        cluster.evict(pod)
    started.wait_until_it_says("evicted")
    with stopped("apiserver"):
        assert started.process.poll() is None
    wait_for(lambda: any(pod["spec"]["nodeName"] == "node-2" for pod in cluster.running()))
    with stopped("node-2"):
        started.finish(signal.SIGKILL)
        started = project.start_run("--resume", "--jobs", "8")
        started.wait_until_it_says("node-2 stopped answering")
    started.finish(signal.SIGKILL)
    ran = project.run("--resume")

    faults = Counter(
        each["reason"] for cell in ran.cells.values() for suite in cell["suites"] for each in suite["faults"]
    )
    print(f"\n{len(ran.outcomes())} tests in {2 * len(ran.cells)} tasks, after {dict(faults)}")
    assert faults.keys() == {"evicted", "lost"}
    assert (ran.code, ran.reasons, ran.outcomes()) == expected
    assert cluster.leftovers(started.run) == []
