"""Makes results.json. Its keys are a promise to users' programs."""

from dataclasses import asdict
from typing import Any

from orchestrator.results.comparisons import Comparison
from orchestrator.results.model import FORMAT, CellRecord, CellResult, Outcome, RunResult, TaskResult

MAX_DRIFTS = 100  # of one cell


def results_document(run: RunResult) -> dict[str, Any]:
    plan = run.plan
    return {
        "format": FORMAT,
        "run": plan.run,
        "verdict": run.verdict,
        "partial": plan.partial,
        "name": plan.name,
        "backend": plan.backend,
        "started": plan.started,
        "vars": plan.shown_variables,
        "left_out": plan.left_out,
        **({"part": str(plan.part)} if plan.part else {}),
        **({"merged": [asdict(part) for part in plan.merged]} if plan.merged else {}),
        "cells": [_cell(cell, plan.is_selective) for cell in run.cells],
    }


def shown_counts(result: CellResult | TaskResult, is_selective: bool) -> dict[str, int]:
    """Returns the counts of what ran, and for a run with --changed also that of what did not need to."""
    return {**result.counts, "unaffected": result.unaffected} if is_selective else result.counts


def _outcome(outcome: Outcome) -> dict[str, Any]:
    return {"status": outcome.status, "reason": outcome.reason, "detail": outcome.detail}


def _cell(cell: CellResult, is_selective: bool) -> dict[str, Any]:
    record = cell.record
    return {
        "id": record.id,
        "axes": record.axes,
        **_outcome(cell.outcome),
        "optional": record.optional,
        "image": record.vendor_image or record.image,
        **({"image_with_tools": record.image} if record.vendor_image else {}),
        "artifact": {"name": record.artifact, "sha256": record.subject["artifact"]} if record.artifact else None,
        "observed": cell.observed,
        "counts": shown_counts(cell, is_selective),
        "floating": record.floating,
        **({"moved": record.moved} if record.moved else {}),
        "warnings": cell.warnings,
        "suites": [_suite(record, task, is_selective) for task in cell.tasks],
        "inputs": [{"suite": suite, "from": run.cell, "status": run.outcome.status} for suite, run in cell.inputs],
        "drifts": [_drift(record, suite, value) for suite, value in cell.drifts[:MAX_DRIFTS]],
    }


def _suite(record: CellRecord, task: TaskResult, is_selective: bool) -> dict[str, Any]:
    own = record.own_environments.get(task.suite)
    return {
        "name": task.suite,
        **_outcome(task.outcome),
        "counts": shown_counts(task, is_selective),
        "seconds": task.seconds,
        "faults": task.faults,
        "unreached": task.unreached,
        "logs": [f"cells/{record.id}/suites/{task.suite}/{log}" for log in task.logs],
        "reused_from": task.reused_from,
        "hints": list(dict.fromkeys(hint.text for hint in task.hints)),
        **({"image": own.image, "observed": task.observed} if own else {}),
    }


def _drift(record: CellRecord, suite: str, value: Comparison) -> dict[str, Any]:
    return {
        "suite": suite,
        "test": value.test,
        "name": value.name,
        "from": value.input or None,
        "reference": record.rule(value).reference,
        "detail": value.detail,
        "element": value.element,
        "value": value.value,
        "expected": value.expected,
        "allowed": value.allowed,
    }
