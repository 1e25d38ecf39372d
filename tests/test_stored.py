"""Reading plan.json, cell.json and result.json: what comes back, and what is refused."""

import json
import shutil
from dataclasses import asdict

import pytest

from helpers.project import ROOT
from orchestrator.errors import UsageError
from orchestrator.resolve.lockfile import LockFile
from orchestrator.results.folder import RunFolder
from orchestrator.results.model import CellRecord, Outcome, RunPlan, TaskResult, span

CELL = "py3.11-six1.16.0"
PLAN, RECORD, RESULT = "plan.json", f"cells/{CELL}/cell.json", f"cells/{CELL}/suites/unit/result.json"
COUNTS = {"total": 1, "passed": 0, "failed": 1, "errored": 0, "skipped": 0, "flaky": 0}


@pytest.fixture
def folder(tmp_path):
    return RunFolder(shutil.copytree(ROOT / "tests/format-1/run", tmp_path / "run"))


def assert_refused(folder, name, content):
    (folder.path / name).write_text(json.dumps(content))
    with pytest.raises(UsageError, match=f"{name} is missing or damaged"):
        folder.run_result()


def test_what_was_read_is_written_again_as_it_was(folder):
    read = {PLAN: folder.plan(), RECORD: folder.record(CELL), RESULT: folder.result(CELL, "unit")}
    for name, value in read.items():
        keys = value.as_json() if name == PLAN else asdict(value)
        assert keys.pop("hints", []) == []  # which the first results of format 1 did not have
        assert keys.pop("own_environments", {}) == {}  # nor did the first records have these
        assert keys.pop("moved", {}) == {}
        assert keys.pop("unaffected", 0) == 0
        assert [key for key in ("inputs", "rules", "values") if keys.pop(key, None)] == []
        assert json.dumps(keys, indent=1) + "\n" == (folder.path / name).read_text()


def test_lone_surrogates_survive(tmp_path):
    folder, text = RunFolder(tmp_path), "caf\udce9"
    plan = RunPlan("run", text, "local", "", "", {"args": [text]}, ["a"], variables={text: text})
    record = CellRecord("a", {text: text}, outcome=Outcome("install", text), spans=[span("lock", 1.0)])
    result = TaskResult("unit", Outcome("tests", text), warnings=[text])
    folder.begin(plan, [record], LockFile(), {})
    folder.write_result("a", "unit", result, [])
    assert (folder.plan(), folder.record("a"), folder.result("a", "unit")) == (plan, record, result)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        (PLAN, "cells", CELL),
        (PLAN, "partial", "no"),
        (PLAN, "format", "1"),
        (PLAN, "options", None),
        (RECORD, "optional", "false"),
        (RECORD, "optional", 1),
        (RECORD, "outcome", {"reason": None, "detail": ""}),
        (RECORD, "outcome", {}),
        (RECORD, "shards", {"unit": "2"}),
        (RECORD, "spans", [["lock"]]),
        (RESULT, "outcome", None),
        (RESULT, "outcome", {"detail": "it failed"}),
        (RESULT, "outcome", {"reason": "", "detail": ""}),
        (RESULT, "outcome", {"reason": "novel", "detail": ""}),
        (RESULT, "counts", {"total": 1}),
        (RESULT, "counts", {**COUNTS, "failed": "1"}),
        (RESULT, "is_waivable", "no"),
        (RESULT, "unknown", 1),
    ],
)
def test_a_wrong_value_is_refused(folder, name, key, value):
    assert_refused(folder, name, {**json.loads((folder.path / name).read_text()), key: value})


@pytest.mark.parametrize("name", [PLAN, RECORD, RESULT])
def test_a_missing_key_is_refused(folder, name):
    whole = json.loads((folder.path / name).read_text())
    for missing in whole.keys() - {"format"}:  # without that, a folder holds no run at all
        assert_refused(folder, name, {key: value for key, value in whole.items() if key != missing})


@pytest.mark.parametrize("content", [None, [], "passed"])
@pytest.mark.parametrize("name", [RECORD, RESULT])
def test_a_file_that_holds_no_mapping_is_refused(folder, name, content):
    assert_refused(folder, name, content)
