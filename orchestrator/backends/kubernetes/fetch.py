"""Gets the evidence out of a pod whose tests have ended."""

import io
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from orchestrator.backends import containers
from orchestrator.backends.kubernetes import manifests, pods
from orchestrator.backends.kubernetes.api import Api, ApiError
from orchestrator.backends.kubernetes.manifests import RESULTS
from orchestrator.backends.kubernetes.watch import LoginRefused, Pods
from orchestrator.backends.protocol import SERVICE_LOG_LINES, Attempt, Ending, Json, Notify
from orchestrator.environments import layout
from orchestrator.errors import CellError
from orchestrator.runner.evidence import bundle
from orchestrator.runner.evidence.folder import Evidence
from orchestrator.support.operation import BlockingCall, pause

T = TypeVar("T")

_FETCH_SECONDS = 120  # for which the node that holds a finished pod may be out of reach
_TRIES = 4  # for a bundle that is damaged, and for an exec that the verdict does not need


class _NotFetched(Exception):
    """Says why. `reason` is that of the task's error, if the task cannot do without."""

    def __init__(self, detail: str, reason: str = "lost") -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass
class Fetcher:
    """For one pod, into the folder `evidence`."""

    api: Api
    watch: Pods
    attempt: Attempt
    pod: Json
    evidence: Path
    notify: Notify

    @property
    def _log(self) -> str:
        return self.api.path("pods", f"{self.pod['metadata']['name']}/log")

    def fetch(self) -> Ending:
        held = self._bundle()
        warnings = self._fetch_held(held) if held else []
        ended, state = pods.container_state(self.pod)["terminated"], Evidence(self.evidence).state()
        is_killed = ended["exitCode"] == 137 and "finished" not in state  # not every runtime says why
        oom = ended.get("reason") == "OOMKilled" or (is_killed and bool(self.attempt.order.task.memory))
        if not (oom or state.get("finished")):
            cause = containers.unfinished_cause(ended["exitCode"])
            raise CellError("lost", f"{cause} Check {self.pod['spec']['nodeName']}.")
        return Ending(oom, (*warnings, *self._service_logs()))

    def _persistently(self, read: Callable[[], T], *, is_needed: bool = True) -> T:
        """Tries again for as long as the API server is away, and for a while after any other error."""
        patience = float(_FETCH_SECONDS)
        while True:
            began = time.monotonic()
            try:
                call = BlockingCall(read)
                while not call.ends_within(1):
                    self.notify(self.watch.outage() or "fetching results")
                return call.result()
            except (ApiError, bundle.BadBundle) as error:
                pause(1)  # in which the watch learns of an outage too
                if self._waited_for_outage():
                    continue
                is_counted = isinstance(error, bundle.BadBundle) or not is_needed
                spent = min(time.monotonic() - began, _FETCH_SECONDS / _TRIES)
                patience -= _FETCH_SECONDS / _TRIES if is_counted else spent
                self._give_up_if_hopeless(error, is_last=patience <= 0)

    def _waited_for_outage(self) -> bool:
        has_waited = False
        while notice := self.watch.outage():
            self.notify(notice)
            has_waited = True
            pause(1)
        return has_waited

    def _give_up_if_hopeless(self, error: ApiError | bundle.BadBundle, *, is_last: bool) -> None:
        if fault := pods.disruption(self.watch.latest(self.pod)):
            raise _NotFetched(str(fault).rstrip("."), fault.reason)
        if isinstance(error, ApiError) and error.status == 403 and not self.api.is_recovering:
            raise _NotFetched(f"{error}. `mlmatrix doctor` checks each permission", "rejected")
        if is_last and isinstance(error, ApiError) and error.status == 401:
            raise LoginRefused(error)
        if is_last:
            raise _NotFetched(f"{error}. Check {self.pod['spec']['nodeName']}")

    def _bundle(self) -> list[str]:
        """Reads it from the log of the results container. Returns what did not fit there."""

        def read() -> list[str]:
            data, held = bundle.unframe(self.api.lines(self._log, 180, container=RESULTS, follow="true"))
            bundle.unpack(io.BytesIO(data), self.evidence)
            return held

        try:
            return self._persistently(read)
        except _NotFetched as error:
            said = pods.container_state(self.pod)["terminated"].get("message", "")[-500:]
            detail = f"the results cannot be read from the pod's log: {error}.\n{said}"
            raise CellError(error.reason, detail.strip()) from None

    def _fetch_held(self, held: list[str]) -> list[str]:
        """What did not fit into the log comes by exec. Returns warnings where the verdict stands without it."""
        is_needed = bundle.RESULTS in held
        try:
            self._persistently(lambda: self._copy_out(is_needed=is_needed), is_needed=is_needed)
            return []
        except _NotFetched as error:
            if is_needed:
                advice = "With more `shards`, each pod has fewer results."
                detail = f"the results are too large for the pod's log, and could not be fetched by exec: {error}."
                raise CellError(error.reason, f"{detail} {advice}") from None
            return [f"the {' and '.join(held)} of suite {self.attempt.order.task.suite} are missing: {error}"]

    def _copy_out(self, *, is_needed: bool) -> None:
        if ended := pods.container_state(self.watch.latest(self.pod), RESULTS).get("terminated"):
            key = "kubernetes.hold (kubernetes.keep after `render`)" if is_needed else "kubernetes.hold"
            if ended["exitCode"]:
                raise _NotFetched(f"the container that held them ended ({ended.get('reason')})")
            raise _NotFetched(f"the pod held them for {key}, which has passed")
        command = [*layout.runner_command(layout.ROOT, self.attempt.order.python), "stream", containers.EVIDENCE]
        with (
            tempfile.TemporaryFile(dir=self.evidence) as file,
            closing(self.api.execute(self.pod["metadata"]["name"], RESULTS, command)) as output,
        ):
            bundle.receive(output, file)
            file.seek(0)
            bundle.unpack(file, self.evidence)

    def _service_logs(self) -> list[str]:
        warnings = []
        for service in containers.image_services(self.attempt.order):
            try:
                lines = self.api.lines(self._log, 60, container=manifests.sidecar(service), tailLines=SERVICE_LOG_LINES)
                containers.keep_service_log(self.attempt.order, service, self.evidence, b"\n".join([*lines, b""]))
            except ApiError as error:
                warnings.append(f"the log of service {service.name} is missing: {error}")
        return warnings
