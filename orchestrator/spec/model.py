"""The keys of matrix.yaml, their types and defaults, and how one mapping overrides another."""

import re
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal, Self, TypeVar

from packaging.utils import InvalidName, canonicalize_name
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    model_validator,
)

from orchestrator.spec.units import parse_cpus, parse_duration, parse_size

T = TypeVar("T")


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f'"{value}" is not {expected}.')
        return value

    return AfterValidator(check)


def _package(value: str) -> str:
    try:
        return canonicalize_name(value, validate=True)
    except InvalidName:
        raise ValueError(f'"{value}" is not a package name.') from None


def _instant(value: str) -> str:
    """RFC 3339 in UTC, because uv reads a bare date in the local time zone. A date includes its whole day."""
    if value.lower() == "false":
        return "false"
    try:
        if len(value) == 10:
            moment = datetime.combine(date.fromisoformat(value), time(23, 59, 59))
        else:
            moment = datetime.fromisoformat(value)
    except ValueError:
        raise ValueError(f'"{value}" is not a date. Write it as in 2024-06-30 or 2024-06-30T12:00:00Z.') from None
    return (moment.astimezone(UTC) if moment.tzinfo else moment).strftime("%Y-%m-%dT%H:%M:%SZ")


def _day(value: Any) -> date:
    try:
        return date.fromisoformat(value)
    except (ValueError, TypeError):
        raise ValueError(f'"{value}" is not a date. Write it as in 2027-03-01.') from None


def _inside(value: str) -> str:
    if value.startswith("/") or ".." in value.split("/"):
        raise ValueError(f'"{value}" leaves the spec\'s folder. Give a relative path without "..".')
    return value


def _command(value: Any) -> Any:
    words = as_list(value)
    if not all(isinstance(word, str) for word in words):
        raise ValueError('expected a script or a list of arguments. Put quotes around text that holds ": ".')
    if not "".join(words).strip():
        raise ValueError("the command is empty.")
    return value


def _junit(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in ("false", "no", "off"):
        return False
    if not all(isinstance(glob, str) and glob.lower() not in ("true", "yes", "on") for glob in as_list(value)):
        raise ValueError("expected the globs of the reports, or false. pytest needs neither.")
    return as_list(value)


Listed = Annotated[list[T], BeforeValidator(as_list)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
Size = Annotated[int, BeforeValidator(parse_size)]
Package = Annotated[str, AfterValidator(_package)]
Instant = Annotated[str, AfterValidator(_instant)]
Inside = Annotated[str, AfterValidator(_inside)]
Command = Annotated[str | list[str], BeforeValidator(_command)]
Variable = Annotated[str, _matching(r"[A-Za-z_][\w.]*", "the name of an environment variable")]
Name = Annotated[str, _matching(r"\w[\w.-]{0,62}", "a name: use up to 63 letters, digits, dots, dashes or underscores")]
User = Annotated[str, _matching(r"root|\d+(:\d+)?", "a numeric UID, UID:GID or root")]
Share = Annotated[str, _matching(r"\d+|(100|\d?\d(\.\d+)?) ?%", "a number of tests, or a share such as 20%")]
Retries = Annotated[int, Field(ge=0, le=20)]
Shards = Annotated[int, Field(ge=1, le=1000)]
Environment = dict[Variable, str | None]
Conditions = dict[str, Any]


class Model(BaseModel):
    """A mapping in the spec. A key set to null has its default, and clears what the mapping overrides."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, alias_generator=lambda name: name.replace("_", "-")
    )
    _cleared: frozenset[str] = PrivateAttr(frozenset())

    @model_validator(mode="wrap")
    @classmethod
    def _note_nulls(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return handler(data)
        names = {field.alias: name for name, field in cls.model_fields.items()}
        nulls = {key for key, value in data.items() if value is None and key in names}
        model = handler({key: value for key, value in data.items() if key not in nulls})
        model._cleared = frozenset(names[key] for key in nulls)
        return model

    def given(self, name: str) -> bool:
        return name in self.model_fields_set or name in self._cleared

    def overridden(self, patch: "Model") -> Self:
        """Lists append, mappings merge, scalars replace and null clears. Keys that only the patch has are left out."""
        changes = {}
        for name, field in type(self).model_fields.items():
            if name in patch._cleared:
                changes[name] = field.get_default(call_default_factory=True)
            elif name in patch.model_fields_set:
                changes[name] = _merged(getattr(self, name), getattr(patch, name))
        return self.model_copy(update=changes)


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, Model) and isinstance(new, Model):
        return old.overridden(new)
    if isinstance(old, dict) and isinstance(new, dict):
        return {**old, **{key: _merged(old.get(key), value) for key, value in new.items()}}
    if isinstance(old, list) and isinstance(new, list):
        return old + new
    return new


class NamedIndex(Model):
    url: str
    packages: Listed[Package] = []


class Resolve(Model):
    exclude_newer: Instant | None = None
    exclude_newer_package: dict[Package, Instant | None] = {}
    resolution: Literal["highest", "lowest-direct", "lowest"] = "highest"
    overrides: Listed[str] = []
    omit: Listed[Package] = []
    index: str | None = None
    indexes: dict[Name, NamedIndex | None] = {}
    find_links: Listed[str] = []
    build: Listed[Annotated[str, AfterValidator(lambda name: name if name == "*" else _package(name))]] = []


class Image(Model):
    base: str | None = None
    apt: Listed[Annotated[str, _matching(r"([a-z0-9][\w+.:=~*/-]*)?", "a Debian package")]] = []
    dockerfile: str | None = None
    user: User | None = None
    prebuilt: str | None = None


ImageOrBase = Annotated[Image, BeforeValidator(lambda value: {"base": value} if isinstance(value, str) else value)]


class Files(Model):
    include: Listed[Inside] = []
    exclude: Listed[str] = []


class Resources(Model):
    cpu: Annotated[float, BeforeValidator(parse_cpus)] | None = None
    memory: Size | None = None
    shm: Size | None = None
    gpus: Annotated[int, Field(ge=0, le=1024)] | None = None


class Toleration(Model):
    key: str | None = None
    operator: Literal["Exists", "Equal"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    toleration_seconds: int | None = Field(None, alias="tolerationSeconds")


class Accelerator(Model):
    resource: str | None = None
    node_selector: dict[str, str | None] = {}
    tolerations: Listed[Toleration] = []
    runtime_class: str | None = None
    devices: Listed[str] = []
    index: str | None = None
    image: ImageOrBase = Image()
    check: Command | None = None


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


class Suite(Model):
    run: Command
    setup: Command | None = None
    workdir: Inside = "."
    when: Conditions = {}
    env: Environment = {}
    junit: Annotated[list[str] | Literal[False], BeforeValidator(_junit)] = []
    timeout: Duration = 30 * 60
    resources: Resources = Resources()
    artifacts: Listed[Inside] = []
    network: bool = True
    retries: Retries = 0
    shards: Shards = 1
    nodes: Annotated[int, Field(ge=1, le=128)] | None = None
    services: dict[Annotated[str, _matching(r"\w[\w-]{0,39}", "a name of up to 40 letters or digits")], Service] = {}


class CellKeys(Model):
    """The keys that stand at the top level and that rules can change."""

    requirements: Listed[str] = []
    constraints: Listed[str] = []
    env: Environment = {}
    resolve: Resolve = Resolve()
    image: ImageOrBase = Image()
    on_device: Listed[str] = []


class Rule(CellKeys):
    when: Conditions
    resources: Resources = Resources()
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


class Waiver(Model):
    test: Annotated[str, _matching(r"(?s).*\w.*", "a test's id")]
    when: Conditions = {}
    suite: str | None = None
    reason: Annotated[str, _matching(r"(?s).*\S.*", "a reason")]
    until: Annotated[date, BeforeValidator(_day)]


class Gate(Model):
    profile: str | None = None
    require: Listed[Conditions] = []
    min_tests: Annotated[int, Field(ge=0)] | None = None
    max_skipped: Share | None = None
    max_flaky: Share | None = None
    every_test_runs: bool = False
    support_claims: bool = False
    waivers: Listed[Waiver] = []


def frameworks_by_axis(value: Any) -> Any:
    """Every form of `frameworks` as {axis: {accelerator: requirement}}, where "*" stands for any accelerator."""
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
    backend: (
        Annotated[Literal["local", "docker", "kubernetes", "ray"], BeforeValidator(lambda v: str(v).lower())] | None
    ) = None
    registry: str | None = None
    kubernetes: Kubernetes = Kubernetes()
    ray: Ray = Ray()
    profiles: dict[Name, Annotated[Profile, BeforeValidator(lambda keys: keys or {})]] = {}
    gate: Gate = Gate()


class Root(CellKeys, RunKeys):
    matrix: Any
    suites: dict[Name, Suite] = Field(min_length=1)
    frameworks: Annotated[dict[str, dict[str, str]], BeforeValidator(frameworks_by_axis)] = {}
    project: str | None = None
    files: Files = Files()
    interpreter: str | None = None
    accelerators: dict[str, Accelerator] = {}
    secrets: Listed[Annotated[str, _matching(r"[A-Za-z_]\w*\??", "the name of an environment variable")]] = []
    vars: dict[str, str | None] = {}
    mounts: dict[Name, Mount] = {}
    rules: Listed[Rule] = []
