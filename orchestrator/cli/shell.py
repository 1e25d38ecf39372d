"""mlmatrix shell"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.backends import containers
from orchestrator.backends.docker.executor import DockerExecutor
from orchestrator.backends.local.executor import LocalExecutor
from orchestrator.backends.protocol import Attempt
from orchestrator.cli.options import Options
from orchestrator.cli.workspace import Workspace
from orchestrator.environments import layout
from orchestrator.environments.venvs.kept import KeptFolder
from orchestrator.errors import CellError, MlmatrixError, UsageError
from orchestrator.pipeline.durations import Durations
from orchestrator.pipeline.orders import check_inputs, orders_for
from orchestrator.support.disk import check_temporary_folder
from orchestrator.support.files import remove_tree
from orchestrator.support.operation import check_stop


def shell(options: Options, command: Sequence[str]) -> int:
    """The command's exit code. The suite gives its env and workdir; its setup and services are not run."""
    space = Workspace(options)
    if space.named_backend in ("kubernetes", "ray"):
        if options.backend:
            raise UsageError("a shell opens on this machine. Use --backend docker, which has the same image, or local.")
        space.named_backend = None
    name = space.backend_name
    backend, maker = space.backend(name), space.maker(name)
    check_temporary_folder()
    with space.cache.in_use():
        with space.board.showing():
            (planned,) = space.plan(maker.target_of, backend.check, backend.offered())
            check_stop()
            if outcome := planned.record.outcome:
                raise CellError(str(outcome.reason), f"{planned.cell.id}: {outcome}: {outcome.detail}")
            assert planned.locked is not None
            if not planned.record.suites:
                raise UsageError(f"no suite matches {planned.cell.id}, so it has no environment.")
            check_inputs(space.spec, planned.locked.settings, name, with_secrets=True)
            environment = maker.make(planned.locked)
        order = next(
            orders_for(space.spec, "shell", planned.locked, environment, planned.record.suites, (), Durations())
        )
        attempt = Attempt(replace(order, task=replace(order.task, nodes=None, shards=1, services=[])), 1, environment)
        try:
            with backend.room_for(attempt):
                if isinstance(backend, DockerExecutor):
                    return _in_container(
                        containers.containers(attempt, backend.host(attempt, 0))[attempt.name], attempt, command
                    )
                assert isinstance(backend, LocalExecutor)
                return _in_folder(backend, attempt, command)
        finally:
            space.contents.close()


def _foreground(command: Sequence[str], env: Mapping[str, str], cwd: Path | None = None) -> int:
    """Ctrl-C is the command's own affair."""
    with subprocess.Popen(command, env=env, cwd=cwd) as process:
        previous = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        code = process.wait()
        signal.signal(signal.SIGTERM, previous)
    return code if code >= 0 else 128 - code


def _in_folder(backend: LocalExecutor, attempt: Attempt, command: Sequence[str]) -> int:
    scratch = Path(tempfile.mkdtemp(prefix="mlmatrix-")).resolve()
    try:
        with backend.cache.scratch() as root:
            env = {"TERM": os.environ.get("TERM", "dumb"), **backend.lay_out(attempt, 0, KeptFolder(root), scratch)}
            return _foreground(
                [*layout.runner_command(root, attempt.order.python), "enter", *command], env, scratch / "work"
            )
    finally:
        remove_tree(scratch)


def _in_container(body: dict[str, Any], attempt: Attempt, command: Sequence[str]) -> int:
    """Through the docker command, since it handles the terminal. Values travel in its environment."""
    if not shutil.which("docker"):
        raise MlmatrixError("a shell in a container needs the docker command. Install it, or use --backend local.")
    host, env = body["HostConfig"], dict(line.split("=", 1) for line in body["Env"])
    program, *arguments = layout.runner_command(layout.ROOT, attempt.order.python)
    flags = ["--rm", "--init", "--interactive", *(["--tty"] if sys.stdin.isatty() and sys.stdout.isatty() else [])]
    flags += [f"--user={body['User']}", f"--shm-size={host['ShmSize']}", f"--memory={host['Memory']}"]
    flags += [f"--cpus={host['NanoCpus'] / 1e9}", f"--network={host.get('NetworkMode', 'default')}"]
    flags += [f"--env={name}" for name in env] + [f"--group-add={group}" for group in host["GroupAdd"]]
    flags += [f"--device={device['PathOnHost']}" for device in host["Devices"]]
    flags += [f'--gpus="device={",".join(request["DeviceIDs"])}"' for request in host["DeviceRequests"]]
    flags += [
        f"--volume={each['Source']}:{each['Target']}:{'ro' if each['ReadOnly'] else 'rw'}" for each in host["Mounts"]
    ]
    return _foreground(
        ["docker", "run", *flags, f"--entrypoint={program}", body["Image"], *arguments, "enter", *command],
        {**os.environ, **env},
    )
