"""Says which of two axis values is newer, from the spec alone, so that no lock can change the answer."""

import math

from orchestrator.spec.pythons import version_of
from orchestrator.spec.versions import is_series, parse_specifier, parse_version

Age = tuple[float, ...]

_OLDEST, _RELEASE, _LATEST, _UNRELEASED = range(4)
_KEYWORDS: dict[str, Age] = {"oldest": (_OLDEST,), "latest": (_LATEST,), "pre": (_LATEST, 1)}


def age_of(axis: str, value: str) -> Age | None:
    """Returns a key that sorts from old to new, or None for a value that names no release, such as dev or nightly."""
    if axis.rpartition(".")[2] == "python":
        value = version_of(value)
    if version := parse_version(value):
        if is_series(value):  # which stands for its newest release
            return _RELEASE, *version.release, math.inf
        return _RELEASE, *version.release, -1 if version.is_prerelease else 0
    if specifier := parse_specifier(value):
        bounds = [_upper_bound(clause.operator, clause.version) for clause in specifier]
        return min(bounds)
    return _KEYWORDS.get(value.lower())


def _upper_bound(operator: str, text: str) -> Age:
    version = parse_version(text.removesuffix(".*"))
    if version is None or operator in (">", ">=", "!="):
        return (_LATEST,)
    if operator == "~=":
        return _RELEASE, *version.release[:-1], math.inf
    if operator == "<":
        return _RELEASE, *version.release, -math.inf
    return _RELEASE, *version.release, math.inf if text.endswith("*") else 0


def is_no_newer(axis: str, value: str, than: str) -> bool:
    """A value that names no release is newer than all that do. Among such values, or with none, there is no order."""
    if not (value and than):
        return True
    return (age_of(axis, value) or (_UNRELEASED,)) <= (age_of(axis, than) or (_UNRELEASED,))
