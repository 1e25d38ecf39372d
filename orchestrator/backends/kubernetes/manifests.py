"""An attempt as Kubernetes objects. These functions are pure, and `render` prints what `run` submits."""

import base64
import math
import os
import re
from collections.abc import Mapping
from typing import Any

from orchestrator.backends.containers import EVIDENCE, image_services
from orchestrator.backends.kubernetes.keys import keys_of
from orchestrator.backends.protocol import DEFAULT_CPU_REQUEST, MOUNT_ROOT, Attempt, Json, Order
from orchestrator.backends.waiting import longest_seconds
from orchestrator.environments import layout
from orchestrator.environments.engine import docker_arch
from orchestrator.runner.execution import group
from orchestrator.runner.task import VARIABLE, Service
from orchestrator.spec.ids import slug
from orchestrator.support.files import digest_of

PREFIX = "mlmatrix.dev"
RUN_LABEL, ATTEMPT_LABEL = f"{PREFIX}/run", f"{PREFIX}/attempt"
TESTS, RESULTS = "tests", "results"
RANK_ANNOTATION = "batch.kubernetes.io/job-completion-index"
LOST_NODE_SECONDS = 60  # for which a node may be unreachable before its pods are given up


def label_value(text: str) -> str:
    """Makes a valid label value. Text that is not one already is cleaned up, shortened and given a hash."""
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
    """The longest that a pod can take once it is on a node, while mlmatrix is there to fetch what it holds."""
    hold = keys_of(order)["cluster"]["hold"]
    return longest_seconds(order) + math.ceil(hold)


def _wait_for_collect(order: Order, secret_name: str) -> int:
    """How much longer a pod holds results that outgrow its log. Only a rendered run has one Secret for all Jobs."""
    return math.ceil(keys_of(order)["cluster"]["keep"]) if secret_name == run_secret_name(order.run) else 0


def job(attempt: Attempt, namespace: str | None, secret_name: str) -> Json:
    order, cluster = attempt.order, keys_of(attempt.order)["cluster"]
    metadata = _metadata(attempt, namespace)
    template = {
        "metadata": {
            "labels": dict(metadata["labels"]),
            "annotations": {"kubectl.kubernetes.io/default-container": TESTS, "sidecar.istio.io/inject": "false"},
        },
        "spec": _pod(order, secret_name),
    }
    tries: Json = {"backoffLimit": 0}  # the default would run a failing suite seven times
    if (hosts := order.task.hosts) > 1:
        # With a limit for the whole Job, one failing host would have the others deleted with their evidence.
        tries = {"backoffLimitPerIndex": 0, "completionMode": "Indexed", "completions": hosts, "parallelism": hosts}
        template = _overlaid(template, {"spec": _group(attempt)})
    overlay = cluster["pod"]
    if not overlay.keys() <= {"metadata", "spec"}:  # it is a pod's spec, and not a whole template
        overlay = {"spec": overlay}
    if cluster["queue"]:
        metadata["labels"]["kueue.x-k8s.io/queue-name"] = cluster["queue"]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {
            **tries,
            # A Job's deadline counts the time that its pod waits for room, and only a Job that ends is ever collected.
            "activeDeadlineSeconds": pod_seconds(order) + math.ceil(cluster["keep"]),
            "ttlSecondsAfterFinished": math.ceil(cluster["keep"]),
            "template": _overlaid(template, overlay),
        },
    }


def _group(attempt: Attempt) -> Json:
    """What a pod needs in addition when it is one of several hosts."""
    hosts = [f"{attempt.name}-{rank}.{attempt.name}" for rank in range(attempt.order.task.hosts)]
    rank = {"fieldRef": {"fieldPath": f"metadata.annotations['{RANK_ANNOTATION}']"}}
    env = [
        {"name": group.VARIABLE, "value": group.describe(attempt.name, hosts)},
        {"name": group.RANK, "valueFrom": rank},
    ]
    apart = {"labelSelector": {"matchLabels": {ATTEMPT_LABEL: attempt.name}}, "topologyKey": "kubernetes.io/hostname"}
    preferences = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]}
    return {
        "subdomain": attempt.name,
        "affinity": {"podAntiAffinity": preferences},
        "containers": [{"name": TESTS, "env": env}],
    }


def _lost_node_tolerations() -> list[Json]:
    """Shortens the five minutes for which the cluster would leave a pod on a lost node."""
    keys = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": LOST_NODE_SECONDS}
    return [{"key": f"node.kubernetes.io/{state}", **keys} for state in ("not-ready", "unreachable")]


def _volumes(order: Order) -> list[Json]:
    return [
        {"name": "evidence", "emptyDir": {}},
        {"name": "shm", "emptyDir": {"medium": "Memory", **({"sizeLimit": str(order.shm)} if order.shm else {})}},
        *(
            {
                "name": f"mount-{number}",
                "persistentVolumeClaim": {"claimName": mount["claim"], "readOnly": mount["read_only"]},
            }
            for number, mount in enumerate(keys_of(order)["mounts"].values())
        ),
    ]


def _pod(order: Order, secret_name: str) -> Json:
    cluster, accelerator = keys_of(order)["cluster"], keys_of(order)["accelerator"]
    selector = {name: value for name, value in accelerator["node_selector"].items() if value is not None}
    pod = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": pod_seconds(order) + _wait_for_collect(order, secret_name),
        "terminationGracePeriodSeconds": 10,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "serviceAccountName": cluster["service_account"],
        "imagePullSecrets": [{"name": name} for name in cluster["image_pull_secrets"]],
        "runtimeClassName": accelerator["runtime_class"],
        "nodeSelector": {"kubernetes.io/os": "linux", "kubernetes.io/arch": docker_arch(order.arch), **selector},
        "tolerations": [*accelerator["tolerations"], *_lost_node_tolerations()],
        "securityContext": _pod_security(order),
        "initContainers": [_service(order, service) for service in image_services(order)],
        "containers": [_tests(order, secret_name), _results(order, secret_name)],
        "volumes": _volumes(order),
    }
    return {key: value for key, value in pod.items() if value not in (None, [])}


def _runs_as_root(order: Order) -> bool:
    return not re.fullmatch(r"0*[1-9]\d*", order.user.partition(":")[0])


def _pod_security(order: Order) -> Json:
    """The pod's security context. It leaves the user to the image, so that a cluster can assign its own."""
    security: Json = {"seccompProfile": {"type": "RuntimeDefault"}}
    if not _runs_as_root(order):
        security["runAsNonRoot"] = True
        if any(not mount["read_only"] for mount in keys_of(order)["mounts"].values()):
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


def _limits(order: Order) -> dict[str, str]:
    limits = {"cpu": f"{round(order.cpu * 1000)}m"} if order.cpu else {}
    return limits | ({"memory": str(order.task.memory)} if order.task.memory else {})


def _tests(order: Order, secret_name: str) -> Json:
    container = _container(TESTS, order, ["run", EVIDENCE])
    task, resource = order.task, keys_of(order)["accelerator"]["resource"]
    limits = _limits(order) | ({resource: str(task.plan.devices or 1)} if resource else {})
    container["resources"] = {"requests": {"cpu": f"{round(DEFAULT_CPU_REQUEST * 1000)}m", **limits}, "limits": limits}
    if task.plan.accelerator != "cpu":
        container["env"] = []
    container["env"].append({"name": VARIABLE, "value": _literal(task.to_json())})
    container["env"].append({"name": "MLMATRIX_NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}})
    for name in task.secrets:
        source = {"name": secret_name, "key": name, "optional": name in order.optional_secrets}
        container["env"].append({"name": name, "valueFrom": {"secretKeyRef": source}})
    container["volumeMounts"].append({"name": "shm", "mountPath": "/dev/shm"})
    for number, (name, mount) in enumerate(keys_of(order)["mounts"].items()):
        path = f"{MOUNT_ROOT}/{name}"
        container["volumeMounts"].append({"name": f"mount-{number}", "mountPath": path, "readOnly": mount["read_only"]})
        if mount["env"]:
            container["env"].append({"name": mount["env"], "value": path})
    return container


def _results(order: Order, secret_name: str) -> Json:
    """The container that sends the evidence once the tests have ended.

    The kubelet starts containers in order, so the runner is up or has failed by the time this one waits for it.
    """
    hold = keys_of(order)["cluster"]["hold"]
    waits = (120, hold, max(hold, _wait_for_collect(order, secret_name)))
    container = _container(RESULTS, order, ["send", EVIDENCE, *map(str, waits)])
    # A quota on limits refuses a pod unless each container has them.
    limits = {**({"cpu": "500m"} if order.cpu else {}), **({"memory": "512Mi"} if order.task.memory else {})}
    return {**container, "resources": {"requests": {"cpu": "0", "memory": "32Mi"}, "limits": limits}}


def sidecar_name(service: Service) -> str:
    return f"service-{slug(service.name)}-{digest_of(service.name)[:4]}"


def _service(order: Order, service: Service) -> Json:
    user, _, group_id = (service.user or order.user).replace("root", "0").partition(":")
    security: Json = {"allowPrivilegeEscalation": False, "runAsNonRoot": user != "0"}
    security.update({key: int(text) for key, text in (("runAsUser", user), ("runAsGroup", group_id)) if text.isdigit()})
    key, words = ("command", ["sh", "-ec", service.run]) if isinstance(service.run, str) else ("args", service.run)
    return {
        "name": sidecar_name(service),
        "image": service.image,
        "restartPolicy": "Always",  # which makes it a sidecar: it ends with the others
        **({key: list(map(_literal, words))} if words else {}),
        "env": [{"name": name, "value": _literal(value)} for name, value in service.env.items()],
        "securityContext": {**security, **({"capabilities": {"drop": ["ALL"]}} if user != "0" else {})},
        "resources": {"requests": {"cpu": "0", "memory": "1Mi"}, "limits": _limits(order)},
    }


def _literal(text: str) -> str:
    """Escapes text for a command or a variable, where Kubernetes expands $(NAME) and turns $$ into $."""
    return text.replace("$", "$$")


def _overlaid(base: Any, overlay: Any) -> Any:
    """Applies an overlay. Mappings merge, null removes a key, and lists of mappings merge by name."""
    if isinstance(base, dict) and isinstance(overlay, dict):
        merged = {**base, **{key: _overlaid(base.get(key), value) for key, value in overlay.items()}}
        return {key: value for key, value in merged.items() if value is not None}
    if _is_list_of_mappings(base) and _is_list_of_mappings(overlay):
        changes = {item["name"]: item for item in overlay if "name" in item}
        known = {item.get("name") for item in base} - {None}
        changed = [_overlaid(item, changes.get(item.get("name"), {})) for item in base]
        added = [item for item in overlay if item.get("name") not in known]
        return changed + added
    return overlay


def _is_list_of_mappings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def companions(attempt: Attempt, namespace: str | None) -> dict[str, Json]:
    """The objects that must exist before the Job does, by kind."""
    order, own = attempt.order, {ATTEMPT_LABEL: attempt.name}
    objects: dict[str, Json] = {}
    if not order.network:
        policy: Json = {"podSelector": {"matchLabels": own}, "policyTypes": ["Ingress", "Egress"]}
        if order.task.hosts > 1:
            peers = [{"podSelector": {"matchLabels": own}}]
            dns = {"ports": [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")]}
            policy.update(ingress=[{"from": peers}], egress=[{"to": peers}, dns])
        objects["networkpolicies"] = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "spec": policy}
    if order.task.hosts > 1:
        headless = {"clusterIP": "None", "selector": own, "publishNotReadyAddresses": True}
        objects["services"] = {"apiVersion": "v1", "kind": "Service", "spec": headless}
    return {kind: {**manifest, "metadata": _metadata(attempt, namespace)} for kind, manifest in objects.items()}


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
