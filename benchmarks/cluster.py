"""Bare Jobs through kubectl."""

import secrets
import subprocess
from contextlib import contextmanager

import yaml

from benchmarks.measure import measure, testbed


@contextmanager
def namespace():
    testbed("TESTBED_HOME")
    name = f"benchmark-{secrets.token_hex(4)}"
    measure(["kubectl", "create", "namespace", name])
    measure(["kubectl", "-n", name, "wait", "--for=create", "serviceaccount/default"])
    try:
        yield name
    finally:
        subprocess.run(["kubectl", "delete", "namespace", name], check=True, capture_output=True)


def apply_and_wait(images, command):
    """The seconds for a Job each. They ask for half a CPU, as mlmatrix's do."""
    jobs = []
    for number, image in enumerate(images):
        container = {"name": "tests", "image": image, "command": command, "resources": {"requests": {"cpu": "500m"}}}
        spec = {"backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
        jobs.append({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": f"job-{number}"}, "spec": spec})
    with namespace() as name:
        script = (
            f"kubectl -n {name} apply -f - && kubectl -n {name} wait --for=condition=Complete --timeout=30m job --all"
        )
        return measure(["sh", "-c", script], stdin=yaml.safe_dump_all(jobs)).seconds
