"""mlmatrix doctor"""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from orchestrator.backends.kubernetes.api import Api, ApiError
from orchestrator.backends.kubernetes.executor import KubernetesExecutor
from orchestrator.backends.kubernetes.rbac import PERMISSIONS
from orchestrator.backends.machine import nvidia_gpus
from orchestrator.backends.protocol import Json
from orchestrator.backends.ray.executor import RayExecutor
from orchestrator.cli.options import DEFAULT_FILE, Options
from orchestrator.cli.places import Places
from orchestrator.environments.images.builder import repository_for
from orchestrator.environments.images.registry import Repository
from orchestrator.environments.pythons import Pythons
from orchestrator.errors import ExitCode, Interrupted, MlmatrixError
from orchestrator.spec.load import load_spec
from orchestrator.spec.model import RunKeys
from orchestrator.support import disk
from orchestrator.support.text import counted, printable

_LOW_DISK_BYTES = 5 << 30


class Finding(NamedTuple):
    level: str  # ok, note or problem
    text: str


def doctor(options: Options) -> ExitCode:
    spec = (
        load_spec(options.file, options.variables)
        if options.file != DEFAULT_FILE or options.file.exists() or options.var
        else None
    )
    places = Places(options, spec.run_keys if spec else RunKeys())
    backend = places.named_backend
    if backend:
        places.refuse_idle_flags(backend)
    wants_cluster = backend == "kubernetes" or bool(options.namespace or options.context)
    checks: list[tuple[str, Callable[[], Iterator[Finding]], bool]] = [
        ("machine", lambda: _machine(places), True),
        ("engine", lambda: _engine(places), backend == "docker"),
        (
            "registry",
            lambda: _registry(places, spec.name if spec else "mlmatrix"),
            wants_cluster or bool(places.registry),
        ),
        ("cluster", lambda: _cluster(places.api), wants_cluster),
    ]
    if backend == "ray":
        checks[-1] = ("ray", lambda: _ray(places.ray), True)
    levels = set()
    irrelevant = {"local": ("engine", "registry", "cluster"), "docker": ("cluster",)}.get(backend or "", ())
    for subject, check, is_needed in checks:
        if subject in irrelevant:
            continue
        for finding in _findings(check):
            level = "note" if finding.level == "problem" and not is_needed else finding.level
            print(printable(f"{level:8}{subject:10}{finding.text}"))
            levels.add(level)
    return ExitCode.FAILED if "problem" in levels else ExitCode.PASSED


def _findings(check: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from check()
    except Interrupted:
        raise
    except MlmatrixError as error:
        yield Finding("problem", str(error))
    except OSError as error:
        yield Finding("problem", disk.describe(error))


def _machine(places: Places) -> Iterator[Finding]:
    disk.check_temporary_folder()
    with places.cache.scratch() as scratch:
        free = shutil.disk_usage(scratch).free
    advice = " Run `mlmatrix clean`, or move it with MLMATRIX_CACHE_DIR." if free < _LOW_DISK_BYTES else ""
    yield Finding("note" if advice else "ok", f"the cache in {places.cache.root} has {free / 1e9:.0f} GB free.{advice}")
    pythons = Pythons()
    found = (pythons.find(f"3.{minor}") for minor in range(7, 20))
    yield Finding("ok", f"Pythons for the local back end: {', '.join(facts['python'] for facts in found if facts)}")
    gpus = nvidia_gpus()
    yield (
        Finding("ok", counted(len(gpus), "NVIDIA GPU"))
        if gpus
        else Finding("note", "no NVIDIA GPU, so cuda cells do not run here.")
    )


def _engine(places: Places) -> Iterator[Finding]:
    try:
        info = places.required_engine().info
    except MlmatrixError as error:
        yield Finding(
            "problem",
            f"{error} Start Docker, or set DOCKER_HOST. Only the docker back end, apt, "
            "dockerfile and compiled code need it.",
        )
    else:
        yield Finding(
            "ok",
            f"Docker {info['ServerVersion']}, {info['Architecture']}, {info['NCPU']} CPUs, "
            f"{info['MemTotal'] / (1 << 30):.0f} GiB",
        )


def _registry(places: Places, name: str) -> Iterator[Finding]:
    if not places.registry:
        yield Finding(
            "problem",
            "none is named, and the kubernetes back end needs one. Pass --registry, or set `registry` in the spec.",
        )
        return
    repository = Repository(repository_for(places.registry, name), push=True)
    repository.try_push()
    yield Finding("ok", f"{repository.name.name} takes pushes")


def _ray(backend: RayExecutor) -> Iterator[Finding]:
    for node, resources in backend.cluster.nodes().items():
        if facts := backend.workers.get(node):
            offer = ", ".join(f"{resources[name]:g} {name}" for name in ("CPU", "GPU", "TPU") if name in resources)
            how = "containers" if facts["engine"] else "virtual environments, since no engine answers there"
            yield Finding("ok", f"node {node[:8]} has {offer}, and runs tasks in {how}")
    if not backend.workers:
        yield Finding("note", "no node has CPUs, so tasks wait for the cluster to add one.")


def _cluster(api: Api) -> Iterator[Finding]:
    version = api.call("GET", "/version")["gitVersion"]
    yield Finding("ok", f"Kubernetes {version} at {api.server}, namespace {api.namespace}")
    try:
        api.call("GET", f"/api/v1/namespaces/{api.namespace}")
    except ApiError as error:
        if error.status == 404:
            yield Finding(
                "problem", f"there is no namespace {api.namespace}. Run `kubectl create namespace {api.namespace}`."
            )
    yield from _permissions(api)
    yield _nodes(KubernetesExecutor(api).nodes)


def _permissions(api: Api) -> Iterator[Finding]:
    for each in PERMISSIONS:
        if denied := [verb for verb in each.verbs if not api.may(verb, each.group, each.resource)]:
            advice = f"Bind the Role in deploy/role.yaml to this login in {api.namespace}."
            yield Finding(
                "note" if each.is_optional else "problem",
                f"may not {', '.join(denied)} {each.resource}, which is needed {each.purpose}. {advice}",
            )
        else:
            yield Finding("ok", f"may {', '.join(each.verbs)} {each.resource}")


def _nodes(nodes: list[Json] | None) -> Finding:
    if nodes is None:
        return Finding(
            "note", "may not list nodes, so a cell whose accelerator the cluster lacks waits for start-timeout."
        )
    offers: Counter[str] = Counter()
    for node in nodes:
        amounts = node["status"].get("allocatable", {}).items()
        offers.update({name: int(count) for name, count in amounts if "/" in name and count.isdigit()})
    if listed := ", ".join(f"{count} {name}" for name, count in sorted(offers.items()) if count):
        return Finding("ok", f"{counted(len(nodes), 'node')} with {listed}")
    advice = "GPU cells need the device plugin of their vendor."
    return Finding("note", f"{counted(len(nodes), 'node')} with no accelerators. {advice}")
