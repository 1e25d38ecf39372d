"""Makes the next record from the last one, and from what a run of the suite has shown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.changes.dependencies import Dependency
from orchestrator.changes.impact import Choice, Now
from orchestrator.changes.record import Dependencies, Record, bits_of, numbers_in
from orchestrator.changes.traces import Traced
from orchestrator.runner.evidence.cases import Case

_NOT_TRACED = "only pytest can be traced, in the cell's own environment and from Python 3.8"
_COVERAGE = "pytest-cov's threshold needs all tests"


@dataclass(frozen=True)
class Ran:
    """A suite in one cell, with all of its shards."""

    run: str
    has_passed: bool
    cases: Sequence[Case]
    collected: Sequence[str]  # by pytest, without the unaffected
    unaffected: Sequence[str]


def next_record(earlier: Record, choice: Choice, now: Now, ran: Ran, traced: Traced) -> Record:
    """`traced` numbers its dependencies as `earlier` does. A test stays only if it has just passed or is unaffected."""
    record = Record(
        ran.run,
        now.conditions,
        now.tree.digests,
        now.tree.links,
        now.tree.settings,
        now.packages,
        now.version,
        traced.copied,
        traced.dependencies,
        has_passed=ran.has_passed,
        collects_any_file=traced.collects_any_file,
        runs_whole=_COVERAGE if traced.is_indivisible else "",
    )
    if not traced.processes or any(case.outcome == "passed" and case.id not in traced.tests for case in ran.cases):
        return replace(record, dependencies=Dependencies(), runs_whole=_NOT_TRACED)

    kept = [test for test in ran.unaffected if test in choice.unaffected]
    unpassed = {case.id for case in ran.cases if case.is_bad or case.flaky}
    settled = [case.id for case in ran.cases if case.id in traced.tests and case.id not in unpassed]
    passed = {case.id for case in ran.cases if case.is_proof} | {test for test in kept if choice.unaffected[test]}
    # Many packages read their own version on import. A new one reaches the tests that use __version__, and not all.
    own_metadata = traced.dependencies.bits(Dependency("package", name=name) for name in now.own_packages)
    record.shared = (traced.shared | (earlier.shared if kept else 0)) & ~own_metadata
    record.tests = {**{test: earlier.tests[test] for test in kept}, **{test: traced.tests[test] for test in settled}}
    record.properties = {test: earlier.properties[test] for test in kept if test in earlier.properties}
    for case in (case for case in ran.cases if case.properties):
        record.properties[case.id] = sorted(
            {*record.properties.get(case.id, ()), *(name for name, _ in case.properties)}
        )
    record.skipped = [test for test in record.tests if test not in passed]
    record.unpassed = [test for test in (*ran.collected, *ran.unaffected) if test not in record.tests]
    return _without_unused(record)


def _without_unused(record: Record) -> Record:
    """Drops the dependencies that no test has any more."""
    used = record.shared
    for bits in record.tests.values():
        used |= bits
    if used.bit_count() == len(record.dependencies.all):
        return record
    numbers = {old: new for new, old in enumerate(numbers_in(used))}
    sets = {record.shared, *record.tests.values()}
    renumbered = {bits: bits_of(map(numbers.__getitem__, numbers_in(bits))) for bits in sets}
    return replace(
        record,
        dependencies=Dependencies(record.dependencies.among(used)),
        shared=renumbered[record.shared],
        tests={test: renumbered[bits] for test, bits in record.tests.items()},
    )
