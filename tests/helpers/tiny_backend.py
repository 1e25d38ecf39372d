"""A fifth back end, which shows how little one needs. Run as a script, it is mlmatrix with that back end registered."""

import os
import shutil
import subprocess
import tempfile
from contextlib import nullcontext
from pathlib import Path

from orchestrator.backends.base import Backend
from orchestrator.backends.ports import free_ports
from orchestrator.backends.protocol import Ending
from orchestrator.backends.registry import BACKENDS
from orchestrator.cli.main import main
from orchestrator.environments import layout
from orchestrator.environments.entries import write_folder
from orchestrator.environments.venvs.builder import VirtualEnvironments
from orchestrator.runner import task
from orchestrator.runner.execution import group
from orchestrator.support.operation import pause


class TinyExecutor:
    """Runs each host of a task as a process, in a temporary folder of its own."""

    name, default_jobs = "tiny", 2

    def __init__(self):
        self.hosts = {}

    def offered(self):
        return {}

    def check(self, settings):
        return []

    def room_for(self, attempt):
        return nullcontext()

    def submit(self, attempt):
        count = attempt.order.task.hosts
        peers = group.describe(attempt.name, ["127.0.0.1"] * count, free_ports(group.ports_needed(count)))
        self.hosts[attempt.name] = [self.start(attempt, rank, peers) for rank in range(count)]

    def start(self, attempt, rank, peers):
        root = Path(tempfile.mkdtemp(prefix=f"mlmatrix-{attempt.order.run.rpartition('-')[2]}_")).resolve()
        installed, work = attempt.environment.files(str(root), None)
        write_folder([*installed, *attempt.environment.input], root, link=False)
        write_folder(work, root / "work", link=False)
        env = {task.VARIABLE: attempt.order.task.to_json(), group.VARIABLE: peers, group.RANK: str(rank)}
        command = [*layout.runner_command(root), "run", root / "evidence"]
        env.update(PATH=os.environ["PATH"], HOME=str(root))
        return root, subprocess.Popen(command, cwd=root / "work", env=env, stdout=subprocess.DEVNULL)

    def finish(self, attempt, evidence, notify):
        notify("running")
        for (root, process), target in zip(self.hosts[attempt.name], evidence, strict=True):
            while process.poll() is None:
                pause(0.05)
            shutil.copytree(root / "evidence", target, dirs_exist_ok=True)
        return [Ending() for _ in evidence]

    def remove(self, attempt):
        for root, process in self.hosts.pop(attempt.name, []):
            process.terminate()
            process.wait()
            shutil.rmtree(root)

    def clean(self, run):
        return 0

    def close(self):
        pass


class TinyBackend(Backend):
    name = "tiny"
    uses_this_machines_python = True

    def connect(self):
        return TinyExecutor()

    def environment_builder(self, contents):
        return VirtualEnvironments(contents)


if __name__ == "__main__":
    BACKENDS["tiny"] = "__main__:TinyBackend"
    main()
