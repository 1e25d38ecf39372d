"""--part: deals a selection's cells out to its parts. The same cells give the same parts on every machine."""

import heapq
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from orchestrator.errors import UsageError
from orchestrator.spec.axes import as_text, system_of, values_of
from orchestrator.spec.cell import Cell

MAX_PARTS = 1000
USUAL_PLATFORM = "linux-x86_64"

_INTEL_MAC = re.compile(r"macos-(1[0-3]|.*-intel|.*-large)")  # among GitHub's runner labels


def parse_part(text: str) -> tuple[int, int]:
    """Returns the K and the N of K/N."""
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match:
        raise UsageError(f"--part {text}: write K/N, as in 1/4 for the first of four parts.")
    number, count = int(match[1]), int(match[2])
    if not 1 <= count <= MAX_PARTS:
        raise UsageError(f"--part {text}: there can be from 1 to {MAX_PARTS} parts.")
    if not 1 <= number <= count:
        raise UsageError(f"--part {text}: parts count from 1, so give one from 1/{count} to {count}/{count}.")
    return number, count


def platform_of(cell: Cell) -> str:
    """Returns the platform that a cell is for, whichever machine asks. What it leaves open is as on hosted runners."""
    named = _named_platform(cell)
    label = named.get("os", "linux")
    system = system_of(label)
    usual_arch = "arm64" if system == "macos" and not _INTEL_MAC.fullmatch(label) else "x86_64"
    return f"{system}-{named.get('arch', usual_arch)}"


def on_its_platform(cell: Cell) -> Cell:
    """Returns a cell as the machines of its platform see it."""
    system, _, arch = platform_of(cell).rpartition("-")
    return on_platform(cell, system, arch)


def on_platform(cell: Cell, system: str, arch: str) -> Cell:
    """Returns a cell with this os and this arch, unless it names its own."""
    return replace(cell, values={**cell.values, "os": system, "arch": arch, **_named_platform(cell)})


def _named_platform(cell: Cell) -> dict[str, str]:
    return {axis: as_text(value) for axis, value in values_of(cell.axes).items() if axis in ("os", "arch")}


def deal(groups: Sequence[Sequence[Cell]], count: int, seconds: Mapping[str, float]) -> dict[str, int]:
    """Returns the part of each cell, by its id. A group stays together. `seconds` has how long some cells take.

    The longest group goes first, to the part with the least work. Each kind of machine is dealt out on its own,
    or one part could get all the cells that these machines can host, and the others only those that they cannot.
    """
    known = [seconds[cell.id] for group in groups for cell in group if seconds.get(cell.id)]
    usual = fmean(known) if known else 1.0
    kinds: dict[frozenset[tuple[str, str]], list[tuple[float, Sequence[Cell]]]] = {}
    for group in groups:
        kind = frozenset((platform_of(cell), cell.accelerator) for cell in group)
        kinds.setdefault(kind, []).append((sum(seconds.get(cell.id) or usual for cell in group), group))

    parts: dict[str, int] = {}
    for weighed in kinds.values():
        sizes = Counter(parts.values())
        queue = sorted((0.0, sizes[number], number) for number in range(1, count + 1))
        for weight, group in sorted(weighed, key=lambda item: -item[0]):
            work, size, number = queue[0]
            heapq.heapreplace(queue, (work + weight, size + len(group), number))
            parts.update({cell.id: number for cell in group})
    return parts
