"""Checks the JSON of a run's folder against the dataclass that it was written from."""

from dataclasses import fields
from functools import cache
from typing import Any, Self

from pydantic import ConfigDict, TypeAdapter, model_validator


class Stored:
    """The base of a dataclass that is stored as JSON. It is checked when it is read, and not when it is constructed.

    Annotate numbers and booleans with pydantic's strict types, since the plain ones accept "1" and "yes".
    """

    __pydantic_config__ = ConfigDict(extra="forbid")

    @classmethod
    def validated(cls, keys: Any) -> Self:
        """Builds the dataclass from parsed JSON, or raises ValueError.

        It takes no JSON text, because pydantic's parser refuses the lone surrogates that a test may print.
        """
        kind: type = cls
        instance: Self = _adapter(kind).validate_python(keys)
        return instance

    @model_validator(mode="before")
    @classmethod
    def _has_every_key(cls: type[Any], keys: Any) -> Any:
        """Refuses a missing key, because its default could turn a failure into a pass.

        Format 1 stores every field. A field that is added later must be exempted here.
        """
        if isinstance(keys, dict) and (missing := {field.name for field in fields(cls)} - keys.keys()):
            raise ValueError(f"missing keys: {sorted(missing)}")
        return keys


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    """Builds a class's validator on first use, so that commands that read no run do not pay for it."""
    return TypeAdapter(kind)
