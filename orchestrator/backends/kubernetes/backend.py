"""Submits an attempt's objects, follows its pod, and reads its bundle."""

import io
import os
import tempfile
import time
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.backends.kubernetes import manifests, pods
from orchestrator.backends.kubernetes.api import Api, ApiError, Json
from orchestrator.backends.kubernetes.manifests import RESULTS, RUN_LABEL
from orchestrator.backends.kubernetes.watch import Pods
from orchestrator.backends.protocol import Attempt, Busy, Ending, Notify, NotSubmitted
from orchestrator.environments import layout
from orchestrator.errors import CellError
from orchestrator.runner import bundle
from orchestrator.runner.evidence import Evidence
from orchestrator.spec.axes import canonical
from orchestrator.spec.settings import Settings
from orchestrator.support.once import Once
from orchestrator.support.processes import check_stop, interruptible, pause

_TICK_SECONDS = 0.25
_FETCH_SECONDS = 120  # for which the node that holds a finished pod's log may be out of reach
_GONE_SECONDS = 30  # for which `clean` waits for pods to go


def check_platform(settings: Settings) -> list[str]:
    cell = settings.cell
    if cell.os != "linux" or cell.arch not in ("x86_64", "arm64"):
        raise CellError("no-platform", f"images are for linux on x86_64 or arm64, not {cell.os} on {cell.arch}.")
    return []


class KubernetesBackend:
    name = "kubernetes"
    default_jobs = 100

    def __init__(self, api: Api, *, rendered: bool = False) -> None:
        """With `rendered`, kubectl has created each first attempt, and the user the Secret."""
        self.api, self.rendered = api, rendered
        self._once = Once()
        self._stranded: dict[str, str] = {}  # the pods on lost nodes, by attempt

    @cached_property
    def nodes(self) -> list[Json] | None:
        """None where the login may not list them, which no run needs."""
        try:
            return list(self.api.call("GET", "/api/v1/nodes", resourceVersion="0")["items"])
        except ApiError as error:
            if error.status == 403:
                return None
            raise

    def _architectures(self) -> set[str]:
        return {
            canonical("arch", node["metadata"]["labels"].get("kubernetes.io/arch", "amd64"))
            for node in self.nodes or []
        }

    def offered(self) -> dict[str, str]:
        return {"os": "linux", "arch": "arm64" if self._architectures() == {"arm64"} else "x86_64"}

    def check(self, settings: Settings) -> list[str]:
        check_platform(settings)
        cell, accelerator, cluster = settings.cell, settings.accelerator, settings.root.kubernetes
        if not self.nodes or accelerator.node_selector or cluster.queue or cluster.pod:  # nodes may come on demand
            return []
        advice = f"If the cluster adds such nodes on demand, set accelerators.{cell.accelerator}.node-selector."
        if cell.arch not in self._architectures():
            raise CellError("no-platform", f"the cluster has no {cell.arch} node. {advice}")
        if accelerator.resource and all(
            node["status"].get("capacity", {}).get(accelerator.resource, "0") == "0" for node in self.nodes
        ):
            raise CellError("no-device", f"no node offers {accelerator.resource}. {advice}")
        return []

    def room_for(self, attempt: Attempt) -> AbstractContextManager[None]:
        return nullcontext()  # the cluster's scheduler finds it

    def _pods(self, run: str) -> Pods:
        return self._once(run, lambda: Pods(self.api, run))

    def submit(self, attempt: Attempt) -> None:
        """The policy comes first, so that no pod runs without it. The Secret comes last, so that it has an owner."""
        order, namespace = attempt.order, self.api.namespace
        self._pods(order.run)
        if self.rendered and attempt.number == 1:
            return
        if not order.network:
            self._create("networkpolicies", manifests.network_policy(attempt, namespace))
        secret_name = manifests.run_secret_name(order.run) if self.rendered else attempt.name
        job = self._create("jobs", manifests.job(attempt, namespace, secret_name))
        if order.network and not order.task.secrets:
            return
        uid = (job or self.api.call("GET", self.api.path("jobs", attempt.name)))["metadata"]["uid"]
        owned = {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": attempt.name, "uid": uid}]}
        if order.task.secrets and not self.rendered:
            secret = manifests.secret(attempt, namespace, os.environ)
            self._create("secrets", {**secret, "metadata": {**secret["metadata"], **owned}})
        if not order.network:
            self.api.call("PATCH", self.api.path("networkpolicies", attempt.name), {"metadata": owned})

    def _create(self, kind: str, manifest: Json) -> Json | None:
        """None where it exists. Names are made from the run's random id, so it is ours."""
        try:
            return self.api.call("POST", self.api.path(kind), manifest, fieldValidation="Strict")
        except ApiError as error:
            if error.status == 409 and "already exists" in str(error):
                return None
            if error.status == 409 or "exceeded quota" in str(error) or "status unknown for quota" in str(error):
                raise Busy(f"waiting for quota: {str(error).rpartition('forbidden: ')[2]}") from None
            advice = (
                "Check kubernetes.pod."
                if error.status in (400, 422)
                else "`mlmatrix doctor` checks the namespace and each permission."
            )
            raise CellError(error.reason, f"the {manifest['kind']} was not created: {error}. {advice}") from None

    def finish(self, attempt: Attempt, evidence: Path, notify: Notify) -> Ending:
        try:
            pod = self._wait(attempt, notify)
            notify("fetching results")
            is_held = self._fetch(attempt, pod, evidence)
        except CellError as error:
            if error.reason == "lost" and (pod_now := self._pods(attempt.order.run).next(attempt.name, None, 0)):
                self._stranded[attempt.name] = pod_now["metadata"]["name"]
            raise
        ended, state = pods.container_state(pod)["terminated"], Evidence(evidence).state()
        is_killed = ended["exitCode"] == 137 and "finished" not in state
        oom = ended.get("reason") == "OOMKilled" or (
            is_killed and bool(attempt.order.task.memory)
        )  # not every runtime says why
        if not (oom or state.get("finished")):
            raise CellError(
                "lost",
                "the container was stopped from outside, "
                f"or its runner broke (exit code {ended['exitCode']}). Check {pod['spec']['nodeName']}.",
            )
        return Ending(oom, self._fetch_held(attempt, pod, evidence) if is_held else ())

    def _wait(self, attempt: Attempt, notify: Notify) -> Json:
        """Returns the pod once its tests container has ended."""
        order, watch = attempt.order, self._pods(attempt.order.run)
        clocks: dict[str, float] = {}  # seconds spent in each kind of waiting, while the API server was there
        wait, pod = pods.Wait("submitted"), None
        last = time.monotonic()
        next_look, interval = last + 2, 1.0
        while True:
            pod = watch.next(attempt.name, pod, _TICK_SECONDS)
            check_stop()
            if pod:
                if fault := pods.disruption(pod):
                    raise fault
                state = pods.container_state(pod)
                if "terminated" in state:
                    return pod
                node = pod["spec"].get("nodeName")
                running = pods.Wait(
                    f"running on {node}",
                    "lost",
                    f"Nothing has been heard of it; check {node}.",
                    manifests.pod_seconds(order),
                )
                wait = running if "running" in state else pods.waiting(pod, watch.all())
            elif time.monotonic() > next_look:
                wait = self._without_pod(attempt)
                last, interval = time.monotonic(), min(interval * 1.5, 15)
                next_look = last + interval
            notify(wait.text)
            key = f"{wait.reason} {wait.patience}"
            clocks[key] = clocks.get(key, 0) + (time.monotonic() - last) * watch.is_current
            last = time.monotonic()
            limit = order.cluster["start_timeout"] if wait.patience is None else wait.patience
            limit = limit if wait.text.startswith("running") else min(limit, order.cluster["start_timeout"])
            if wait.reason and clocks[key] >= limit:
                after = f" (after {limit:g}s)" if limit else ""
                raise CellError(wait.reason, f"{wait.text.rstrip('.')}{after}. {self._last_warning(pod)}{wait.advice}")

    def _events(self, uid: str) -> list[Json]:
        return list(
            self.api.call("GET", self.api.path("events"), fieldSelector=f"involvedObject.uid={uid},type=Warning")[
                "items"
            ]
        )

    def _last_warning(self, pod: Json | None) -> str:
        """A volume that does not mount or a sandbox that does not start shows in the events alone."""
        if pod and pods.container_state(pod).get("waiting", {}).get("reason") == "ContainerCreating":
            with suppress(ApiError, IndexError):
                return f"{self._events(pod['metadata']['uid'])[-1]['message'].rstrip('.')}. "
        return ""

    def _without_pod(self, attempt: Attempt) -> pods.Wait:
        try:
            job = self.api.call("GET", self.api.path("jobs", attempt.name))
        except ApiError as error:
            if error.status != 404:
                raise
            if self.rendered and attempt.number == 1:
                advice = "Apply the manifests from `render`, and collect before kubernetes.keep has passed."
                raise NotSubmitted(
                    "lost", f"there is no Job {attempt.name} in the namespace {self.api.namespace}. {advice}"
                ) from None
            raise CellError("lost", "the Job was deleted. Does something clean this namespace?") from None
        if any(each["type"] in ("Complete", "Failed") for each in job["status"].get("conditions", [])):
            return pods.Wait("the Job has ended and its pod is gone", "lost", "Does something clean this namespace?", 3)
        return pods.without_pod(job, self._events(job["metadata"]["uid"]))

    def _fetch(self, attempt: Attempt, pod: Json, evidence: Path) -> bool:
        """Reads the bundle from the log of the results container. Returns whether it holds more files."""
        watch, path = self._pods(attempt.order.run), self.api.path("pods", f"{pod['metadata']['name']}/log")
        tries = 0.0
        while True:
            try:
                data, is_held = interruptible(
                    lambda: bundle.unframe(self.api.lines(path, 180, container=RESULTS, follow="true"))
                )
                bundle.unpack(io.BytesIO(data), evidence)
                return is_held
            except (ApiError, bundle.BadBundle) as error:
                if fault := pods.disruption(watch.next(attempt.name, None, 0) or pod):
                    raise fault from None
                if isinstance(error, ApiError) and error.status == 403 and not self.api.is_recovering:
                    raise CellError("rejected", f"{error}. `mlmatrix doctor` checks each permission.") from None
                tries += watch.is_current * (1 if isinstance(error, ApiError) else _FETCH_SECONDS / 4)
                if tries > _FETCH_SECONDS:
                    said = pods.container_state(pod)["terminated"].get("message", "")[-500:]
                    raise CellError(
                        "lost",
                        f"the results cannot be read from the pod's log: {error}. Check its node.\n{said}".strip(),
                    ) from None
                pause(1)

    def _fetch_held(self, attempt: Attempt, pod: Json, evidence: Path) -> tuple[str, ...]:
        """Files that did not fit into the log come by exec. Without them the verdict stands."""
        command = [*layout.runner_command(layout.ROOT, attempt.order.python), "stream", manifests.EVIDENCE]

        def fetch() -> None:
            with (
                tempfile.TemporaryFile(dir=evidence) as file,
                closing(self.api.execute(pod["metadata"]["name"], RESULTS, command)) as output,
            ):
                bundle.receive(output, file)
                file.seek(0)
                bundle.unpack(file, evidence / "held")
            for name in ("artifacts", "reports"):
                with suppress(FileNotFoundError):
                    (evidence / "held" / name).rename(evidence / name)

        problem = "the pod held them for kubernetes.hold, which has passed"
        for _ in range(3 if "terminated" not in pods.container_state(pod, RESULTS) else 0):
            try:
                interruptible(fetch)
                return ()
            except (ApiError, bundle.BadBundle) as error:
                problem = str(error)
                self.api.call("GET", self.api.path("jobs", attempt.name))  # waits for an API server that is away
        return (f"the artifacts of suite {attempt.order.task.suite} are missing: {problem}",)

    def _delete(self, kind: str, name: str, **query: Any) -> None:
        with suppress(ApiError):  # a Job has a time to live, and `clean` says what is left
            self.api.call("DELETE", self.api.path(kind, name), propagationPolicy="Background", **query)

    def remove(self, attempt: Attempt) -> None:
        self._delete("jobs", attempt.name)
        if not attempt.order.network:
            self._delete("networkpolicies", attempt.name)
        if pod := self._stranded.pop(attempt.name, None):  # its node will never confirm that it has gone
            self._delete("pods", pod, gracePeriodSeconds="0")

    def _names(self, kind: str, run: str) -> list[str]:
        try:
            return [
                item["metadata"]["name"]
                for item in self.api.call("GET", self.api.path(kind), labelSelector=f"{RUN_LABEL}={run}")["items"]
            ]
        except ApiError as error:
            if error.status == 403 and kind == "networkpolicies":  # then none can have been made
                return []
            raise

    def clean(self, run: str) -> int:
        left = [(kind, name) for kind in ("jobs", "networkpolicies") for name in self._names(kind, run)]
        for kind, name in left:
            self._delete(kind, name)
        if self.rendered:
            self._delete("secrets", manifests.run_secret_name(run))
        give_up = time.monotonic() + _GONE_SECONDS
        while (names := self._names("pods", run)) and time.monotonic() < give_up:
            time.sleep(_TICK_SECONDS * 2)
        for name in names:
            self._delete("pods", name, gracePeriodSeconds="0")
        if jobs := self._names("jobs", run) if left else []:
            raise CellError(
                "rejected",
                f"these Jobs could not be deleted: {', '.join(jobs)}. `mlmatrix doctor` checks each permission.",
            )
        return len(left)
