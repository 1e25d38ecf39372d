"""An upgrade's result in words: for the terminal, and as upgrade.md, which is the text of an issue."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from orchestrator.pipeline.results import UpgradeResult
from orchestrator.pipeline.searching.findings import Culprit, OtherFailure, PackageChange
from orchestrator.report.markdown import MAX_BYTES, escaped, within
from orchestrator.report.skips import tests_and_modules
from orchestrator.resolve.moves import describe_move, shortened
from orchestrator.support.text import counted, first_few, printable

_ERROR_LINES = 6


@dataclass(frozen=True)
class _Section:
    heading: str
    parts: list[tuple[str, Sequence[str]]]  # each a sentence, and the lines of code that follow it
    more: list[tuple[str, Sequence[str]]] = field(default_factory=list)  # too long for a terminal


def _change(change: PackageChange) -> str:
    if change.first_bad is None:
        return f"the removal of {change.name}"
    return f"{'the new package ' if change.last_good is None else ''}{change.name} {shortened(change.first_bad)}"


def headline(result: UpgradeResult) -> str:
    if result.culprits:
        return "; ".join(_heading(culprit) for culprit in result.culprits[:3]) + (
            " and more" if result.culprits[3:] else ""
        )
    if result.unexplained:
        return "Tests fail with the new packages, and the cause is not proved"
    if result.unjudged or result.cancelled:
        return "No verdict on the new packages"
    return (
        f"The new packages break nothing in {counted(len(result.cells), 'cell')}"
        if result.cells
        else "Nothing to upgrade"
    )


def _heading(culprit: Culprit) -> str:
    verb = "breaks" if len(culprit.packages) == 1 else "together break"
    tests = culprit.tests[0] if len(culprit.tests) == 1 else tests_and_modules(culprit.tests)
    return f"{' and '.join(map(_change, culprit.packages))} {verb} {tests}"


def _error(text: str) -> list[str]:
    return [line[:300] for line in text.strip().splitlines()[:_ERROR_LINES]]


def _releases(change: PackageChange) -> str:
    text = f"{change.name} {shortened(change.last_good or '')} passes, and {shortened(change.first_bad or '')} fails."
    if change.untested:
        between = first_few([*map(shortened, change.untested)], 5)
        text += f" Those between could not be tested, and one may be the first bad one: {between}."
    return text


def _of_culprit(culprit: Culprit) -> _Section:
    parts: list[tuple[str, Sequence[str]]] = [
        (f"In {first_few(culprit.cells, 5)}: {first_few(culprit.tests, 5)}", _error(culprit.error))
    ]
    if culprit.through:
        parts.append((f"That comes with {' and '.join(map(_change, culprit.through))}.", []))
    changes = [change for change in (*culprit.packages, *culprit.through) if change.last_good and change.first_bad]
    parts += [(_releases(change), []) for change in changes]
    if removed := [change.name for change in culprit.packages if change.first_bad is None]:
        parts.append((f"If your code needs {' and '.join(removed)}, declare that as a dependency.", []))
    if not culprit.can_be_held:
        parts.append(("No release can be held back to avoid it, within what the spec and the project now require.", []))
    if culprit.was_held:
        parts.append(("The lock holds it back already, and still has to.", []))
    if culprit.rules:
        rules = [
            f"  - {{when: {json.dumps(rule['when'])}, constraints: {json.dumps(rule['constraints'])}}}"
            for rule in culprit.rules
        ]
        parts.append(("To keep it out of these cells, add to the spec:", ["rules:", *rules]))
    return _Section(
        _heading(culprit), parts, [("To reproduce it without mlmatrix, in the spec's folder:", culprit.reproduce)]
    )


def _of_other(label: str, other: OtherFailure) -> _Section:
    where = f"In {first_few(other.cells, 5)}" + (f": {first_few(other.tests, 5)}" if other.tests else "")
    suspects: list[tuple[str, Sequence[str]]] = (
        [(f"Not ruled out: {first_few(other.suspects, 10)}.", [])] if other.suspects else []
    )
    return _Section(f"{label}: {other.reason}", [(where, _error(other.error)), *suspects])


def _sections(result: UpgradeResult) -> Iterator[_Section]:
    yield from map(_of_culprit, result.culprits)
    for label, others in (
        ("Unexplained", result.unexplained),
        ("No verdict", result.unjudged),
        ("Broken by a change in the project", result.project_changes),
        ("Not the upgrade's fault", result.already_failing),
        ("Flaky", result.flaky),
    ):
        yield from (_of_other(label, other) for other in others)
    for name, cells in result.lifted_holds.items():
        yield _Section(
            f"The hold on {name} is no longer needed", [(f"Its newest release passes in {first_few(cells, 5)}.", [])]
        )


def _moves(result: UpgradeResult) -> list[str]:
    moves = (move for moved in result.moved.values() for move in moved.items())
    return sorted({describe_move(name, *move) for name, move in moves})


def terminal_lines(result: UpgradeResult) -> Iterator[str]:
    for section in _sections(result):
        yield section.heading
        for sentence, code in section.parts:
            yield from (f"  {sentence}", *(f"    {line}" for line in code))
        yield ""
    if moves := _moves(result):
        yield f"New: {first_few(moves, 10)}"
    yield f"{headline(result)}. {counted(result.trials, 'trial')}; see {result.folder / 'upgrade.md'}"


def markdown(result: UpgradeResult) -> str:
    def block(section: _Section) -> str:
        lines = [f"### {escaped(section.heading)}", ""]
        for sentence, code in (*section.parts, *section.more):
            indented = [f"    {line}" for text in code for line in printable(text).splitlines()]
            lines += [escaped(sentence), "", *indented, *([""] if indented else [])]
        return "\n".join(lines)

    sections = list(_sections(result))
    if moves := _moves(result):
        sections.append(
            _Section("All changes", [(f"{counted(result.trials, 'environment')} tried beyond the new side.", moves)])
        )
    blocks = within(MAX_BYTES - 2000, list(map(block, sections)), "section", "upgrade.json")
    return "\n".join([f"## {escaped(headline(result))[:1000]}\n", *blocks]).rstrip() + "\n"
