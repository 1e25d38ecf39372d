"""Observes a Python from the inside. As a script, it calls the function that its first argument names.

The answer is JSON on a line that starts with MARK, since imports may print too.
"""

from __future__ import annotations

import csv
import json
import os
import re
import sys
import warnings
from contextlib import suppress

TYPE_CHECKING = False  # each task starts this twice, and typing and platform would be a third of its imports
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, Iterator

    from ..records.probe import (
        Description,
        Devices,
        Driver,
        ImageDescription,
        ImportResult,
        InstalledFiles,
        Ownership,
        Survey,
    )

    _Found = tuple[list[str], Callable[[], float]]  # the devices' names, and a function that adds 1 and 1 on the first

MARK = "mlmatrix-probe "


def _name_and_version(folder: str) -> tuple[str, str] | None:
    for path in (os.path.join(folder, "METADATA"), os.path.join(folder, "PKG-INFO"), folder):
        with suppress(OSError), open(path, encoding="utf-8", errors="replace") as stream:
            head = stream.read(1 << 16)
            name, version = (re.search(rf"^{key}: *(\S+)", head, re.MULTILINE) for key in ("Name", "Version"))
            if name and version:
                return re.sub(r"[-_.]+", "-", name.group(1)).lower(), version.group(1)
    return None


def distributions(paths: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """The name, version and metadata folder of each distribution, in the order that imports would find them."""
    for path in dict.fromkeys(os.path.realpath(path) for path in paths):
        with suppress(OSError):
            for entry in sorted(os.listdir(path)):
                if entry.endswith((".dist-info", ".egg-info")) or entry == "EGG-INFO":
                    found = _name_and_version(os.path.join(path, entry))
                    if found and found[0] != "mlmatrix-hooks":
                        yield found[0], found[1], os.path.join(path, entry)


def installed(paths: Iterable[str]) -> dict[str, str]:
    """Versions by name. Where one folder holds two versions, nobody can say which runs, and both are named."""
    versions: dict[str, str] = {}
    homes: dict[str, str] = {}
    for name, version, folder in distributions(paths):
        if homes.setdefault(name, os.path.dirname(folder)) == os.path.dirname(folder):
            versions[name] = version if versions.get(name, version) == version else f"{versions[name]} and {version}"
    return versions


def origins(paths: Iterable[str]) -> dict[str, str]:
    """The commit or the SHA-256 of the file that each distribution was installed from, where it records that."""
    found: dict[str, str] = {}
    for name, _, folder in distributions(paths):
        origin = None
        with suppress(OSError), open(
            os.path.join(folder, "direct_url.json"), encoding="utf-8", errors="replace"
        ) as stream:
            origin = re.search(r'"(?:commit_id|sha256)": *"(\w+)"', stream.read())
        found.setdefault(name, origin.group(1) if origin else "")
    return {name: origin for name, origin in found.items() if origin}


def describe() -> Description:
    """Describes this Python, its machine and its installed packages."""
    release = ""
    with suppress(OSError), open("/etc/os-release", encoding="utf-8") as stream:
        release = "".join(re.findall(r'^PRETTY_NAME="?([^"\n]*)', stream.read(), re.MULTILINE))
    libc = "musl" if sys.platform == "linux" else ""
    with suppress(OSError, ValueError):
        libc = os.confstr("CS_GNU_LIBC_VERSION") or libc
    if sys.platform == "darwin":
        import platform

        release = release or platform.mac_ver()[0]
    system = os.uname()
    return {
        "python": sys.version.split()[0],
        "implementation": sys.implementation.name + ("-freethreaded" if "t" in sys.abiflags else ""),
        "executable": sys.executable,
        "base_executable": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
        "prefix": os.path.realpath(sys.prefix),
        "os": {"darwin": "macos"}.get(sys.platform, sys.platform),
        "os_release": release,
        "libc": libc,
        "arch": {"aarch64": "arm64"}.get(system.machine, system.machine),
        "host": system.nodename,
        "packages": installed(sys.path),
        "origins": origins(sys.path),
    }


def describe_image() -> ImageDescription:
    """Describes this Python, and adds what a build needs to know of a base image."""
    passwd = ""
    with suppress(OSError), open("/etc/passwd", encoding="utf-8", errors="replace") as stream:
        passwd = stream.read()
    compiles = any(os.path.exists(os.path.join(folder, "cc")) for folder in os.get_exec_path())
    return {**describe(), "passwd": passwd, "has_compiler": compiles}


def _record(folder: str) -> dict[str, str]:
    """A distribution's files with their digests, which may be empty. A system's packages only name their modules."""
    with suppress(OSError, csv.Error), open(
        os.path.join(folder, "RECORD"), encoding="utf-8", errors="replace"
    ) as stream:
        return {row[0]: row[1].rstrip("=") for row in csv.reader(stream) if len(row) > 1}
    with suppress(OSError), open(os.path.join(folder, "top_level.txt"), encoding="utf-8", errors="replace") as stream:
        return {f"{module}/__init__.py": "" for module in stream.read().split()}
    return {}


def files(*wanted: str) -> Ownership:
    """Which distributions overwrite each other, and the importable files of those that a `wanted` pattern matches."""
    is_wanted = re.compile("|".join(wanted)).fullmatch
    writers: dict[str, tuple[str, str]] = {}
    clashes: dict[tuple[str, str], list[str]] = {}
    owned: dict[str, InstalledFiles] = {}
    for name, _, folder in distributions(sys.path):
        home, record = os.path.dirname(folder), _record(folder)
        for path, digest in record.items():
            first, first_digest = writers.setdefault(f"{home}/{path}", (name, digest))
            if first != name and digest and first_digest and digest != first_digest and not path.endswith(".pyc"):
                clashes.setdefault((first, name), []).append(path)
        if is_wanted(name) and name not in owned:
            paths = [path for path in record if not re.search(r"^\.\.|\.dist-info/|__pycache__/", path)]
            owned[name] = {"home": home, "files": paths}
    return {"clashes": [(first, second, paths) for (first, second), paths in clashes.items()], "owned": owned}


def survey(*wanted: str) -> Survey:
    """Answers both `describe` and `files`, which saves starting a second process."""
    return {"observed": describe(), "path": sys.path, **files(*wanted)}


def _is_of_kind(family: str, kind: str) -> bool:
    """Whether a device of this family proves this accelerator. One that a spec has named itself may be of any."""
    known = ("cuda", "rocm", "tpu", "neuron", "mps")
    if kind not in known:
        return True
    return family == kind or (family == "gpu" and kind in ("cuda", "rocm", "mps"))


def _torch(kind: str) -> _Found:
    import torch

    if kind in ("tpu", "neuron"):
        return _torch_xla(torch, kind)

    def operate() -> float:
        place = "mps" if kind == "mps" else "cuda"
        return float((torch.ones(1, 2, device=place) @ torch.ones(2, 1, device=place)).item())

    if kind == "mps":
        mps = getattr(torch.backends, "mps", None)  # from torch 1.12
        return ["Apple GPU (mps)"] if mps and mps.is_available() else [], operate
    usable = kind == "cpu" or _is_of_kind("rocm" if getattr(torch.version, "hip", None) else "cuda", kind)
    count = torch.cuda.device_count() if usable and torch.cuda.is_available() else 0
    return [torch.cuda.get_device_name(index) for index in range(count)], operate


def _torch_xla(torch: Any, kind: str) -> _Found:
    """torch reaches these devices only through torch_xla, which falls back to the CPU with just a warning."""
    from importlib.util import find_spec

    if not find_spec("torch_xla"):
        raise RuntimeError("torch needs torch_xla for this device, and that is not installed")
    xla = __import__("torch_xla.core.xla_model", fromlist=["xla_device"])
    device = xla.xla_device()
    hardware = xla.xla_device_hw(device)
    is_old_neuron = hardware == "TPU" and find_spec("torch_neuronx")  # its first releases called their cores TPUs
    family = "neuron" if is_old_neuron and kind == "neuron" else hardware.lower()
    names = [f"{hardware} ({name})" for name in xla.get_xla_supported_devices()] if family == kind else []
    return names, lambda: float(torch.ones(2, device=device).sum().item())


def _tensorflow(kind: str) -> _Found:
    import tensorflow as tf

    build: dict[str, Any] = {}
    with suppress(AttributeError):  # before TensorFlow 2.3
        build = tf.sysconfig.get_build_info()
    gpu = "rocm" if build.get("is_rocm_build") else "cuda" if build.get("is_cuda_build") else "gpu"
    devices = [
        device
        for device in tf.config.experimental.list_physical_devices()
        if not re.search(r"CPU|^XLA_|_SYSTEM$", device.device_type)
        and _is_of_kind(gpu if device.device_type == "GPU" else device.device_type.lower(), kind)
    ]

    def operate() -> float:
        tf.config.set_soft_device_placement(False)
        with tf.device(f"/{devices[0].device_type}:0"):
            result = tf.matmul(tf.ones((1, 2)), tf.ones((2, 1)))
        if "CPU" in result.device:
            raise RuntimeError("the operation ran on the CPU")
        return float(result.numpy()[0, 0])

    return [device.name for device in devices], operate


def _jax_family(device: Any) -> str:
    """JAX calls both NVIDIA's and AMD's platform gpu, and only its client tells them apart."""
    name = str(device.platform).lower()
    if name == "gpu":
        vendor = re.search("cuda|rocm", getattr(getattr(device, "client", None), "platform_version", "").lower())
        return vendor.group() if vendor else name
    return "mps" if name == "metal" else name


def _jax(kind: str) -> _Found:
    import jax

    accelerators = [device for device in jax.local_devices() if device.platform != "cpu"]
    devices = [device for device in accelerators if _is_of_kind(_jax_family(device), kind)]

    def operate() -> float:
        ones = jax.device_put(jax.numpy.ones(2), devices[0])
        return float(jax.numpy.dot(ones, ones))

    return [device.device_kind for device in devices], operate


def _mxnet(kind: str) -> _Found:
    import mxnet as mx

    names = [f"gpu({index})" for index in range(mx.context.num_gpus()) if _is_of_kind("cuda", kind)]
    return names, lambda: float(mx.nd.ones(2, ctx=mx.gpu(0)).sum().asscalar())


def device(framework: str, kind: str) -> Devices:
    """The accelerators that a framework sees. Unless `kind` is cpu, it must also compute 1 + 1 on the first."""
    names: list[str] = []
    try:
        names, operate = {"torch": _torch, "tensorflow": _tensorflow, "jax": _jax, "mxnet": _mxnet}[framework](kind)
        if names and kind != "cpu" and operate() != 2:
            raise RuntimeError("1 + 1 was not 2 on the device")
    except Exception as error:
        return {"names": names, "error": f"{type(error).__name__}: {error}"[:1000]}
    return {"names": names, "error": None}


def _loaded(library: str) -> list[str]:
    """The files of a shared library that this process has loaded, with their links resolved."""
    with suppress(OSError), open("/proc/self/maps", encoding="utf-8", errors="replace") as stream:
        return sorted(set(re.findall(rf" (/.*/{library}\.so[.\d]*)$", stream.read(), re.MULTILINE)))
    return []


def accelerator(framework: str, kind: str) -> Devices:
    """Answers `device`, and adds what tells the framework's toolkit and why it has found no device."""
    with warnings.catch_warnings(record=True) as caught:
        seen = device(framework, kind)
    for warning in caught:
        print(f"{warning.category.__name__}: {warning.message}", file=sys.stderr)
        if not seen["names"] and re.match("(CUDA|HIP) initialization", str(warning.message)):
            seen["warning"] = str(warning.message).partition(" (Triggered internally")[0][:500]
    version = getattr(sys.modules.get("torch"), "version", None) if framework == "torch" else None
    for name, attribute in (("CUDA", "cuda"), ("ROCm", "hip"), ("ROCm", "rocm")):  # the last that is set decides
        if getattr(version, attribute, None):
            seen["built_for"] = name, str(getattr(version, attribute))
    seen["runtimes"] = _loaded("lib(?:cudart|amdhip64)")
    return seen


def nvidia_driver() -> Driver | None:
    """The driver that a framework would load, or None if it would find none. No device is needed to ask it."""
    import ctypes

    number = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    except OSError:
        return None
    texts = [os.path.basename(path) for path in _loaded("libcuda")]
    with suppress(OSError), open("/proc/driver/nvidia/version", encoding="utf-8") as stream:
        texts.append(stream.readline())
    version = re.search(r"\b\d{3}(\.\d+)+", " ".join(texts))
    cuda = f"{number.value // 1000}.{number.value % 1000 // 10}" if number.value else None
    return {"vendor": "NVIDIA", "version": version.group() if version else None, "cuda": cuda}


def import_error(module: str) -> ImportResult:
    try:
        __import__(module)
    except BaseException as error:  # a module may call sys.exit
        return {"error": f"{type(error).__name__}: {str(error).strip()}"[:1000]}
    return {"error": None}


def without_devices(frameworks: Iterable[str]) -> dict[str, bool]:
    """Whether each framework that this process has already started sees no accelerator. It imports nothing."""
    started = [name for name in frameworks if name in sys.modules]
    # A JAX that has not computed yet would start its back ends, and may wait for its peers to do so too.
    if "jax" in started and not getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None):
        started.remove("jax")
    return {name: device(name, "cpu") == {"names": [], "error": None} for name in started}


if __name__ == "__main__":
    answer = globals()[sys.argv[1]](*sys.argv[2:])
    print(f"\n{MARK}{json.dumps(answer)}", flush=True)
    os._exit(0)  # a framework's exit handlers can hang or crash
