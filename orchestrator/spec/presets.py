"""What mlmatrix knows about accelerators, and which build of a framework each one needs."""

from typing import Any

from orchestrator.spec.model import Accelerator

PYTORCH_PACKAGES = ("torch", "torchaudio", "torchvision", "pytorch-triton-rocm", "triton-rocm")


def _device(resource: str, **keys: Any) -> dict[str, Any]:
    return {"resource": resource, "tolerations": [{"key": resource, "operator": "Exists"}], **keys}


_ACCELERATORS: dict[str, dict[str, Any]] = {
    "cpu": {"index": "https://download.pytorch.org/whl/cpu"},
    "cuda": _device("nvidia.com/gpu"),
    "rocm": _device("amd.com/gpu", devices=["/dev/kfd", "/dev/dri"], index="https://download.pytorch.org/whl/rocm6.4"),
    "tpu": _device("google.com/tpu", devices=["/dev/accel*", "/dev/vfio/[0-9]*", "/dev/vfio/vfio"]),
    "neuron": _device("aws.amazon.com/neuron", devices=["/dev/neuron*"]),
}
ACCELERATORS = tuple(_ACCELERATORS)

# distribution -> accelerator -> requirement, on Linux. torch differs by index, not by name.
_BUILDS = {
    "tensorflow": {"cpu": "tensorflow-cpu", "cuda": "tensorflow[and-cuda]", "rocm": "tensorflow-rocm"},
    "jax": {"cpu": "jax[cpu]", "cuda": "jax[cuda12]", "rocm": "jax[rocm]", "tpu": "jax[tpu]"},
}


def accelerator_preset(name: str) -> Accelerator:
    return Accelerator.model_validate(_ACCELERATORS.get(name, {}))


def build_of(distribution: str, accelerator: str, os: str, arch: str) -> str:
    """Returns the requirement that gives a distribution's build for an accelerator."""
    if distribution == "tensorflow" and accelerator == "cpu" and (os, arch) != ("linux", "x86_64"):
        return distribution  # there the only build is a CPU build
    return _BUILDS.get(distribution, {}).get(accelerator, distribution)
