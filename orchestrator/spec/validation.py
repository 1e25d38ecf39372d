"""Turns pydantic's findings into messages with a line, a cause and a next step."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import ValidationError

from orchestrator.spec.document import Location
from orchestrator.spec.fields import Model
from orchestrator.spec.model import Root
from orchestrator.support.text import suggestion

_EXPECTED = {
    "dict_type": "expected a mapping of keys to values.",
    "model_type": "expected a mapping of keys to values.",
    "bool_parsing": "expected true or false.",
    "bool_type": "expected true or false.",
    "float_parsing": "expected a number, such as 0.001 or 1e-3.",
    "float_type": "expected a number, such as 0.001 or 1e-3.",
    "int_parsing": "expected a whole number.",
    "int_type": "expected a whole number.",
    "missing": "this key is required.",
    "string_type": 'expected text. Put quotes around text that holds ": " or starts with { or [.',
    "too_short": "needs at least one entry.",
}


def problems_in(error: ValidationError, *, unfilled: bool = False) -> Iterator[tuple[Location, str]]:
    """Yields each problem with its location. With `unfilled`, a value that holds a reference is checked later."""
    for problem in error.errors():
        location = tuple(part for part in problem["loc"] if part != "[key]")
        if problem["type"] == "extra_forbidden":
            yield location, _unknown_key(location)
        elif not (unfilled and isinstance(problem["input"], str) and "${{" in problem["input"]):
            yield location, _message(problem)


def _message(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "literal_error":
        return f'"{problem["input"]}" is not one of {problem["ctx"]["expected"]}.'
    return _EXPECTED.get(problem["type"]) or f"{problem['msg'].replace('Input should', 'must')}."


def _unknown_key(location: Location) -> str:
    model: type[Model] = Root
    parts = [part for part in location[:-1] if isinstance(part, str)]
    while parts:
        key = parts.pop(0)
        annotation = next(field.annotation for field in model.model_fields.values() if field.alias == key)
        if getattr(annotation, "__origin__", None) is dict:
            parts.pop(0)  # the user's own name for an entry
        model = next(_models_in(annotation))
    key = str(location[-1])
    known = [str(field.alias) for field in model.model_fields.values()]
    *outer, inner = key.split(".")
    if outer and outer[0] in known:  # as the manual and the messages name a key
        nested = "".join(f"{name}: {{" for name in outer) + f"{inner}: ..." + "}" * len(outer)
        return f"unknown key. A dot stands for nesting, so write `{nested}`."
    return "unknown key." + suggestion(key, known)


def _models_in(annotation: Any) -> Iterator[type[Model]]:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
