"""${{ ... }} references: finding them, and filling them in for a cell."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.spec.axes import as_text, axis_name
from orchestrator.spec.cell import Cell
from orchestrator.spec.document import Location

REFERENCE = re.compile(r"\$\{\{\s*((?:(?!\}\}).)*?)\s*\}\}")


def strings_in(value: Any, location: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(value, str):
        yield location, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from strings_in(item, (*location, key))


def references_in(value: Any) -> set[str]:
    return {name for _, text in strings_in(value) for name in REFERENCE.findall(text)}


@dataclass(frozen=True)
class Scope:
    """The values that references stand for."""

    variables: Mapping[str, str]
    cell: Cell | None = None
    image: str = ""
    args: Sequence[str] = ()

    def value(self, name: str) -> str | list[str]:
        kind, _, key = name.partition(".")
        if kind == "args":
            return list(self.args)
        if kind == "vars":
            return self.variables[key]
        if self.cell is None:
            return ""
        if kind == "cell":
            return self.cell.id if key == "id" else self.image
        value = self.cell.values.get(axis_name(key), "")
        return list(map(as_text, value)) if isinstance(value, list) else as_text(value)

    def fill_text(self, text: str) -> str:
        def joined(match: re.Match[str]) -> str:
            value = self.value(match[1])
            return value if isinstance(value, str) else " ".join(value)

        return REFERENCE.sub(joined, text)

    def fill(self, value: Any) -> Any:
        """Returns a copy with every reference filled in. In a list, a reference to a list becomes several items."""
        if isinstance(value, dict):
            return {key: self.fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [filled for item in value for filled in self._items(item)]
        return self.fill_text(value) if isinstance(value, str) else value

    def _items(self, item: Any) -> list[Any]:
        match = REFERENCE.fullmatch(item) if isinstance(item, str) else None
        value = self.value(match[1]) if match else None
        return list(value) if isinstance(value, list) else [self.fill(item)]
