"""What is known of one suite in one cell: the tests that have passed, what they depend on, and how that was."""

import base64
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from orchestrator.changes.dependencies import Dependency


class Dependencies:
    """Numbers the dependencies, so that a set of them is the bits of an integer. A large suite has millions in all."""

    def __init__(self, known: Iterable[Dependency] = ()) -> None:
        self.all = list(known)
        self._numbers = {dependency: number for number, dependency in enumerate(self.all)}

    def number(self, dependency: Dependency) -> int:
        if dependency not in self._numbers:
            self._numbers[dependency] = len(self.all)
            self.all.append(dependency)
        return self._numbers[dependency]

    def find(self, dependency: Dependency) -> int | None:
        return self._numbers.get(dependency)

    def bits(self, dependencies: Iterable[Dependency]) -> int:
        return bits_of(map(self.number, dependencies))

    def among(self, bits: int) -> Iterator[Dependency]:
        return (self.all[number] for number in numbers_in(bits))


def bits_of(numbers: Iterable[int]) -> int:
    return sum(1 << number for number in set(numbers))


def numbers_in(bits: int) -> Iterator[int]:
    digits = bin(bits)[:1:-1]
    number = digits.find("1")
    while number >= 0:
        yield number
        number = digits.find("1", number + 1)


@dataclass
class Record:
    run: str = ""
    # How things were.
    conditions: dict[str, str] = field(default_factory=dict)
    digests: Mapping[str, str] = field(default_factory=dict)  # as a Tree has them, and the next two
    links: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    packages: dict[str, list[str]] = field(default_factory=dict)  # the version and the digest of each
    version: str = ""  # all that may give the project its version, apart from its files
    copied: list[str] = field(default_factory=list)  # the files that the build takes as they are
    # What the tests depend on.
    dependencies: Dependencies = field(default_factory=Dependencies)
    shared: int = 0  # those of all tests
    tests: dict[str, int] = field(default_factory=dict)  # those of each test that has passed or was skipped
    skipped: list[str] = field(default_factory=list)
    unpassed: list[str] = field(default_factory=list)  # the other tests
    properties: dict[str, list[str]] = field(default_factory=dict)  # the names of those that each test records
    # What else decides how much must run.
    has_passed: bool = False  # the suite as a whole
    collects_any_file: bool = False
    runs_whole: str = ""  # why no test can be left out once the suite runs

    def withdraw(self, tests: Iterable[str]) -> None:
        """Notes that the suite has failed, with these tests."""
        self.has_passed = False
        self.unpassed += [test for test in tests if self.tests.pop(test, None) is not None]

    def as_json(self) -> dict[str, Any]:
        distinct = {bits: number for number, bits in enumerate(dict.fromkeys(self.tests.values()))}
        width = len(self.dependencies.all) // 8 + 1
        rows = b"".join(bits.to_bytes(width) for bits in distinct)
        return {
            **vars(self),
            "dependencies": self.dependencies.all,
            "shared": hex(self.shared),
            "tests": {test: distinct[bits] for test, bits in self.tests.items()},
            "sets": base64.b64encode(zlib.compress(rows, 1)).decode(),
        }

    @classmethod
    def from_json(cls, keys: dict[str, Any]) -> "Record":
        keys = dict(keys)
        rows, width = zlib.decompress(base64.b64decode(keys.pop("sets"))), len(keys["dependencies"]) // 8 + 1
        bits = cache(lambda number: int.from_bytes(rows[number * width : (number + 1) * width]))
        keys["dependencies"] = Dependencies(Dependency(*fields) for fields in keys["dependencies"])
        keys["tests"] = {test: bits(number) for test, number in keys["tests"].items()}
        return cls(**{**keys, "shared": int(keys["shared"], 16)})
