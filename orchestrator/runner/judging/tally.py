"""A task's tests over the rounds that `retries` allows."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Iterable

from ..evidence.cases import Case
from .failure import Failure

if TYPE_CHECKING:
    from ..records.peers import Progress

PLUGIN_TIMEOUT = "pytest-timeout ended pytest"


def by_occurrence(cases: Iterable[Case]) -> dict[tuple[str, int], Case]:
    """Keys each case by its id and its number among those with that id, since a command can run a test twice."""
    seen: Counter[str] = Counter()
    keyed = {}
    for case in cases:
        seen[case.id] += 1
        keyed[case.id, seen[case.id]] = case
    return keyed


def stands_for_module(case: Case) -> bool:
    """Whether a case is a whole file or folder, which pytest skipped or could not collect."""
    return "::" not in case.id and not case.classname and case.name != case.id


def _amount(cases: list[Case]) -> str:
    modules = sum(map(stands_for_module, cases))
    amounts = ((len(cases) - modules, "test"), (modules, "module"))
    return " and ".join(f"{number} {noun}{'s' if number > 1 else ''}" for number, noun in amounts if number)


def all_skipped(cases: list[Case]) -> str:
    """Says that these tests and modules, which are all that there were, were skipped."""
    if len(cases) == 1:
        return f"the only {'module' if stands_for_module(cases[0]) else 'test'} was skipped"
    return f"everything was skipped ({_amount(cases)})"


@dataclass
class Tally:
    """The results so far, and the tests that are still without one."""

    cases: list[Case] = field(default_factory=list)
    collected: dict[str, int] = field(default_factory=dict)  # by how many pytest calls, before any was left out
    unreached: list[str] = field(default_factory=list)
    calls: int = 0
    scopes: list[str] = field(default_factory=list)  # the classes, modules or sessions whose teardown may have failed
    retried: dict[str, int] = field(default_factory=dict)  # how often each test has run again after failing
    unaffected: list[str] = field(default_factory=list)  # left out by --changed. One of them has passed before

    @classmethod
    def read(cls, path: Path) -> Tally:
        keys = json.loads(path.read_bytes())
        return cls(**{**keys, "cases": [Case(**case) for case in keys["cases"]]})

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    def then(self, later: Tally, retries: int) -> Tally:
        """Adds a later round. Only a pass within its retries clears a test's failure: a skip or an absence does not."""
        cases, retried = by_occurrence(self.cases), dict(self.retried)
        for key, case in by_occurrence(later.cases).items():
            old = cases.get(key)
            if old is None or old.outcome == "skipped":
                cases[key] = case
            elif case.outcome == "skipped":
                continue
            elif not old.is_bad:  # it has run again beside another test
                cases[key] = replace(case, failures=[*old.failures, *case.failures], flaky=old.flaky or case.flaky)
            elif self.retried.get(case.id, 0) < retries:
                cases[key] = replace(case, failures=[*old.failures, old.as_failure(), *case.failures], flaky=True)
                retried[case.id] = self.retried.get(case.id, 0) + 1
        reached = {case.id for case in later.cases}
        unreached = [test for test in self.unreached if test not in reached] + later.unreached
        return Tally(
            list(cases.values()),
            dict(Counter(self.collected) | Counter(later.collected)),
            list(dict.fromkeys(unreached)),
            max(self.calls, later.calls),
            sorted({*self.scopes, *later.scopes}),
            retried,
            self.unaffected,
        )

    def failure(self) -> Failure | None:
        """The first crash, or else the failed tests, or else the tests that were never reached."""
        bad = [case for case in self.cases if case.is_bad]
        for case in bad:
            if case.crashed:
                detail = case.message.replace("did not finish: ", "", 1)
                return Failure("timeout" if detail.startswith(PLUGIN_TIMEOUT) else "crash", detail)
        if bad:
            message = bad[0].message.strip() or bad[0].outcome
            first = f"{bad[0].id}: {message.splitlines()[0]}"
            return Failure("tests", first if len(bad) == 1 else f"{_amount(bad)} failed, first {first}")
        if self.unreached:
            detail = f"pytest never reached {len(self.unreached)} of its tests, first {self.unreached[0]}"
            return Failure("crash", detail)
        return None

    def progress(self, retries: int) -> Progress:
        """What the hosts of a task tell each other, so that all choose the same tests for the next round."""
        bad = [case for case in self.cases if case.is_bad]
        return {
            "ran": sorted({case.id for case in self.cases}),
            "again": [case.id for case in bad if self.retried.get(case.id, 0) < retries],
            "spent": [case.id for case in bad if self.retried.get(case.id, 0) >= retries],
            "crashed": [case.id for case in bad if case.crashed],
            "unreached": self.unreached,
            "scopes": self.scopes,
            "calls": self.calls,
        }
