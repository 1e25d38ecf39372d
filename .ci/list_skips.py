"""Prints how many tests were skipped for each reason, from the JUnit report that the argument names."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def list_skips(report: Path) -> None:
    skips = ElementTree.parse(report).iterfind(".//skipped[@type='pytest.skip']")
    reasons = Counter(skip.get("message") for skip in skips)
    if not reasons:
        print("\nNo test was skipped.")
        return
    print("\nThese tests were skipped, because this machine lacks what they need:")
    for reason, number in reasons.most_common():
        print(f"{number:5}  {reason}")
    print('"What the tests need" in docs/contributing.md says how to provide each.')


if __name__ == "__main__":
    path = Path(sys.argv[1])
    if path.exists():  # it does not where pytest never started
        list_skips(path)
