"""The docker back end: images on one Docker engine."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.backends import container_steps, containers
from orchestrator.backends.base import Backend
from orchestrator.backends.checks import Check, engine_check, registry_check
from orchestrator.backends.conditions import Conditions, UnknownConditions, refuse_remote_mounts
from orchestrator.backends.docker.executor import DockerExecutor
from orchestrator.backends.hostfiles import host_mounts
from orchestrator.backends.protocol import Attempt, Json, Order
from orchestrator.environments import layout
from orchestrator.environments.engine import Engine, EngineError
from orchestrator.environments.environment import EnvironmentBuilder
from orchestrator.environments.images.builder import Images
from orchestrator.environments.packages.contents import Contents
from orchestrator.errors import CellError, MlmatrixError, UsageError
from orchestrator.support.processes import Command

_ENGINE_FACTS = ("ServerVersion", "KernelVersion", "OperatingSystem", "DefaultRuntime", "NCPU")


class DockerBackend(Backend):
    name = "docker"
    setting_names = ("registry",)
    has_shell = True

    def connect(self) -> DockerExecutor:
        try:
            return DockerExecutor(self.infrastructure.required_engine())
        except EngineError as error:
            raise MlmatrixError(
                f"no Docker engine answers: {error}\nStart one, set DOCKER_HOST, or use --backend local."
            ) from None

    def environment_builder(self, contents: Contents) -> EnvironmentBuilder:
        return Images(contents, self.infrastructure.engine, self.infrastructure.registry, into_engine=True)

    def checks(self, spec_name: str, *, is_named: bool) -> Sequence[Check]:
        return engine_check(self.infrastructure, is_needed=True), registry_check(self.infrastructure, spec_name)

    def describe_conditions(self, order: Order, conditions: Conditions) -> Any:
        engine = self.infrastructure.required_engine()
        facts = [engine.info.get(name) for name in _ENGINE_FACTS]
        if not engine.is_local:
            facts.append(engine.info.get("Name" if engine.traits.is_podman else "ID"))  # Podman's ID is new each time
        return facts, self.describe_surroundings(order, conditions)

    def describe_surroundings(self, order: Order, conditions: Conditions) -> Any:
        engine = self.infrastructure.required_engine()
        images = [
            _image_id(engine, service.image, order.arch, conditions) for service in order.task.services if service.image
        ]
        if engine.is_local:
            return images, conditions.mounts(order), conditions.devices(order)
        refuse_remote_mounts(list(host_mounts(order)))
        return images

    def refuse_checkout(self) -> None:
        if not self.connect().engine.is_local:
            raise UsageError(
                "--checkout: the engine is reached over the network, so its containers cannot see your files. "
                "Use --backend local, or an engine on this machine."
            )

    @contextmanager
    def shell(
        self, attempt: Attempt, command: Sequence[str], *, on_terminal: bool, checkout: Sequence[Path] = ()
    ) -> Iterator[Command]:
        """Prepares `docker run`, which handles the terminal. Variables are passed by name, to keep secrets hidden."""
        executor = self.connect()
        client = _client(executor.engine)
        with executor.room_for(attempt):
            body = containers.containers(attempt, executor.host(attempt, 0))[attempt.name]
            env = dict(line.split("=", 1) for line in body["Env"])
            program, *arguments = layout.runner_command(layout.ROOT, attempt.order.python)
            flags = ["--rm", "--init", "--interactive", *(["--tty"] if on_terminal else []), f"--entrypoint={program}"]
            user = _user_for(checkout[0], executor.engine) if checkout else body["User"]
            flags += [f"--user={user}", *(f"--env={name}" for name in env), *_run_flags(body["HostConfig"])]
            flags += _checkout_flags(checkout)
            arguments += ["enter_checkout" if checkout else "enter", *command]
            yield Command([*client, "run", *flags, body["Image"], *arguments], {**os.environ, **env})


def _user_for(checkout: Path, engine: Engine) -> str:
    """The container's user whose new files belong to the caller, or under sudo to the folder's owner."""
    if engine.traits.is_rootless:
        return "0:0"
    if os.getuid() != 0:
        return f"{os.getuid()}:{os.getgid()}"
    status = checkout.stat()
    return f"{status.st_uid}:{status.st_gid}"


def _checkout_flags(checkout: Sequence[Path]) -> Iterator[str]:
    """--volume cannot take a path with a colon, and would create a folder that the engine's machine lacks."""
    for number, folder in enumerate(checkout):
        fields = ["type=bind", f"source={folder}", f"target={folder if number else f'{layout.ROOT}/work'}"]
        yield "--mount=" + ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)  # as in CSV


def _client(engine: Engine) -> list[str]:
    """The command that talks to this engine. Those who use Podman often have no docker command."""
    if shutil.which("docker"):
        return ["docker"]
    address = os.environ.get("DOCKER_HOST")
    if engine.traits.is_podman and address and shutil.which("podman"):
        return ["podman", "--url", address]
    raise MlmatrixError("a shell in a container needs the docker command. Install it, or use --backend local.")


def _image_id(engine: Engine, image: str, arch: str, conditions: Conditions) -> Any:
    def find() -> Any:
        try:
            container_steps.pull_if_missing(engine, image, arch)
            return (engine.inspect(image) or {}).get("Id")
        except CellError as error:
            raise UnknownConditions(str(error)) from None

    return conditions.once(("image", image), find)


def _run_flags(config: Json) -> Iterator[str]:
    """The flags of `docker run` that mean the same as a container's HostConfig."""
    yield f"--shm-size={config['ShmSize']}"
    yield f"--memory={config['Memory']}"
    yield f"--cpus={config['NanoCpus'] / 1e9}"
    yield f"--network={config.get('NetworkMode', 'default')}"
    for group in config["GroupAdd"]:
        yield f"--group-add={group}"
    for device in config["Devices"]:
        yield f"--device={device['PathOnHost']}"
    for request in config["DeviceRequests"]:
        if request.get("Driver") == "cdi":
            yield from (f"--device={name}" for name in request["DeviceIDs"])
        else:
            yield f'--gpus="device={",".join(request["DeviceIDs"])}"'
    for name, value in config.get("Annotations", {}).items():
        yield f"--annotation={name}={value}"
    for mount in config["Mounts"]:
        yield f"--volume={mount['Source']}:{mount['Target']}:{'ro' if mount['ReadOnly'] else 'rw'}"
