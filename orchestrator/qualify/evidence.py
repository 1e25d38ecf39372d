"""What `qualify` writes: its answer, an in-toto statement of it, and a compatibility table for a README."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.qualify.dossier import Run, Standing, Violation
from orchestrator.report.markdown import table
from orchestrator.report.wording import grid_of
from orchestrator.results.model import CellResult, RunResult
from orchestrator.support.files import file_digest, write_json, write_text

FORMAT = 1


@dataclass(frozen=True)
class Qualification:
    runs: Sequence[Run]
    standings: Sequence[Standing]
    violations: Sequence[Violation]
    notes: Sequence[str]
    lock: Path

    def write(self, folder: Path) -> None:
        write_text(folder / "compatibility.md", self._compatibility())
        write_json(folder / "statement.json", self._statement())
        write_json(folder / "qualification.json", self._answer())

    def _artifacts(self) -> list[dict[str, str]]:
        """The wheel, the project's source or a vendor's image. With none of them, what was tested is the files."""
        records = [each.record for each in self.standings if each.record and each.record.subject]
        found = {record.artifact: record.subject["artifact"] for record in records if record.artifact}
        vendors = (record.vendor_image.partition("@sha256:") for record in records if record.vendor_image)
        named = [*found.items(), *dict.fromkeys((name, digest) for name, _, digest in vendors)]
        named = named or [(self.runs[0].result.plan.name, record.subject["files"]) for record in records[:1]]
        return [{"name": name, "sha256": digest} for name, digest in named]

    def _answer(self) -> dict[str, Any]:
        plans = [run.result.plan for run in self.runs]
        return {
            "format": FORMAT,
            "qualified": not self.violations,
            "violations": [{"rule": each.rule, "detail": str(each)} for each in self.violations],
            "notes": list(self.notes),
            "artifacts": self._artifacts(),
            "lock": file_digest(self.lock) if self.lock.exists() else None,
            "runs": [
                {"run": plan.run, "backend": plan.backend, "commit": plan.commit, "dirty": plan.dirty} for plan in plans
            ],
            "images": {each.cell.id: each.record.image for each in self.standings if each.record and each.record.image},
            "reused": [
                {"cell": each.cell.id, "suite": suite, "from": task.reused_from}
                for each in self.standings
                for suite, (_, task) in each.tasks.items()
                if task.reused_from
            ],
        }

    def _statement(self) -> dict[str, Any]:
        """In-toto's test-result predicate, unsigned. Each of its tests is one suite of one cell."""
        answer = self._answer()
        commits = {run["commit"]: run["dirty"] for run in answer["runs"] if run["commit"]}
        configuration: list[dict[str, Any]] = [
            {"name": "source", "digest": {"gitCommit": commit}, "annotations": {"dirty": dirty}}
            for commit, dirty in commits.items()
        ]
        if answer["lock"]:
            configuration.append({"name": self.lock.name, "digest": {"sha256": answer["lock"]}})
        configuration += [
            {"name": record.image, "digest": {"sha256": record.image_digest}, "annotations": {"cell": record.id}}
            for each in self.standings
            if (record := each.record) and record.image_digest
        ]
        tests: dict[str, list[str]] = {"passedTests": [], "warnedTests": [], "failedTests": []}
        for each in self.standings:
            otherwise = "warnedTests" if each.is_cleared or not each.is_required else "failedTests"
            for suite, (_, task) in () if each.is_outdated else each.tasks.items():
                tests[otherwise if task.outcome.reason else "passedTests"].append(f"{each.cell.id}/{suite}")
        if_qualified = "WARNED" if tests["warnedTests"] else "PASSED"
        result = "FAILED" if self.violations else if_qualified
        return {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"name": each["name"], "digest": {"sha256": each["sha256"]}} for each in answer["artifacts"]],
            "predicateType": "https://in-toto.io/attestation/test-result/v0.1",
            "predicate": {"result": result, "configuration": configuration, **tests},
        }

    def _compatibility(self) -> str:
        """A floating value goes by its version, which stays true."""
        words, cells = {}, []
        for each in self.standings:
            if result := each.result:
                record = result.record
                word = _compatibility_word(result.outcome.status, is_cleared=each.is_cleared)
                words[record.id] = "not tested" if each.is_outdated else word
                axes = {
                    axis: record.floating.get(axis.lower(), {}).get("version", value)
                    for axis, value in record.axes.items()
                }
                cells.append(CellResult(replace(record, axes=axes), result.tasks))
        grid = grid_of(RunResult(self.runs[0].result.plan, cells))
        rows = [[*values, *(words[cell.record.id] if cell else "" for cell in row)] for values, row in grid.rows]
        return "\n".join(table(grid.headings, rows)) + "\n"


def _compatibility_word(status: str, *, is_cleared: bool) -> str:
    """A cell that has passed and is not cleared lacks a suite."""
    if is_cleared:
        return "yes" if status == "passed" else "yes, with known issues"
    return {"failed": "no", "infeasible": "does not install"}.get(status, "not tested")
