"""The keys of matrix.yaml, with their types and defaults."""

from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    model_validator,
)

from orchestrator.spec.fields import (
    BuildsAddress,
    Command,
    Conditions,
    Duration,
    Environment,
    Inside,
    Instant,
    Listed,
    Model,
    Name,
    ObjectName,
    Package,
    Retries,
    Shards,
    Share,
    Size,
    Tolerance,
    User,
    ValuePattern,
    Variable,
    as_list,
    day,
    junit_globs,
    matching,
    package_name,
)
from orchestrator.spec.units import parse_cpus


class NamedIndex(Model):
    url: str
    packages: Listed[Package] = []


class NightlySource(Model):
    index: BuildsAddress | None = None
    package: Package | None = None
    with_: Listed[Package] = Field([], alias="with")
    unmarked: bool = False


class Resolve(Model):
    exclude_newer: Instant | None = None
    exclude_newer_package: dict[Package, Instant | None] = {}
    resolution: Literal["highest", "lowest-direct", "lowest"] = "highest"
    overrides: Listed[str] = []
    omit: Listed[Package] = []
    index: str | None = None
    indexes: dict[Name, NamedIndex | None] = {}
    find_links: Listed[str] = []
    nightlies: dict[Package, NightlySource | None] = {}
    build: Listed[Annotated[str, AfterValidator(lambda name: name if name == "*" else package_name(name))]] = []
    no_sources: bool = False
    no_sources_package: Listed[Package] = []
    ignore_uv: Listed[Literal["constraint-dependencies", "override-dependencies", "exclude-dependencies"]] = []


class Image(Model):
    base: str | None = None
    apt: Listed[Annotated[str, matching(r"([a-z0-9][\w+.:=~*/-]*)?", "a Debian package")]] = []
    compiler: bool = False
    dockerfile: str | None = None
    user: User | None = None
    prebuilt: str | None = None


ImageOrBase = Annotated[Image, BeforeValidator(lambda value: {"base": value} if isinstance(value, str) else value)]


class Files(Model):
    include: Listed[Inside] = []
    exclude: Listed[str] = []
    unshipped: Listed[Inside] = []


class Resources(Model):
    cpu: Annotated[float, BeforeValidator(parse_cpus)] | None = None
    memory: Size | None = None
    shm: Size | None = None
    disk: Size | None = None
    gpus: Annotated[int, Field(ge=0, le=1024)] | None = None


class Toleration(Model):
    key: str | None = None
    operator: Literal["Exists", "Equal"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    toleration_seconds: int | None = Field(None, alias="tolerationSeconds")


class Accelerator(Model):
    resource: str | None = None
    claim_template: ObjectName | None = None
    node_selector: dict[str, str | None] = {}
    tolerations: Listed[Toleration] = []
    runtime_class: str | None = None
    devices: Listed[str] = []
    index: BuildsAddress | None = None
    image: ImageOrBase = Image.defaults()
    check: Command | None = None

    @model_validator(mode="after")
    def _asks_once(self) -> Self:
        if self.resource and self.claim_template:
            raise ValueError("claim-template takes the place of resource. Keep one of them.")
        return self


class Mount(Model):
    env: Variable | None = None
    host: str | None = None
    claim: str | None = None
    read_only: bool = False


class Service(Model):
    run: Command | None = None
    image: str | None = None
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    ready: Command | None = None
    env: dict[Variable, str] = {}
    timeout: Duration = 2 * 60
    user: User | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (self.run or self.image):
            raise ValueError("a service needs `run` or `image`.")
        if not (self.port or self.ready):
            raise ValueError("a service needs `port` or `ready`, or nothing can tell when it answers.")
        if self.user and not self.image:
            raise ValueError("`user` is for a service with an `image`. A command runs as the tests do.")
        return self


class Needs(Model):
    suite: str
    across: Listed[str] = []
    from_: Literal["all", "older"] = Field("all", alias="from")

    @model_validator(mode="after")
    def _has_axes_to_order(self) -> Self:
        if self.given("from_") and not self.across:
            raise ValueError("`from` chooses among the cells that `across` gives. Add `across`, or leave it out.")
        return self


def needs_keys(value: Any) -> Any:
    if isinstance(value, list):
        raise ValueError("a suite needs one other. Give its name, as in `needs: save`, and let that one need the next.")
    return {"suite": value} if isinstance(value, str) else value


class Suite(Model):
    run: Command
    setup: Command | None = None
    workdir: Inside = "."
    when: Conditions = {}
    requirements: Listed[str] = []
    env: Environment = {}
    junit: Annotated[list[str] | Literal[False], BeforeValidator(junit_globs)] = []
    timeout: Duration = 30 * 60
    resources: Resources = Resources.defaults()
    artifacts: Listed[Inside] = []
    needs: Annotated[Needs, BeforeValidator(needs_keys)] | None = None
    network: bool = True
    retries: Retries = 0
    shards: Shards = 1
    nodes: Annotated[int, Field(ge=1, le=128)] | None = None
    services: dict[Annotated[str, matching(r"\w[\w-]{0,39}", "a name of up to 40 letters or digits")], Service] = {}


class CellKeys(Model):
    """The keys that stand at the top level and that rules can change."""

    requirements: Listed[str] = []
    constraints: Listed[str] = []
    env: Environment = {}
    resolve: Resolve = Resolve.defaults()
    image: ImageOrBase = Image.defaults()
    on_device: Listed[str] = []


class Rule(CellKeys):
    when: Conditions
    project: str | None = None
    resources: Resources = Resources.defaults()
    timeout: Duration | None = None
    retries: Retries = 0
    shards: Shards = 1
    optional: bool = False


class Kubernetes(Model):
    context: str | None = None
    namespace: str | None = None
    service_account: str | None = None
    image_pull_secrets: Listed[str] = []
    queue: str | None = None
    start_timeout: Duration = 10 * 60
    hold: Duration = 10 * 60
    keep: Duration = 24 * 3600
    pod: dict[str, Any] = {}


class Ray(Model):
    address: str | None = None
    start_timeout: Duration = 10 * 60


class Profile(Model):
    only: Listed[Conditions] = []  # any of them
    skip: Listed[Conditions] = []
    suites: Listed[str] = []
    sample: Literal["pairwise", "edges"] | None = None


class Compare(Model):
    value: ValuePattern
    against: Annotated[Conditions, Field(min_length=1)]
    rtol: Tolerance = 0
    atol: Tolerance = 0
    when: Conditions = {}
    suite: str | None = None


class Waiver(Model):
    test: Annotated[str, matching(r"(?s).*\w.*", "a test's id")] | None = None
    value: ValuePattern | None = None
    when: Conditions = {}
    from_: Conditions = Field({}, alias="from")
    suite: str | None = None
    reason: Annotated[str, matching(r"(?s).*\S.*", "a reason")]
    until: Annotated[date, BeforeValidator(day)]

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.test or self.value):
            raise ValueError("a waiver needs the `test` that fails, or the `value` that drifts.")
        return self


class Gate(Model):
    profile: str | None = None
    require: Listed[Conditions] = []
    require_files: Listed[str] = []
    min_tests: Annotated[int, Field(ge=0)] | None = None
    max_skipped: Share | None = None
    max_flaky: Share | None = None
    every_test_runs: bool = False
    support_claims: bool = False
    waivers: Listed[Waiver] = []


def frameworks_by_axis(value: Any) -> Any:
    """Turns every form of `frameworks` into {axis: {accelerator: requirement}}, where "*" is any accelerator."""
    entries: dict[str, Any] = {}
    for item in as_list(value):
        entries.update(item if isinstance(item, dict) else {str(item): None})
    return {
        axis: {"*": package or axis.rpartition(".")[2]} if package is None or isinstance(package, str) else package
        for axis, package in entries.items()
    }


class RunKeys(Model):
    """The keys that hold for a whole run."""

    name: str | None = None
    backend: Annotated[str, BeforeValidator(lambda name: str(name).lower())] | None = None
    registry: str | None = None
    kubernetes: Kubernetes = Kubernetes.defaults()
    ray: Ray = Ray.defaults()
    profiles: dict[Name, Annotated[Profile, BeforeValidator(lambda keys: keys or {})]] = {}
    gate: Gate = Gate.defaults()
    compare: Listed[Compare] = []


class Root(CellKeys, RunKeys):
    todo: Listed[str] = []
    matrix: Any
    suites: dict[Name, Suite] = Field(min_length=1)
    frameworks: Annotated[dict[str, dict[str, str]], BeforeValidator(frameworks_by_axis)] = {}
    project: str | None = None
    files: Files = Files.defaults()
    interpreter: str | None = None
    accelerators: dict[str, Accelerator] = {}
    secrets: Listed[Annotated[str, matching(r"[A-Za-z_]\w*\??", "the name of an environment variable")]] = []
    vars: dict[str, str | None] = {}
    mounts: dict[Name, Mount] = {}
    rules: Listed[Rule] = []
