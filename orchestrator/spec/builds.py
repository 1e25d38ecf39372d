"""Reads builds.toml, the table of the frameworks' builds for each accelerator."""

from collections.abc import Mapping, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from orchestrator.support.once import constant

FRAMEWORKS = ("jax", "tensorflow", "torch")  # those that the table has


class Build(NamedTuple):
    """A row of the table, which explains the fields."""

    releases: str = ""
    toolkits: Sequence[str] = ()
    install: Sequence[str] = ()
    shows: Sequence[str] = ()
    system: str = ""
    default: str = ""
    advice: str = ""
    moved: bool = False

    def is_for(self, release: Version) -> bool:
        return release.base_version in SpecifierSet(self.releases)

    def serves(self, toolkit: str) -> bool:
        return not self.toolkits or any(agree(toolkit, own) for own in self.toolkits)


class Preset(NamedTuple):
    """One framework on one accelerator."""

    usual: str
    builds: Sequence[Build] = ()
    advice: str = ""

    def builds_of(self, release: Version) -> list[Build]:
        return [build for build in self.builds if build.is_for(release)]

    def toolkits_of(self, release: Version) -> list[str]:
        return [toolkit for build in self.builds_of(release) for toolkit in build.toolkits]


@constant
def table() -> dict[str, Any]:
    import tomllib

    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


@cache
def preset_of(framework: str, accelerator: str) -> Preset:
    """Returns an empty preset for a package or an accelerator that the table does not have."""
    keys = table()[framework].get(accelerator, {}) if framework in FRAMEWORKS else {}
    builds = [Build(**row) for row in keys.get("builds", [])]
    return Preset(keys.get("usual", framework), builds, keys.get("advice", ""))


def pytorch_packages() -> tuple[str, ...]:
    """The packages that come from the same index as torch."""
    return ("torch", *table()["pytorch"]["followers"], *table()["pytorch"]["tritons"])


@cache
def renamed_builds(framework: str) -> tuple[str, ...]:
    """Returns the distributions that take a framework's place, such as tensorflow-rocm."""
    accelerators = table()[framework] if framework in FRAMEWORKS else {}
    names = (preset_of(framework, accelerator).usual.partition("[")[0] for accelerator in accelerators)
    return tuple(name for name in names if name != framework)


def usual_build(distribution: str, accelerator: str, os: str, arch: str) -> str:
    """Returns the requirement that gives most releases of a distribution their build for an accelerator."""
    if distribution == "tensorflow" and accelerator == "cpu" and (os, arch) != ("linux", "x86_64"):
        return distribution  # there the only build is a CPU build
    return preset_of(distribution, accelerator).usual


def filled(text: str, release: Version) -> str:
    return text.format(release=release.base_version, minor=f"{release.major}.{release.minor}")


def agree(one: str, other: str) -> bool:
    """Whether two versions of a toolkit are equal as far as both go. 12 agrees with 12.6, and "" with any."""
    return not (one and other) or all(a == b for a, b in zip(one.split("."), other.split("."), strict=False))


def common_toolkits(releases: Mapping[str, Version], accelerator: str) -> tuple[str, ...]:
    """Returns the toolkits for which each of these frameworks has a build, oldest first."""

    def shared(ours: list[str], theirs: list[str]) -> list[str]:
        return [max(one, other, key=len) for one in ours for other in theirs if agree(one, other)]

    lists = [preset_of(name, accelerator).toolkits_of(release) for name, release in releases.items()]
    return tuple(sorted(set(reduce(shared, lists)), key=Version)) if lists else ()
