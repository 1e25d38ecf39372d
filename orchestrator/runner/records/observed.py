"""What the judge reports of a task's environment. It is `observed` in results.json."""

from __future__ import annotations

from typing import TypedDict

from .probe import Machine


class Device(TypedDict):
    seen_by: str  # a framework or a tool
    name: str


class Project(TypedDict):
    name: str
    installed_in: str | None
    imported_from: str | None  # None where no pytest process imported it


class _WithDevices(Machine):
    devices: list[Device]
    asked_for_devices: list[str]  # the frameworks and tools, whether or not they saw any


class Observed(_WithDevices, total=False):
    project: Project
