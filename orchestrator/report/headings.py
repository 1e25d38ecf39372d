"""The words with which a cause's heading begins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.results.model import TaskResult
from orchestrator.runner.evidence.cases import Case, labelled
from orchestrator.runner.judging.last_round import OWN_CLASSNAME
from orchestrator.runner.judging.tally import PLUGIN_TIMEOUT
from orchestrator.support.text import counted


@dataclass(frozen=True)
class Subject:
    """What a heading is about."""

    words: str  # such as "test_fit fails"
    pronoun: str = "it"  # as in "in both cells that ran it"
    is_move: bool = False  # a value moves "from jax>=0.6", and anything else happens "where jax>=0.6"


def _short_name(case: Case) -> str:
    """Returns a test's name without its module and class. Its parameters may have a :: of their own."""
    path, separator, rest = case.id.partition("::")
    names, bracket, parameters = rest.partition("[")
    return labelled(names.rpartition("::")[2] + bracket + parameters if separator else path, case.input_axes)


def _shared_input(cases: Sequence[Case]) -> str:
    """Returns what the inputs of these tests have in common, such as keras=3.15."""
    first, *others = (case.input_axes.split(", ") for case in cases)
    shared = [words for words in first if all(words in other for other in others)]
    return ", ".join(shared) or (counted(len({case.input for case in cases}), "cell") if cases[0].input else "")


def failed_subject(cases: Sequence[Case], is_of_modules: bool) -> Subject:
    """A test that has failed on several inputs is still one test."""
    count = len({case.id for case in cases})
    first = replace(cases[0], input_axes=_shared_input(cases))
    if is_of_modules:
        several = labelled(f"{count} modules", first.input_axes)
        words = f"{first.label} fails" if count == 1 else f"{several} fail"
        return Subject(f"{words} at collection", "the suite")
    if count == 1:
        return Subject(f"{_short_name(first)} fails")
    return Subject(f"{labelled(f'{count} tests', first.input_axes)} fail", "them")


def ended_subject(task: TaskResult, case: Case | None) -> Subject | None:
    """Returns a heading's start for a test whose process ended under it, unless the task failed for something else."""
    headline = task.outcome.detail.partition("\n")[0]
    if case is None or case.classname == OWN_CLASSNAME or case.id not in headline:
        return None
    name = _short_name(case)
    if task.outcome.reason == "timeout" and PLUGIN_TIMEOUT not in headline:  # earlier tests may have used the time
        return Subject(f"{name} is running when suite {task.suite} times out")
    verb = {"crash": "crashes", "oom": "runs out of memory", "timeout": "times out"}.get(task.outcome.reason or "")
    return Subject(f"{name} {verb}") if verb else None


def among(count: int, ran: int, pronoun: str) -> str:
    """Says in how many of the cells that ran something it went wrong."""
    if count < ran:
        return f"in {count} of the {ran} cells that ran {pronoun}"
    cells = {1: "the one cell", 2: "both cells"}.get(count, f"all {count} cells")
    return f"in {cells} that ran {pronoun}"
