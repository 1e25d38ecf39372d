"""Checks what a Python caller passes for a flag, and brings it into the form that a request has."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.errors import UsageError

PathLike = str | os.PathLike[str]
Names = str | Iterable[str] | None  # one, or several
Only = Mapping[str, str | Iterable[str]] | Names  # values by axis, or conditions as in "python=3.12"


def names(keyword: str, given: Names) -> list[str]:
    """An empty list is refused: it would select everything, where a caller who computed it means nothing."""
    if given is None:
        return []
    found = strings(keyword, [given] if isinstance(given, str) else given)
    if not found:
        raise UsageError(f"{keyword} is empty. Give at least one value, or leave it out.")
    return found


def strings(keyword: str, given: Iterable[str]) -> list[str]:
    if isinstance(given, str):
        raise UsageError(f"{keyword} takes a list, as in {given.split()!r}, and not one string.")
    return [text(keyword, value) for value in (given if isinstance(given, Iterable) else [given])]


def text(keyword: str, value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{keyword}: {value!r} is not a string. Put it in quotes; as a number, 3.10 would be 3.1.")
    return value


def axis_conditions(only: Only) -> list[str]:
    if not isinstance(only, Mapping):
        return names("only", only)
    return [f"{axis}={value}" for axis, values in only.items() for value in names(f"only[{axis!r}]", values or [])]


def project_text(project: PathLike | bool | None) -> str | None:
    if project is True:
        raise UsageError("project takes a folder or a wheel, or False for none.")
    if project is False:
        return "false"
    return None if project is None else os.fspath(project)


def backend_settings(**given: str | None) -> dict[str, str]:
    return {name: text(name, value) for name, value in given.items() if value}


def optional_path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given]
