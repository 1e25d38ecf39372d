"""Starts a host's containers and collects their evidence, for the docker back end and for Ray's workers alike."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any, Protocol

from orchestrator.backends import containers
from orchestrator.backends.protocol import SERVICE_LOG_LINES, Attempt, Busy, Ending, Json, Order
from orchestrator.environments.engine import EngineError
from orchestrator.errors import CellError
from orchestrator.runner.evidence.bundle import unpack
from orchestrator.runner.evidence.folder import Evidence
from orchestrator.support.text import last_lines

NOT_FOUND, CONFLICT = 404, 409
_OUTPUT_LINES = 400  # that are read of a tests container whose runner has failed


class TaskContainer(Protocol):
    def state(self) -> Json: ...

    def start(self) -> None: ...

    def output(self, lines: int) -> str: ...

    def archive(self, path: str) -> AbstractContextManager[IO[bytes]]: ...


class TaskEngine(Protocol):
    """The part of `Engine` that a task needs. A refusal is an EngineError with the engine's HTTP status."""

    def inspect(self, name: str) -> Json | None: ...

    def pull(self, name: str, arch: str) -> None: ...

    def create_network(self, config: Json) -> None: ...

    def create(self, config: Json, name: str) -> TaskContainer: ...

    def attach(self, name: str) -> TaskContainer: ...


def pull_if_missing(engine: TaskEngine, image: str, arch: str) -> None:
    if engine.inspect(image) is None:
        engine.pull(image, arch)


def pull_service_images(engine: TaskEngine, order: Order) -> None:
    for image in {str(service.image) for service in containers.image_services(order)}:
        pull_if_missing(engine, image, order.arch)


def create_network(engine: TaskEngine, attempt: Attempt) -> None:
    """Creates the private network of a task's hosts, or adopts the one that exists."""
    try:
        engine.create_network(containers.network(attempt))
    except EngineError as error:
        if "address pool" in str(error):
            raise Busy("waiting for the engine to have room for another network") from None
        if error.status != CONFLICT:
            raise


def start_host(engine: TaskEngine, attempt: Attempt, host: containers.Host) -> None:
    """Starts the tests container and then its services. Containers that exist already are adopted."""
    tests = containers.host_name(attempt, host.rank)
    for name, body in containers.containers(attempt, host).items():
        _create(engine, name, body)
        container = engine.attach(name)
        try:
            if container.state()["Status"] == "created":
                container.start()
        except EngineError as error:
            # A service joins the network of the tests container, which it cannot do once that has ended.
            is_late_service = name != tests and error.status == CONFLICT
            if not is_late_service:
                raise


def _create(engine: TaskEngine, name: str, body: Json) -> None:
    try:
        engine.create(body, name)
    except EngineError as error:
        if error.status == NOT_FOUND:
            raise CellError("image", f"{error} It was removed during the run; run again to build it.") from None
        if error.status != CONFLICT:
            raise


def collect_host(engine: TaskEngine, attempt: Attempt, rank: int, state: Mapping[str, Any], evidence: Path) -> Ending:
    """Copies the evidence and the services' logs of a host whose tests container has ended in this `state`."""
    tests = engine.attach(containers.host_name(attempt, rank))
    with tests.archive(containers.EVIDENCE) as archive:
        unpack(archive, evidence, strip=1)
    for service in containers.image_services(attempt.order):
        log = engine.attach(containers.service_name(attempt, rank, service)).output(SERVICE_LOG_LINES)
        containers.keep_service_log(attempt.order, service, evidence, log.encode())

    if state["OOMKilled"] or Evidence(evidence).state().get("finished"):
        return Ending(oom=state["OOMKilled"])
    output = tests.output(_OUTPUT_LINES) if state["ExitCode"] else ""
    raise CellError("lost", f"{containers.unfinished_cause(state['ExitCode'])}\n{last_lines(output, 5)}".strip())
