"""How what a run tested in a cell differs from what a run would test there today."""

from collections.abc import Iterator, Sequence

from orchestrator.environments.packages.contents import Contents
from orchestrator.qualify.subject import subject_of
from orchestrator.resolve.locker import Locked
from orchestrator.results.changes import ADVICE, changed_files
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, RunPlan
from orchestrator.spec.references import references_in
from orchestrator.support.files import digest_of
from orchestrator.support.once import Once

_FILES = {
    "files": "other test files",
    "artifact": "another artifact",
    "the local requirements": "other local requirements",
}
_AGAIN = "Run it again, or qualify with the checkout, --project and --var that it had."


class Differences:
    def __init__(self, contents: Contents) -> None:
        self._contents, self._once = contents, Once()

    def of(
        self, folder: RunFolder, plan: RunPlan, record: CellRecord, suites: Sequence[str], locked: Locked
    ) -> Iterator[tuple[str, str]]:
        """What the run did, and the remedy. `suites` are those of which it has a verdict."""
        then, today = record.subject, subject_of(locked, self._contents)
        if {*_FILES, *(f"suite {suite}" for suite in suites)} - then.keys():
            yield "did not record what it tested", "Run it again."
        differing = [key for key in then if key in today and then[key] != today[key]]
        if kinds := [_FILES[key] for key in differing if key in _FILES]:
            pair = (folder.path, record.files_key, digest_of([today[key] for key in _FILES]))
            files = self._once(pair, lambda: changed_files(folder.files(record), self._contents.file_digests(locked)))
            what = f"tested {' and '.join(kinds)} than the spec has now"
            yield (f"{what} ({files})", f"{_AGAIN} {ADVICE}") if files else (what, _AGAIN)
        variables = self._other_variables(plan)
        advice = f"{_AGAIN} It had {' '.join(variables.values())}." if variables else _AGAIN
        for key in differing:
            if key not in _FILES:
                what = "other image settings" if key == "image" else f"another definition of {key}"
                yield f"tested {what} than the spec has now", advice
        data = self._contents.spec.document.data
        for key in ("mounts", "secrets"):  # which are in no digest, since they may differ from place to place
            if any(f"vars.{name}" in references_in(data.get(key)) for name in variables):
                yield f"had other {key} than the spec has now", advice
        yield from self._untested_wheel(locked)

    def _other_variables(self, plan: RunPlan) -> dict[str, str]:
        """The run's flag for each variable that has another value now."""
        now = self._contents.spec.variables
        return {
            name: f"--var {name}={value}" for name, value in plan.variables.items() if now.get(name, value) != value
        }

    def _untested_wheel(self, locked: Locked) -> Iterator[tuple[str, str]]:
        installed = self._contents.locals_of(locked)
        for local in locked.request.locals:
            if local.metadata.name == locked.request.project and local.path.is_file() and local not in installed:
                yield (
                    f"tested the environment's own {local.metadata.name} in place of {local.path.name}",
                    "Use an environment that lacks it. To qualify the environment itself, set `project: false`.",
                )
