"""The Python and the platform that a lock is made for."""

import platform
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from packaging import tags
from packaging.utils import parse_wheel_filename

from orchestrator.runner.judging.proof import python_in
from orchestrator.spec.axes import host_defaults
from orchestrator.spec.pythons import is_free_threaded, minor_of, short_name, version_of
from orchestrator.support.once import constant

ASSUMED_GLIBC = "glibc 2.36"  # Debian 12, the oldest system under a current python:X.Y-slim
_UV_GLIBC_MINORS = (17, 28, *range(31, 41))
_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class Target:
    os: str
    arch: str
    system: str  # "glibc 2.36", "musl", or the version of macOS
    python: str  # 3.12.7, or 3.12 where the patch release is not known. 3.13.1t is free-threaded
    installed: Mapping[str, str] | None = field(default=None, hash=False)  # in an existing environment

    @classmethod
    def assumed(cls, os: str, arch: str, python: str) -> "Target":
        return cls(os, arch, ASSUMED_GLIBC if os == "linux" else "14.0", python)

    @classmethod
    def host(cls, python: str) -> "Target":
        defaults = host_defaults()
        system = platform.mac_ver()[0] or " ".join(platform.libc_ver()).strip() or "musl"
        return cls(defaults["os"], defaults["arch"], system, python)

    @classmethod
    def observed(cls, facts: Mapping[str, Any], *, existing: bool) -> "Target":
        """Makes a target from the probe's description of a Python."""
        system = facts["libc"] or facts["os_release"]
        return cls(facts["os"], facts["arch"], system, python_in(facts), facts["packages"] if existing else None)

    @property
    def platform(self) -> str:
        """The name of this target's section in matrix.lock."""
        return f"{self.os}-{self.arch}" + ("-musl" if self.system.startswith("musl") else "")

    @property
    def minor(self) -> str:
        return minor_of(self.python)

    @property
    def short_name(self) -> str:
        """The Python without its patch release, such as 3.12 or 3.13t."""
        return short_name(self.python)

    @property
    def is_free_threaded(self) -> bool:
        return is_free_threaded(self.python)

    @property
    def full_python(self) -> str:
        """The version with a patch number, which is 99 where it is not known.

        uv reads 3.11 as 3.11.0, which a package that needs 3.11.4 would refuse.
        """
        version = version_of(self.python)
        return f"{version}.99" if version == self.minor else re.sub(r"(a|b|rc)\d+\+?$", "", version)

    @property
    def _machine(self) -> str:
        return "aarch64" if self.arch == "arm64" else self.arch

    @property
    def _system_version(self) -> tuple[int, int]:
        major, minor, *_ = map(int, [*re.findall(r"\d+", self.system), "0", "0"])
        return major, minor

    @property
    def uv_platform(self) -> str:
        if self.os == "macos":
            return f"{self._machine}-apple-darwin"
        if self.system.startswith("musl"):
            return f"{self._machine}-unknown-linux-musl"
        minor = max((known for known in _UV_GLIBC_MINORS if known <= self._system_version[1]), default=17)
        return f"{self._machine}-manylinux_2_{minor}"

    def platform_tags(self) -> Iterator[str]:
        if self.os == "macos":
            yield from tags.mac_platforms(self._system_version, self.arch)
            return
        if self.system.startswith("musl"):
            yield from (f"musllinux_1_{minor}_{self._machine}" for minor in (2, 1, 0))
        else:
            for minor in range(self._system_version[1], 4, -1):
                yield f"manylinux_2_{minor}_{self._machine}"
                if minor in _LEGACY_MANYLINUX:
                    yield f"{_LEGACY_MANYLINUX[minor]}_{self._machine}"
        yield f"linux_{self._machine}"

    def rank(self, wheel: str) -> int | None:
        """Ranks how well a wheel fits, where lower is better. Returns None if it does not install here."""
        ranks = _ranks(Target(self.os, self.arch, self.system, self.short_name))
        return min((ranks[tag] for tag in parse_wheel_filename(wheel)[3] if tag in ranks), default=None)

    @property
    def markers(self) -> dict[str, str]:
        is_mac = self.os == "macos"
        return {
            "python_version": self.minor,
            "python_full_version": self.full_python,
            "implementation_version": self.full_python,
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "sys_platform": "darwin" if is_mac else "linux",
            "platform_system": "Darwin" if is_mac else "Linux",
            "platform_machine": self.arch if is_mac else self._machine,
        }


@constant
def _ranks(target: Target) -> dict[tags.Tag, int]:
    """The tags that install on a target. They take a third of a megabyte, so equal targets share them."""
    version = tuple(map(int, target.minor.split(".")))
    name = f"cp{version[0]}{version[1]}"
    platforms = list(target.platform_tags())
    abi = name + ("m" if version < (3, 8) else "") + ("t" if target.is_free_threaded else "")
    supported = [*tags.cpython_tags(version, [abi], platforms), *tags.compatible_tags(version, name, platforms)]
    return {tag: rank for rank, tag in reversed(list(enumerate(supported)))}
