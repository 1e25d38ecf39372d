"""Turns a locked cell and its environments into one order for each input and shard of each of its suites."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from orchestrator.backends.base import Backend
from orchestrator.backends.protocol import Json, Order
from orchestrator.environments.environment import Environment
from orchestrator.errors import UsageError
from orchestrator.pipeline.history.durations import Durations
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.stages.locking import PlannedCell
from orchestrator.resolve.locker import Locked, installed_as
from orchestrator.resolve.origins import origins_in
from orchestrator.resolve.solver import matches_specifier
from orchestrator.results.choices import StoredChoice
from orchestrator.runner.evidence.cases import without_input
from orchestrator.runner.task import Plan, Service, Task
from orchestrator.spec.axes import values_of
from orchestrator.spec.settings import Settings, SuiteSettings
from orchestrator.spec.versions import parse_version

MAX_TASK_BYTES = 120_000  # Linux takes 128 KiB in one environment variable

_THREAD_COUNTS = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("TF_NUM_INTRAOP_THREADS", "RAYON_NUM_THREADS", "PYTEST_XDIST_AUTO_NUM_WORKERS"),
)
_NO_DEVICES = {
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "ROCR_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
}


def orders_for(
    request: Request,
    backend: Backend,
    run: str,
    cell: PlannedCell,
    environments: Mapping[str, Environment],
    durations: Durations,
    choices: Mapping[str, StoredChoice] | None = None,
) -> Iterator[Order]:
    """Yields the orders of the suites that `environments` names. `choices` are those of --changed, by suite."""
    for name, environment in environments.items():
        args = () if name in cell.only_producing else request.pytest_args
        locked = cell.locked_for(name)
        settings = locked.spec.settle(locked.settings.cell, environment.vendor_image or environment.image or "", args)
        (suite,) = (suite for suite in settings.suites if suite.name == name)
        task = _task(locked, settings, suite, environment, args)
        if name not in cell.producing:  # its consumers need all of its artifacts
            task.only = without_input(request.single_test) if request.single_test else None
            task.tests = list(request.trial_tests or ())
        if choice := (choices or {}).get(name):
            task.is_traced, task.unaffected = choice.is_traced, choice.unaffected
        _add_source_folders(task.plan, locked)
        room = MAX_TASK_BYTES - len(task.to_json())
        if room < 0:
            raise UsageError(
                f"suite {suite.name}: its commands and env are beyond the limit of 120 kB. Move long text into a file."
            )
        packed = durations.packed(suite.name) if task.shards > 1 else ""
        task.durations = packed if len(packed) <= room else ""  # without them the split is only less even
        order = _order(run, settings, suite, task, environment, backend.native_keys(locked.spec, settings))
        inputs = cell.record.inputs.get(name)
        task.is_across = bool(inputs and inputs.across)
        for source, shard in product(inputs.cells if inputs else [""], range(1, task.shards + 1)):
            yield replace(order, task=replace(task, input_cell=source, shard=shard))


def _add_source_folders(plan: Plan, locked: Locked) -> None:
    """Where the project and the editable requirements are, within the spec's folder."""
    home = locked.spec.folder
    if locked.request.project and (source := locked.request.locals[0].path).is_relative_to(home):
        plan.project_folder = str(source.relative_to(home)) if source.is_dir() else "."
    plan.editable = {
        local.metadata.name: str(local.path.relative_to(home))
        for local in locked.request.locals
        if local.editable and local.path.is_dir() and local.path.is_relative_to(home)
    }


def _order(
    run: str, settings: Settings, suite: SuiteSettings, task: Task, environment: Environment, native: Json
) -> Order:
    cell, root = settings.cell, settings.root
    return Order(
        run=run,
        cell=cell.id,
        task=task,
        axes={axis: value for axis, value in cell.values.items() if isinstance(value, str)},
        arch=cell.arch,
        image=environment.image,
        user=environment.user,
        python=environment.python,
        cpu=suite.keys.resources.cpu,
        shm=suite.keys.resources.shm,
        optional_secrets=[name[:-1] for name in root.secrets if name.endswith("?")],
        network=suite.keys.network,
        needs_container=bool(
            settings.keys.image.model_dump(exclude_defaults=True)
            or not suite.keys.network
            or any(service.image for service in task.services)
            or any(mount.read_only for mount in root.mounts.values())
        ),
        native=native,
    )


def _task(
    locked: Locked, settings: Settings, suite: SuiteSettings, environment: Environment, args: Sequence[str]
) -> Task:
    keys, cell = suite.keys, settings.cell
    env: dict[str, Any] = {"MLMATRIX_CELL": cell.id, "MLMATRIX_SUITE": suite.name, **environment.env}
    if cell.accelerator == "cpu":
        env.update(_NO_DEVICES)
    if keys.resources.cpu:  # libraries count the machine's cores, and would be throttled to a crawl
        env.update(dict.fromkeys(_THREAD_COUNTS, str(math.ceil(keys.resources.cpu))))
    env.update(keys.env)
    for command in filter(
        None, [suite.run, suite.setup, settings.check, *(ready for _, ready in suite.services.values())]
    ):
        env.update(command.variables)
    return Task(
        suite=suite.name,
        run=suite.run.words,
        plan=_plan(locked, settings, suite),
        timeout=keys.timeout,
        setup=suite.setup.words if suite.setup else None,
        workdir=keys.workdir or ".",
        env=env,
        secrets=[name.rstrip("?") for name in settings.root.secrets],
        junit=None if keys.junit is False else [glob for glob in keys.junit if glob],
        artifacts=[glob for glob in keys.artifacts if glob],
        pytest_args=[] if suite.places_args else list(args),
        memory=keys.resources.memory,
        existing=settings.is_existing,
        retries=keys.retries,
        shards=keys.shards,
        nodes=keys.nodes,
        start_timeout=settings.root.kubernetes.start_timeout,
        services=[_service(name, suite) for name in keys.services],
    )


def _service(name: str, suite: SuiteSettings) -> Service:
    keys, (run, ready) = suite.keys.services[name], suite.services[name]
    env = {**keys.env, **(run.variables if run else {})}
    words = [command.words if command else None for command in (run, ready)]
    return Service(name, words[0], keys.image, keys.port, words[1], env, keys.timeout, keys.user)


def _plan(locked: Locked, settings: Settings, suite: SuiteSettings) -> Plan:
    cell, request = settings.cell, locked.request
    installed = dict(request.target.installed or {})
    ours = [local.metadata for local in request.locals if local.metadata.name not in installed]
    packages = {**installed, **locked.lock.versions, **{local.name: local.version for local in ours if local.version}}
    frameworks, unmet = [], []
    for framework in settings.frameworks:
        name = installed_as(framework, installed) if settings.is_existing else framework.distribution
        version = packages.get(name or "", "")
        if not (parse_version(version) and matches_specifier(version, framework.wanted.specifier)):
            unmet.append(
                f"{name or framework.stands_for or framework.distribution} is {version or 'not installed'}, "
                f"not {cell.values[framework.axis]}"
            )
        if name:
            frameworks.append(name)
    is_other_project = request.has_other_project and bool(request.project_name)
    labelled = [*frameworks, *([request.project_name] if is_other_project else [])]
    return Plan(
        python=cell.python if "python" in values_of(cell.axes) or not settings.is_existing else "",
        os=cell.os,
        arch=cell.arch,
        # An existing environment's other packages are held to what the runner itself first sees of them.
        packages={name: version for name, version in packages.items() if name not in installed or name in labelled},
        origins=origins_in(locked.lock, request),
        frameworks=frameworks,
        unmet=unmet,
        project=request.project_name,
        is_other_project=is_other_project,
        project_extras=list(request.project_extras) if is_other_project else [],
        artifact=request.locals[0].path.name if request.project and not request.locals[0].path.is_dir() else "",
        installed_project=request.project in (local.name for local in ours),
        unshipped=[glob for glob in settings.root.files.unshipped if glob],
        accelerator=cell.accelerator,
        devices=0 if cell.accelerator == "cpu" else suite.keys.resources.gpus or 1,
        on_device=list(settings.on_device),
        check=settings.check.words if settings.check else None,
        toolkit=settings.toolkit,
        toolkits=[] if settings.is_existing else list(settings.toolkits),  # no axis chooses an existing one's build
        compiler=bool(settings.keys.image.compiler),
    )
