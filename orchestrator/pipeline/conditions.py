"""What reaches a task besides its order and its cell's contents. --reuse needs all of it to be unchanged."""

import json
import os
import platform
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from orchestrator import __version__
from orchestrator.backends.docker.executor import DockerExecutor
from orchestrator.backends.hostfiles import device_files, device_patterns, host_mounts
from orchestrator.backends.kubernetes.executor import KubernetesExecutor
from orchestrator.backends.local.executor import INHERITED
from orchestrator.backends.protocol import Executor, Order
from orchestrator.backends.ray.executor import RayExecutor
from orchestrator.backends.stamps import TooManyFiles, secret_key, stamp_of_files, stamp_of_secret
from orchestrator.environments.engine import Engine
from orchestrator.environments.environment import Environment
from orchestrator.environments.layout import runner_digest
from orchestrator.errors import CellError
from orchestrator.spec.references import strings_in
from orchestrator.support import processes
from orchestrator.support.files import digest_of, read_json
from orchestrator.support.once import Once

MAX_FILES = 500_000
MAX_FILES_IN_PASSING = 20_000  # in a run without --reuse, which only keeps its passes for a later one

_ENGINE_FACTS = ("ServerVersion", "KernelVersion", "OperatingSystem", "DefaultRuntime", "NCPU")
# The keys of a pod that bring in data which the cluster holds, and which can change under the same name.
_CLUSTER_DATA = frozenset(
    (
        *("configMap", "configMapRef", "configMapKeyRef", "secret", "secretRef", "secretKeyRef"),
        *("persistentVolumeClaim", "hostPath", "nfs", "csi"),
    )
)


class Unseen(Exception):
    """Says what reaches a task, and cannot be compared with last time."""


class Conditions:
    def __init__(self, backend: Executor, *, is_thorough: bool) -> None:
        self._backend, self._once = backend, Once()
        self._max_files = MAX_FILES if is_thorough else MAX_FILES_IN_PASSING

    def of(self, order: Order, environment: Environment) -> str:
        """Their digest. Raises Unseen."""
        try:
            place = self._place(order)
            values = self._variables(order.task.secrets, are_secret=True)
        except OSError as error:
            raise Unseen(f"{error.filename}: {error.strerror}.") from None
        ours = (__version__, runner_digest())
        return digest_of(ours, self._backend.name, place, values, environment.digest, environment.interpreter)

    def _place(self, order: Order) -> Any:
        backend = self._backend
        if isinstance(backend, DockerExecutor):
            return self._engine(backend.engine, order)
        if isinstance(backend, KubernetesExecutor):
            _check_remote(order)
            _check_pod(order.native["cluster"].get("pod"))
            return backend.api.server, backend.api.namespace
        if isinstance(backend, RayExecutor):
            _check_remote(order)
            engines = {facts["engine"] for facts in backend.workers.values()}
            if not engines or None in engines:
                raise Unseen("it may run on a worker without an engine, whose Python and variables are not known.")
            return sorted(engines)
        return self._this_machine(order)

    def _this_machine(self, order: Order) -> Any:
        system = platform.platform(), processes.cpu_count()
        interpreter = order.python and self._stamp(self._once(order.python, lambda: _import_folders(order.python)))
        return system, self._variables(INHERITED), interpreter, self._mounts(order), self._devices(order)

    def _engine(self, engine: Engine, order: Order) -> Any:
        facts = [engine.info.get(name) for name in _ENGINE_FACTS]
        images = [self._image_id(engine, service.image, order.arch) for service in order.task.services if service.image]
        if engine.is_local:
            return facts, images, self._mounts(order), self._devices(order)
        _check_no_mounts(order)
        return facts, images, engine.info.get("ID")

    def _image_id(self, engine: Engine, image: str, arch: str) -> Any:
        def find() -> Any:
            try:
                if engine.inspect(image) is None:
                    engine.pull(image, arch)
                return (engine.inspect(image) or {}).get("Id")
            except CellError as error:
                raise Unseen(str(error)) from None

        return self._once(("image", image), find)

    def _variables(self, names: Sequence[str], *, are_secret: bool = False) -> dict[str, str]:
        """A proxy's address may hold a login."""
        values = {name: os.environ[name] for name in names if name in os.environ}
        for name, value in values.items():
            if are_secret or (name.lower().endswith("_proxy") and "@" in value):
                values[name] = stamp_of_secret(self._once("key", secret_key), value)
        return values

    def _mounts(self, order: Order) -> list[str]:
        return [self._stamp((mount.path,)) for mount in host_mounts(order).values()]

    def _stamp(self, folders: tuple[str, ...]) -> str:
        try:
            return self._once(folders, lambda: stamp_of_files(folders, self._max_files))
        except TooManyFiles:
            raise Unseen(f"there are more than {self._max_files:,} files to compare in {folders[-1]}.") from None

    def _devices(self, order: Order) -> Any:
        if order.task.plan.accelerator == "cpu":
            return None
        return device_files(device_patterns(order)), os.environ.get("CUDA_VISIBLE_DEVICES"), self._once("gpus", _gpus)


def _gpus() -> str:
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv"]
    return processes.run(query).stdout if shutil.which("nvidia-smi") else ""


def _import_folders(python: str | None) -> tuple[str, ...]:
    """Where an existing environment imports from, with the sources of what it has installed as editable."""
    script = "import sys; path = sys.path[:]; import json; print(); print(json.dumps(path))"
    try:
        folders = json.loads(processes.run([str(python), "-I", "-c", script]).stdout.splitlines()[-1])
    except (ValueError, IndexError):
        raise Unseen(f"{python} does not say where it imports from.") from None
    # The standard library goes by Python's version, and its folder may hold the packages of another environment.
    folders = [folder for folder in folders if not Path(folder, "os.py").exists()]
    return (*(source for folder in folders for source in _editable_sources(Path(folder))), *folders)


def _editable_sources(site: Path) -> Iterator[str]:
    for origin in map(read_json, sorted(site.glob("*.dist-info/direct_url.json"))):
        match origin:
            case {"url": str(url), "dir_info": {"editable": True}}:
                yield unquote(urlsplit(url).path)


def _check_no_mounts(order: Order) -> None:
    if host_mounts(order):
        raise Unseen(f"the data of mount {next(iter(host_mounts(order)))} is on another machine.")


def _check_remote(order: Order) -> None:
    _check_no_mounts(order)
    for service in order.task.services:
        _check_pinned(service.image)


def _check_pinned(image: str | None) -> None:
    if image and "@sha256:" not in image:
        raise Unseen(f"each node has its own idea of {image}. Name that image by its digest.")


def _check_pod(pod: Any) -> None:
    for location, text in strings_in(pod):
        if kinds := _CLUSTER_DATA.intersection(location):
            raise Unseen(f"kubernetes.pod has a {min(kinds)}, whose data is in the cluster.")
        if "image" in location[-2:] and location[-1] != "pullPolicy":
            _check_pinned(text)
