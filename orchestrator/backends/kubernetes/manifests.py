"""An attempt as Kubernetes objects. These functions are pure, and `render` prints what `run` submits."""

import base64
import math
import os
import re
from collections.abc import Mapping
from typing import Any

from orchestrator.backends.protocol import DEFAULT_CPU_REQUEST, MOUNT_ROOT, Attempt, Order
from orchestrator.environments import layout
from orchestrator.environments.engine import docker_arch
from orchestrator.runner.task import VARIABLE
from orchestrator.support.files import digest_of

PREFIX = "mlmatrix.dev"
RUN_LABEL, ATTEMPT_LABEL = f"{PREFIX}/run", f"{PREFIX}/attempt"
TESTS, RESULTS = "tests", "results"
EVIDENCE = f"{layout.ROOT}/evidence"
CHECK_SECONDS = 1800  # the most that the runner's checks and its clean-up add to a suite's timeout
LOST_NODE_SECONDS = 60  # for which a node may be unreachable before its pods are given up

Json = dict[str, Any]


def label_value(text: str) -> str:
    """The text itself where a label can hold it, and otherwise what is left of it and a hash."""
    if re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", text, re.ASCII):
        return text
    readable = re.sub(r"[^A-Za-z0-9_.-]+", "-", text)[:54].strip("-._")
    return f"{readable}-{digest_of(text)[:8]}".lstrip("-")


def run_secret_name(run: str) -> str:
    return f"mlmatrix-{run}"


def _metadata(attempt: Attempt, namespace: str | None) -> Json:
    order = attempt.order
    labels = {
        "app.kubernetes.io/managed-by": "mlmatrix",
        RUN_LABEL: order.run,
        f"{PREFIX}/cell": order.cell,
        f"{PREFIX}/suite": label_value(order.task.suite),
        ATTEMPT_LABEL: attempt.name,
        **{f"axis.{PREFIX}/{label_value(axis)}": label_value(value) for axis, value in order.axes.items()},
    }
    return {"name": attempt.name, **({"namespace": namespace} if namespace else {}), "labels": labels}


def pod_seconds(order: Order) -> int:
    """The longest that a pod can take once it is on a node."""
    waits: float = order.cluster["start_timeout"] + order.cluster["hold"]
    return math.ceil(waits + order.task.timeout + CHECK_SECONDS)


def job(attempt: Attempt, namespace: str | None, secret_name: str) -> Json:
    order, cluster = attempt.order, attempt.order.cluster
    metadata = _metadata(attempt, namespace)
    template = {
        "metadata": {
            "labels": dict(metadata["labels"]),
            "annotations": {"kubectl.kubernetes.io/default-container": TESTS, "sidecar.istio.io/inject": "false"},
        },
        "spec": _pod(order, secret_name),
    }
    overlay = cluster["pod"]
    if cluster["queue"]:
        metadata["labels"]["kueue.x-k8s.io/queue-name"] = cluster["queue"]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {
            "backoffLimit": 0,  # the default would run a failing suite seven times
            # A Job's deadline counts the time that its pod waits for room, and only a Job that ends is ever collected.
            "activeDeadlineSeconds": pod_seconds(order) + math.ceil(cluster["keep"]),
            "ttlSecondsAfterFinished": math.ceil(cluster["keep"]),
            "template": _overlaid(template, overlay if overlay.keys() <= {"metadata", "spec"} else {"spec": overlay}),
        },
    }


def _pod(order: Order, secret_name: str) -> Json:
    cluster, accelerator = order.cluster, order.accelerator
    lost_node = [
        {
            "key": f"node.kubernetes.io/{state}",
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": LOST_NODE_SECONDS,
        }
        for state in ("not-ready", "unreachable")
    ]
    volumes = [
        {"name": "evidence", "emptyDir": {}},
        {"name": "shm", "emptyDir": {"medium": "Memory", **({"sizeLimit": str(order.shm)} if order.shm else {})}},
        *(
            {
                "name": f"mount-{number}",
                "persistentVolumeClaim": {"claimName": mount["claim"], "readOnly": mount["read_only"]},
            }
            for number, mount in enumerate(order.mounts.values())
        ),
    ]
    selector = {name: value for name, value in accelerator["node_selector"].items() if value is not None}
    pod = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": pod_seconds(order),
        "terminationGracePeriodSeconds": 10,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "serviceAccountName": cluster["service_account"],
        "imagePullSecrets": [{"name": name} for name in cluster["image_pull_secrets"]],
        "runtimeClassName": accelerator["runtime_class"],
        "nodeSelector": {"kubernetes.io/os": "linux", "kubernetes.io/arch": docker_arch(order.arch), **selector},
        "tolerations": [*accelerator["tolerations"], *lost_node],
        "securityContext": _pod_security(order),
        "containers": [_tests(order, secret_name), _results(order)],
        "volumes": volumes,
    }
    return {key: value for key, value in pod.items() if value not in (None, [])}


def _runs_as_root(order: Order) -> bool:
    return not re.fullmatch(r"0*[1-9]\d*", order.user.partition(":")[0])


def _pod_security(order: Order) -> Json:
    """The user comes from the image, so that a cluster that assigns its own can do so."""
    security: Json = {"seccompProfile": {"type": "RuntimeDefault"}}
    if not _runs_as_root(order):
        security["runAsNonRoot"] = True
        if any(not mount["read_only"] for mount in order.mounts.values()):
            security.update(fsGroup=int(order.user.partition(":")[0]), fsGroupChangePolicy="OnRootMismatch")
    return security


def _container(name: str, order: Order, arguments: list[str]) -> Json:
    dropped = {} if _runs_as_root(order) else {"capabilities": {"drop": ["ALL"]}}
    return {
        "name": name,
        "image": order.image,
        "command": [_literal(word) for word in (*layout.runner_command(layout.ROOT, order.python), *arguments)],
        "securityContext": {"allowPrivilegeEscalation": False, **dropped},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "evidence", "mountPath": EVIDENCE}],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],  # a container that asks for no GPU can get all
    }


def _tests(order: Order, secret_name: str) -> Json:
    container = _container(TESTS, order, ["run", EVIDENCE])
    task, resource = order.task, order.accelerator["resource"]
    limits = {"cpu": order.cpu and f"{round(order.cpu * 1000)}m", "memory": task.memory and str(task.memory)}
    limits = {
        name: value for name, value in {**limits, resource: resource and str(task.plan.devices or 1)}.items() if value
    }
    container["resources"] = {"requests": {"cpu": f"{round(DEFAULT_CPU_REQUEST * 1000)}m", **limits}, "limits": limits}
    if task.plan.accelerator != "cpu":
        container["env"] = []
    container["env"].append({"name": VARIABLE, "value": _literal(task.to_json())})
    container["env"].append({"name": "MLMATRIX_NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}})
    for name in task.secrets:
        source = {"name": secret_name, "key": name, "optional": name in order.optional_secrets}
        container["env"].append({"name": name, "valueFrom": {"secretKeyRef": source}})
    container["volumeMounts"].append({"name": "shm", "mountPath": "/dev/shm"})
    for number, (name, mount) in enumerate(order.mounts.items()):
        path = f"{MOUNT_ROOT}/{name}"
        container["volumeMounts"].append({"name": f"mount-{number}", "mountPath": path, "readOnly": mount["read_only"]})
        container["env"] += [{"name": mount["env"], "value": path}] if mount["env"] else []
    return container


def _results(order: Order) -> Json:
    """The kubelet starts containers in order, so the runner is up or has failed by the time this one waits."""
    container = _container(RESULTS, order, ["send", EVIDENCE, "120", str(order.cluster["hold"])])
    # A quota on limits refuses a pod unless each container has them.
    limits = {**({"cpu": "500m"} if order.cpu else {}), **({"memory": "512Mi"} if order.task.memory else {})}
    return {**container, "resources": {"requests": {"cpu": "0", "memory": "32Mi"}, "limits": limits}}


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME), and turns $$ into $."""
    return text.replace("$", "$$")


def _overlaid(base: Any, overlay: Any) -> Any:
    """Mappings merge, null removes, list items with the same name merge, and other list items are added."""
    if isinstance(base, dict) and isinstance(overlay, dict):
        merged = {**base, **{key: _overlaid(base.get(key), value) for key, value in overlay.items()}}
        return {key: value for key, value in merged.items() if value is not None}
    if (
        isinstance(base, list)
        and isinstance(overlay, list)
        and all(isinstance(item, dict) for item in (*base, *overlay))
    ):
        named = {item["name"]: item for item in overlay if "name" in item}
        known = {item.get("name") for item in base} - {None}
        return [_overlaid(item, named.get(item.get("name"), {})) for item in base] + [
            item for item in overlay if item.get("name") not in known
        ]
    return overlay


def network_policy(attempt: Attempt, namespace: str | None) -> Json:
    """No rule, so no traffic in or out."""
    selector = {"matchLabels": {ATTEMPT_LABEL: attempt.name}}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": _metadata(attempt, namespace),
        "spec": {"podSelector": selector, "policyTypes": ["Ingress", "Egress"]},
    }


def secret(attempt: Attempt, namespace: str, values: Mapping[str, str]) -> Json:
    data = {
        name: base64.b64encode(os.fsencode(values[name])).decode()
        for name in attempt.order.task.secrets
        if name in values
    }
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": _metadata(attempt, namespace),
        "immutable": True,
        "data": data,
    }
