"""What `qualify` writes: its answer, an in-toto statement of it, and a compatibility table for a README."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.qualify.files import ReleaseFile
from orchestrator.qualify.model import GateCell, Run, Violation
from orchestrator.report.grid import grid_of
from orchestrator.report.markdown import table
from orchestrator.results.model import CellRecord, CellResult, RunResult, SuiteEnvironment
from orchestrator.spec.axes import axis_name
from orchestrator.support.files import file_digest, write_json, write_text

FORMAT = 1


@dataclass(frozen=True)
class Qualification:
    """The gate's answer. The release qualifies if there are no violations."""

    runs: Sequence[Run]
    cells: Sequence[GateCell]  # with those of the runs of an sdist
    violations: Sequence[Violation]
    notes: Sequence[str]
    lock: Path
    files: Sequence[ReleaseFile]

    def qualifies(self, file: ReleaseFile) -> bool:
        return bool(file.cleared) and not self.violations

    def write(self, folder: Path) -> None:
        write_text(folder / "compatibility.md", self._compatibility())
        write_json(folder / "statement.json", self._statement())
        write_json(folder / "qualification.json", self._answer())

    @property
    def _cells_of_release(self) -> Sequence[GateCell]:
        """Those without another project, unless rules give every cell one."""
        return [cell for cell in self.cells if not cell.has_other_project] or self.cells

    def _artifacts(self) -> list[dict[str, str]]:
        """Names what was tested: files, the project's source or a vendor's image, or else the test files.

        An answer that qualifies names only the files that it holds for, and so none that passed in no cell.
        """
        records = [cell.record for cell in self._cells_of_release if cell.record and cell.record.subject]
        projects = [artifact for cell in self.cells if cell.is_cleared for artifact in cell.artifacts]
        if self.violations:
            projects += [(record.artifact, record.subject["artifact"]) for record in records if record.artifact]
        named = list(dict.fromkeys(projects))
        for image in dict.fromkeys(record.vendor_image for record in records if record.vendor_image):
            name, _, digest = image.partition("@sha256:")
            named.append((name, digest))
        if records and not named:
            named.append((self.runs[0].result.plan.name, records[0].subject["files"]))
        return [{"name": name, "sha256": digest} for name, digest in named]

    def _environments(self) -> dict[str, CellRecord | SuiteEnvironment]:
        return {
            cell.label + name.removeprefix(cell.id): made
            for cell in self.cells
            if cell.record
            for name, made in cell.record.environments.items()
        }

    def _answer(self) -> dict[str, Any]:
        plans = [run.result.plan for run in self.runs]
        return {
            "format": FORMAT,
            "qualified": not self.violations,
            "violations": [{"rule": violation.rule, "detail": str(violation)} for violation in self.violations],
            "notes": list(self.notes),
            "artifacts": self._artifacts(),
            "files": [{**asdict(file), "qualified": self.qualifies(file)} for file in self.files],
            "lock": file_digest(self.lock) if self.lock.exists() else None,
            "runs": [
                {"run": plan.run, "backend": plan.backend, "commit": plan.commit, "dirty": plan.dirty} for plan in plans
            ],
            "images": {name: made.image for name, made in self._environments().items() if made.image},
            "reused": [
                {"cell": cell.label, "suite": suite, "from": task.reused_from}
                for cell in self.cells
                for suite, task in cell.tasks.items()
                if task.reused_from
            ],
        }

    def _statement(self) -> dict[str, Any]:
        """Returns an unsigned in-toto statement with the test-result predicate."""
        answer = self._answer()
        commits = {run["commit"]: run["dirty"] for run in answer["runs"] if run["commit"]}
        configuration: list[dict[str, Any]] = [
            {"name": "source", "digest": {"gitCommit": commit}, "annotations": {"dirty": dirty}}
            for commit, dirty in commits.items()
        ]
        if answer["lock"]:
            configuration.append({"name": self.lock.name, "digest": {"sha256": answer["lock"]}})
        configuration += [
            {"name": made.image, "digest": {"sha256": made.image_digest}, "annotations": {"cell": name}}
            for name, made in self._environments().items()
            if made.image_digest
        ]
        tests = self._tests_of_statement()
        if_qualified = "WARNED" if tests["warnedTests"] else "PASSED"
        result = "FAILED" if self.violations else if_qualified
        subject = [{"name": item["name"], "digest": {"sha256": item["sha256"]}} for item in answer["artifacts"]]
        return {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": subject,
            "predicateType": "https://in-toto.io/attestation/test-result/v0.1",
            "predicate": {"result": result, "configuration": configuration, **tests},
        }

    def _tests_of_statement(self) -> dict[str, list[str]]:
        """Sorts the results into the statement's lists. A test there is one suite of one cell."""
        tests: dict[str, list[str]] = {"passedTests": [], "warnedTests": [], "failedTests": []}
        for cell in self.cells:
            if cell.is_outdated:
                continue
            if_not_passed = "failedTests" if cell.is_required and not cell.is_cleared else "warnedTests"
            for suite, task in cell.tasks.items():
                tests[if_not_passed if task.outcome.reason else "passedTests"].append(f"{cell.label}/{suite}")
        return tests

    def _compatibility(self) -> str:
        """Returns a Markdown table that says which cells the release works in."""
        words, results = {}, []
        for cell in self._cells_of_release:
            if (result := cell.result) and not cell.sdist:
                word = _compatibility_word(result.outcome.status, is_cleared=cell.is_cleared)
                words[cell.id] = "not tested" if cell.is_outdated else word
                results.append(CellResult(_with_resolved_versions(result.record), result.tasks))
        grid = grid_of(RunResult(self.runs[0].result.plan, results))
        rows = [[*values, *(words[cell.record.id] if cell else "" for cell in row)] for values, row in grid.rows]
        return "\n".join(table(grid.headings, rows)) + "\n"


def _with_resolved_versions(record: CellRecord) -> CellRecord:
    """Replaces each floating value, such as `latest`, with its version, so that the table stays true."""
    versions = {axis: facts["version"] for axis, facts in record.floating.items()}
    axes = {axis: versions.get(axis_name(axis), value) for axis, value in record.axes.items()}
    return replace(record, axes=axes)


def _compatibility_word(status: str, *, is_cleared: bool) -> str:
    """Returns a cell's entry in the table. One that passed but is not cleared lacks a suite, and is "not tested"."""
    if is_cleared:
        return "yes" if status == "passed" else "yes, with known issues"
    return {"failed": "no", "infeasible": "does not install"}.get(status, "not tested")
