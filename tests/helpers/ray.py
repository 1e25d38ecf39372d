"""A real Ray cluster on the testbed's networks, which have no route out: a starting head asks for cloud metadata."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from helpers.places import Docker, Local, lacking, named_kubeconfig
from helpers.project import wait_for

ADDRESSES = {"control": "10.77.0.2", "node-1": "10.77.0.11", "node-2": "10.77.0.12"}


class Ray:
    """A head without CPUs and two workers, on which mlmatrix cannot be imported. node-2 claims two GPUs."""

    def __init__(self, *, engines):
        named_kubeconfig()
        self.testbed = os.environ.get("TESTBED") or lacking("cluster", "Ray is started on the testbed only")
        self.name, self.engines = "ray" if engines else "ray-venv", engines
        self.home = Path(tempfile.mkdtemp(prefix="ray"))  # short, for Ray's sockets
        self.docker, self.local, self.nodes = Docker(), Local(self.home), {}
        self.port = 6390 + secrets.randbelow(500)
        self.env = {
            **self.docker.env,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ADDRESS": f"{ADDRESSES['control']}:{self.port}",
        }
        self.flags = ["--backend", "ray"]
        self.prefix = [self.testbed, "inside", "control"]

    def __enter__(self):
        (self.home / "orchestrator.py").write_text("raise ImportError('workers have no mlmatrix')")
        head = ["--head", f"--port={self.port}", "--include-dashboard=false", f"--temp-dir={self.home}"]
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._start("control", *head, "--num-cpus=0")
            self.start("node-1")
            self.start("node-2", "--num-gpus=2")
            on_failure.pop_all()
        return self

    def start(self, host, *flags):
        self._start(host, f"--address={self.env['RAY_ADDRESS']}", "--num-cpus=1", *flags)

    def _start(self, host, *flags):
        env = {
            **os.environ,
            **self.env,
            "TMPDIR": str(self.home),
            "PYTHONPATH": str(self.home),
            "PYTHONUNBUFFERED": "1",
        }
        own = [self.testbed, "inside", host, "unshare", "-pf", "--mount-proc", "--kill-child"]
        own += [] if host in self.engines else ["env", f"DOCKER_HOST=unix://{self.home}/none.sock"]
        ray = [Path(sys.executable).with_name("ray"), "start", "--block", "--object-store-memory=200000000"]
        with (log := self.home / f"{host}.log").open("wb") as sink:
            command = [*own, *ray, f"--node-ip-address={ADDRESSES[host]}", *flags]
            node = self.nodes[host] = subprocess.Popen(command, env=env, cwd=self.home, stdout=sink, stderr=sink)
        wait_for(lambda: node.poll() is not None or "Ray runtime started" in log.read_text(), f"Ray on {host}")
        assert node.poll() is None, log.read_text()

    def kill(self, host):
        self.nodes[host].kill()
        self.nodes.pop(host).wait()

    def restart(self):
        for host in list(self.nodes):
            self.kill(host)
        self.__enter__()

    def __exit__(self, *_):
        for host in list(self.nodes):
            self.kill(host)
        shutil.rmtree(self.home, ignore_errors=True)

    def prepare(self, project):
        """No index can be reached from the driver's network."""
        project.cli("lock", "--backend", "docker")
        project.cli("build", MLMATRIX_BACKEND="ray")

    def release(self, run):
        self.docker.release(run)
        self.local.release(run)

    def leftovers(self, run):
        return self.docker.leftovers(run) + self.local.leftovers(run)
