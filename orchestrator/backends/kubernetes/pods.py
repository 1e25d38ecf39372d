"""Reads a pod's state: has it ended, has the cluster ended it, or what is it waiting for?"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from orchestrator.backends.kubernetes.manifests import TESTS
from orchestrator.errors import CellError

Json = dict[str, Any]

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


def disruption(pod: Json) -> CellError | None:
    """What the cluster did to the pod, if anything."""
    status, node = pod["status"], pod["spec"].get("nodeName", "its node")
    target = condition(pod, "DisruptionTarget")
    is_going = pod["deleted"] or "deletionTimestamp" in pod["metadata"]
    ended = container_state(pod).get("terminated", {})
    if target.get("status") == "True" and (is_going or status["phase"] == "Failed"):
        if target.get("reason") in _LOST_NODE:
            return CellError("lost", f"{node} stopped answering. Check it with `kubectl describe node {node}`.")
        how = "preempted" if target.get("reason") == "PreemptionByScheduler" else "evicted"
        advice = "If this goes on, ask for a higher priority or steadier nodes in kubernetes.pod."
        return CellError(
            "evicted", f"the pod was {how} on {node} ({target.get('message') or target.get('reason')}). {advice}"
        )
    if is_going:
        return CellError(
            "lost", "the pod was deleted before its results were read. Does something clean this namespace?"
        )
    if status.get("reason") == "DeadlineExceeded":
        return CellError(
            "lost", f"the pod passed its deadline on {node} although the runner owns the timeout. Check that node."
        )
    if status.get("reason"):  # Evicted, Terminated, NodeLost, OutOfcpu, UnexpectedAdmissionError
        return CellError(
            "evicted", f"{node} ended the pod ({status['reason']}: {status.get('message', '')}). Check that node."
        )
    if ended.get("reason") in ("Unknown", "ContainerStatusUnknown"):
        return CellError("lost", f"{node} restarted under the pod. Check it with `kubectl describe node {node}`.")
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        return CellError(
            "rejected",
            f"{node} cannot start the container: {ended.get('message')}. Check the image and the runtime class.",
        )
    if status["phase"] == "Failed" and not ended:
        return CellError(
            "rejected", "the pod failed before its tests started. Check the init containers in kubernetes.pod."
        )
    return None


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
    statuses = [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]
    for state in (each["state"].get("waiting", {}) for each in statuses):
        reason, message = state.get("reason", ""), state.get("message", "")
        if reason in (*_HOPELESS_IMAGE, *_BAD_IMAGE):
            patience = (
                0 if reason in _HOPELESS_IMAGE else _SECOND_CHANCE_SECONDS if _REFUSED_PULL.search(message) else None
            )
            advice = "Check that the nodes reach the registry under this name, and kubernetes.image-pull-secrets."
            return Wait(f"{pod['spec']['nodeName']} cannot pull the image: {message}", "image", advice, patience)
        if reason in ("CrashLoopBackOff", "RunContainerError"):  # only a service is ever started again
            return Wait(f"a service keeps ending: {message}", "setup", "Check its run, env and user.", 0)
        if reason.startswith("CreateContainer"):
            return Wait(
                f"the container cannot be created: {message}",
                "rejected",
                "Check the Secret and kubernetes.pod.",
                _SECOND_CHANCE_SECONDS,
            )
    return Wait(
        f"starting on {pod['spec']['nodeName']}", "image", "If the image is large, raise kubernetes.start-timeout."
    )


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
    requested, limited = (
        (
            {name: _quantity(text) for name, _, text in (pair.partition("=") for pair in part.split(","))}
            for part in found.groups()
        )
        if found
        else ({}, {})
    )
    return any(0 < limited.get(name, 0) < amount for name, amount in requested.items())


def _quantity(text: str) -> float:
    match = re.fullmatch(r"([\d.]+)([mkKMGTPE]?)(i?)", text)
    return (
        float(match[1]) * (1024 if match[3] else 1000) ** ("m kMGTPE".index(match[2].replace("K", "k") or " ") - 1)
        if match
        else 0
    )
