"""report.html: one file that needs no network, joined from the files in `page/` and the JSON of `page_data/`."""

import base64
import hashlib
import html
import json
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from orchestrator.report.case_table import CaseTable
from orchestrator.report.causes import Cause
from orchestrator.report.page_data.causes import causes_data
from orchestrator.report.page_data.cells import ANY_CELL, axes_data, cells_data
from orchestrator.report.page_data.inputs import input_tables_data
from orchestrator.report.page_data.tests import tests_data
from orchestrator.report.page_data.texts import Texts
from orchestrator.report.page_data.values import values_data
from orchestrator.report.wording import verdict_line
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import RunPlan, RunResult
from orchestrator.support.text import printable

_PAGE = resources.files(__package__) / "page"
_SCRIPT_FOLDERS = ("model", "parts", "views")  # their files share one scope, and run in the order of their names


def report_html(run: RunResult, case_table: CaseTable, causes: list[Cause], notes: list[str], folder: Path) -> str:
    script = "\n".join(['"use strict";', *_sources(*_SCRIPT_FOLDERS), (_PAGE / "main.js").read_text("utf-8")])
    data = _data(run, case_table, causes, notes, folder)
    return Template((_PAGE / "report.html").read_text("utf-8")).substitute(
        name=html.escape(printable(run.plan.name)),
        verdict=run.verdict,
        verdict_line=html.escape(verdict_line(run)),
        about=html.escape(printable(_about(run.plan))),
        style="\n".join(_sources("styles")),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _sources(*folders: str) -> Iterator[str]:
    for folder in folders:
        for file in sorted((_PAGE / folder).iterdir(), key=lambda file: file.name):
            if file.name.endswith((".js", ".css")):
                yield file.read_text("utf-8")


def _data(run: RunResult, case_table: CaseTable, causes: list[Cause], notes: list[str], folder: Path) -> dict[str, Any]:
    texts = Texts()
    data = {
        "anyCell": ANY_CELL,
        "axes": axes_data(run),
        "cells": cells_data(run, causes, folder, texts),
        "causes": causes_data(run, causes),
        "notes": notes,
        "inputTables": input_tables_data(run),
        **values_data(run, folder, texts),
        **tests_data(run, case_table, RunFolder(folder), texts),
    }
    return {**data, "texts": texts.as_json()}


def _about(plan: RunPlan) -> str:
    changes = " with local changes" if plan.dirty else ""
    commit = f", commit {plan.commit[:12]}{changes}" if plan.commit else ""
    return f"Run {plan.run} on {plan.backend}, started {plan.started}{commit}"
