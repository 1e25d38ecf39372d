"""Divides names into the groups that pairs of them connect."""

from collections.abc import Iterable


def connected_groups(names: Iterable[str], pairs: Iterable[tuple[str, str]]) -> list[list[str]]:
    """Returns the smallest groups that keep each pair together. All is in the order of `names`."""
    group_of = {name: [name] for name in names}
    for one, other in pairs:
        small, large = sorted((group_of[one], group_of[other]), key=len)
        if small is not large:
            large += small
            group_of.update(dict.fromkeys(small, large))
    groups: dict[str, list[str]] = {}
    for name, group in group_of.items():
        groups.setdefault(group[0], []).append(name)
    return list(groups.values())
