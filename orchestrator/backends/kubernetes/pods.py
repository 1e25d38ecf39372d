"""Reads a pod's state: has it ended, has the cluster ended it, or what is it waiting for?"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal

from orchestrator.backends.kubernetes.api import quantity
from orchestrator.backends.kubernetes.manifests import TESTS
from orchestrator.backends.protocol import Json
from orchestrator.errors import CellError

_LOST_NODE = ("DeletionByTaintManager", "DeletionByPodGC")
_HOPELESS_IMAGE = ("InvalidImageName", "ErrImageNeverPull")
_BAD_IMAGE = (
    "ErrImagePull",
    "ImagePullBackOff",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
)
_REFUSED_PULL = re.compile(
    r"not found|unauthorized|denied|forbidden|manifest unknown|no such host|HTTP response to HTTPS", re.IGNORECASE
)
_RESTARTED_NODE = ("Unknown", "ContainerStatusUnknown")
_SECOND_CHANCE_SECONDS = 30


@dataclass(frozen=True)
class Wait:
    """Why a task has not started. It becomes an error with this `reason` once the clock has run for `patience`."""

    text: str
    reason: str = ""  # empty: the clock stands
    advice: str = ""
    patience: float | None = None  # None: the whole start-timeout


def condition(pod: Json, kind: str) -> Json:
    return next((each for each in pod["status"].get("conditions", []) if each["type"] == kind), {})


def container_state(pod: Json, name: str = TESTS) -> Json:
    return next((each["state"] for each in pod["status"].get("containerStatuses", []) if each["name"] == name), {})


def progress(pod: Json) -> int:
    """How many of the steps it has taken: created, on a node, started, ended."""
    state = container_state(pod)
    return 1 + bool(pod["spec"].get("nodeName")) + ("running" in state) + 2 * ("terminated" in state)


def disruption(pod: Json) -> CellError | None:
    """What the cluster did to the pod, if anything. The first row that holds is the cause of any below it."""
    status, node = pod["status"], pod["spec"].get("nodeName", "its node")
    target, ended = condition(pod, "DisruptionTarget"), container_state(pod).get("terminated", {})
    is_going = pod["deleted"] or "deletionTimestamp" in pod["metadata"]
    is_target = target.get("status") == "True" and (is_going or status["phase"] == "Failed")
    how = "preempted" if target.get("reason") == "PreemptionByScheduler" else "evicted"
    describe = f"Check it with `kubectl describe node {node}`."
    rows = (
        (is_target and target.get("reason") in _LOST_NODE, "lost", f"{node} stopped answering. {describe}"),
        (
            is_target,
            "evicted",
            f"the pod was {how} on {node} ({target.get('message') or target.get('reason')}). "
            "If this goes on, ask for a higher priority or steadier nodes in kubernetes.pod.",
        ),
        (is_going, "lost", "the pod was deleted before its results were read. Does something clean this namespace?"),
        (
            status.get("reason") == "DeadlineExceeded",
            "lost",
            f"the pod passed its deadline on {node} although the runner owns the timeout. Check that node.",
        ),
        (
            status.get("reason"),  # Evicted, Terminated, NodeLost, OutOfcpu, UnexpectedAdmissionError
            "evicted",
            f"{node} ended the pod ({status.get('reason')}: {status.get('message', '')}). Check that node.",
        ),
        (ended.get("reason") in _RESTARTED_NODE, "lost", f"{node} restarted under the pod. {describe}"),
        (
            ended.get("reason") in ("StartError", "ContainerCannotRun"),
            "rejected",
            f"{node} cannot start the container: {ended.get('message')}. Check the image and the runtime class.",
        ),
        (
            status["phase"] == "Failed" and not ended,
            "rejected",
            "the pod failed before its tests started. Check the init containers in kubernetes.pod.",
        ),
    )
    return next((CellError(reason, detail) for holds, reason, detail in rows if holds), None)


def waiting(pod: Json, own_pods: Iterable[Json]) -> Wait:
    """For a pod whose tests have not started."""
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("reason") == "SchedulingGated":
        return Wait("waiting in the cluster's queue")
    if not pod["spec"].get("nodeName"):
        if not scheduled:
            return Wait("submitted", "unschedulable", "No scheduler has looked at the pod. Is one running?")
        words = scheduled.get("message", "").partition(" preemption:")[0]
        if _holds_what_is_short(own_pods, words):
            return Wait("waiting for this run's other pods to make room")
        return Wait(
            f"not scheduled: {words}",
            "unschedulable",
            "Check the suite's resources, and the accelerator's node-selector and tolerations.",
        )
    node = pod["spec"]["nodeName"]
    for status in (*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])):
        state = status["state"].get("waiting", {})
        if wait := _stuck_container(node, state.get("reason", ""), state.get("message", "")):
            return wait
    return Wait(f"starting on {node}", "image", "If the image is large, raise kubernetes.start-timeout.")


def _stuck_container(node: str, reason: str, message: str) -> Wait | None:
    advice = "Check that the nodes reach the registry under this name, and kubernetes.image-pull-secrets."
    no_image = Wait(f"{node} cannot pull the image: {message}", "image", advice)
    if reason in _HOPELESS_IMAGE:
        return replace(no_image, patience=0)
    if reason in _BAD_IMAGE:
        return replace(no_image, patience=_SECOND_CHANCE_SECONDS) if _REFUSED_PULL.search(message) else no_image
    if reason in ("CrashLoopBackOff", "RunContainerError"):  # only a service is ever started again
        return Wait(f"a service keeps ending: {message}", "setup", "Check its run, env and user.", 0)
    if reason.startswith("CreateContainer"):
        advice = "Check the Secret and kubernetes.pod."
        return Wait(f"the container cannot be created: {message}", "rejected", advice, _SECOND_CHANCE_SECONDS)
    return None


def _holds_what_is_short(own_pods: Iterable[Json], words: str) -> bool:
    short = {name.rstrip(".,") for name in re.findall(r"Insufficient (\S+)", words)}
    for pod in own_pods:
        if pod["spec"].get("nodeName") and pod["status"]["phase"] in ("Pending", "Running") and not pod["deleted"]:
            held = {
                name
                for container in pod["spec"]["containers"]
                for name in container.get("resources", {}).get("requests", {})
            }
            if held & short or "Too many pods" in words:
                return True
    return False


def without_pod(job: Json, refusals: Iterable[Json]) -> Wait:
    """The API server accepts a Job whose pods it will refuse, and only an event says so."""
    if job["spec"].get("suspend"):
        return Wait(f"waiting in the queue {job['metadata']['labels'].get('kueue.x-k8s.io/queue-name', '')}".strip())
    events = sorted(refusals, key=lambda event: event.get("lastTimestamp") or "")
    latest = events[-1]["message"] if events else ""
    message = latest.partition("forbidden: ")[2] or latest
    if "exceeded quota" in message and not _can_never_fit(message):
        return Wait(f"waiting for quota: {message}")
    if message and not re.search(r"status unknown for quota|connection refused|timeout|deadline exceeded", message):
        return Wait(
            f"the cluster refuses the pod: {message}",
            "rejected",
            "Change the suite's resources, image.user or kubernetes.pod to suit.",
            0,
        )
    return Wait(f"the Job has no pod yet. {message}".strip(), "lost", "Is the cluster's Job controller running?")


def _can_never_fit(message: str) -> bool:
    """Whether one pod alone asks for more than the whole quota. A quota of zero is how a namespace is paused."""
    found = re.search(r"requested: (\S+), used: \S+, limited: (\S+)", message)
    if not found:
        return False
    requested, limited = map(_amounts, found.groups())
    return any(0 < limited.get(name, 0) < amount for name, amount in requested.items())


def _amounts(text: str) -> dict[str, Decimal]:
    """Reads a list such as requests.cpu=500m,limits.memory=2Gi."""
    return {name: quantity(amount) for name, amount in re.findall(r"([^,=]+)=([^,]+)", text)}
