"""Observes a Python from the inside. As a script, it calls the function that its first argument names.

The answer is JSON on a line that starts with MARK, since imports may print too.
"""

from __future__ import annotations

import csv
import json
import os
import platform
import re
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Callable, Iterable, Iterator

if TYPE_CHECKING:
    from ..records.probe import Description, Devices, ImageDescription, ImportResult, InstalledFiles, Ownership, Survey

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


def describe() -> Description:
    """Describes this Python, its machine and its installed packages."""
    release = ""
    with suppress(OSError), open("/etc/os-release", encoding="utf-8") as stream:
        release = "".join(re.findall(r'^PRETTY_NAME="?([^"\n]*)', stream.read(), re.MULTILINE))
    libc = "musl" if sys.platform == "linux" else ""
    with suppress(OSError, ValueError):
        libc = os.confstr("CS_GNU_LIBC_VERSION") or libc
    return {
        "python": platform.python_version(),
        "implementation": sys.implementation.name + ("-freethreaded" if "t" in sys.abiflags else ""),
        "executable": sys.executable,
        "base_executable": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
        "prefix": os.path.realpath(sys.prefix),
        "os": {"darwin": "macos"}.get(sys.platform, sys.platform),
        "os_release": release or platform.mac_ver()[0],
        "libc": libc,
        "arch": {"aarch64": "arm64"}.get(platform.machine(), platform.machine()),
        "host": platform.node(),
        "packages": installed(sys.path),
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


def _torch(kind: str) -> tuple[list[str], Callable[[], float]]:
    import torch

    if kind in ("tpu", "neuron"):
        xla = __import__("torch_xla.core.xla_model", fromlist=["xla_device"])
        device = xla.xla_device()
        real = xla.xla_device_hw(device) != "CPU"
        return list(xla.get_xla_supported_devices()) if real else [], lambda: torch.ones(2, device=device).sum().item()
    usable = kind == "cpu" or (kind == "rocm") == bool(getattr(torch.version, "hip", None))
    count = torch.cuda.device_count() if usable and torch.cuda.is_available() else 0
    names = [torch.cuda.get_device_name(index) for index in range(count)]
    return names, lambda: (torch.ones(1, 2, device="cuda") @ torch.ones(2, 1, device="cuda")).item()


def _tensorflow(kind: str) -> tuple[list[str], Callable[[], float]]:
    import tensorflow as tf

    devices = [device for device in tf.config.experimental.list_physical_devices() if "CPU" not in device.device_type]
    devices = [device for device in devices if not device.device_type.startswith("XLA_")]

    def operate() -> float:
        tf.config.set_soft_device_placement(False)
        with tf.device(f"/{devices[0].device_type}:0"):
            result = tf.matmul(tf.ones((1, 2)), tf.ones((2, 1)))
        if "CPU" in result.device:
            raise RuntimeError("the operation ran on the CPU")
        return float(result.numpy()[0, 0])

    return [device.name for device in devices], operate


def _jax(kind: str) -> tuple[list[str], Callable[[], float]]:
    import jax

    devices = [device for device in jax.local_devices() if device.platform != "cpu"]

    def operate() -> float:
        ones = jax.device_put(jax.numpy.ones(2), devices[0])
        return float(jax.numpy.dot(ones, ones))

    return [device.device_kind for device in devices], operate


def _mxnet(kind: str) -> tuple[list[str], Callable[[], float]]:
    import mxnet as mx

    names = [f"gpu({index})" for index in range(mx.context.num_gpus())]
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
