"""Applies the gate to finished runs, and writes the evidence."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.pipeline import results
from orchestrator.pipeline.events import Progress
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.setup import Setup, open_setup, using_cache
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
from orchestrator.support.text import first_few


def _read_baseline(path: Path, runs: Sequence[Run]) -> Run:
    folder = RunFolder(path)
    if (name := folder.plan().run) in (run.result.plan.run for run in runs):
        raise UsageError(f"--baseline {path}: that is run {name} itself. Name an earlier run, with another --out.")
    if not (path / "results.json").exists():  # it was killed
        join_shards(folder)
    return Run(folder, folder.run_result())


def qualify(
    request: Request, progress: Progress, *, paths: Sequence[Path], baseline: Path | None
) -> results.QualifyResult:
    if not paths:
        raise UsageError("there is nothing to qualify. Name the folder of at least one run.")
    folders = list({path.resolve(): RunFolder(path) for path in paths}.values())
    folders[0].forget_qualification()
    with ExitStack() as stack:
        for folder in folders:
            folder.plan()
            stack.enter_context(folder.held())
        runs = [Run(folder, checked_result(folder)) for folder in folders]
        earlier = _read_baseline(baseline, runs) if baseline else None
        project = request.project or runs[0].result.plan.options.get("project")
        request = replace(request, project=project, requires_current_lock=True)
        with open_setup(request, progress) as setup, using_cache(setup):
            answer = _apply_gate(setup, runs, earlier)
        answer.write(paths[0])
    return results.QualifyResult(
        violations=[results.Violation(found.rule, found.detail, found.remedy) for found in answer.violations],
        notes=answer.notes,
        cells=[standing.cell.id for standing in answer.standings],
        cleared=[standing.cell.id for standing in answer.standings if standing.is_cleared],
        folder=paths[0],
    )


def _apply_gate(setup: Setup, runs: list[Run], baseline: Run | None) -> Qualification:
    gate, locker = setup.spec.run_keys.gate, setup.locker
    waivers = Waivers(gate.waivers, datetime.now(UTC).date())
    dossier = Dossier(runs, lambda cell, target: locker.lock(cell, lambda _: target), setup.contents)
    standings, census = _standings(setup, runs), Census()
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
    return Qualification(runs, standings, [*violations, *blocking], notes, setup.spec.lock_path)


def _warnings(standings: Sequence[Standing]) -> list[str]:
    """Such as settings that a back end could not apply."""
    cells: dict[str, list[str]] = {}
    for standing in standings:
        for warning in standing.record.warnings if standing.record else []:
            cells.setdefault(warning.rstrip("."), []).append(standing.cell.id)
    return [f"{warning}, in {first_few(names)}" for warning, names in cells.items()]


def _standings(setup: Setup, runs: list[Run]) -> list[Standing]:
    """The gate's cells. One whose selection hangs on a version that nothing has locked counts."""
    spec, locker = setup.spec, setup.locker
    selection = Selection().within(spec, spec.run_keys.gate.profile)
    targets = (cell.record.target for run in runs for cell in run.result.cells if cell.record.target)
    offered = next(({key: target[key] for key in ("os", "arch")} for target in targets), {})
    releases = {**runs[0].folder.locks().releases, **(locker.file.releases if locker.file else {})}
    standings = []
    for cell in spec.cells(
        lambda series: releases.get(str(series)) or locker.values_of(series), setup.progress.warn, offered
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
