"""The Pythons 3.x and 3.13t: their names, their locks and their proof."""

import io
import json
import os
import secrets
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import yaml

from helpers.evidence import Attempt, environment, ran
from helpers.places import Docker
from helpers.project import PYTHON, TRIVIAL, Ran
from helpers.runs import case, write_run
from orchestrator.cli.main import invoke
from orchestrator.environments.images.scan import Filesystem
from orchestrator.qualify.claims import check_claims
from orchestrator.qualify.model import GateCell
from orchestrator.resolve.projects import Metadata
from orchestrator.resolve.target import Target
from orchestrator.results.model import Outcome, TaskResult
from orchestrator.runner.judging.proof import python_in
from orchestrator.spec.axes import NEWEST_PYTHON, canonical

FREE = {"python": "3.13.1", "implementation": "cpython-freethreaded"}
ORDINARY = {"python": "3.13.1", "implementation": "cpython"}
LINUX = "manylinux_2_17_x86_64.manylinux_2_17_aarch64.macosx_11_0_universal2"


@pytest.fixture
def command(project, capfd, monkeypatch):
    """In this process, since there are many."""
    monkeypatch.chdir(project.path)
    for name in ("MLMATRIX_CACHE_DIR", "DOCKER_HOST", "KUBECONFIG", "PIP_CONFIG_FILE", "UV_PYTHON_DOWNLOADS"):
        monkeypatch.setenv(name, project.env[name])
    return lambda *arguments: Ran(invoke(list(map(str, arguments))), *capfd.readouterr(), project.out)


def listed(command, *flags):
    result = command("list", "--json", *flags)
    assert result.code == 0, result
    return " ".join(cell["id"].removeprefix("py") for cell in json.loads(result.stdout))


def test_each_spelling_has_one_name():
    spellings = {
        "3.13t": ["cp313t", "py313t", "python3.13t", "3.13T", "3.13+freethreaded", "3.13-nogil", "3.13-freethreading"],
        "3.14.0rc1t": ["3.14.0rc1t"],
        "3.13": ["3.13.x", "cp313"],
        "3.x": ["3.X", "py3.x"],
        "3.xt": ["3.xt"],
        "pypy3.10": ["pypy3.10"],
    }
    for name, typed in spellings.items():
        assert {canonical("python", text) for text in typed} == {name}


def test_a_name_selects_one_build_and_a_specifier_both(project, command):
    project.spec(matrix={"python-version": ["3.12", "3.13", "cp313t", "3.13.1t", "3.x", "3.xt"]})
    expected = {
        "3.13": "3.13",
        "py313t": "3.13t 3.13.1t",
        "3.13.1t": "3.13.1t",
        "=3.13.*": "3.13 3.13t 3.13.1t",
        ">=3.13": "3.13 3.13t 3.13.1t 3.x 3.xt",
        "<3.13": "3.12",
        "3": "3.12 3.13 3.13t 3.13.1t 3.x 3.xt",
        "3.x": "3.x",
        NEWEST_PYTHON: "3.x",
        f"{NEWEST_PYTHON}t": "3.xt",
    }
    assert {wanted: listed(command, "--only", f"python={wanted}") for wanted in expected} == expected


def test_the_edges_have_the_newest_of_each_build(project, command):
    project.spec(matrix={"python": ["3.x", "3.14t", "3.9", "3.13t", "3.10"]})
    assert listed(command, "--sample", "edges") == "3.x 3.14t 3.9"


def test_only_its_own_wheels_fit_each_build():
    def fitting(python):
        target = Target.assumed("linux", "x86_64", python)
        tags = ["cp313-cp313t", "cp313-cp313", "cp39-abi3", "py3-none"]
        return [tag for tag in tags if target.rank(f"a-1-{tag}-manylinux_2_17_x86_64.whl") is not None]

    assert fitting("3.13.1t") == ["cp313-cp313t", "py3-none"]
    assert fitting("3.13.1") == ["cp313-cp313", "cp39-abi3", "py3-none"]
    assert Target.assumed("linux", "x86_64", "3.14.0rc1t").markers["python_full_version"] == "3.14.0"


def test_locking_takes_the_newest_release_with_a_wheel_for_the_build_and_needs_no_such_python(project, index, command):
    index.add("fw", "1.0.0", tag=f"cp313-cp313t-{LINUX}")
    index.add("fw", "1.0.0", "2.0.0", tag=f"cp39-abi3-{LINUX}")
    matrix = {"python": ["3.13", "3.13t"], "fw": ["latest", "2.0.0"], "include": {"python": "3.12t", "fw": "1.0.0"}}
    project.spec(matrix=matrix, frameworks="fw", resolve={"index": index.url})
    result = command("lock", "--backend", "local")
    assert result.code == 0, result
    assert "py3.13-fw_latest: 1 package; fw is 2.0.0\n" in result.stdout
    assert "py3.13t-fw_latest: 1 package; fw is 1.0.0, as fw 2.0.0 has no wheel for Python 3.13t" in result.stdout
    assert "py3.13t-fw2.0.0: infeasible: fw 2.0.0 has no wheel for Python 3.13t" in result.stdout
    assert "(no-interpreter): Python 3.12 has no free-threaded build. The first is 3.13t." in result.stderr
    assert "fw-1.0.0-cp313-cp313t-" in (project.path / "matrix.lock").read_text()


def test_the_lock_pins_3_x_until_an_upgrade(project, command, monkeypatch):
    suite = {**TRIVIAL, "run": "test ${{ matrix.python }} = " + PYTHON}
    project.spec(matrix={"python-version": ["3.x"]}, suites={"unit": suite}, backend="local")
    lock = project.path / "matrix.lock"
    with monkeypatch.context() as older_mlmatrix:
        older_mlmatrix.setattr("orchestrator.resolve.locker.NEWEST_PYTHON", PYTHON)
        assert command("lock").code == 0
    monkeypatch.setattr("orchestrator.resolve.locker.NEWEST_PYTHON", "3.99")
    assert command("lock", "--check").code == 0

    result = project.run("--locked")
    assert (result.reasons, result.cell["floating"]["python"]["version"]) == ({"py3.x": "passed"}, PYTHON), result
    assert f"3.x ({PYTHON})" in result.stdout
    assert command("qualify", project.out).code == 0
    assert f"| {PYTHON} | yes |" in (project.out / "compatibility.md").read_text()

    assert command("lock", "--upgrade").code == 0
    assert yaml.safe_load(lock.read_text())["releases"] == {"python 3.x": ["3.99"]}
    refused = command("qualify", project.out)
    assert (refused.code, f"3.x was Python {PYTHON} in run" in refused.stdout) == (1, True), refused
    lock.write_text(lock.read_text().replace('["3.99"]', "[]"))
    assert "out of date" in command("lock", "--check").stderr
    lock.write_text(lock.read_text().replace("[]", '"3.99"'))
    assert "is damaged" in command("lock", "--check").stderr


@pytest.mark.parametrize(
    ("planned", "seen", "detail"),
    [
        ("3.13t", FREE, ""),
        ("3.13.1t", FREE, ""),
        ("3.13", ORDINARY, ""),
        ("3.13t", ORDINARY, "Python is 3.13.1, a build with the GIL, not 3.13t"),
        ("3.13", FREE, "Python is 3.13.1, a free-threaded build, not 3.13"),
        ("3.14t", FREE, "Python is 3.13.1t, not 3.14t"),
    ],
)
def test_the_cell_proves_its_build(tmp_path, planned, seen, detail):
    attempt, observed = Attempt(tmp_path), environment(**seen)
    attempt.task.plan.python = planned
    attempt.record(observed=observed, after=observed)
    attempt.journal(["a"], ran(a="passed"), status=0, observed=observed)
    judgement = attempt.judge()
    assert (judgement.reason, judgement.detail) == ("mismatch" if detail else None, detail)


def test_a_pytest_on_the_other_build_is_a_mismatch(tmp_path):
    attempt = Attempt(tmp_path)
    attempt.task.plan.python = "3.13t"
    attempt.record(observed=environment(**FREE), after=environment(**FREE))
    attempt.journal(["a"], ran(a="passed"), status=0, observed=environment(**ORDINARY, prefix="/work/.tox/py313"))
    assert "where pytest ran, Python is 3.13.1, a build with the GIL" in attempt.judge().detail


def test_a_free_threaded_pytest_with_the_gil_on_passes_with_a_warning(tmp_path):
    attempt = Attempt(tmp_path)
    attempt.task.plan.python = "3.13t"
    attempt.record(observed=environment(**FREE), after=environment(**FREE))
    attempt.journal(["a"], [*ran(a="passed"), {"event": "gil"}], status=0, observed=environment(**FREE))
    judgement = attempt.judge()
    assert (judgement.reason, judgement.observed["gil"]) == (None, True)
    assert "the GIL was on" in judgement.warnings[0]


def test_each_build_is_a_claim_of_its_own():
    def unproven(level, *passed):
        classifiers = [f"Programming Language :: Python :: {name}" for name in ("3.13", f"Free Threading :: {level}")]
        project = Metadata("mylib", "1", "", (), frozenset(), tuple(classifiers))
        tasks = {str(seen): TaskResult("unit", Outcome(), observed=environment(**seen)) for seen in passed}
        return [found.detail for found in check_claims(project, [GateCell(None, [], [], True, None, tasks, {}, True)])]

    assert unproven("3 - Stable", FREE, ORDINARY) == unproven("1 - Unstable", ORDINARY) == []
    assert unproven("2 - Beta", FREE) == [
        "mylib claims Python 3.13, and no cell passed on it with the GIL, only on 3.13t"
    ]
    assert unproven("2 - Beta", ORDINARY) == [
        "mylib claims free threading, and no cell passed on a free-threaded Python"
    ]
    assert unproven("2 - Beta", ORDINARY, {**FREE, "gil": True}) == [
        "mylib claims free threading, and no cell passed on a free-threaded Python with the GIL off"
    ]


@pytest.mark.parametrize(
    ("failing", "cause"), [("3.13t 3.14t", "python-build=free-threaded"), ("3.14 3.14t", "python>=3.14")]
)
def test_a_cause_tells_the_version_from_the_build(project, command, failing, cause):
    cells = [{"python": python} for python in ("3.12", "3.13", "3.13t", "3.14", "3.14t")]
    outcomes = dict.fromkeys(failing.split(), "failed")
    write_run(project.out, cells, lambda axes: [case("t.py::test_it", outcomes.get(axes["python"], "passed"))])
    assert f"test_it fails where {cause}" in command("report", project.out).stdout


@pytest.mark.parametrize(
    ("libraries", "program", "python"),
    [
        (["3.13t"], "python3.13", "3.13t"),
        (["3.13", "3.13t"], "python3.13t", "3.13t"),
        (["3.13", "3.13t"], "python3.13", "3.13"),
    ],
)
def test_the_layers_of_an_image_show_its_build(tmp_path, libraries, program, python):
    with tarfile.open(tmp_path / "layer", "w") as layer:
        for path in (f"usr/bin/{program}", *(f"usr/lib/python{name}/os.py" for name in libraries)):
            layer.addfile(tarfile.TarInfo(path), io.BytesIO())
    assert python_in(Filesystem([tmp_path / "layer"]).describe("/usr/bin", [program], "x86_64")) == python


@pytest.mark.slow
def test_a_base_without_the_build_says_what_to_do(project, engine):
    rule = {"when": {"base": "own"}, "image": f"python:{PYTHON}-slim"}
    project.spec(matrix={"python": ["3.13t"], "base": ["default", "own"]}, rules=[rule])
    result = project.run()
    default, own = (cell["detail"] for cell in result.cells.values())
    assert (result.code, set(result.reasons.values())) == (3, {"no-interpreter"}), result
    assert "the official images have no free-threaded build" in default
    assert "with the GIL, and no free-threaded build" in own
    assert all("{when: {python: 3.13t}, image: {base: IMAGE}}" in detail for detail in (default, own))


@pytest.fixture(scope="module")
def free_threaded():
    """The folder that a free-threaded 3.13 is installed in."""
    program = shutil.which("python3.13t") or pytest.skip("no python3.13t on PATH")
    return Path(subprocess.check_output([program, "-c", "import sys; print(sys.base_prefix)"], text=True).strip())


@pytest.fixture(scope="module")
def base_with_both_builds(free_threaded):
    docker, name = Docker(), f"mlmatrix-test/both-{secrets.token_hex(4)}"
    container = docker.client.containers.create("python:3.13-slim")
    try:
        archive = subprocess.check_output(["tar", "-C", free_threaded, "-c", "bin", "lib", "include"])
        container.put_archive("/opt", archive)
        container.commit(name, changes="ENV PATH=/usr/local/bin:/usr/bin:/bin:/opt/bin")
    finally:
        container.remove()
    yield name
    docker.client.images.remove(name, force=True)


EXTENSION = """
#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "built"};
PyMODINIT_FUNC PyInit_built(void) {
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
    PyModule_AddStringConstant(module, "FOR", "3.13t");
#else
    PyModule_AddStringConstant(module, "FOR", "3.13");
#endif
    return module;
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local", "docker", "kubernetes", "ray-venv"])
def test_a_compiled_project_is_built_and_tested_for_each_build(project, place, backend, free_threaded, request):
    setup = "from setuptools import *\nsetup(name='built', version='1', ext_modules=[Extension('built', ['built.c'])])"
    project.write("setup.py", setup)
    project.write("built.c", EXTENSION)
    project.write(
        "test_it.py",
        """
        import os, sys, built, markupsafe._speedups
        def test_it():
            assert built.FOR == os.environ["WANTED"]
            assert sys._is_gil_enabled() == (built.FOR == "3.13")
        """,
    )
    in_image = backend in ("docker", "kubernetes")
    project.spec(
        matrix={"python": ["3.13", "3.13t"]},
        requirements=["pytest", "markupsafe"],
        env={"WANTED": "${{ matrix.python }}"},
        suites={"unit": {"run": "pytest"}},
        image=request.getfixturevalue("base_with_both_builds") if in_image else None,
    )
    result = project.run()
    assert result.reasons == {"py3.13": "passed", "py3.13t": "passed"}, result
    builds = [cell["observed"]["implementation"] for cell in result.cells.values()]
    assert builds == ["cpython", "cpython-freethreaded"]


@pytest.mark.slow
def test_an_extension_that_turns_the_gil_on_in_one_shard_is_reported(project, free_threaded):
    setup = "from setuptools import *\nsetup(name='built', version='1', ext_modules=[Extension('built', ['built.c'])])"
    project.write("setup.py", setup)
    project.write("built.c", EXTENSION.replace("Py_MOD_GIL_NOT_USED", "Py_MOD_GIL_USED"))
    project.write("test_it.py", "def test_a(): pass\ndef test_b(): import built")
    project.spec(
        matrix={"python": ["3.13t"], "gil": ["default", "kept-off"]},
        rules=[{"when": {"gil": "kept-off"}, "env": {"PYTHON_GIL": "0"}}],
        requirements="pytest",
        suites={"unit": {"run": "pytest", "shards": 2}},
    )
    result = project.run()
    assert (result.code, [cell["observed"].get("gil") for cell in result.cells.values()]) == (0, [True, None]), result
    assert "the GIL was on" in result.stdout


@pytest.mark.slow
def test_an_interpreter_of_the_other_build_is_a_mismatch(project, free_threaded):
    project.spec(matrix={"python": ["3.13", "3.13t"]}, interpreter=os.fspath(free_threaded / "bin/python3.13t"))
    assert project.run().reasons == {"py3.13": "mismatch", "py3.13t": "passed"}
