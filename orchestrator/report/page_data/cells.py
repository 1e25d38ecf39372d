"""Each cell's data: its axes and environment, and what became of each of its suites."""

from pathlib import Path
from typing import Any

from orchestrator.report.causes import Cause, uncollected_modules
from orchestrator.report.grid import axis_values
from orchestrator.report.page_data.files import TaskFiles, relative_link
from orchestrator.report.page_data.inputs import inputs_data
from orchestrator.report.page_data.texts import Texts
from orchestrator.report.rerun import command_line, rerun_command
from orchestrator.report.wording import gpu_facts, label
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellResult, RunPlan, RunResult, TaskResult
from orchestrator.runner.evidence.cases import Case
from orchestrator.support.text import printable

ANY_CELL = "MLMATRIX_ANY_CELL"


def command_for_any_cell(plan: RunPlan, folder: Path, suite: str = "", case: Case | None = None) -> str:
    """Returns a rerun command with ANY_CELL for the cell, which the page fills in, so that it is stored only once."""
    return rerun_command(plan, folder, ANY_CELL, suite, case)


def axes_data(run: RunResult) -> list[dict[str, Any]]:
    return [
        {"name": axis.name, "values": axis.values, "cells": [[cell.value, cell.resolved] for cell in axis.cells]}
        for axis in axis_values(run)
    ]


def cells_data(run: RunResult, causes: list[Cause], folder: Path, texts: Texts) -> list[dict[str, Any]]:
    files, uncollected = TaskFiles(run, folder, texts), uncollected_modules(causes)
    return [
        {
            **_cell(cell, texts),
            "label": label(cell, uncollected[cell.record.id]),
            "command": texts.number(command_for_any_cell(run.plan, folder)),
            "tasks": [
                {
                    **_task(task, texts),
                    **files.of(cell.record.id, task),
                    "inputs": inputs_data(cell.record, task, texts),
                    "parts": _parts(RunFolder(folder), cell.record.id, task),
                    "command": texts.number(command_for_any_cell(run.plan, folder, task.suite)),
                }
                for task in cell.tasks
            ],
        }
        for cell in run.cells
    ]


def _cell(cell: CellResult, texts: Texts) -> dict[str, Any]:
    record = cell.record
    return {
        "id": record.id,
        "quotedId": command_line([record.id]),
        "status": cell.outcome.status,
        "reason": cell.outcome.reason,
        "isOptional": record.optional,
        "detail": texts.number("" if cell.tasks else cell.outcome.detail),
        "facts": _facts(cell),
        "packages": texts.number(_packages(cell.observed)),
        "warnings": list(map(texts.number, cell.warnings)),
        "spans": record.spans,
    }


def _facts(cell: CellResult) -> dict[str, str]:
    observed = cell.observed or {}
    facts = {
        "Python": observed.get("python"),
        "Devices": ", ".join(device["name"] for device in observed.get("devices", [])),
        **gpu_facts(observed),
        "Host": observed.get("host"),
        "Image": cell.record.vendor_image or cell.record.image,
        "Project": cell.record.artifact,
    }
    return {name: printable(value) for name, value in facts.items() if value}


def _packages(observed: dict[str, Any] | None) -> str:
    packages = observed.get("packages", {}) if observed else {}
    return "\n".join(f"{name}=={version}" for name, version in sorted(packages.items()))


def _task(task: TaskResult, texts: Texts) -> dict[str, Any]:
    return {
        "suite": task.suite,
        "status": task.outcome.status,
        "reason": task.outcome.reason,
        "label": str(task.outcome),
        "detail": texts.number(task.outcome.detail),
        "counts": {**task.counts, "unreached": task.unreached, "unaffected": task.unaffected},
        "seconds": task.seconds,
        "packages": texts.number(_packages(task.observed)),
        "hints": list(dict.fromkeys(texts.number(hint.text) for hint in task.hints)),
        "faults": [
            {**fault, "detail": texts.number(fault.get("detail", "")), "log": relative_link(fault.get("log", ""))}
            for fault in task.faults
        ],
        "reusedFrom": task.reused_from,
    }


def _parts(folder: RunFolder, cell: str, task: TaskResult) -> list[dict[str, Any]]:
    """Returns the timeline's rows for a suite: one for each input and shard, with its own status."""
    parts = []
    for name, spans in task.spans.items():
        result = task if name == task.suite else folder.result(cell, name) or task
        parts.append({"name": name, "status": result.outcome.status, "spans": spans})
    return parts
