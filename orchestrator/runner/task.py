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
    origins: dict[str, str] = field(default_factory=dict)  # the commit or hash, where a version proves nothing
    frameworks: list[str] = field(default_factory=list)  # the distributions that axes name
    unmet: list[str] = field(default_factory=list)  # how an existing environment differs from its axes
    project: str = ""
    installed_project: bool = False  # False where an existing environment brought its own copy
    artifact: str = ""  # the name of the wheel or the sdist under test; empty for a folder
    project_folder: str = "."  # where its source is in the working directory
    editable: dict[str, str] = field(default_factory=dict)  # the folder of each package that is imported from there
    unshipped: list[str] = field(default_factory=list)  # globs of what the project's wheel leaves out on purpose
    accelerator: str = "cpu"
    devices: int = 0
    on_device: list[str] = field(default_factory=list)
    check: str | list[str] | None = None
    toolkit: str = ""  # the version of CUDA or ROCm, where an axis names one
    toolkits: list[str] = field(default_factory=list)  # the versions for which the cell's frameworks have builds
    compiler: bool = False  # whether the tests were promised one
    is_other_project: bool = False  # a rule has given it, so the checkout's source is not its source
    project_extras: list[str] = field(default_factory=list)  # only of such a project


@dataclass
class Service:
    """A helper that runs beside the tests, such as a database."""

    name: str
    run: str | list[str] | None
    image: str | None  # with one, the back end starts it
    port: int | None
    ready: str | list[str] | None  # a command, or a URL
    env: dict[str, str]
    timeout: float
    user: str | None


@dataclass
class Task:
    """One shard of one suite in one cell."""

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
    only: str | None = None  # the one test to run
    tests: list[str] = field(default_factory=list)  # a trial's tests. No other file is collected
    retries: int = 0
    shard: int = 1
    shards: int = 1
    durations: str = ""  # as mlmatrix_split packs them
    nodes: int | None = None  # None where the suite does not say
    start_timeout: float = 600
    services: list[Service] = field(default_factory=list)
    is_traced: bool = False  # whether it records what each test depends on
    unaffected: str = ""  # the tests that need not run, as mlmatrix_unaffected packs them
    input_cell: str = ""  # with `needs`: the cell whose artifacts it gets
    input_digest: str = ""  # of those, once they are there
    is_across: bool = False  # whether its suite runs once for each of several such cells

    @property
    def hosts(self) -> int:
        return self.nodes or 1

    def to_json(self) -> str:
        keys = asdict(self)
        if not self.plan.is_other_project:
            del keys["plan"]["is_other_project"], keys["plan"]["project_extras"]
        if not self.is_traced:  # the runner in the image of an older rendered run does not know these
            del keys["is_traced"], keys["unaffected"]
        if not self.input_cell:
            del keys["input_cell"], keys["input_digest"], keys["is_across"]
        return json.dumps(keys, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Task:
        keys = json.loads(text)
        services = [Service(**service) for service in keys["services"]]
        return cls(**{**keys, "plan": Plan(**keys["plan"]), "services": services})
