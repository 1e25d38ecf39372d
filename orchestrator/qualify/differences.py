"""Finds how what a run tested in a cell differs from what a run would test there today."""

from collections.abc import Iterator, Sequence

from orchestrator.environments.packages.contents import Contents
from orchestrator.qualify.model import Run, Violation
from orchestrator.qualify.subject import artifact_name, subject_of
from orchestrator.resolve.dist import Dist
from orchestrator.resolve.locker import Locked
from orchestrator.resolve.target import Target
from orchestrator.results.changes import ADVICE, changed_files
from orchestrator.results.model import OTHER_PROJECT, CellRecord
from orchestrator.spec.references import references_in
from orchestrator.support.files import digest_of
from orchestrator.support.once import Once

# The keys of a subject that are digests of files, and what messages call them.
_FILE_KEYS = {
    "files": "the test files",
    "artifact": "the artifact",
    "the local requirements": "the local requirements",
}
_RUN_AGAIN = "Run it again, or qualify with the checkout, --project and --var that it had."


def not_recorded(run: Run) -> Violation:
    return Violation("cells", f"run {run.id} did not record what it tested", "Run it again.")


class Differences:
    def __init__(self, contents: Contents) -> None:
        self._contents, self._once = contents, Once()

    def since(self, run: Run, record: CellRecord, suites: Sequence[str], locked: Locked) -> Iterator[Violation]:
        """Yields what has changed in one cell since the run. `suites` are those for which the run has a verdict."""
        then, today = record.subject, subject_of(locked, self._contents)
        needed = {*_FILE_KEYS, *(f"suite {suite}" for suite in suites)}
        if not needed <= then.keys():
            yield not_recorded(run)
        changed = [key for key in then if key in today and then[key] != today[key]]
        if (OTHER_PROJECT in then) != (OTHER_PROJECT in today):
            changed.append(OTHER_PROJECT)
        file_keys = [key for key in changed if key in _FILE_KEYS]
        if locked.request.dist and record.artifact != artifact_name(locked, self._contents):
            file_keys = [key for key in file_keys if key != "artifact"]
            yield _gets_another_file(run, record, locked.request.dist, locked.request.target)
        if file_keys:
            comparison = (run.folder.path, record.files_key, digest_of([today[key] for key in _FILE_KEYS]))
            names = self._once(
                comparison, lambda: changed_files(run.folder.files(record), self._contents.file_digests(locked))
            )
            yield _files_have_changed(run, file_keys, names)
        yield from self._changed_settings(run, [key for key in changed if key not in _FILE_KEYS])
        yield from self._untested_wheel(run, locked)

    def _changed_settings(self, run: Run, keys: Sequence[str]) -> Iterator[Violation]:
        flags = self._flags_of_changed_variables(run)
        remedy = f"{_RUN_AGAIN} It had {' '.join(flags.values())}." if flags else _RUN_AGAIN
        for key in keys:
            what = "the image's settings have" if key == "image" else f"{key} has"
            yield Violation("cells", f"{what} changed since run {run.id}", remedy)
        data = self._contents.spec.document.data
        for key in ("mounts", "secrets"):  # which are in no digest, since they may differ from place to place
            if any(f"vars.{name}" in references_in(data.get(key)) for name in flags):
                yield Violation("cells", f"the {key} have changed since run {run.id}", remedy)

    def _flags_of_changed_variables(self, run: Run) -> dict[str, str]:
        """Returns the --var flag that the run had, for each variable that has another value now."""
        then, now = run.result.plan.variables, self._contents.spec.variables
        return {name: f"--var {name}={value}" for name, value in then.items() if now.get(name, value) != value}

    def _untested_wheel(self, run: Run, locked: Locked) -> Iterator[Violation]:
        installed = self._contents.locals_of(locked)
        for local in locked.request.locals:
            if local.metadata.name == locked.request.project and local.path.is_file() and local not in installed:
                yield Violation(
                    "cells",
                    f"run {run.id} tested the environment's own {local.metadata.name} in place of {local.path.name}",
                    "Use an environment that lacks it. To qualify the environment itself, set `project: false`.",
                )


def _gets_another_file(run: Run, record: CellRecord, dist: Dist, target: Target) -> Violation:
    chosen = dist.installed_on(target)
    today = f"would now give it {chosen.path.name}" if chosen else "now has no file for it"
    tested = record.artifact or "no project"
    return Violation("cells", f"run {run.id} tested {tested}, but {dist.path.name} {today}", _RUN_AGAIN)


def _files_have_changed(run: Run, keys: Sequence[str], names: str) -> Violation:
    what = " and ".join(_FILE_KEYS[key] for key in keys)
    verb = "has" if what == "the artifact" else "have"
    detail = f"{what} {verb} changed since run {run.id}"
    if not names:
        return Violation("cells", detail, _RUN_AGAIN)
    return Violation("cells", f"{detail} ({names})", f"{_RUN_AGAIN} {ADVICE}")
