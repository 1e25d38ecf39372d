"""Resolves a changed input so that the versions of its previous lock stay wherever they can."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from orchestrator.resolve import uv
from orchestrator.resolve.integrity import compile_checked
from orchestrator.resolve.listing import Listing
from orchestrator.resolve.lock import Lock, Package
from orchestrator.resolve.request import Request


def pins_of(packages: Iterable[Package]) -> dict[str, str]:
    return {package.name: f"{package.name}=={package.version}" for package in packages if not package.url}


def compile_keeping(previous: Lock, request: Request, listing: Listing, flags: Sequence[str]) -> list[Package]:
    """Prefers the previous versions, or holds them as constraints and drops those that conflict.

    uv looks for a preferred version on the first index that has it. Where indexes are searched together and that one
    lacks the right wheel, it shuns the very version. Constraints have no such fault.
    """
    held, versions = pins_of(previous.packages), previous.versions
    if not (held and request.sources.best_match):
        return compile_checked(request, listing, flags, {name: versions[name] for name in held})
    afresh: list[Package] = []
    while held:
        try:
            return compile_checked(replace(request, constraints=(*request.constraints, *held.values())), listing, flags)
        except uv.UvFailed as failure:
            if "No solution found" not in str(failure):
                raise
            afresh = afresh or compile_checked(request, listing, flags)
            moved = {package.name for package in afresh if package.version != versions.get(package.name)}
            blamed = held.keys() & set(re.findall(r"[\w.-]+", str(failure)))
            dropped = (blamed & moved) or blamed or held.keys()
            held = {name: pin for name, pin in held.items() if name not in dropped}
    return afresh
