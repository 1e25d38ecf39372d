"""The back ends by name, and which one a command uses. Each is imported only when it is chosen."""

import os
import pkgutil
from typing import TYPE_CHECKING

from orchestrator.errors import UsageError
from orchestrator.support.text import suggestion

if TYPE_CHECKING:
    from orchestrator.backends.base import Backend
    from orchestrator.backends.infrastructure import Infrastructure
    from orchestrator.spec.load import Spec

BACKENDS = {
    "local": "orchestrator.backends.local.backend:LocalBackend",
    "docker": "orchestrator.backends.docker.backend:DockerBackend",
    "kubernetes": "orchestrator.backends.kubernetes.backend:KubernetesBackend",
    "ray": "orchestrator.backends.ray.backend:RayBackend",
}


def backend_class(name: str) -> "type[Backend]":
    if name not in BACKENDS:
        raise UsageError(f'there is no back end "{name}".{suggestion(name, BACKENDS)}')
    found: type[Backend] = pkgutil.resolve_name(BACKENDS[name])
    return found


def named_backend(given: str | None, in_spec: str | None) -> "type[Backend] | None":
    """The back end that the caller names, or else MLMATRIX_BACKEND, or else the spec."""
    name = given or os.environ.get("MLMATRIX_BACKEND") or in_spec
    return backend_class(name.lower()) if name else None


def most_demanding_backend() -> "type[Backend]":
    """The back end whose checks cover the most. `doctor` uses them where no back end is named."""
    return backend_class("kubernetes")


def default_backend(spec: "Spec", infrastructure: "Infrastructure") -> "tuple[type[Backend], str]":
    """The back end to use where none is named, and the reason. It is never a cluster."""
    if spec.document.data.get("interpreter"):
        return backend_class("local"), "the spec names an interpreter"
    if infrastructure.engine():
        return backend_class("docker"), "an engine answers"
    return backend_class("local"), "no Docker engine answers"
