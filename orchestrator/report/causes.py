"""Groups a run's failures by cause across its cells, and puts each group into words."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from itertools import islice
from operator import or_
from pathlib import Path

from orchestrator.report.attribution import Attribution, Explanation
from orchestrator.report.case_table import CaseRow, CaseTable, members
from orchestrator.report.drifts import drift_groups
from orchestrator.report.headings import Subject, among, ended_subject, failed_subject
from orchestrator.report.locations import Location, location_of, locations_of
from orchestrator.report.rerun import bisect_command, can_be_selected, rerun_command
from orchestrator.report.suspects import suspects_in
from orchestrator.resolve.moves import describe_moves, moves_between
from orchestrator.results.comparisons import Comparison
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import OTHER_PROJECT, STATUSES, CellResult, Hint, RunResult, TaskResult
from orchestrator.results.statuses import Status
from orchestrator.runner.evidence.cases import Case
from orchestrator.runner.judging.tally import stands_for_module
from orchestrator.spec.axes import as_text, values_of
from orchestrator.support.text import first_few, printable

MAX_TESTS_SHOWN = 3
_SETTLE = "To settle it: "
_VARYING = re.compile(r"(?<![\w.])(/[\w.+@ -]+){2,}|0x[0-9a-f]+|\b(?=[a-f]*\d)[0-9a-f]{4,}\b|\d+(\.\d+)*(e-?\d+)?")


@dataclass
class Cause:
    """What went wrong in the same way in one or more cells."""

    cells: list[CellResult]
    heading: str
    lines: list[str]
    log: str = ""  # within the run's folder; empty if nothing ran
    tests: list[str] = field(default_factory=list)
    explanation: Explanation | None = None
    location: Location | None = None  # of the first test's failure in the first cell
    command: str = ""  # runs that test again in that cell, or else the suite
    suite: str = ""
    is_of_modules: bool = False  # `tests` are modules that failed at collection
    values: list[Comparison] = field(default_factory=list)  # those that have drifted, in the first cell
    status: Status = "failed"


def signature(message: str) -> str:
    """Returns a message's first line without the paths, addresses and numbers that vary from cell to cell."""
    return _VARYING.sub("#", message.strip().partition("\n")[0])


def _packages(cell: CellResult) -> dict[str, str]:
    """Returns the cell's packages, with those that its suites add."""
    seen = (task.observed["packages"] for task in reversed(cell.tasks) if task.observed)
    return {name: str(version) for packages in seen for name, version in packages.items()}


def _packages_by_cell(run: RunResult, folder: Path) -> list[dict[str, str]]:
    """With --changed a cell may have had no task to observe its packages. Then all are compared by their locks."""
    if not any(cell.unaffected and not cell.observed for cell in run.cells):
        return list(map(_packages, run.cells))
    locked = {cell: entry.lock.versions for entry in RunFolder(folder).locks().entries for cell in entry.cells}
    return [dict(locked.get(cell.record.id, {})) for cell in run.cells]


def _axes(cell: CellResult) -> dict[str, str]:
    """Returns a cell's axis values as text. A floating value is replaced by the version that it resolved to."""
    values = {
        axis: as_text(value) for axis, value in values_of(cell.record.axes).items() if not isinstance(value, dict)
    }
    values.update({axis: facts["version"] for axis, facts in cell.record.floating.items()})
    # config.torch is left out where torch names the same value.
    return {
        axis: value for axis, value in values.items() if "." not in axis or values[axis.rpartition(".")[2]] != value
    }


def causes_of(run: RunResult, case_table: CaseTable, folder: Path) -> list[Cause]:
    """Returns a run's causes. Failures come first, and among them those that block the most required cells."""
    finder = _Finder(run, case_table, folder)
    causes = [*finder.of_tests(), *finder.of_drifts(), *finder.of_tasks()]
    suites: dict[str, set[str]] = {}
    for cause in causes:
        suites.setdefault(cause.heading, set()).add(cause.suite)
    for cause in causes:
        if len(suites[cause.heading]) > 1:
            cause.heading += f", in suite {cause.suite}"
        cause.heading, cause.lines = printable(cause.heading), list(map(_shown, cause.lines))
    return sorted(causes, key=_importance)


def uncollected_modules(causes: Iterable[Cause]) -> Counter[str]:
    """Returns how many modules failed at collection in each cell, by its id."""
    modules: Counter[str] = Counter()
    for cause in causes:
        if cause.is_of_modules:
            modules.update({cell.record.id: len(cause.tests) for cell in cause.cells})
    return modules


def _shown(line: str) -> str:
    """A command is never cut, since it would then do something else."""
    return printable(line) if line.startswith(_SETTLE) else printable(line)[:500]


def _importance(cause: Cause) -> tuple[int, int]:
    required_cells = sum(not cell.record.optional for cell in cause.cells)
    return STATUSES.index(cause.status), -required_cells


def _is_shown_by_tests(task: TaskResult) -> bool:
    return task.outcome.reason == "tests" and task.counts["failed"] + task.counts["errored"] > 0


def _hint_lines(hints: Iterable[Hint]) -> list[str]:
    return list(dict.fromkeys(f"Hint: {hint.text}" for hint in hints))


@dataclass(frozen=True)
class _Split:
    """The sets of cells that have a failure, and that do not."""

    failing: int
    passing: int
    ran: int  # those two, and the cells in which the same thing went wrong in another way
    flaky: int = 0  # those in which it passed only on a retry
    can_be_bisected: bool = True


def _runs_of(cell: CellResult) -> Iterator[tuple[str, TaskResult]]:
    """Yields each suite's result, or its result for each input after the cell that gave that input."""
    for task in cell.tasks or [TaskResult("", cell.outcome)]:
        for run in task.inputs:
            yield run.cell, replace(task, outcome=run.outcome, counts=run.counts, logs=run.logs)
        if not task.inputs or task.outcome.reason == "no-values":
            yield "", task


def _failing_by_signature(row: CaseRow) -> dict[str, int]:
    """Returns the cells in which a test failed, by the signature of its message. A crash counts for its task."""
    cells: dict[str, int] = {}
    for index, case in row.cases.items():
        if case.is_bad and not case.crashed:
            message = signature(case.message)
            cells[message] = cells.get(message, 0) | 1 << index
    return cells


class _Finder:
    """Finds the causes in one run. As in CaseTable, a set of cells is an integer with one bit per cell."""

    def __init__(self, run: RunResult, case_table: CaseTable, folder: Path) -> None:
        self.run, self.plan, self.cells, self.case_table, self.folder = run, run.plan, run.cells, case_table, folder
        self.axes, self.packages = list(map(_axes, run.cells)), _packages_by_cell(run, folder)
        frameworks = {name for cell in run.cells for name in cell.record.frameworks}
        dependencies = [{name: versions[name] for name in versions.keys() - frameworks} for versions in self.packages]
        self.attribution = Attribution(self.axes, dependencies)
        self.explain, self._nearest = cache(self.attribution.explain), cache(self._most_alike)
        self.passed_cells = {index for index, cell in enumerate(run.cells) if cell.outcome.status == "passed"}
        self.tasks = {(task.suite, index): task for index, cell in enumerate(run.cells) for task in cell.tasks}

    def _ran_to_the_end(self, suite: str, input_axes: str = "") -> int:
        """Returns the cells in which a suite passed, or had only failed tests. They must have had the given input."""
        cells = 0
        for (name, index), task in self.tasks.items():
            inputs = self.cells[index].record.inputs.get(name)
            had_input = not input_axes or (inputs is not None and input_axes in inputs.cells.values())
            if (
                name == suite
                and had_input
                and task.outcome.reason in (None, "tests", "drift", "no-reference", "no-values")
            ):
                cells |= 1 << index
        return cells

    def _ran(self, suite: str) -> int:
        """Returns the cells in which a suite got a verdict."""
        return sum(1 << cell for (name, cell), task in self.tasks.items() if name == suite and task.outcome.has_verdict)

    def of_tests(self) -> Iterator[Cause]:
        """Yields a cause for each group of tests that fail in the same cells with the same message."""
        groups: dict[tuple[str, int, int, str, bool], list[str]] = {}
        ran_to_the_end = cache(self._ran_to_the_end)
        for suite, test, row in self.case_table.rows():
            by_message = _failing_by_signature(row) if row.cases else {}
            failing = sum(by_message.values())
            if not failing:
                continue
            is_module = stands_for_module(row.cases[next(members(failing))])
            has_no_passes = not row.passed and "::" not in test  # a module has no result of its own where it imports
            passing = (
                ran_to_the_end(suite, row.cases[next(members(failing))].input_axes) & ~row.skipped
                if has_no_passes
                else row.passed
            ) & ~row.bad
            if len(by_message) > 1 and (not passing or self.explain(failing, passing)):
                by_message = {next(iter(by_message)): failing}
            for message, cells in by_message.items():
                groups.setdefault((suite, cells, passing, message, is_module), []).append(test)
        for (suite, failing, passing, _, is_module), tests in groups.items():
            first, rows = next(members(failing)), [self.case_table.suites[suite][test] for test in tests]
            shown = [row.cases[first] for row in rows[:MAX_TESTS_SHOWN]]
            more = [f"and {len(tests) - MAX_TESTS_SHOWN} more"] if len(tests) > MAX_TESTS_SHOWN else []
            lines = [*tests[:MAX_TESTS_SHOWN], *more, *(f"  {line}" for line in shown[0].message.splitlines()[:4])]
            lines += self._location_lines(shown)
            ids = {row.cases[first].id for row in rows}
            lines += _hint_lines(hint for hint in self.tasks[suite, first].hints if not ids.isdisjoint(hint.tests))
            ran = reduce(or_, (row.bad for row in rows), passing) | (self._ran(suite) if is_module else 0)
            split = _Split(failing, passing, ran, reduce(or_, (row.flaky for row in rows)))
            cause = self._cause(
                failed_subject([row.cases[first] for row in rows], is_module), split, lines, suite, shown[0]
            )
            cause.tests, cause.is_of_modules = tests, is_module
            yield cause

    def of_drifts(self) -> Iterator[Cause]:
        for group in drift_groups(self.run):
            first = next(members(group.failing))
            values = group.in_cell(first)
            case = replace(Case.from_nodeid(values[0].test), input=values[0].input, input_axes=values[0].input_axes)
            subject = Subject(group.subject, "the comparison", is_move=not values[0].problem)
            split = _Split(group.failing, group.passing, group.failing | group.passing, can_be_bisected=False)
            cause = self._cause(subject, split, list(group.lines(self.run, first)), group.suite, case)
            cause.tests = list(dict.fromkeys(value.label for value in values))
            cause.values = values
            yield cause

    def of_tasks(self) -> Iterator[Cause]:
        """Yields the causes that are not a test's own failure, such as a crash or a failed install."""
        groups: dict[tuple[str, str, str, str], dict[int, tuple[str, TaskResult]]] = {}
        for index, cell in enumerate(self.cells):
            for source, task in _runs_of(cell):
                outcome = task.outcome
                if outcome.reason not in (None, "drift") and not _is_shown_by_tests(task):
                    is_exact = not task.suite or outcome.reason == "no-input"
                    crashed = self._crashed_cases(task, index, source)
                    test = crashed[0].label if crashed and ended_subject(task, crashed[0]) else ""
                    key = (task.suite, str(outcome), outcome.detail if is_exact else signature(outcome.detail), test)
                    groups.setdefault(key, {}).setdefault(index, (source, task))
        for (suite, label, _, _), by_cell in groups.items():
            first, failing = min(by_cell), sum(1 << index for index in by_cell)
            source, task = by_cell[first]
            crashed = self._crashed_cases(task, first, source)
            lines = [*task.outcome.detail.splitlines(), *self._location_lines(crashed[:1]), *_hint_lines(task.hints)]
            if unnamed := [case.id for case in crashed[1:] if case.id not in task.outcome.detail]:
                lines.append(f"Also unfinished: {first_few(unnamed)}")
            if source and task.outcome.reason != "no-input":
                lines.append(f"That was with the artifacts of {source}.")
            if task.outcome.status == "failed" and suite:
                cause = self._cause_of_task(task, failing, lines, crashed[0] if crashed else None)
                command = "" if task.outcome.reason == "no-values" else cause.command  # one cell would only warn
                yield replace(cause, log=self._log(first, suite, source), command=command)
            else:
                cells = [self.cells[index] for index in by_cell]
                lines += self._moves(first, ()) if task.outcome.status == "failed" else []
                heading = f"{label} in suite {suite}" if suite else label
                yield Cause(cells, heading, lines, suite=suite, status=task.outcome.status)

    def _cause_of_task(self, task: TaskResult, failing: int, lines: list[str], crashed: Case | None) -> Cause:
        """Where a test ended the process, its cells are compared with those in which that test finished."""
        suite, subject = task.suite, ended_subject(task, crashed)
        if subject and crashed:
            row = self.case_table.suites[suite][crashed.label]
            ran, unfinished = row.passed | row.bad, sum(1 << cell for cell, case in row.cases.items() if case.crashed)
            split = _Split(failing, ran & ~unfinished, ran, row.flaky)
        else:
            subject = Subject(f"suite {suite} {task.outcome}")
            split = _Split(failing, self._ran_to_the_end(suite) & ~failing, self._ran(suite))
        return self._cause(subject, split, lines, suite, crashed)

    def _crashed_cases(self, task: TaskResult, cell: int, source: str) -> list[Case]:
        """Returns the tests that were running when their process ended. One that the task's detail names is first."""
        cases = (row.cases.get(cell) for row in self.case_table.suites.get(task.suite, {}).values())
        headline = task.outcome.detail.partition("\n")[0]
        crashed = [case for case in cases if case and case.crashed and case.input == source]
        return sorted(crashed, key=lambda case: not re.search(re.escape(case.id) + "([ ,:]|$)", headline))

    def _log(self, cell: int, suite: str, source: str) -> str:
        task = self.tasks[suite, cell]
        logs = next((run.logs for run in task.inputs if run.cell == source), task.logs)
        return f"cells/{self.cells[cell].record.id}/suites/{suite}/{logs[0]}" if logs else ""

    def _location_lines(self, cases: list[Case]) -> list[str]:
        """Gives each path from where the run was started, if the spec was named from there, so an editor opens it."""
        home = "" if os.path.isabs(self.plan.file) else os.path.dirname(self.plan.file)
        lines = []
        for locations in filter(None, map(locations_of, cases)):
            places = [f"{os.path.normpath(os.path.join(home, place.file))}:{place.line}" for place in locations]
            lines.append(f"  at {', called from '.join(reversed(places))}")
        return list(dict.fromkeys(lines))

    def _cause(self, subject: Subject, split: _Split, lines: list[str], suite: str, case: Case | None) -> Cause:
        failing, passing, ran = split.failing, split.passing, split.ran.bit_count()
        first, count = next(members(failing)), failing.bit_count()
        named = self._named(first, suite, case)
        explanation = self.explain(failing, passing, named) if passing else None
        if explanation:
            pythons = self._every_python(explanation, failing, passing)
            is_onset = subject.is_move and len(explanation.clauses) == 1 and ">=" in str(explanation)
            cells_text = f"{count} of {count} cells" if count > 1 else "1 cell"
            scope = f"{'from' if is_onset else 'where'} {explanation}{pythons} ({cells_text})"
            if explanation.alternatives:
                lines.append("These cells cannot tell that apart from: " + "; ".join(explanation.alternatives[:3]))
                if split.can_be_bisected and suite not in self.cells[first].record.inputs:
                    lines += self._settling(explanation, self._nearest(failing, passing), suite, case)
            elif not explanation.is_sure:
                lines.append("So few cells may fit by chance.")
        elif passing:
            scope = f"in {count} of {ran} cells, and no axis or package explains it"
        else:
            scope = among(count, ran, subject.pronoun)
        cells = [self.cells[index] for index in members(failing)]
        return Cause(
            cells,
            f"{subject.words} {scope}",
            [
                *lines,
                *(self._difference(*self._nearest(failing, passing), split.flaky) if passing else []),
                *self._moves(first, named),
            ],
            self._log(first, suite, case.input if case else ""),
            explanation=explanation,
            location=location_of(case) if case else None,
            command=rerun_command(self.plan, self.folder, cells[0].record.id, suite, case),
            suite=suite,
        )

    def _every_python(self, explanation: Explanation, failing: int, passing: int) -> str:
        failed = {self.axes[index].get("python") for index in members(failing)}
        passed = {self.axes[index].get("python") for index in members(passing)}
        names_python = any(clause.feature == "python" for clause in explanation.clauses)
        return ", on every Python" if len(failed) > 1 and failed >= passed and not names_python else ""

    def _named(self, cell: int, suite: str, case: Case | None) -> tuple[str, ...]:
        """Returns the packages that an error points to."""
        message, text = (case.message, case.text) if case else (self.tasks[suite, cell].outcome.detail, "")
        return tuple(suspects_in(message, text, {*self.packages[cell], *self.cells[cell].record.moved})[:3])

    def _settling(self, explanation: Explanation, pair: tuple[int, int], suite: str, case: Case | None) -> list[str]:
        """Gives the bisection that tries the suspected package, or each one where that is no package."""
        old, new = (self.packages[index] for index in pair)
        differing = [name for name in old.keys() & new.keys() if old[name] != new[name]]
        has_one_release = len({OTHER_PROJECT in self.cells[index].record.subject for index in pair}) > 1
        if has_one_release or not (differing and case and can_be_selected(case)):  # no releases lead to a checkout
            return []
        package = next((clause.feature for clause in explanation.clauses if clause.feature in differing), "")
        good, bad = (self.cells[index].record.id for index in pair)
        return [_SETTLE + bisect_command(self.plan, self.folder, (good, bad), suite, case.id, package)]

    def _moves(self, cell: int, named: tuple[str, ...]) -> list[str]:
        moved = self.cells[cell].record.moved
        return [f"The upgrade moved, in {self.cells[cell].record.id}: {describe_moves(moved, named)}"] if moved else []

    def _most_alike(self, failing: int, passing: int) -> tuple[int, int]:
        """Returns the passing and the failing cell that differ least. Among equals it prefers one that passes whole."""
        pairs = [(good, bad) for bad in islice(members(failing), 5) for good in members(passing)]
        return min(pairs, key=lambda pair: (self.attribution.distance(*pair), pair[0] not in self.passed_cells))

    def _difference(self, good: int, bad: int, flaky: int) -> list[str]:
        old, new = self.packages[good], self.packages[bad]
        text = describe_moves(moves_between(old, new)) or "no package differs"
        state = "which passes" if good in self.passed_cells else "which does not have this failure"
        if flaky >> good & 1:
            state = "where a retry got past this"
        return [f"From {self.cells[good].record.id}, {state}, to {self.cells[bad].record.id}: {text}"]
