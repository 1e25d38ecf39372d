"""How often the report names a cause that was planted in a generated matrix."""

from collections import Counter

from tests.helpers.planted import score


def run(_):
    kinds = score(1000)
    for kind, counts in {**kinds, "all": sum(kinds.values(), Counter())}.items():
        shares = ", ".join(f"{number / counts.total():.1%} {name}" for name, number in counts.most_common())
        print(f"  {kind}, {counts.total()} matrices: {shares}")
