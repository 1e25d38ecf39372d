"""The run's Jobs and their refusals, for the tasks that have no pod. One listing answers all that ask at about once."""

import math
import threading
import time

from orchestrator.backends.kubernetes.api import Api
from orchestrator.backends.kubernetes.manifests import RUN_LABEL
from orchestrator.backends.protocol import Json


class Jobs:
    def __init__(self, api: Api, run: str) -> None:
        self.api, self._selector = api, f"{RUN_LABEL}={run}"
        self._guard = threading.Lock()
        self._listed_at = -math.inf
        self._jobs: dict[str, Json] = {}
        self._refusals: list[Json] = []

    def find(self, name: str, since: float) -> tuple[Json | None, list[Json]]:
        """A Job and the events that say why it has no pod, as they were at some monotonic time after `since`."""
        with self._guard:
            if self._listed_at < since:
                self._list()
            job = self._jobs.get(name)
            uid = job["metadata"]["uid"] if job else None
            return job, [event for event in self._refusals if event["involvedObject"].get("uid") == uid]

    def _list(self) -> None:
        api, began = self.api, time.monotonic()
        jobs = api.call("GET", api.path("jobs"), labelSelector=self._selector, retry_seconds=0)["items"]
        refused = "involvedObject.kind=Job,reason=FailedCreate"
        refusals = api.call("GET", api.path("events"), fieldSelector=refused, retry_seconds=0)
        self._jobs, self._refusals = {job["metadata"]["name"]: job for job in jobs}, refusals["items"]
        self._listed_at = began
