"""Joins several results into one: those of a task's hosts, and those of a suite's shards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CANCELLED, STATUSES, CellRecord, Outcome, TaskResult
from orchestrator.runner.evidence.cases import Case, count
from orchestrator.runner.judging.judge import Judgement
from orchestrator.runner.judging.tally import Tally, all_skipped, by_occurrence

# When one host fails, the others' tests fail too, on a broken connection. The earliest of these is the cause.
_CAUSES = ("mismatch", "no-accelerator", "install", "setup", "oom", "crash", "timeout")
_SAME_IDS = "A test's id must be the same in every process."


def deciding_host(hosts: Sequence[Judgement]) -> int:
    """Returns the rank of the host whose judgement is the task's."""

    def weight(rank: int) -> tuple[int, ...]:
        """A failure of its own comes first, then one that followed it, then a pass, then a host that ran nothing."""
        host = hosts[rank]
        cause = _CAUSES.index(host.reason) if host.reason in _CAUSES else len(_CAUSES)
        return host.is_idle, host.reason is None, host.follows_peer, cause

    return min(range(len(hosts)), key=weight)


def join_hosts(hosts: Sequence[Judgement]) -> Judgement:
    """Joins the hosts' judgements. A test passes only if it passed on every host that ran it."""
    rank = deciding_host(hosts)
    if len(hosts) == 1:
        return hosts[0]
    cases: dict[tuple[str, int], Case] = {}
    collected: Counter[str] = Counter()
    for host in (hosts[rank], *hosts):
        collected |= Counter(host.tally.collected)
        for key, case in by_occurrence(host.cases).items():
            known = cases.setdefault(key, case)
            worst = max(known, case, key=_precedence_among_hosts)
            cases[key] = replace(
                worst, flaky=known.flaky or case.flaky, failures=worst.failures or case.failures or known.failures
            )
    _pool_properties(cases, hosts)
    unreached = list(dict.fromkeys(test for host in hosts for test in host.tally.unreached))
    return replace(
        hosts[rank],
        detail=f"host {rank}: {hosts[rank].detail}" if hosts[rank].reason else "",
        tally=Tally(list(cases.values()), dict(collected), unreached),
        warnings=list(dict.fromkeys(text for host in hosts for text in host.warnings)),
    )


def _pool_properties(cases: dict[tuple[str, int], Case], hosts: Sequence[Judgement]) -> None:
    """Gives each test what all hosts have recorded, in the order of their ranks."""
    properties: dict[tuple[str, int], list[list[str]]] = {}
    for host in hosts:
        for key, case in by_occurrence(host.cases).items():
            properties.setdefault(key, []).extend(case.properties)
    for key, case in cases.items():
        case.properties = properties[key]


def _precedence_among_hosts(case: Case) -> int:
    """A failure on any host decides. Otherwise a pass does, since a test may skip on all hosts but one."""
    if case.is_bad:
        return 2
    return 1 if case.outcome == "passed" else 0


def joined_shards(folder: RunFolder, record: CellRecord, suite: str, parts: list[str]) -> tuple[TaskResult, list[Case]]:
    """Returns the result of a suite's shards together. One that has none counts as cancelled."""
    found = [folder.result(record.id, part) for part in parts]
    unbuilt = record.environment_of(suite).outcome
    results = [result or TaskResult(suite, unbuilt or CANCELLED) for result in found]
    collections = [folder.note(record.id, part, "collected") or {} for part in parts]
    shards = [folder.cases(record.id, part) for part in parts]
    cases, repeated = _without_repeats(shards, collections)
    order = sorted(range(len(parts)), key=lambda index: STATUSES.index(results[index].outcome.status))
    worst = results[order[0]].outcome
    listings = [folder.note(record.id, part, "listed") or {} for part in parts]  # with `junit: false`
    disagreement = _disagreement(collections) or _disagreement(listings) or _uneven_split(shards, collections)
    unaffected = max(result.unaffected for result in results)  # each shard leaves out all of them
    if worst.reason:
        outcome = Outcome(worst.reason, f"shard {order[0] + 1}: {worst.detail}")
    else:
        outcome = disagreement or _audit(cases, collections, unaffected)
    total = summed(suite, outcome, results, cases)
    warnings = [
        f"suite {suite} ran {test} in several shards. Does its runner read MLMATRIX_SHARD?" for test in repeated[:1]
    ]
    missed = _missed(cases, collections) if worst.reason else []  # where all have passed, the audit has said so
    has_only_failed_tests = bool(worst.reason) and not missed and not disagreement
    result = replace(
        total,
        warnings=[*total.warnings, *warnings],
        faults=[{**fault, "shard": number} for number, result in enumerate(results, 1) for fault in result.faults],
        unreached=total.unreached + len(missed),
        is_waivable=has_only_failed_tests and all(result.is_waivable for result in results),
        logs=[f"shard-{index + 1}/{log}" for index in order for log in results[index].logs],
        unaffected=unaffected,
    )
    return result, cases


def summed(suite: str, outcome: Outcome, results: Sequence[TaskResult], cases: list[Case]) -> TaskResult:
    """Returns what adds up alike for a suite's shards and for its runs on several inputs."""
    return TaskResult(
        suite,
        outcome,
        count(cases),
        observed=_joint_observation(sorted(results, key=lambda result: STATUSES.index(result.outcome.status))),
        warnings=list(dict.fromkeys(text for result in results for text in result.warnings)),
        seconds=round(sum(result.seconds for result in results), 1),
        unreached=sum(result.unreached for result in results),
        spans={name: spans for result in results for name, spans in result.spans.items()},
        reused_from=next(filter(None, (result.reused_from for result in results)), None),
        hints=[hint for result in results for hint in result.hints],
    )


def _joint_observation(results: Sequence[TaskResult]) -> dict[str, Any] | None:
    """Returns what the first task observed. If any of them had the GIL on, the suite had."""
    observed = [result.observed for result in results if result.observed]
    if any(environment.get("gil") for environment in observed):
        return {**observed[0], "gil": True}
    return next(iter(observed), None)


def _without_repeats(shards: list[list[Case]], collections: list[dict[str, int]]) -> tuple[list[Case], list[str]]:
    """Returns the shards' tests with each uncollected one only once, and the ids of those that passed repeatedly.

    Every shard reports a module that is skipped or broken, and a test runner that ignores its shard repeats every test.
    """
    kept: list[Case] = []
    others: dict[tuple[str, int], Case] = {}
    repeated = []
    for cases, collected in zip(shards, collections, strict=True):
        kept += [case for case in cases if case.id in collected]
        for key, case in by_occurrence(case for case in cases if case.id not in collected).items():
            if key in others and case.outcome == "passed":
                repeated.append(case.id)
            others[key] = max(others.get(key, case), case, key=lambda found: (found.is_bad, found.is_proof))
    return [*others.values(), *kept], repeated


def _missed(cases: list[Case], collections: list[dict[str, int]]) -> list[str]:
    """Returns the tests that were collected and that no shard ran."""
    return sorted({test for collected in collections for test in collected} - {case.id for case in cases})


def _disagreement(collections: list[dict[str, int]]) -> Outcome | None:
    """Returns a failure if the shards did not all collect the same tests."""
    for number, collected in enumerate(collections, 1):
        if odd := sorted({test for test, _ in collected.items() ^ collections[0].items()}):
            detail = f"shards 1 and {number} collected different tests, such as {odd[0]}. {_SAME_IDS}"
            return Outcome("no-report", detail)
    return None


def _uneven_split(shards: list[list[Case]], collections: list[dict[str, int]]) -> Outcome | None:
    """Returns a failure if a runner other than pytest has left a shard empty, although it had tests to spare.

    Such a runner gives no list of its tests. But one that counts shards from 0 loses one, and leaves the last empty.
    """
    sizes = [len(cases) for cases in shards]
    if any(collections) or min(sizes) > 0 or max(sizes) < 2:
        return None
    return Outcome(
        "no-report",
        f"shard {sizes.index(0) + 1} ran no test while another ran {max(sizes)}, so tests may have been left out. "
        "MLMATRIX_SHARD counts from 1. If the split is right, use fewer shards.",
    )


def _audit(cases: list[Case], collections: list[dict[str, int]], unaffected: int) -> Outcome:
    """Judges a suite whose shards have all passed. Together they must have run every collected test exactly once."""
    if missed := _missed(cases, collections):
        return Outcome("no-report", f"no shard ran {missed[0]}. {_SAME_IDS}")
    for test, times in Counter(case.id for case in cases).items():
        if times > collections[0].get(test, times):
            return Outcome("no-report", f"{test} ran in several shards. {_SAME_IDS}")
    if not unaffected and not any(case.is_proof for case in cases):
        return Outcome("no-tests", all_skipped(cases) if cases else "no test was collected")
    return Outcome()
