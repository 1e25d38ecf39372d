"""The types of the spec's values, and how one mapping overrides another."""

import re
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Self, TypeVar, cast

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

from orchestrator.spec.units import parse_duration, parse_size

T = TypeVar("T")


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def matching(pattern: str, expected: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f'"{value}" is not {expected}.')
        return value

    return AfterValidator(check)


def package_name(value: str) -> str:
    try:
        return canonicalize_name(value, validate=True)
    except InvalidName:
        raise ValueError(f'"{value}" is not a package name.') from None


def _instant(value: str) -> str:
    """Converts to RFC 3339 in UTC, because uv reads a bare date as local time. A date includes its whole day."""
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


def day(value: Any) -> date:
    try:
        return date.fromisoformat(value)
    except (ValueError, TypeError):
        raise ValueError(f'"{value}" is not a date. Write it as in 2027-03-01.') from None


def _inside(value: str) -> str:
    if value.startswith("/") or ".." in value.split("/"):
        raise ValueError(f'"{value}" leaves the spec\'s folder. Give a relative path without "..".')
    return value


def _builds_address(value: str) -> str:
    if unknown := re.search(r"(?<![${])\{(?!build\}|\{)[^{}]*\}", value):
        raise ValueError(f"{unknown[0]} stands for nothing here. Only {{build}} does, for a build such as cu126.")
    return value


def _command(value: Any) -> Any:
    words = as_list(value)
    if not all(isinstance(word, str) for word in words):
        raise ValueError('expected a script or a list of arguments. Put quotes around text that holds ": ".')
    if not "".join(words).strip():
        raise ValueError("the command is empty.")
    return value


def junit_globs(value: Any) -> Any:
    if isinstance(value, str) and value.lower() in ("false", "no", "off"):
        return False
    if not all(isinstance(glob, str) and glob.lower() not in ("true", "yes", "on") for glob in as_list(value)):
        raise ValueError("expected the globs of the reports, or false. pytest needs neither.")
    return as_list(value)


Listed = Annotated[list[T], BeforeValidator(as_list)]
Duration = Annotated[float, BeforeValidator(parse_duration)]
Size = Annotated[int, BeforeValidator(parse_size)]
Package = Annotated[str, AfterValidator(package_name)]
Instant = Annotated[str, AfterValidator(_instant)]
Inside = Annotated[str, AfterValidator(_inside)]
BuildsAddress = Annotated[str, AfterValidator(_builds_address)]
Command = Annotated[str | list[str], BeforeValidator(_command)]
Variable = Annotated[str, matching(r"[A-Za-z_][\w.]*", "the name of an environment variable")]
Name = Annotated[str, matching(r"\w[\w.-]{0,62}", "a name: use up to 63 letters, digits, dots, dashes or underscores")]
ObjectName = Annotated[
    str,
    matching(
        r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*",
        "the name of a Kubernetes object: use lower-case letters, digits, dots and dashes",
    ),
]
User = Annotated[str, matching(r"root|\d+(:\d+)?", "a numeric UID, UID:GID or root")]
Share = Annotated[str, matching(r"\d+|(100|\d?\d(\.\d+)?) ?%", "a number of tests, or a share such as 20%")]
Retries = Annotated[int, Field(ge=0, le=20)]
Shards = Annotated[int, Field(ge=1, le=1000)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
ValuePattern = Annotated[str, matching(r"(?s).*\S.*", "the name of a value")]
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
        if not isinstance(data, dict) or None not in data.values():
            return handler(data)
        names = {field.alias: name for name, field in cls.model_fields.items()}
        nulls = {key for key, value in data.items() if value is None and key in names}
        model = handler({key: value for key, value in data.items() if key not in nulls})
        model._cleared = frozenset(names[key] for key in nulls)
        return model

    @classmethod
    def defaults(cls) -> Self:
        """Returns the same as cls(), without building a validator, which would slow down the import."""
        return cast(Self, cls.model_construct())

    def given(self, name: str) -> bool:
        """Whether the spec sets this key, even to null."""
        return name in self.model_fields_set or name in self._cleared

    def overridden(self, patch: "Model") -> Self:
        """Returns a copy with the patch applied, ignoring the keys that only the patch's class has.

        Lists append, mappings merge, scalars replace and null clears.
        """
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
