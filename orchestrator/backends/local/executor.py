"""Tasks as processes on this machine, each in a virtual environment and a working directory of its own."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.backends.devices import check_apple_gpu, is_apple_gpu
from orchestrator.backends.hostfiles import mount_variables
from orchestrator.backends.machine import Machine, host_memory
from orchestrator.backends.machine_files import read_from
from orchestrator.backends.polling import poll_output
from orchestrator.backends.ports import free_ports
from orchestrator.backends.protocol import Attempt, Ending, Notify
from orchestrator.environments import layout
from orchestrator.environments.entries import write_folder
from orchestrator.environments.venvs.kept import KeptFolder
from orchestrator.errors import CellError
from orchestrator.runner.evidence.folder import Evidence
from orchestrator.runner.execution import group
from orchestrator.runner.task import VARIABLE
from orchestrator.spec.axes import host_defaults
from orchestrator.spec.settings import Settings
from orchestrator.support import processes
from orchestrator.support.cache import Cache
from orchestrator.support.disk import SpaceWatch
from orchestrator.support.files import digest_of, remove_tree
from orchestrator.support.operation import pause
from orchestrator.support.text import last_lines

# The variables that a task inherits. Any other would make it differ from the same task in a container.
INHERITED = (
    *("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "PYENV_ROOT"),
    *(
        "LD_LIBRARY_PATH",
        "DYLD_LIBRARY_PATH",
        "CUDA_HOME",
        "CUDA_DEVICE_ORDER",
        "OPENBLAS_CORETYPE",
        "OPENBLAS_L2_SIZE",
    ),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)
_SECONDS_TO_STOP = 15
_SEARCHED_BYTES = 4 << 20  # of a task's output, for the words of a full disk


@dataclass
class _Running:
    """One host of an attempt."""

    environment: KeptFolder  # in the cache, so that it can be made of hard links
    scratch: (
        Path  # for everything else. It is outside the cache, so that pytest finds no foreign configuration above it
    )
    held: ExitStack  # returns the environment to the cache when it is closed
    process: subprocess.Popen[bytes] | None = None


def check_without_container(settings: Settings, place: str) -> list[str]:
    """Raises CellError if the cell needs a container. Returns a warning about what a plain process must do without."""
    image = settings.keys.image
    services = [service for suite in settings.suites for service in suite.keys.services.values()]
    if image.prebuilt or any(service.image for service in services):
        what = "a prebuilt image" if image.prebuilt else "a service from an image"
        raise CellError("no-platform", f"{what} needs a container. Use --backend docker or kubernetes.")
    unmet = [f"image.{key}" for key in ("base", "apt", "dockerfile", "user") if getattr(image, key)]
    unmet += [f"suites.{suite.name}.network" for suite in settings.suites if not suite.keys.network]
    unmet += [f"mounts.{name}.read-only" for name, mount in settings.root.mounts.items() if mount.read_only]
    return [f"{place} cannot apply {', '.join(unmet)}"] if unmet else []


class LocalExecutor:
    name = "local"

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.machine = Machine(processes.cpu_count(), host_memory(), in_containers=False)
        self.default_jobs = 2 * processes.cpu_count()
        self._running: dict[str, list[_Running]] = {}

    def offered(self) -> dict[str, str]:
        return {key: host_defaults()[key] for key in ("os", "arch")}

    def check(self, settings: Settings) -> list[str]:
        cell, host = settings.cell, self.offered()
        if is_apple_gpu(settings):  # before the platform, since this says more
            check_apple_gpu(settings, in_container=False)
        if (cell.os, cell.arch) != (host["os"], host["arch"]):
            raise CellError(
                "no-platform", f"this machine is {host['os']} on {host['arch']}, not {cell.os} on {cell.arch}."
            )
        warnings = check_without_container(settings, "the local back end")
        return [*self.machine.check(settings, "this machine"), *warnings]

    def room_for(self, attempt: Attempt) -> AbstractContextManager[None]:
        """All tasks share this machine's ports, so those whose services need the same one take turns."""
        return self.machine.room_for(attempt, [service.port for service in attempt.order.task.services if service.port])

    def submit(self, attempt: Attempt) -> None:
        count = attempt.order.task.hosts
        hosts = [f"127.0.0.{rank + 1 if sys.platform == 'linux' else 1}" for rank in range(count)]
        description = group.describe(attempt.name, hosts, free_ports(group.ports_needed(count)))
        self._running[attempt.name] = []
        for rank in range(count):
            self._start(attempt, rank, {group.VARIABLE: description, group.RANK: str(rank)})

    def _start(self, attempt: Attempt, rank: int, env: dict[str, str]) -> None:
        order, held = attempt.order, ExitStack()
        key = digest_of(attempt.environment.interpreter, attempt.environment.dependencies)
        root, lock = held.enter_context(self.cache.borrowed(key))
        scratch = Path(tempfile.mkdtemp(prefix=folder_prefix(order.run))).resolve()
        running = _Running(KeptFolder(root), scratch, held)
        self._running[attempt.name].append(running)
        env.update(self.lay_out(attempt, rank, running.environment, scratch))
        arguments = map(str, ["run", scratch / "evidence", os.getpid(), scratch])
        with (scratch / "runner.log").open("wb") as errors:
            running.process = subprocess.Popen(
                [*layout.runner_command(root, order.python), *arguments],
                cwd=scratch / "work",
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
                pass_fds=[lock],  # should this process be killed, the folder is not free until the runner has ended
            )

    def lay_out(
        self, attempt: Attempt, rank: int, environment: KeptFolder, scratch: Path, *, copies_files: bool = True
    ) -> dict[str, str]:
        """Fills the environment and the scratch folder, and returns the runner's variables."""
        order, root = attempt.order, environment.root
        env = {VARIABLE: order.task.to_json()}
        assert attempt.environment.files is not None
        installed, work = attempt.environment.files(str(root), None)
        environment.fill(installed)
        if copies_files:
            write_folder(work, scratch / "work", link=False)
        write_folder(attempt.environment.input, scratch, link=False)
        for name in ("home", "tmp"):
            (scratch / name).mkdir()

        env.update({name: os.environ[name] for name in (*INHERITED, *order.task.secrets) if name in os.environ})
        env.update(HOME=str(scratch / "home"), TMPDIR=str(scratch / "tmp"))
        env.update(mount_variables(order))
        if order.python:
            folders = [os.path.dirname(order.python), f"{root}/env/bin", env.get("PATH", os.defpath)]
            env["PATH"] = os.pathsep.join(folders)
        env.update(self.machine.device_variables(attempt, rank))
        return env

    def finish(self, attempt: Attempt, evidence: Sequence[Path], notify: Notify) -> list[Ending]:
        notify("running")
        hosts = self._running[attempt.name]
        disk_space = SpaceWatch([hosts[0].scratch.parent, self.cache.root])
        for running, target in zip(hosts, evidence, strict=True):
            assert running.process is not None
            _wait(running.process, disk_space)
            left = Evidence(running.scratch / "evidence")
            errors = (running.scratch / "runner.log").read_text(errors="replace")
            disk_space.check(errors + left.log(_SEARCHED_BYTES).decode(errors="replace"))
            is_lost = not left.state() or (running.process.returncode > 0 and not left.state().get("finished"))
            _kill_process_groups(left)
            _move_plain_files(left.folder, target)
            if is_lost:
                raise CellError("lost", f"the runner ended early.\n{last_lines(errors)}".strip())
        return [Ending() for _ in evidence]

    def output(self, attempt: Attempt, rank: int, is_over: threading.Event) -> Iterator[bytes]:
        if hosts := self._running.get(attempt.name):
            log = Evidence(hosts[rank].scratch / "evidence").log_parts[0]
            yield from poll_output(partial(read_from, log), is_over, 0.1)

    def remove(self, attempt: Attempt) -> None:
        self._remove(attempt.name)

    def _remove(self, name: str) -> None:
        for running in self._running.pop(name, []):
            if running.process and running.process.poll() is None:
                running.process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    running.process.wait(_SECONDS_TO_STOP)
                running.process.kill()
                with suppress(subprocess.TimeoutExpired):  # it may hang in a device's driver
                    running.process.wait(1)
            _kill_process_groups(Evidence(running.scratch / "evidence"))
            with running.held:
                running.environment.tidy()
            remove_tree(running.scratch)

    def close(self) -> None:
        """Ends the tasks that still run, since no later executor could adopt them."""
        self._remove_all()

    def _remove_all(self) -> None:
        for name in list(self._running):
            self._remove(name)

    def clean(self, run: str) -> int:
        self._remove_all()  # there are some only if an error, such as a full disk, has ended the run
        left = list(Path(tempfile.gettempdir()).glob(f"{folder_prefix(run)}*"))
        for path in left:
            remove_tree(path)
        return len(left)


def folder_prefix(run: str) -> str:
    return f"mlmatrix-{run.rpartition('-')[2]}_"  # short, since the path of a Unix socket under TMPDIR must be


def _wait(process: subprocess.Popen[bytes], disk_space: SpaceWatch) -> None:
    while process.poll() is None:
        disk_space.look()
        pause(0.02)


def _kill_process_groups(evidence: Evidence) -> None:
    """Kills the process groups that a killed runner has left. A suite may have written over the list of them."""
    state = evidence.state()
    if "finished" in state or not isinstance(state.get("groups"), list):
        return
    for number in state["groups"]:
        if isinstance(number, int) and number > 1:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(number, signal.SIGKILL)


def _move_plain_files(source: Path, target: Path) -> None:
    """Moves a folder's files. Links are left behind, as they are when a bundle is unpacked."""
    for folder, _, names in os.walk(source):
        destination = target / Path(folder).relative_to(source)
        destination.mkdir(exist_ok=True)
        for name in names:
            path = Path(folder, name)
            if path.is_file() and not path.is_symlink():
                shutil.move(path, destination / name)
