"""orchestrator.api, called in this process."""

import inspect
import json
import os
import pickle
import re
import signal
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, is_dataclass

import pytest
from typer.main import get_command

from helpers.places import Local
from helpers.project import HELD, PATIENCE, PYTHON, ROOT, TRIVIAL, wait_for
from orchestrator import api
from orchestrator.api import Matrix
from orchestrator.cli.main import app

FAILS_IN_B = {"run": 'test "${{ matrix.kind }}" = a', "junit": False}
MANUAL = (ROOT / "docs/python.md").read_text()


@pytest.fixture
def here(project, monkeypatch, capfd):
    """This process has the project's environment, and must print nothing."""
    (temporary := project.home / "tmp").mkdir()
    for name in os.environ.keys() - project.env.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in {**project.env, "MLMATRIX_BACKEND": "local"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.chdir(project.path)
    yield Local(temporary)
    assert capfd.readouterr() == ("", "")


def two_cells(project, **keys):
    project.spec(matrix={"python": [PYTHON], "kind": ["a", "b"]}, suites={"unit": FAILS_IN_B}, **keys)
    return [cell.id for cell in Matrix().list().cells]


class Watched:
    """A run in a thread of its own."""

    def __init__(self, pool, out, **flags):
        self.events, self.cancel = [], threading.Event()
        self.future = pool.submit(Matrix().run, out=out, progress=self.events.append, cancel=self.cancel, **flags)

    def wait_until_running(self):
        wait_for(lambda: self.future.done() or any(map(is_running, self.events)))
        assert not self.future.done(), self.future.result()


def is_running(event):
    return isinstance(event, api.Activity) and event.text == "running"


def test_a_run_returns_what_its_folder_holds_and_qualifies(project, here):
    good, bad = two_cells(project)
    matrix, events = Matrix(), []
    assert [matrix.lock(check=True).state, matrix.lock().state, matrix.lock(check=True).ok] == [
        "stale",
        "written",
        True,
    ]

    result = matrix.run(out=project.out, locked=True, progress=events.append)
    stored = json.loads((project.out / "results.json").read_text())
    assert (result.verdict, result.folder, result.run, result.partial) == ("failed", project.out, stored["run"], False)
    assert [(cell.id, cell.axes, cell.status, cell.reason) for cell in result.cells] == [
        (cell["id"], cell["axes"], cell["status"], cell["reason"]) for cell in stored["cells"]
    ]
    assert [cause.cells for cause in result.causes] == [[bad]]
    assert result.cells[1].suites[0].logs[0].is_file()
    finished = {event.name: event.status for event in events if isinstance(event, api.Finished)}
    assert (finished, events[-1]) == ({f"{good}/unit": "passed", f"{bad}/unit": "failed"}, api.Reported(result))
    assert matrix.report(project.out) == result
    with pytest.raises(api.UsageError, match="Pass its `folder`"):
        matrix.qualify([result])

    answer = matrix.qualify([result.folder])
    assert (answer.qualified, answer.cleared, [found.rule for found in answer.violations]) == (False, [good], ["cells"])
    assert [bool(result), bool(answer), bool(matrix.run(cell=good, out=project.home / "good"))] == [False, False, True]
    assert [cell.id for cell in matrix.run(failed=True).cells] == [bad]


def test_two_runs_work_at_once_and_cancelling_one_leaves_the_other(project, here):
    project.spec(suites={"unit": HELD})
    with ThreadPoolExecutor() as pool:
        stopped, kept = Watched(pool, project.home / "stopped"), Watched(pool, project.home / "kept")
        try:
            stopped.wait_until_running()
            kept.wait_until_running()
            stopped.cancel.set()
            first = stopped.future.result(PATIENCE)
            assert (first.cancelled, first.verdict, first.cells[0].reason) == (True, "incomplete", "cancelled")
            assert not kept.future.done()
            wait_for(lambda: kept.future.done() or here.release(None))
        finally:
            stopped.cancel.set()
            kept.cancel.set()
    second = kept.future.result()
    assert (second.cancelled, second.verdict) == (False, "passed")
    assert not any(first.run in event.text for event in kept.events if isinstance(event, api.Message))
    assert here.leftovers(first.run) == here.leftovers(second.run) == []


def test_fail_fast_stops_its_own_run_and_not_the_next(project, here):
    project.spec(suites={"first": {**TRIVIAL, "run": "false"}, "second": HELD})
    cancel = threading.Event()
    result = Matrix().run(fail_fast=True, cancel=cancel)
    assert [suite.reason for suite in result.cells[0].suites] == ["tests", "cancelled"]
    assert (result.cancelled, cancel.is_set()) == (False, False)
    project.spec()
    assert Matrix().run(cancel=cancel).verdict == "passed"
    with pytest.raises(api.NothingToRun) as caught:
        Matrix().run(failed=True)
    assert caught.value.any_passed


def test_a_call_leaves_the_process_as_it_was(project, here):
    project.spec()
    numbers, seen = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP), set()

    def state():
        return tuple(map(signal.getsignal, numbers)), os.getcwd(), tuple(os.environ.items())

    before, threads = state(), set(threading.enumerate())
    Matrix().run(progress=lambda _: seen.add(state()))
    assert seen == {before, state()} == {before}
    wait_for(lambda: set(threading.enumerate()) <= threads, "the run's threads to end")


def test_an_error_in_the_callback_stops_the_tasks_and_reaches_the_caller(project, here):
    def watch(event):
        if is_running(event):
            raise ZeroDivisionError

    project.spec(suites={"unit": HELD})
    with pytest.raises(ZeroDivisionError):
        Matrix().run(out=project.out, progress=watch)
    result = Matrix().report(project.out)
    assert (result.verdict, here.leftovers(result.run)) == ("incomplete", [])


def test_a_call_that_is_cancelled_before_its_run_begins_raises(project, here):
    project.spec()
    (cancel := threading.Event()).set()
    with pytest.raises(api.Interrupted):
        Matrix().run(out=project.out, cancel=cancel)
    assert not project.out.exists()


def test_variables_and_selections_reach_the_cells(project, here):
    good, bad = two_cells(project, vars={"word": "default"}, env={"WORD": "${{ vars.word }}"})
    matrix = Matrix(project.path / "matrix.yaml", variables={"word": "a=b c"})
    for only, expected in [({"kind": "a"}, [good]), ({"kind": ["a", "b"]}, [good, bad]), ("kind=b", [bad])]:
        assert [cell.id for cell in matrix.list(only=only).cells] == expected
    assert matrix.shell(good, ["sh", "-c", 'echo "$WORD"; echo no >&2; exit 7']) == api.ShellResult(
        7, "a=b c\n", "no\n"
    )


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: Matrix("other.yaml").list(), "other.yaml"),
        (lambda: Matrix(variables={"date": 2026}), "2026 is not a string"),
        (lambda: Matrix().run(only={"python": 3.10}), "3.1 is not a string"),
        (lambda: Matrix().run(only={"python": []}), "is empty"),
        (lambda: Matrix().run(cell=[]), "cell is empty"),
        (lambda: Matrix().run(args="-k fast"), "takes a list"),
        (lambda: Matrix(variables=["a=1"]), "takes a mapping"),
        (lambda: Matrix(None), "file takes a path"),
        (lambda: Matrix().run(out=""), "out is empty"),
        (lambda: Matrix().run(resume="results"), "True or False"),
        (lambda: Matrix().run(only={"python": {"not": "3.9"}}), "not a mapping"),
        (lambda: Matrix().run(progress=[]), "a plain function"),
        (lambda: Matrix().run(cancel=lambda: False), "threading.Event"),
        (lambda: Matrix().run(jobs=0), "1 or more"),
        (lambda: Matrix().run(backend="dokcer"), 'Did you mean "docker"'),
        (lambda: Matrix().run(namespace="ci"), "no effect on the local back end"),
        (lambda: Matrix().qualify([]), "nothing to qualify"),
        (lambda: Matrix().report("nowhere"), "holds no run"),
        (lambda: Matrix().shell("any"), "Give a command"),
    ],
)
def test_a_wrong_call_raises_with_its_cause(project, here, call, text):
    project.spec()
    with pytest.raises(api.UsageError, match=text):
        call()


def test_cancelling_a_shell_ends_its_commands_children(project, here):
    project.spec()
    cancel, started = threading.Event(), project.home / "started"
    command = ["sh", "-c", f"sleep {PATIENCE} & echo $! > {started}; wait"]
    with ThreadPoolExecutor() as pool:
        future = pool.submit(Matrix().shell, f"py{PYTHON}", command, cancel=cancel)
        wait_for(lambda: future.done() or (started.exists() and started.read_text()))
        cancel.set()
        assert future.result(PATIENCE / 2).exit_code == 128 + signal.SIGTERM


@pytest.mark.parametrize("error", [api.SpecError(["one", "two"]), api.NothingToRun("none", any_passed=True)])
def test_an_error_can_cross_to_another_process(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.exit_code, vars(copy)) == (
        type(error),
        str(error),
        error.exit_code,
        vars(error),
    )


def test_doctor_and_clean_return_what_they_found(project, here):
    project.spec()
    findings = []
    assert Matrix().doctor(progress=findings.append).findings == findings != []
    assert not Matrix().doctor(backend="docker").ok
    run = Matrix().run(out=project.out).run
    assert Matrix().clean(out=project.out).runs == [api.CleanedRun(run, "local", 0)]


def test_each_command_is_a_method_with_its_flags_as_keywords():
    for name, command in get_command(app).commands.items():
        flags = {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")}
        expected = {flag[2:].replace("-", "_") for flag in flags - {"--file", "--var", "--json"}}
        keywords = {word.rstrip("_") for word in inspect.signature(getattr(Matrix, name)).parameters}
        assert expected | {"progress", "cancel"} <= keywords, name


def test_a_task_tells_of_each_activity_once_however_often_it_is_looked_at(project, cluster, here):
    project.spec(suites={"unit": {"run": "sleep 1", "junit": False}})
    events, where = [], {"registry": cluster.registry, "namespace": cluster.namespace}
    assert Matrix().run(backend="kubernetes", out=project.out, progress=events.append, **where).verdict == "passed"
    texts = [event.text for event in events if isinstance(event, api.Activity) and event.name.endswith("/unit")]
    assert sum(text.startswith("running") for text in texts) == 1


def test_the_manual_describes_each_public_name_and_field():
    for name in api.__all__:
        kind = getattr(api, name)
        (row,) = re.findall(rf"^\| `{name}` \|.*", MANUAL, re.MULTILINE) if is_dataclass(kind) else [MANUAL]
        public = [key.name for key in fields(kind) if key.name[0] != "_"] if is_dataclass(kind) else []
        assert [word for word in (name, *public) if f"`{word}`" not in row] == []


def test_the_manuals_examples_run(project, here, capfd):
    project.spec(vars={"date": ""})
    names = {}
    for example in re.findall(r"^```python\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL):
        exec(example.replace('"3.12"', f'"{PYTHON}"'), names)
    assert capfd.readouterr().out.splitlines()[-2:] == ["True", f"py{PYTHON}/unit: passed"]
