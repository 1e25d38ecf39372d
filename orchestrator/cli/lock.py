"""mlmatrix lock"""

from dataclasses import dataclass, replace

from orchestrator.cli.options import Options
from orchestrator.cli.workspace import Workspace
from orchestrator.environments.images.builder import Images
from orchestrator.environments.venvs.builder import VirtualEnvironments
from orchestrator.errors import CellError, ExitCode
from orchestrator.pipeline.planning import Planned
from orchestrator.resolve.locker import StaleLock
from orchestrator.resolve.lockfile import LockFile, merged
from orchestrator.resolve.target import Target
from orchestrator.spec.settings import Settings
from orchestrator.support.operation import check_stop
from orchestrator.support.text import counted, printable


@dataclass
class _Targets:
    """A lock is for the back end in use. An existing environment is locked for what it is, on any."""

    local: VirtualEnvironments
    images: Images
    prefers_local: bool

    def __call__(self, settings: Settings) -> Target:
        is_local = settings.root.interpreter or (self.prefers_local and not settings.keys.image.prebuilt)
        return (self.local if is_local else self.images).target_of(settings)


def _check(settings: Settings) -> list[str]:
    cell = settings.cell
    if cell.os not in ("linux", "macos") or cell.arch not in ("x86_64", "arm64"):
        raise CellError("no-platform", f"no back end runs {cell.os} on {cell.arch}, so it is not locked.")
    return []


def lock(options: Options) -> ExitCode:
    space = Workspace(options)
    space.locker.renews = not options.locked
    path, say = space.spec.lock_path, space.board.say
    try:
        with space.working():
            is_local = space.backend_name == "local"
            targets = _Targets(
                VirtualEnvironments(space.contents),
                Images(space.contents, space.engine, None, into_engine=False),
                is_local,
            )
            planned = space.plan(targets, _check, {} if is_local else space.offered_for_images(), samples=False)
    except StaleLock as stale:
        say(str(stale))
        return ExitCode.FAILED
    check_stop()

    for each in planned:
        _describe(space, each)
    statuses = {each.record.outcome.status for each in planned if each.record.outcome and not each.locked}
    if statuses - {"not-run"}:
        say(f"{path} was not {'checked' if options.locked else 'written'}.")
        return ExitCode.FAILED if "failed" in statuses else ExitCode.NO_VERDICT
    updated = _updated(space, planned)
    is_current = space.locker.file is not None and space.locker.file.says_the_same_as(updated)
    if options.locked and not is_current:
        say(f"{path} does not list the same cells as the spec. Run `mlmatrix lock`.")
        return ExitCode.FAILED
    if not is_current:
        updated.write(path)
    locks = [each.locked.lock for each in planned if each.locked]
    infeasible = sum(bool(each.infeasible) for each in locks)
    say(
        f"{path} {'is up to date' if is_current else 'written'}: "
        f"{counted(len(locks) - infeasible, 'cell')} locked, {infeasible} infeasible."
    )
    return ExitCode.PASSED


def _describe(space: Workspace, planned: Planned) -> None:
    record = planned.record
    if planned.locked is None:
        space.board.say(f"{record.id}: {record.outcome}: {record.outcome.detail if record.outcome else ''}")
        return
    found = planned.locked.lock
    floating = "".join(
        f"; {name} is {each.version}" + (f", as {each.capped.rstrip('.')}" if each.capped else "")
        for name, each in found.floating.items()
    )
    text = f"infeasible: {found.infeasible}" if found.infeasible else counted(len(found.packages), "package") + floating
    print(printable(f"{record.id}: {text}"))
    for warning in found.warnings:
        space.board.warn(warning)


def _updated(space: Workspace, planned: list[Planned]) -> LockFile:
    """The entries of other platforms and of cells that were not selected stay, as long as those cells exist."""
    new = [each.locked.entry for each in planned if each.locked]
    replaced = {(entry.platform, cell) for entry in new for cell in entry.cells}
    ids = {cell.id for cell in space.cells}
    kept = [
        replace(
            entry, cells=tuple(cell for cell in entry.cells if cell in ids and (entry.platform, cell) not in replaced)
        )
        for entry in (space.locker.file or LockFile()).entries
    ]
    return LockFile(merged([*new, *kept]), space.locker.releases)
