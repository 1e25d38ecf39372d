"""What `doctor` finds out about a cluster: its namespace, the login's permissions and the accelerators."""

from collections import Counter
from collections.abc import Iterator

from orchestrator.backends.checks import Remark
from orchestrator.backends.kubernetes.api import Api, ApiError, quantity
from orchestrator.backends.kubernetes.executor import KubernetesExecutor
from orchestrator.backends.kubernetes.rbac import PERMISSIONS
from orchestrator.backends.protocol import Json
from orchestrator.support.text import counted


def look_at_cluster(executor: KubernetesExecutor) -> Iterator[Remark]:
    api = executor.api
    version = api.call("GET", "/version")["gitVersion"]
    yield "ok", f"Kubernetes {version} at {api.server}, namespace {api.namespace}"
    try:
        api.call("GET", f"/api/v1/namespaces/{api.namespace}")
    except ApiError as error:
        if error.status == 404:
            yield "problem", f"there is no namespace {api.namespace}. Run `kubectl create namespace {api.namespace}`."
    yield from _look_at_permissions(api)
    yield _look_at_nodes(executor.nodes)


def _look_at_permissions(api: Api) -> Iterator[Remark]:
    for permission in PERMISSIONS:
        resource = permission.resource
        if denied := [verb for verb in permission.verbs if not api.may(verb, permission.group, resource)]:
            advice = f"Bind the Role in deploy/role.yaml to this login in {api.namespace}."
            text = f"may not {', '.join(denied)} {resource}, which is needed {permission.purpose}. {advice}"
            yield "note" if permission.is_optional else "problem", text
        else:
            yield "ok", f"may {', '.join(permission.verbs)} {resource}"


def _look_at_nodes(nodes: list[Json] | None) -> Remark:
    if nodes is None:
        return "note", "may not list nodes, so a cell whose accelerator the cluster lacks waits for start-timeout."
    offers: Counter[str] = Counter()
    for node in nodes:
        amounts = node["status"].get("allocatable", {}).items()
        offers.update({name: int(quantity(amount)) for name, amount in amounts if "/" in name})
    if listed := ", ".join(f"{count} {name}" for name, count in sorted(offers.items()) if count):
        return "ok", f"{counted(len(nodes), 'node')} with {listed}"
    advice = "GPU cells need the device plugin of their vendor."
    return "note", f"{counted(len(nodes), 'node')} with no accelerators. {advice}"
