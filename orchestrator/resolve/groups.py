"""Reads a dependency group of pyproject.toml, with the groups that it includes."""

from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.utils import canonicalize_name

from orchestrator.resolve.projects import pyproject_of
from orchestrator.resolve.pyproject import read_tool_uv
from orchestrator.support.text import suggestion


class BadGroup(Exception):
    pass


def lines_of_group(folder: Path, name: str) -> list[str]:
    """Returns the group's lines as they are written."""
    file, groups = folder / "pyproject.toml", _groups_in(folder)
    name = canonicalize_name(name)
    if name not in groups:
        raise BadGroup(f'{file} has no dependency group "{name}".{suggestion(name, groups)}')

    # packaging takes only PEP 508, but PDM writes lines such as `-e file:///${PROJECT_ROOT}/tool` into groups.
    # So packaging is given each line's number in place of the line.
    lines = [item for items in groups.values() for item in items if isinstance(item, str)]
    numbers = {line: str(number) for number, line in enumerate(lines)}
    numbered = {
        group: [numbers[item] if isinstance(item, str) else item for item in items] for group, items in groups.items()
    }
    try:
        return [lines[int(number)] for number in resolve_dependency_groups(numbered, name)]
    except ExceptionGroup as errors:
        raise BadGroup(f"{file}: {errors.exceptions[0]}. Correct it under [dependency-groups].") from None


def _groups_in(folder: Path) -> dict[str, list[Any]]:
    """Returns the groups by their normalised names. uv counts tool.uv.dev-dependencies as part of `dev`."""
    pyproject = pyproject_of(folder)
    groups = {str(canonicalize_name(name)): items for name, items in pyproject.get("dependency-groups", {}).items()}
    tool_uv = read_tool_uv(pyproject.get("tool", {}).get("uv"), folder / "pyproject.toml")
    if tool_uv.dev_dependencies:
        groups["dev"] = [*groups.get("dev", []), *tool_uv.dev_dependencies]
    return groups
