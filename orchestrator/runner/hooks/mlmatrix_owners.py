"""Which distribution a name in site-packages belongs to."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Iterable

if TYPE_CHECKING:
    from .mlmatrix_probe import distributions
else:
    from mlmatrix_probe import distributions

_ACTS_UNIMPORTED = re.compile(r"\.(so(\.\d+)*|dylib|pth),")  # native code is loaded without Python's knowing


def _stem(name: str) -> str:
    return name if name.endswith("-info") else name.partition(".")[0]


class Owners:
    def __init__(self, paths: Iterable[str]) -> None:
        self._names: dict[str, set[str]] = {}
        self.always_used: set[str] = set()  # a name of each distribution whose use cannot be seen
        for name, _, folder in distributions(paths):
            record = ""
            with suppress(OSError), open(os.path.join(folder, "RECORD"), encoding="utf-8", errors="replace") as file:
                record = file.read()
            own = os.path.basename(folder)
            for top in {own, *re.findall(r"^[^/,\n]+", record, re.MULTILINE)}:
                self._names.setdefault(_stem(top), set()).add(name)
            if ".py," not in record or _ACTS_UNIMPORTED.search(record):
                self.always_used.add(own)

    def of(self, names: Iterable[str]) -> list[str]:
        return sorted({owner for name in names for owner in self._names.get(_stem(name), ())})
