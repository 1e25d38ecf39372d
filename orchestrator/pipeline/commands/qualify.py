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
from orchestrator.qualify.audit import RunAudit
from orchestrator.qualify.baseline import compare
from orchestrator.qualify.claims import check_claims
from orchestrator.qualify.evidence import Qualification
from orchestrator.qualify.files import check_files, notes_on_files, release_files, sdist_tested_alone
from orchestrator.qualify.gate import check_cells, check_counts
from orchestrator.qualify.integrity import checked_result
from orchestrator.qualify.links import check_links, check_patterns, notes_on_links
from orchestrator.qualify.model import GateCell, Run, Violation
from orchestrator.qualify.parts import check_parts
from orchestrator.qualify.platforms import as_they_ran, usual_platform
from orchestrator.qualify.waivers import Waivers
from orchestrator.report.case_table import CaseTable
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.requirements import split_extras
from orchestrator.results.folder import RunFolder
from orchestrator.results.suites import settle_suites
from orchestrator.spec.cell import Cell
from orchestrator.spec.links import Links
from orchestrator.spec.model import Gate
from orchestrator.spec.sample import sample
from orchestrator.spec.selection import Selection
from orchestrator.support.text import first_few


def _read_baseline(path: Path, runs: Sequence[Run]) -> Run:
    folder = RunFolder(path)
    if (name := folder.plan().run) in (run.result.plan.run for run in runs):
        raise UsageError(f"--baseline {path}: that is run {name} itself. Name an earlier run, with another --out.")
    if folder.plan().is_selective:
        raise UsageError(f"--baseline {path}: run {name} had --changed, and so lacks results. Name a whole run.")
    if not (path / "results.json").exists():  # it was killed
        settle_suites(folder)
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
        cells=[cell.id for cell in answer.cells if not cell.sdist],
        cleared=[cell.id for cell in answer.cells if cell.is_cleared and not cell.sdist],
        folder=paths[0],
        files=[
            results.ReleaseFile(file.name, file.sha256, file.cells, file.cleared, answer.qualifies(file))
            for file in answer.files
        ],
    )


def _apply_gate(setup: Setup, runs: list[Run], baseline: Run | None) -> Qualification:
    gate, (cells, links) = setup.spec.run_keys.gate, _gate_cells(setup, runs)
    waivers = Waivers(gate.waivers, datetime.now(UTC).date(), {cell.id: cell.definition for cell in cells})
    own = [cell for cell in cells if not cell.has_other_project]
    named = dict.fromkeys(setup.locker.requests.dist(setup.spec.settle(cell.definition)) for cell in own)
    dists = [dist for dist in named if dist]
    runs_by_sdist: dict[Path | None, list[Run]] = {}
    for run in runs:
        runs_by_sdist.setdefault(sdist_tested_alone(run, dists), []).append(run)

    violations, locks = _judge(setup, gate, runs_by_sdist.pop(None, []), cells, waivers)
    violations += [*check_links(links, cells), *check_patterns(links, cells)]
    all_cells = list(cells)
    for sdist, its_runs in runs_by_sdist.items():
        assert sdist is not None
        its_violations, its_cells = _judge_sdist(setup, sdist, its_runs, waivers)
        violations += its_violations
        all_cells += its_cells
    violations += [*waivers.violations(), *_untested_project(setup, cells)]
    if gate.support_claims:
        violations += _unproven_claims(locks, own)
    files = release_files(dists, locks, all_cells, setup.contents)
    violations += check_files(gate.require_files, files)
    blocking, changes = compare(cells, baseline, waivers) if baseline else ([], [])
    reused = [
        f"{cell.label}/{suite} was not run again: its result is from run {task.reused_from}"
        for cell in all_cells
        for suite, task in cell.tasks.items()
        if task.reused_from
    ]
    notes = [
        *notes_on_files(files),
        *waivers.notes(cells),
        *notes_on_links(links, cells),
        *changes,
        *reused,
        *_warnings(all_cells),
    ]
    return Qualification(runs, all_cells, [*violations, *blocking], notes, setup.spec.lock_path, files)


def _judge(
    setup: Setup, gate: Gate, runs: Sequence[Run], cells: Sequence[GateCell], waivers: Waivers
) -> tuple[list[Violation], list[Locked]]:
    """Gives the cells their results. Returns the violations, and today's locks of the cells that have results."""
    audit = RunAudit(runs, setup.locker, setup.contents, waivers)
    case_table = CaseTable()
    for number, cell in enumerate(cells):
        audit.add_results(cell)
        for suite in cell.tasks:
            case_table.add(number, suite, cell.cases(suite))
    violations = [*check_parts(runs), *audit.violations(), *check_cells(gate, cells, waivers)]
    violations += check_counts(gate, cells, case_table)
    return violations, audit.locked


def _judge_sdist(
    setup: Setup, sdist: Path, runs: list[Run], waivers: Waivers
) -> tuple[list[Violation], list[GateCell]]:
    """Judges the runs that had a dist's sdist as their project. They need not have all cells, and fill in for none."""
    _, extras = split_extras(setup.request.project or "")
    request = replace(setup.request, project=f"{sdist}[{','.join(extras)}]")
    gate = setup.spec.run_keys.gate.model_copy(update={"require": [], "every_test_runs": False})
    gate_cells, links = _gate_cells(setup, runs)
    cells = [cell for cell in gate_cells if any(cell.id in run.cells for run in runs)]
    for cell in cells:
        cell.sdist = sdist.name
    with open_setup(request, setup.progress, setup.spec) as own, using_cache(own):
        violations, _ = _judge(own, gate, runs, cells, waivers)
    violations += check_links(links, gate_cells)
    return [replace(found, detail=f"with {sdist.name}: {found.detail}") for found in violations], cells


def _untested_project(setup: Setup, cells: Sequence[GateCell]) -> list[Violation]:
    """Cells with another project, such as an earlier release, cannot qualify the project under test by themselves."""
    cleared = [cell for cell in cells if cell.is_cleared]
    if not cleared or not all(cell.has_other_project for cell in cleared):
        return []
    has_project = setup.locker.requests.chooser.under_test(setup.spec.settle(cleared[0].definition)).path
    if not has_project and all(cell.has_other_project for cell in cells):
        return []
    detail = "only cells to which a rule gives another project have passed"
    return [Violation("cells", detail, "A release needs a cell that passes with the project under test.")]


def _unproven_claims(locks: Sequence[Locked], cells: Sequence[GateCell]) -> list[Violation]:
    """Checks the claims of each file that a cell got, since the wheels of one release can differ in them."""
    requests = [locked.request for locked in locks if not locked.request.has_other_project]
    projects = dict.fromkeys(request.locals[0].metadata if request.project else None for request in requests)
    projects = projects or dict.fromkeys([None] if locks and not cells else [])
    return list(dict.fromkeys(found for project in projects for found in check_claims(project, cells)))


def _warnings(cells: Sequence[GateCell]) -> list[str]:
    """Such as settings that a back end could not apply."""
    ids: dict[str, list[str]] = {}
    for cell in cells:
        for warning in cell.record.warnings if cell.record else []:
            ids.setdefault(warning.rstrip("."), []).append(cell.label)
    return [f"{warning}, in {first_few(names)}" for warning, names in ids.items()]


def _gate_cells(setup: Setup, runs: list[Run]) -> tuple[list[GateCell], Links]:
    """The gate's cells and their links. One whose selection hangs on a version that nothing has locked counts."""
    spec, locker = setup.spec, setup.locker
    selection = Selection().within(spec, spec.run_keys.gate.profile)
    releases = {**runs[0].folder.locks().releases, **(locker.file.releases if locker.file else {})}
    definitions = spec.cells(
        lambda series: releases.get(str(series)) or locker.values_of(series), setup.progress.warn, usual_platform(runs)
    )
    definitions = list(as_they_ran(definitions, runs))
    pinned = {definition.id: definition.pinned(locker.recorded_versions(definition)) for definition in definitions}
    cells = []
    for definition in pinned.values():
        if selection.takes(spec, definition) is not False:
            suites = spec.suites_of(definition)
            chosen = [name for name in suites if selection.runs(definition, name)]
            cells.append(GateCell(definition, chosen, suites, not spec.settle(definition).keys.optional))
    if selection.sample:
        feasible = {
            cell.definition: cell.suites for cell in cells if not locker.is_recorded_infeasible(cell.definition)
        }
        left_out = feasible.keys() - sample(feasible, selection.sample)
        cells = [cell for cell in cells if cell.definition not in left_out]
    if not cells:
        raise UsageError(spec.document.describe(("gate", "profile"), "this profile selects no cell."))
    links = Links(spec, definitions)
    cells = _with_needed(setup, links, cells, pinned)
    for cell in cells:
        cell.has_other_project = locker.requests.chooser.of(spec.settle(cell.definition)).is_other
    return cells, links


def _with_needed(setup: Setup, links: Links, cells: list[GateCell], pinned: dict[str, Cell]) -> list[GateCell]:
    """Adds the references and the producers. They need not pass for their own sake, but must be up to date."""
    by_id = {cell.id: cell for cell in cells}
    for name, needed in links.with_needed({cell.id: cell.suites for cell in cells}).items():
        suites = setup.spec.suites_of(pinned[name])
        cell = by_id.setdefault(name, GateCell(pinned[name], [], suites, is_required=False))
        cell.suites = [suite for suite in suites if suite in needed]
    return list(by_id.values())
