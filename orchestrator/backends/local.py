"""Tasks as processes on this machine, each in a virtual environment and a working directory of its own."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.backends.machine import Machine, host_memory
from orchestrator.backends.protocol import Attempt, Ending, Notify
from orchestrator.environments import layout
from orchestrator.errors import CellError
from orchestrator.runner.evidence import Evidence
from orchestrator.runner.task import VARIABLE
from orchestrator.spec.axes import host_defaults
from orchestrator.spec.settings import Settings
from orchestrator.support import processes
from orchestrator.support.cache import Cache
from orchestrator.support.files import remove_tree
from orchestrator.support.text import last_lines

# What a task inherits. All else would make it differ from the same task in a container.
_INHERITED = (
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


@dataclass
class _Running:
    root: Path  # the environment: in the cache, so that it can be made of hard links
    scratch: Path  # all else: outside the cache, where pytest finds no configuration of somebody else's above it
    process: subprocess.Popen[bytes] | None = None


class LocalBackend:
    name = "local"

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.machine = Machine(processes.cpu_count(), host_memory())
        self.default_jobs = 2 * processes.cpu_count()
        self._running: dict[str, _Running] = {}

    def offered(self) -> dict[str, str]:
        return {key: host_defaults()[key] for key in ("os", "arch")}

    def check(self, settings: Settings) -> list[str]:
        cell, image, host = settings.cell, settings.keys.image, self.offered()
        if (cell.os, cell.arch) != (host["os"], host["arch"]):
            raise CellError(
                "no-platform", f"this machine is {host['os']} on {host['arch']}, not {cell.os} on {cell.arch}."
            )
        if image.prebuilt:
            raise CellError("no-platform", "a prebuilt image needs a container. Use --backend docker or kubernetes.")
        warnings = self.machine.check(settings, "this machine")
        unmet = [f"image.{key}" for key in ("base", "apt", "dockerfile", "user") if getattr(image, key)]
        unmet += [f"suites.{suite.name}.network" for suite in settings.suites if not suite.keys.network]
        unmet += [f"mounts.{name}.read-only" for name, mount in settings.root.mounts.items() if mount.read_only]
        return [*warnings, f"the local back end cannot apply {', '.join(unmet)}"] if unmet else warnings

    def room_for(self, attempt: Attempt) -> AbstractContextManager[None]:
        return self.machine.room_for(attempt)

    def submit(self, attempt: Attempt) -> None:
        order, prefix = attempt.order, _prefix(attempt.order.run)
        root, scratch = (
            Path(tempfile.mkdtemp(prefix=prefix, dir=home)).resolve() for home in (self.cache.folder("scratch"), None)
        )
        running = self._running[attempt.name] = _Running(root, scratch)
        assert attempt.environment.materialize is not None
        attempt.environment.materialize(root, scratch / "work")
        for name in ("home", "tmp"):
            (scratch / name).mkdir()

        env = {name: os.environ[name] for name in (*_INHERITED, *order.task.secrets) if name in os.environ}
        env.update(HOME=str(scratch / "home"), TMPDIR=str(scratch / "tmp"))
        env.update({mount["env"]: mount["host"] for mount in order.mounts.values() if mount["env"]})
        if order.python:
            env["PATH"] = os.pathsep.join(
                [os.path.dirname(order.python), f"{root}/env/bin", env.get("PATH", os.defpath)]
            )
        if gpus := self.machine.gpus_of(attempt):
            env["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        command = [
            *layout.runner_command(root, order.python),
            "run",
            str(scratch / "evidence"),
            str(os.getpid()),
            str(root),
            str(scratch),
        ]
        with (scratch / "runner.log").open("wb") as errors:
            running.process = subprocess.Popen(
                command,
                cwd=scratch / "work",
                env={**env, VARIABLE: order.task.to_json()},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )

    def finish(self, attempt: Attempt, evidence: Path, notify: Notify) -> Ending:
        running = self._running[attempt.name]
        assert running.process is not None
        notify("running")
        processes.interruptible(running.process.wait)
        left = Evidence(running.scratch / "evidence")
        if not left.state() or (running.process.returncode > 0 and not left.state().get("finished")):
            raise CellError(
                "lost", f"the runner ended early.\n{last_lines((running.scratch / 'runner.log').read_text())}".strip()
            )
        _end_group(left)
        _move_plain_files(left.folder, evidence)
        return Ending()

    def remove(self, attempt: Attempt) -> None:
        running = self._running.pop(attempt.name, None)
        if running is None:
            return
        if running.process and running.process.poll() is None:
            running.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                running.process.wait(_SECONDS_TO_STOP)
            running.process.kill()
            _end_group(Evidence(running.scratch / "evidence"))
        remove_tree(running.root)
        remove_tree(running.scratch)

    def clean(self, run: str) -> int:
        left = [
            path
            for home in (self.cache.folder("scratch"), Path(tempfile.gettempdir()))
            for path in home.glob(f"{_prefix(run)}*")
        ]
        for path in left:
            remove_tree(path)
        return len(left)


def _prefix(run: str) -> str:
    return f"mlmatrix-{run.rpartition('-')[2]}_"  # short, since the path of a Unix socket under TMPDIR must be


def _end_group(evidence: Evidence) -> None:
    """A runner that was killed could not end its command."""
    state = evidence.state()
    if "finished" not in state and isinstance(state.get("group"), int) and state["group"] > 1:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(state["group"], signal.SIGKILL)


def _move_plain_files(source: Path, target: Path) -> None:
    """Links are left behind, as they are when a bundle is unpacked."""
    for folder, _, names in os.walk(source):
        destination = target / Path(folder).relative_to(source)
        destination.mkdir(exist_ok=True)
        for path in (Path(folder, name) for name in names):
            if path.is_file() and not path.is_symlink():
                shutil.move(path, destination / path.name)
