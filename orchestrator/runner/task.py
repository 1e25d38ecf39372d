"""What the host asks of the runner. It travels as JSON in one environment variable."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

VARIABLE = "MLMATRIX_TASK"


@dataclass
class Plan:
    """What must be observed in the cell."""

    python: str = ""  # 3.12 or 3.12.7; empty where an existing environment may have any
    os: str = ""
    arch: str = ""
    packages: dict[str, str] = field(default_factory=dict)  # distribution -> version
    frameworks: list[str] = field(default_factory=list)  # the distributions that axes name
    unmet: list[str] = field(default_factory=list)  # how an existing environment differs from its axes
    project: str = ""
    installed_project: bool = False  # False where an existing environment brought its own copy
    accelerator: str = "cpu"
    devices: int = 0
    on_device: list[str] = field(default_factory=list)
    check: str | list[str] | None = None


@dataclass
class Task:
    suite: str
    run: str | list[str]  # a script, or arguments
    plan: Plan
    timeout: float
    setup: str | list[str] | None = None
    workdir: str = "."
    env: dict[str, str | None] = field(default_factory=dict)  # None unsets
    secrets: list[str] = field(default_factory=list)  # names only
    junit: list[str] | None = field(default_factory=list)  # None: the exit code is the one test
    artifacts: list[str] = field(default_factory=list)
    pytest_args: list[str] = field(default_factory=list)
    memory: int | None = None
    existing: bool = False  # a prebuilt image or a user's interpreter

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Task:
        keys = json.loads(text)
        return cls(**{**keys, "plan": Plan(**keys["plan"])})
