"""Follows an attempt's pods until their tests have ended, and gives up on those that do not start in time."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from orchestrator.backends.kubernetes import manifests, pods, scaling
from orchestrator.backends.kubernetes.api import ApiError
from orchestrator.backends.kubernetes.cluster import Cluster, expects_nodes
from orchestrator.backends.kubernetes.jobs import Jobs
from orchestrator.backends.kubernetes.keys import keys_of
from orchestrator.backends.kubernetes.pod_spec import pod_seconds
from orchestrator.backends.kubernetes.watch import PodWatch
from orchestrator.backends.protocol import Attempt, Incomplete, Json, Notify, NotSubmitted
from orchestrator.errors import CellError
from orchestrator.support.operation import check_stop, pause

TICK_SECONDS = 0.25
_UNPLACED_TICK_SECONDS = 1.0  # a hundred tasks may wait for room, and a pod's change wakes its task at once
_CATCH_UP_SECONDS = 10  # for a watch that has fallen behind
_FIRST_LOOK_SECONDS = 2.0  # after which Jobs and events are first asked why a pod is absent or has no node


def _is_placed(pod: Json | None) -> bool:
    return bool(pod and pod["spec"].get("nodeName"))


def _has_ended(pod: Json | None) -> bool:
    return bool(pod and "terminated" in pods.container_state(pod))


def _has_started(pod: Json | None) -> bool:
    return bool(pod and "running" in pods.container_state(pod)) or _has_ended(pod)


class Follower:
    def __init__(self, cluster: Cluster, watch: PodWatch, jobs: Jobs, attempt: Attempt, *, is_ours: bool) -> None:
        """`is_ours` is false for a Job that kubectl was to create."""
        self.cluster, self.api, self.watch, self.jobs = cluster, cluster.api, watch, jobs
        self.attempt, self.is_ours = attempt, is_ours
        self._seen: list[Json] = []
        self._absent = pods.Wait("submitted")  # why there was no pod at the last look
        self._events: list[Json] = []  # of the pod that had no node at the last look
        self._lack: CellError | None = None  # what all nodes lacked then
        self._last_look, self._interval = time.monotonic(), _FIRST_LOOK_SECONDS
        # The seconds spent in each kind of wait, without those in which the API server was away.
        self._waited: dict[tuple[str, float | None], float] = defaultdict(float)

    def wait(self, notify: Notify, on_placed: Callable[[], None]) -> list[Json]:
        """Returns the pods by rank once their tests have ended. Calls `on_placed` whenever all are on a node."""
        found: list[Json | None] = [None] * self.attempt.order.task.hosts
        while True:
            before = time.monotonic()
            tick = TICK_SECONDS if any(map(_is_placed, found)) else _UNPLACED_TICK_SECONDS
            found = self.watch.next(self.attempt.name, found, tick)
            seconds = time.monotonic() - before
            check_stop()
            if notice := self.watch.outage():
                notify(notice)
                continue
            present = self._seen = [pod for pod in found if pod]
            for pod in present:
                if fault := pods.disruption(pod):
                    raise fault
            if all(map(_is_placed, found)):
                on_placed()
            if all(map(_has_ended, found)):
                return present
            # A host that has no room comes first, since that says more than one that is only slow to start.
            late = sorted((pod for pod in found if not _has_started(pod)), key=_is_placed)
            wait = self._waiting(late[0]) if late else self._running(present)
            notify(wait.text)
            self._waited[wait.reason, wait.limit] += seconds
            self._give_up_if_overdue(wait, found, late)

    def has_been_preempted(self, notify: Notify) -> bool:
        """Whether the pods went because a queue suspended their Job. If so, the watch waits for their successors."""
        gone = [pod for pod in map(self.watch.latest, self._seen) if pods.is_deleted(pod)]
        job = self._current_job(notify) if gone else None
        if not (job and pods.was_suspended(job)):
            return False
        for pod in gone:
            self.watch.dismiss(pod)
        return True

    def _current_job(self, notify: Notify) -> Json | None:
        while True:
            try:
                return self.api.call("GET", self.api.path("jobs", self.attempt.name), retry_seconds=0)
            except ApiError as error:
                if not error.is_transient:
                    return None
                notify(self.watch.outage() or f"waiting for the cluster: {error}")
                pause(1)

    def _give_up_if_overdue(self, wait: pods.Wait, found: list[Json | None], late: list[Json | None]) -> None:
        kind, limit = (wait.reason, wait.limit), self._limit(wait, is_late=bool(late))
        is_overdue = bool(wait.reason) and self._waited[kind] >= limit
        peer_has_given_up = bool(late) and any(map(_has_ended, found))
        has_no_node = bool(late) and late[0] is not None and not _is_placed(late[0])
        if is_overdue and has_no_node and self._interval and time.monotonic() > self._last_look + _FIRST_LOOK_SECONDS:
            self._interval = 0  # an autoscaler may have spoken since
        elif is_overdue and limit > 0 and self._has_missed_progress(found):
            self._waited[kind] = limit - _CATCH_UP_SECONDS
        elif is_overdue or peer_has_given_up:
            is_partial = any(map(_is_placed, found)) and wait.reason in ("", "unschedulable")
            raise self._fault(wait, late[0] if late else None, limit, is_partial=is_partial)

    def _has_missed_progress(self, found: list[Json | None]) -> bool:
        """Asks the server itself before a task is given up, since a watch can be dead for a while and not show it."""
        selector = f"{manifests.ATTEMPT_LABEL}={self.attempt.name}"
        try:
            listed = self.api.call("GET", self.api.path("pods"), labelSelector=selector, retry_seconds=0)["items"]
        except ApiError:
            return True
        listed = [pod for pod in listed if not pods.is_deleted(pod)]
        return sum(map(pods.progress, listed[: len(found)])) > sum(pods.progress(pod) for pod in found if pod)

    def _limit(self, wait: pods.Wait, *, is_late: bool) -> float:
        """The seconds that this wait may take. For a pod that has not started, the start timeout has a say."""
        start_timeout = self.attempt.order.task.start_timeout
        if wait.limit is None:
            return start_timeout
        if wait.outlasts_start_timeout:
            return max(wait.limit, start_timeout)
        return min(wait.limit, start_timeout) if is_late else wait.limit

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
        return pods.Wait(f"running on {nodes}", "lost", advice, pod_seconds(self.attempt.order))

    def _waiting(self, pod: Json | None) -> pods.Wait:
        if not pod:
            if self._is_time_to_look():
                self._absent = self._why_absent()
                self._note_look()
            return self._absent
        wait = pods.waiting(pod, (other for other in self.watch.all() if not self._belongs_to_attempt(other)))
        return wait if _is_placed(pod) or not wait.reason else self._without_node(pod, wait)

    def _is_time_to_look(self) -> bool:
        return time.monotonic() > self._last_look + self._interval

    def _note_look(self) -> None:
        self._last_look, self._interval = time.monotonic(), min(max(self._interval * 1.5, _FIRST_LOOK_SECONDS), 15)

    def _without_node(self, pod: Json, wait: pods.Wait) -> pods.Wait:
        order = self.attempt.order
        if self._is_time_to_look():
            try:
                self._events = self.jobs.events_of(pod, since=self._last_look)
                self._lack = self.cluster.lacks_now(order.arch, keys_of(order))
            except ApiError:
                self._lack = None  # an autoscaler's silence cannot be told from not having heard it
            self._note_look()
        return scaling.unplaced(wait, self._events, self._lack, expects_nodes=expects_nodes(keys_of(order)))

    def _why_absent(self) -> pods.Wait:
        try:
            return self._without_pod()
        except ApiError as error:
            if error.is_transient or self.api.is_recovering:
                return pods.Wait(f"waiting for the cluster: {error}")
            raise

    def _last_warning(self, pod: Json | None) -> str:
        """The pod's last warning event. Nothing else shows a volume that does not mount or a sandbox that fails."""
        reason = pods.container_state(pod).get("waiting", {}).get("reason") if pod else None
        if pod and reason in ("ContainerCreating", "PodInitializing"):
            selector = f"involvedObject.uid={pod['metadata']['uid']},type=Warning"
            with suppress(ApiError, IndexError):
                events = self.api.call("GET", self.api.path("events"), fieldSelector=selector, retry_seconds=0)["items"]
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
        if any(condition["type"] in ("Complete", "Failed") for condition in job["status"].get("conditions", [])):
            return pods.Wait("the Job has ended and its pod is gone", "lost", "Does something clean this namespace?", 3)
        queue = job["metadata"]["labels"].get(manifests.QUEUE_LABEL)
        if queue and job["spec"].get("suspend") and (problem := self.cluster.missing_queue(queue)):
            raise CellError("rejected", problem)
        wait = pods.without_pod(job, refusals)
        live = [pod for pod in self.watch.all() if pods.is_live(pod)]
        is_partial = live and all(map(self._belongs_to_attempt, live)) and not job["spec"].get("suspend")
        if not wait.reason and is_partial:
            # A quota that holds only some of the hosts, and nothing else of this run, may never hold them all.
            return pods.Wait(wait.text, "unschedulable")
        return wait

    def _belongs_to_attempt(self, pod: Json) -> bool:
        return bool(pod["metadata"]["labels"].get(manifests.ATTEMPT_LABEL) == self.attempt.name)
