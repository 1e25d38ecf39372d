"""Writes matrix.schema.json: the keys from the spec's model, and their descriptions from spec.md."""

import json
import re
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from orchestrator.backends.registry import BACKENDS
from orchestrator.spec.fields import Model
from orchestrator.spec.model import Image, Needs, Root

HERE = Path(__file__).parent
MEANINGS = dict(re.findall(r"^\| `([a-z.-]+)` \| (.+) \|$", (HERE / "spec.md").read_text(), re.MULTILINE))
SCALAR = {"type": ["string", "number", "boolean", "null"]}  # any may hold a reference, and null clears
ALIASES = {"accelerators.image": "image", "rules.resources": "suites.resources"}


def meaning(path):
    """A rule's keys mean what they do at the top level or in a suite."""
    path = re.sub("|".join(ALIASES) + r"(?=\.)", lambda found: ALIASES[found[0]], path)
    bare = path.removeprefix("rules.")
    return MEANINGS.get(path) or MEANINGS.get(bare) or MEANINGS.get(f"suites.{bare}")


def schema_of(kind, path):
    if path == "backend":
        return {"anyOf": [{"enum": list(BACKENDS)}, SCALAR]}
    origin, arguments = get_origin(kind), [each for each in get_args(kind) if each is not type(None)]
    if origin is Annotated:
        return schema_of(arguments[0], path)
    if origin in (Union, UnionType):
        return (
            {"anyOf": [schema_of(each, path) for each in arguments]} if arguments[1:] else schema_of(arguments[0], path)
        )
    if origin is list:
        return {"anyOf": [{"type": "array", "items": (item := schema_of(arguments[0], path))}, item]}
    if origin is dict and path != "frameworks":
        return {"type": ["object", "null"], "additionalProperties": schema_of(arguments[1], path)}
    if origin is Literal:
        return {"anyOf": [{"enum": arguments}, SCALAR]}
    if isinstance(kind, type) and issubclass(kind, Model):
        return object_schema(kind, path)
    return {} if kind is Any or origin is dict else SCALAR


def object_schema(model, path):
    properties = {}
    for field in model.model_fields.values():
        key = f"{path}.{field.alias}".lstrip(".")
        description = meaning(key) or (MEANINGS[path] if path.endswith("tolerations") else MEANINGS[key])
        properties[field.alias] = {"description": description, **schema_of(field.annotation, key)}
    required = [field.alias for field in model.model_fields.values() if field.is_required()]
    kinds = ["object", "null", *(["string"] if model in (Image, Needs) else [])]
    return {"type": kinds, "properties": properties, "required": required, "additionalProperties": False}


def text():
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "matrix.yaml", **object_schema(Root, "")}
    return json.dumps(schema, indent=1) + "\n"


if __name__ == "__main__":
    (HERE / "matrix.schema.json").write_text(text())
