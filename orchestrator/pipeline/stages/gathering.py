"""Turns the evidence of an attempt's hosts into the task's result, and the files that stay in the run's folder."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.backends.protocol import Ending, Incomplete, Order
from orchestrator.environments import layout
from orchestrator.errors import CellError
from orchestrator.report.hints import Place, hints_for
from orchestrator.results import inputs
from orchestrator.results.coverage import ORIGIN
from orchestrator.results.folder import RunFolder
from orchestrator.results.join import deciding_host, join_hosts
from orchestrator.results.model import Hint, Outcome, TaskResult
from orchestrator.runner.evidence.bundle import BadBundle
from orchestrator.runner.evidence.cases import Case, count
from orchestrator.runner.evidence.folder import LOG_PART_BYTES, Evidence
from orchestrator.runner.hooks.mlmatrix_mask import Mask
from orchestrator.runner.judging.judge import Judgement, judge
from orchestrator.runner.task import Task
from orchestrator.support.files import atomic_file, remove_tree, write_json


def gather_result(
    order: Order, folders: Sequence[Path], endings: Sequence[Ending], run: RunFolder
) -> tuple[TaskResult, list[Case]]:
    """Raises CellError where the evidence shows a fault of the infrastructure."""
    task, mask, hosts = order.task, Mask(order.task.secrets), list(map(Evidence, folders))
    states = [host.state() for host in hosts]
    if missing := next((state["incomplete"] for state in states if "incomplete" in state), None):
        raise Incomplete("lost", f"hosts {missing} were not up in time. Can the hosts reach and resolve each other?")
    try:
        judgements = [judge(task, host, oom=ending.oom) for host, ending in zip(hosts, endings, strict=True)]
        judgement = join_hosts(judgements)
        counts = count(judgement.cases)
        seconds = round(float(states[0].get("ended", states[0]["began"]) - states[0]["began"]), 1)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BadBundle(f"the suite has written over it ({error!r})") from None
    if judgement.follows_peer:
        raise CellError("lost", "the hosts lost touch with each other, although none failed. Check their network.")

    places = [f"host-{rank}/" if len(hosts) > 1 else "" for rank in range(len(hosts))]
    for host, place, state in zip(hosts, places, states, strict=True):
        _keep_files(
            host, run.task(order.cell, order.part) / place, {"root": state.get("root"), "workdir": task.workdir}
        )
    if task.artifacts:
        expected = {place: state.get("artifacts") for place, state in zip(places, states, strict=True)}
        run.write_note(order.cell, order.part, inputs.NOTE, expected)
    if task.unaffected:
        run.write_note(order.cell, order.part, "unaffected", judgement.tally.unaffected)
    if task.shards > 1 or task.is_traced:
        # With `junit: false` the tests have no results of their own, but the shards must still agree on them.
        name = "listed" if task.junit is None else "collected"
        run.write_note(order.cell, order.part, name, judgement.tally.collected)
    is_spare_shard = task.shards > 1 and judgement.is_idle and judgement.reason == "no-tests"
    hints, about_skips = _hints(task, hosts[deciding_host(judgements)], judgement)
    from_back_end = dict.fromkeys(text for ending in endings for text in ending.warnings)
    result = TaskResult(
        task.suite,
        Outcome() if is_spare_shard else Outcome(judgement.reason, mask.value(judgement.detail)),
        counts,
        dict(judgement.observed) if judgement.observed else None,
        [*judgement.warnings, *from_back_end, *about_skips],
        seconds,
        unreached=len(judgement.tally.unreached),
        is_waivable=all(host.is_idle or host.is_waivable for host in judgements),
        logs=[f"{place}output.log" for place in dict.fromkeys([places[deciding_host(judgements)], *places])],
        hints=hints,
        unaffected=len(judgement.tally.unaffected) if task.unaffected else 0,
    )
    return result, judgement.cases


def _place(task: Task, evidence: Evidence, judgement: Judgement) -> Place:
    state = evidence.state()
    has_compiler = state.get("compiler_lacks") == []
    packages = judgement.observed["packages"] if judgement.observed else {}
    if state.get("root") != f"{layout.ROOT}/work":
        return Place("machine", has_compiler, packages)
    return Place("prebuilt" if task.existing else "image", has_compiler, packages)


def _hints(task: Task, evidence: Evidence, judgement: Judgement) -> tuple[list[Hint], list[str]]:
    """Returns the hints for a task's failure, and as warnings those for the tests that it skipped."""
    place = _place(task, evidence, judgement)
    failed = [case for case in judgement.cases if case.is_bad]
    skipped = [case for case in judgement.cases if case.outcome == "skipped"]
    if judgement.reason == "no-tests" and task.shards == 1:  # a shard may leave the tests that run to the others
        return hints_for(place, skipped, judgement.detail, evidence.last_output()), []
    warnings = [f"suite {task.suite} skipped tests. {hint.text}" for hint in hints_for(place, skipped)]
    if judgement.reason in (None, "mismatch", "no-tests"):
        return [], warnings
    if judgement.reason == "tests" and failed:  # the log also holds the words of the tests that passed
        return hints_for(place, failed), warnings
    return hints_for(place, failed, judgement.detail, evidence.last_output()), warnings


def keep_lost_output(folders: Sequence[Path], target: Path) -> None:
    """Keeps what the hosts of an attempt had printed before a fault ended it, as far as that has come back."""
    if output := b"".join(Evidence(folder).log(LOG_PART_BYTES // len(folders)) for folder in folders):
        with atomic_file(target) as log:
            log.write(output)


def _keep_files(evidence: Evidence, home: Path, origin: dict[str, object]) -> None:
    with atomic_file(home / "output.log") as log:
        log.write(evidence.log(4 * LOG_PART_BYTES))
    if evidence.coverage.is_dir():
        write_json(evidence.coverage / ORIGIN, origin)
    for source in evidence.kept:
        remove_tree(home / source.name)
        with suppress(FileNotFoundError):
            shutil.move(source, home / source.name)
