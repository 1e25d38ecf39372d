"""Orders and attempts for tests that call a back end's parts directly."""

from dataclasses import fields

from orchestrator.backends.infrastructure import Infrastructure
from orchestrator.backends.protocol import Attempt, Order
from orchestrator.backends.registry import backend_class
from orchestrator.runner.task import Plan, Service, Task
from orchestrator.spec.load import load_spec
from orchestrator.spec.model import RunKeys

COMMON = {
    "run": "20260101-120000-abcdef",
    "cell": "py3.12",
    "axes": {"python": "3.12"},
    "arch": "x86_64",
    "image": "registry.test/cell@sha256:abc",
    "user": "1000:1000",
    "python": None,
    "cpu": None,
    "shm": None,
    "optional_secrets": [],
    "network": True,
    "needs_container": False,
    "native": {"accelerator": {"devices": []}, "mounts": {}},
}


def new_attempt(accelerator="cpu", **keys):
    """The first attempt at a task. `keys` are fields of its Order or of its Task."""
    of_task = {key.name: keys.pop(key.name) for key in fields(Task) if key.name in keys and key.name not in COMMON}
    plan = Plan(accelerator=accelerator, devices=0 if accelerator == "cpu" else 1)
    task = Task(**{"suite": "unit", "run": "pytest", "plan": plan, "timeout": 60, **of_task})
    return Attempt(Order(**{**COMMON, **keys}, task=task), 1)


def new_service(name="web", **keys):
    defaults = {"run": None, "image": None, "port": 8000, "ready": None, "env": {}, "timeout": 10, "user": None}
    return Service(name, **{**defaults, **keys})


def native_keys(backend, project, accelerator="cpu", **keys):
    """What a back end puts into `Order.native` for a spec with these keys."""
    project.spec(matrix={"accelerator": accelerator}, **keys)
    spec = load_spec(project.path / "matrix.yaml")
    (cell,) = spec.cells(lambda series: [], lambda warning: None, {})
    return backend_class(backend)(Infrastructure(RunKeys(), {})).native_keys(spec, spec.settle(cell))
