"""The tests that need not run again, packed to fit into an environment variable."""

from __future__ import annotations

import base64
import hashlib
from typing import Iterable, Mapping

_KEY_LENGTH = 8  # 48 bits


def _key(*tests: str) -> str:
    digest = hashlib.sha256("\0".join(sorted(tests)).encode(errors="replace")).digest()
    return base64.urlsafe_b64encode(digest).decode()[:_KEY_LENGTH]


def _by_file(tests: Iterable[str]) -> list[list[str]]:
    files: dict[str, list[str]] = {}
    for test in dict.fromkeys(tests):
        files.setdefault(test.partition("::")[0], []).append(test)
    return list(files.values())


def pack(unaffected: Mapping[str, bool], others: Iterable[str], room: int) -> str:
    """Packs at most `room` characters. `unaffected` says of each test whether it has passed, and was not skipped.

    Where they do not all fit, one key stands for a whole file. Tests that still do not fit are left to run.
    """
    groups = [[test] for test in unaffected]
    if len(groups) * _KEY_LENGTH >= room:
        files = _by_file([*unaffected, *others])
        groups = [tests for tests in files if all(test in unaffected for test in tests)]
        in_whole_files = {test for tests in groups for test in tests}
        groups += [[test] for test in unaffected if test not in in_whole_files]
    passed: list[str] = []
    skipped: list[str] = []
    for tests in groups[: max(0, room - 1) // _KEY_LENGTH]:
        (passed if any(unaffected[test] for test in tests) else skipped).append(_key(*tests))
    return f"{''.join(passed)} {''.join(skipped)}" if passed else ""


def unpack(packed: str, tests: Iterable[str]) -> dict[str, bool]:
    """Those of the tests that were packed, each with whether it or its file shows a pass."""
    known = {
        keys[start : start + _KEY_LENGTH]: has_passed
        for keys, has_passed in zip(packed.split(" "), (True, False))
        for start in range(0, len(keys), _KEY_LENGTH)
    }
    found = {}
    for of_file in _by_file(tests) if known else ():
        for group in (of_file, *([test] for test in of_file)):
            key = _key(*group)
            if key in known:
                found.update(dict.fromkeys(group, known[key]))
    return found
