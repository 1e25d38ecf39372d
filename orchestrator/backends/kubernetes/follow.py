"""Follows an attempt's pods until their tests have ended, and owns the clocks of those that do not start."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from orchestrator.backends.kubernetes import manifests, pods
from orchestrator.backends.kubernetes.api import Api, ApiError
from orchestrator.backends.kubernetes.jobs import Jobs
from orchestrator.backends.kubernetes.watch import Pods
from orchestrator.backends.protocol import Attempt, Incomplete, Json, Notify, NotSubmitted
from orchestrator.errors import CellError
from orchestrator.support.operation import check_stop

TICK_SECONDS = 0.25
_CATCH_UP_SECONDS = 10  # for a watch that has fallen behind


def _is_placed(pod: Json | None) -> bool:
    return bool(pod and pod["spec"].get("nodeName"))


class Follower:
    def __init__(self, api: Api, watch: Pods, jobs: Jobs, attempt: Attempt, *, is_ours: bool) -> None:
        """`is_ours` is false for a Job that kubectl was to create."""
        self.api, self.watch, self.jobs, self.attempt, self.is_ours = api, watch, jobs, attempt, is_ours
        self._absent = pods.Wait("submitted")
        self._last_look, self._interval = time.monotonic(), 2.0

    def wait(self, notify: Notify, placed: Callable[[], None]) -> list[Json]:
        """The pods by rank. `placed` is called whenever all of them are on a node."""
        attempt, watch = self.attempt, self.watch
        clocks: dict[object, float] = defaultdict(float)  # seconds in each kind of waiting, while the server was there
        found: list[Json | None] = [None] * attempt.order.task.hosts
        while True:
            before = time.monotonic()
            found = watch.next(attempt.name, found, TICK_SECONDS)
            waited = time.monotonic() - before
            check_stop()
            if notice := watch.outage():
                notify(notice)
                continue
            present = [pod for pod in found if pod]
            if fault := next(filter(None, map(pods.disruption, present)), None):
                raise fault
            if all(map(_is_placed, found)):
                placed()
            states = [pods.container_state(pod) if pod else {} for pod in found]
            if all("terminated" in state for state in states):
                return present
            late = [pod for pod, state in zip(found, states, strict=True) if not {"running", "terminated"} & set(state)]
            late.sort(key=_is_placed)  # a host that has no room says more than one that is only slow to start
            wait = self._waiting(late[0]) if late else self._running(present)
            notify(wait.text)

            key, limit = (wait.reason, wait.patience), self._limit(wait, is_late=bool(late))
            clocks[key] += waited
            has_given_up = bool(late) and any("terminated" in state for state in states)  # a host that did come up
            if wait.reason and 0 < limit <= clocks[key] and self._has_missed_progress(found):
                clocks[key] = limit - _CATCH_UP_SECONDS
            elif has_given_up or (wait.reason and clocks[key] >= limit):
                is_partial = any(map(_is_placed, found)) and wait.reason in ("", "unschedulable")
                raise self._fault(wait, late[0] if late else None, limit, is_partial=is_partial)

    def _has_missed_progress(self, found: list[Json | None]) -> bool:
        """Asks the server itself before a task is given up, since a watch can be dead for a while and not show it."""
        selector = f"{manifests.ATTEMPT_LABEL}={self.attempt.name}"
        try:
            listed = self.api.call("GET", self.api.path("pods"), labelSelector=selector, patience=0)["items"]
        except ApiError:
            return True
        return sum(map(pods.progress, listed[: len(found)])) > sum(pods.progress(pod) for pod in found if pod)

    def _limit(self, wait: pods.Wait, *, is_late: bool) -> float:
        """Nothing waits for longer than the start timeout to start."""
        start_timeout = self.attempt.order.task.start_timeout
        if wait.patience is None:
            return start_timeout
        return min(wait.patience, start_timeout) if is_late else wait.patience

    def _fault(self, wait: pods.Wait, pod: Json | None, limit: float, *, is_partial: bool) -> CellError:
        after = f" (after {limit:g}s)" if limit else ""
        detail = f"{wait.text.rstrip('.')}{after}. {self._last_warning(pod)}{wait.advice}".strip()
        if is_partial:
            counts = bool(wait.reason)
            return Incomplete("unschedulable", f"only some of the hosts had room; {detail}", counts=counts)
        return CellError(wait.reason or "unschedulable", detail)

    def _running(self, present: list[Json]) -> pods.Wait:
        nodes = ", ".join(dict.fromkeys(pod["spec"]["nodeName"] for pod in present))
        advice = f"Nothing has been heard of it; check {nodes}."
        return pods.Wait(f"running on {nodes}", "lost", advice, manifests.pod_seconds(self.attempt.order))

    def _waiting(self, pod: Json | None) -> pods.Wait:
        if pod:
            label = manifests.ATTEMPT_LABEL
            others = (each for each in self.watch.all() if each["metadata"]["labels"].get(label) != self.attempt.name)
            return pods.waiting(pod, others)
        if time.monotonic() > self._last_look + self._interval:
            self._absent = self._why_absent()
            self._last_look, self._interval = time.monotonic(), min(self._interval * 1.5, 15)
        return self._absent

    def _why_absent(self) -> pods.Wait:
        try:
            return self._without_pod()
        except ApiError as error:
            if error.is_transient or self.api.is_recovering:
                return pods.Wait(f"waiting for the cluster: {error}")
            raise

    def _last_warning(self, pod: Json | None) -> str:
        """A volume that does not mount or a sandbox that does not start shows in the events alone."""
        reason = pods.container_state(pod).get("waiting", {}).get("reason") if pod else None
        if pod and reason in ("ContainerCreating", "PodInitializing"):
            selector = f"involvedObject.uid={pod['metadata']['uid']},type=Warning"
            with suppress(ApiError, IndexError):
                events = self.api.call("GET", self.api.path("events"), fieldSelector=selector, patience=0)["items"]
                return f"{events[-1]['message'].rstrip('.')}. "
        return ""

    def _without_pod(self) -> pods.Wait:
        name = self.attempt.name
        job, refusals = self.jobs.find(name, since=self._last_look)
        if job is None:
            if self.is_ours:
                raise CellError("lost", "the Job was deleted. Does something clean this namespace?")
            advice = "Apply the manifests from `render`, and collect before kubernetes.keep has passed."
            raise NotSubmitted("lost", f"there is no Job {name} in the namespace {self.api.namespace}. {advice}")
        if any(each["type"] in ("Complete", "Failed") for each in job["status"].get("conditions", [])):
            return pods.Wait("the Job has ended and its pod is gone", "lost", "Does something clean this namespace?", 3)
        wait = pods.without_pod(job, refusals)
        is_ours_alone = all(pod["metadata"]["labels"].get(manifests.ATTEMPT_LABEL) == name for pod in self._live())
        # A quota that holds only some of the hosts, and nothing else of this run, may never hold them all.
        return pods.Wait(wait.text, "unschedulable") if not wait.reason and self._live() and is_ours_alone else wait

    def _live(self) -> list[Json]:
        return [
            pod for pod in self.watch.all() if not pod["deleted"] and pod["status"]["phase"] in ("Pending", "Running")
        ]
