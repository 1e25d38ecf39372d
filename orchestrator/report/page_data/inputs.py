"""The runs of a suite on the artifacts of other cells, and the tables of saved-in by loaded-in."""

from typing import Any

from orchestrator.report.inputs import entry_label, input_tables
from orchestrator.report.page_data.texts import Texts
from orchestrator.results.model import CellRecord, RunResult, TaskResult
from orchestrator.runner.evidence.cases import labelled
from orchestrator.support.text import printable


def inputs_data(record: CellRecord, task: TaskResult, texts: Texts) -> list[dict[str, Any]]:
    """Returns a suite's run on each input, with the keys in which that differs from the suite as a whole."""
    return [
        {
            "source": run.cell,
            "producer": record.inputs[task.suite].suite,
            "testSuffix": printable(labelled("", record.inputs[task.suite].cells[run.cell])),
            "status": run.outcome.status,
            "reason": run.outcome.reason,
            "label": entry_label(run),
            "detail": texts.number(run.outcome.detail),
            "counts": run.counts,
        }
        for run in task.inputs
    ]


def input_tables_data(run: RunResult) -> list[dict[str, Any]]:
    return [
        {
            "title": printable(table.title),
            "suite": table.suite,
            "producer": table.producer,
            "savedIn": [cell.record.id for cell in table.saved_in],
            "loadedIn": [cell.record.id for cell in table.loaded_in],
            "names": {cell: printable(name) for cell, name in table.names.items()},
        }
        for table in input_tables(run)
    ]
