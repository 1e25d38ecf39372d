"""mlmatrix qualify"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.cli.options import Options
from orchestrator.cli.workspace import Workspace
from orchestrator.errors import ExitCode, UsageError
from orchestrator.qualify.baseline import compare
from orchestrator.qualify.claims import check_claims
from orchestrator.qualify.dossier import Dossier, Run, Standing, Violation
from orchestrator.qualify.evidence import Qualification
from orchestrator.qualify.gate import check_cells, check_counts
from orchestrator.qualify.integrity import checked_result
from orchestrator.qualify.waivers import Waivers
from orchestrator.report.census import Census
from orchestrator.results.folder import RunFolder
from orchestrator.results.join import join_shards
from orchestrator.spec.sample import sample
from orchestrator.spec.selection import Selection
from orchestrator.support.text import counted, first_few, printable

MAX_SHOWN = 50


def _read_baseline(path: Path, runs: Sequence[Run]) -> Run:
    folder = RunFolder(path)
    if (name := folder.plan().run) in (run.result.plan.run for run in runs):
        raise UsageError(f"--baseline {path}: that is run {name} itself. Name an earlier run, with another --out.")
    if not (path / "results.json").exists():  # it was killed
        join_shards(folder)
    return Run(folder, folder.run_result())


def qualify(options: Options, paths: Sequence[Path], baseline: Path | None) -> ExitCode:
    folders = list({path.resolve(): RunFolder(path) for path in paths}.values())
    folders[0].forget_qualification()
    with ExitStack() as stack:
        for folder in folders:
            folder.plan()
            stack.enter_context(folder.held())
        runs = [Run(folder, checked_result(folder)) for folder in folders]
        earlier = _read_baseline(baseline, runs) if baseline else None
        project = options.project or runs[0].result.plan.options.get("project")
        space = Workspace(replace(options, project=project, locked=True))
        with space.working():
            result = _apply_gate(space, runs, earlier)
        result.write(paths[0])

    for violation in result.violations[:MAX_SHOWN]:
        print(printable(f"{violation.rule}: {violation.detail}\n  {violation.remedy}"))
    for note in result.notes[:MAX_SHOWN]:
        print(printable(f"note: {note}"))
    cleared = sum(each.is_cleared for each in result.standings)
    verdict = f"NOT QUALIFIED: {counted(len(result.violations), 'violation')}" if result.violations else "QUALIFIED"
    print(f"{verdict}; {cleared} of the gate's {counted(len(result.standings), 'cell')} passed or waived")
    print(printable(f"Evidence: {paths[0]}/qualification.json, statement.json and compatibility.md"))
    return ExitCode.FAILED if result.violations else ExitCode.PASSED


def _apply_gate(space: Workspace, runs: list[Run], baseline: Run | None) -> Qualification:
    gate, locker = space.spec.run_keys.gate, space.locker
    waivers = Waivers(gate.waivers, datetime.now(UTC).date())
    dossier = Dossier(runs, lambda cell, target: locker.lock(cell, lambda _: target), space.contents)
    standings, census = _standings(space, runs), Census()
    for number, standing in enumerate(standings):
        dossier.fill(standing)
        for suite in standing.tasks:
            census.add(number, suite, standing.cases(suite))

    violations: list[Violation] = [*dossier.violations(), *check_cells(gate, standings, waivers)]
    violations += [*check_counts(gate, standings, census), *waivers.violations()]
    if gate.support_claims and dossier.locked:
        request = dossier.locked[0].request
        violations += check_claims(request.locals[0].metadata if request.project else None, standings)
    blocking, changes = compare(standings, baseline, waivers) if baseline else ([], [])
    reused = [
        f"{each.cell.id}/{suite} was not run again: its result is from run {task.reused_from}"
        for each in standings
        for suite, (_, task) in each.tasks.items()
        if task.reused_from
    ]
    notes = [*waivers.notes(), *changes, *reused, *_warnings(standings)]
    return Qualification(runs, standings, [*violations, *blocking], notes, space.spec.lock_path)


def _warnings(standings: Sequence[Standing]) -> list[str]:
    """Such as settings that a back end could not apply."""
    cells: dict[str, list[str]] = {}
    for standing in standings:
        for warning in standing.record.warnings if standing.record else []:
            cells.setdefault(warning.rstrip("."), []).append(standing.cell.id)
    return [f"{warning}, in {first_few(names)}" for warning, names in cells.items()]


def _standings(space: Workspace, runs: list[Run]) -> list[Standing]:
    """The gate's cells. One whose selection hangs on a version that nothing has locked counts."""
    spec, locker = space.spec, space.locker
    selection = Selection().within(spec, spec.run_keys.gate.profile)
    targets = (cell.record.target for run in runs for cell in run.result.cells if cell.record.target)
    offered = next(({key: target[key] for key in ("os", "arch")} for target in targets), {})
    releases = {**runs[0].folder.locks().releases, **(locker.file.releases if locker.file else {})}
    standings = []
    for cell in spec.cells(
        lambda series: releases.get(str(series)) or locker.values_of(series), space.board.warn, offered
    ):
        cell = cell.pinned(locker.recorded_versions(cell))
        if selection.takes(spec, cell) is not False:
            suites = spec.suites_of(cell)
            chosen = [name for name in suites if selection.runs(cell, name)]
            standings.append(Standing(cell, chosen, suites, not spec.settle(cell).keys.optional))
    if selection.sample:
        feasible = {each.cell: each.suites for each in standings if not locker.is_recorded_infeasible(each.cell)}
        left_out = feasible.keys() - sample(feasible, selection.sample)
        standings = [each for each in standings if each.cell not in left_out]
    if not standings:
        raise UsageError(spec.document.describe(("gate", "profile"), "this profile selects no cell."))
    return standings
