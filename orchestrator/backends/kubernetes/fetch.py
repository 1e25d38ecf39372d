"""Gets the evidence out of a pod whose tests have ended."""

import io
import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.backends import containers
from orchestrator.backends.kubernetes import manifests, pods
from orchestrator.backends.kubernetes.api import Api, ApiError
from orchestrator.backends.kubernetes.manifests import RESULTS
from orchestrator.backends.kubernetes.watch import Pods
from orchestrator.backends.protocol import SERVICE_LOG_LINES, Attempt, Ending, Json
from orchestrator.environments import layout
from orchestrator.errors import CellError
from orchestrator.runner import bundle
from orchestrator.runner.evidence import Evidence
from orchestrator.support.processes import interruptible, pause

_FETCH_SECONDS = 120  # for which the node that holds a finished pod's log may be out of reach


@dataclass
class Fetcher:
    """For one pod, into the folder `evidence`."""

    api: Api
    watch: Pods
    attempt: Attempt
    pod: Json
    evidence: Path

    @property
    def _log(self) -> str:
        return self.api.path("pods", f"{self.pod['metadata']['name']}/log")

    def fetch(self) -> Ending:
        is_held = self._bundle()
        ended, state = pods.container_state(self.pod)["terminated"], Evidence(self.evidence).state()
        is_killed = ended["exitCode"] == 137 and "finished" not in state  # not every runtime says why
        oom = ended.get("reason") == "OOMKilled" or (is_killed and bool(self.attempt.order.task.memory))
        if not (oom or state.get("finished")):
            cause = f"the container was stopped from outside, or its runner broke (exit code {ended['exitCode']})."
            raise CellError("lost", f"{cause} Check {self.pod['spec']['nodeName']}.")
        return Ending(oom, (*(self._held_files() if is_held else ()), *self._service_logs()))

    def _bundle(self) -> bool:
        """Reads it from the log of the results container. Returns whether that holds more files."""
        patience = float(_FETCH_SECONDS)
        while True:
            try:
                lines = self.api.lines(self._log, 180, container=RESULTS, follow="true")
                data, is_held = interruptible(partial(bundle.unframe, lines))
                bundle.unpack(io.BytesIO(data), self.evidence)
                return is_held
            except (ApiError, bundle.BadBundle) as error:
                if fault := pods.disruption(self.watch.latest(self.pod)):
                    raise fault from None
                if isinstance(error, ApiError) and error.status == 403 and not self.api.is_recovering:
                    raise CellError("rejected", f"{error}. `mlmatrix doctor` checks each permission.") from None
                if self.watch.is_current:  # a damaged bundle is read only a few times more
                    patience -= 1 if isinstance(error, ApiError) else _FETCH_SECONDS / 4
                if patience < 0:
                    said = pods.container_state(self.pod)["terminated"].get("message", "")[-500:]
                    detail = f"the results cannot be read from the pod's log: {error}. Check its node.\n{said}"
                    raise CellError("lost", detail.strip()) from None
                pause(1)

    def _held_files(self) -> list[str]:
        """Files that did not fit into the log come by exec. Without them the verdict stands. Returns warnings."""
        missing = f"the artifacts of suite {self.attempt.order.task.suite} are missing"
        if "terminated" in pods.container_state(self.pod, RESULTS):
            return [f"{missing}: the pod held them for kubernetes.hold, which has passed"]
        for _ in range(3):
            try:
                interruptible(self._copy_out)
                return []
            except (ApiError, bundle.BadBundle) as error:
                problem = str(error)
                self.api.call("GET", self.api.path("jobs", self.attempt.name))  # waits for an API server that is away
        return [f"{missing}: {problem}"]

    def _copy_out(self) -> None:
        command = [*layout.runner_command(layout.ROOT, self.attempt.order.python), "stream", containers.EVIDENCE]
        with (
            tempfile.TemporaryFile(dir=self.evidence) as file,
            closing(self.api.execute(self.pod["metadata"]["name"], RESULTS, command)) as output,
        ):
            bundle.receive(output, file)
            file.seek(0)
            bundle.unpack(file, self.evidence / "held")
        for folder in Evidence(self.evidence).kept:
            with suppress(FileNotFoundError):
                (self.evidence / "held" / folder.name).rename(folder)

    def _service_logs(self) -> list[str]:
        warnings = []
        for service in containers.image_services(self.attempt.order):
            try:
                lines = self.api.lines(self._log, 60, container=manifests.sidecar(service), tailLines=SERVICE_LOG_LINES)
                containers.keep_service_log(self.attempt.order, service, self.evidence, b"\n".join([*lines, b""]))
            except ApiError as error:
                warnings.append(f"the log of service {service.name} is missing: {error}")
        return warnings
