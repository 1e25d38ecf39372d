"""Finds the tests that must run in one process, since one of them needs another or stands for another."""

from __future__ import annotations

import re
import unittest
from typing import Any, Hashable, Iterator, Sequence

import pytest

# The marks of pytest-dependency, pytest-depends, pytest-order and pytest-ordering.
_LINKING_MARKS = ("dependency", "depends", "order", "run")
_LINKING_KEYS = ("depends", "on", "after", "before")


def groups_of(items: Sequence[Any], distribution: str, *, with_shared_state: bool = False) -> list[int]:
    """A number for each test, which is equal for those that belong together.

    `distribution` is xdist's --dist. `with_shared_state` also joins the users of a class's or a module's fixture.
    """
    leaders = list(range(len(items)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    links = _Links(items)
    first_with: dict[Hashable, int] = {}
    for index, item in enumerate(items):
        keys = [*_own_keys(item, distribution), *links.keys(item), *(_shared_state(item) if with_shared_state else ())]
        for key in keys:
            other = leader(first_with.setdefault(key, index))
            leaders[leader(index)] = other
    return [leader(index) for index in range(len(items))]


def _file(item: Any) -> str:
    return str(item.nodeid.partition("::")[0])


def _own_keys(item: Any, distribution: str) -> Iterator[Hashable]:
    """What ties a test to others. Tests with a key in common are one group."""
    yield "id", item.nodeid
    is_example = not isinstance(item, pytest.Function)  # a document's examples share their variables
    if is_example or distribution == "loadfile":
        yield "file", _file(item)
    if distribution == "loadscope" or item.get_closest_marker("incremental"):
        yield "parent", item.parent.nodeid
    for mark in item.iter_markers("xdist_group"):
        yield "group", str(mark.args[0] if mark.args else mark.kwargs.get("name", "default"))
    if _is_named_by_position(item) or "test_step" in getattr(item, "fixturenames", ()):  # pytest-steps
        yield "function", item.nodeid.partition("[")[0]


def _is_named_by_position(item: Any) -> bool:
    """Whether the id is as in test[config7]. In another process, the seventh value may be another one."""
    if not hasattr(item, "callspec"):
        return False
    return any(
        part.startswith(name) and part[len(name) :].isdigit() and not isinstance(value, str)
        for part in item.callspec.id.split("-")
        for name, value in item.callspec.params.items()
    )


def _shared_state(item: Any) -> Iterator[Hashable]:
    """A key for a test's unittest class, and for each class or module fixture that it uses."""
    if isinstance(getattr(item, "cls", None), type) and issubclass(item.cls, unittest.TestCase):
        yield "parent", item.parent.nodeid
    for name, definitions in getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).items():
        if definitions and definitions[-1].scope in ("class", "module"):
            yield "fixture", name, item.parent.nodeid if definitions[-1].scope == "class" else _file(item)


class _Links:
    """Keeps whole each file in which a mark links tests, since a test can also ask for another while it runs."""

    def __init__(self, items: Sequence[Any]) -> None:
        marks = [(item, mark) for item in items for mark in item.iter_markers() if mark.name in _LINKING_MARKS]
        self.files = {_file(item) for item, _ in marks}
        self.names = {name for _, mark in marks if _reaches_other_files(mark) for name in _named_in(mark)}
        # A link to another file may go by a name of its own, or by an ordinal, so all such files are one group.
        self.is_one_group = any(_reaches_other_files(mark) for _, mark in marks)
        if self.names:
            self.files |= {_file(item) for item in items if self.names & _names_of(item)}

    def keys(self, item: Any) -> Iterator[Hashable]:
        if _file(item) in self.files:
            yield "linked" if self.is_one_group else ("file", _file(item))


def _reaches_other_files(mark: Any) -> bool:
    return mark.name != "dependency" or mark.kwargs.get("scope") in ("session", "package")


def _named_in(mark: Any) -> Iterator[str]:
    """The last part of each test, class or file that a mark names."""
    for key in _LINKING_KEYS:
        value = mark.kwargs.get(key) or ()
        for name in [value] if isinstance(value, str) else value:
            yield re.split("::|/", str(name).partition("[")[0])[-1]


def _names_of(item: Any) -> set[str]:
    return set(re.split("::|/", item.nodeid.partition("[")[0]))
