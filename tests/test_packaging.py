"""mlmatrix as users install it, and as nox runs it."""

import hashlib
import json
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from helpers.project import ROOT, TRIVIAL
from orchestrator.resolve.lockfile import read_lock_file

PACKAGED = ("pyproject.toml", "README.md", "LICENSE", "orchestrator", "images")


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_works_in_another_project(project, source):
    checkout, environment = project.home / "checkout", project.home / "environment"
    checkout.mkdir()
    for name in PACKAGED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, checkout / name)
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    steps = {
        "wheel": [[find_uv_bin(), "build", "--wheel", checkout]],
        "git": [[*git, "init"], [*git, "add", "."], [*git, "commit", "-m", "all"]],
    }
    for command in [*steps[source], [find_uv_bin(), "venv", "--python", sys.executable, environment]]:
        subprocess.run(command, check=True, capture_output=True)
    package = next(checkout.glob("dist/*.whl")) if source == "wheel" else f"git+{checkout.as_uri()}"
    subprocess.run([find_uv_bin(), "pip", "install", "--quiet", "--python", environment, package], check=True)
    shutil.rmtree(checkout)

    project.command = [environment / "bin/mlmatrix"]
    project.write("test_it.py", "def test_it(): pass")
    project.spec(requirements="pytest", suites={"unit": {"run": "pytest"}})
    assert project.run().cell["counts"]["passed"] == 1
    assert len(list(environment.glob("lib/*/site-packages/orchestrator/images/*.Dockerfile"))) == 2


def test_one_call_gives_a_noxfile_the_matrix_and_a_session_for_each_cell(project):
    project.write("noxfile.py", "from orchestrator.nox import add_sessions\nadd_sessions()")
    project.spec(matrix={"code": [0, 1]}, suites={"unit": {**TRIVIAL, "run": "exit ${{ matrix.code }}"}})
    project.command = [sys.executable, "-m", "nox"]
    sessions = [each["session"] for each in json.loads(project.cli("--list", "--json", "-k", "matrix").stdout)]
    assert sessions == ["matrix", "matrix-code0", "matrix-code1"]
    calls = [["matrix"], ["matrix-code0"], ["matrix", "--", "--only", "code=0"], ["matrix", "--", "--only", "no=1"]]
    runs = [project.cli("-s", *call) for call in calls]
    assert [ran.code for ran in runs] == [1, 0, 0, 2]
    assert "docker.utils" not in runs[0].stderr  # a library's debug log


def test_the_qualify_session_tests_the_wheel_and_not_the_source(project):
    project.write("noxfile.py", "from orchestrator.nox import add_sessions\nadd_sessions()")
    pyproject = '[project]\nname = "mylib"\nversion = "1"\n[tool.pytest.ini_options]\npythonpath = ["src"]\n'
    project.write("pyproject.toml", pyproject + '[tool.setuptools]\npackages = ["mylib"]\npackage-dir = {"" = "src"}\n')
    project.write("src/mylib/__init__.py", "")
    project.write("src/mylib/forgotten/__init__.py", "")
    project.write("test_it.py", "def test_it(): import mylib.forgotten")
    project.spec(requirements="pytest", suites={"unit": {"run": "pytest"}})
    assert project.cli("lock").code == 0
    project.command = [sys.executable, "-m", "nox", "-s"]
    ran = project.cli("qualify")
    assert (ran.code, "packaging fault: the wheel of mylib lacks" in ran.stdout) == (1, True), ran
    assert "forgotten" in ran.stdout
    project.write("pyproject.toml", pyproject)
    ran = project.cli("qualify")
    assert (ran.code, "QUALIFIED" in ran.stdout) == (0, True), ran
    (subject,) = json.loads((project.path / ".mlmatrix/qualify/statement.json").read_text())["subject"]
    wheel = project.path / ".mlmatrix/dist" / subject["name"]
    assert subject["digest"] == {"sha256": hashlib.sha256(wheel.read_bytes()).hexdigest()}


SPECS = ["matrix.yaml", *(str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("examples/*/matrix.yaml")))]


@pytest.mark.parametrize("spec", SPECS)
def test_each_spec_in_this_repository_matches_its_lock(project, spec):
    if "prebuilt" in (ROOT / spec).read_text():  # its lock depends on what the image holds, so only the cells compare
        cells = [cell["id"] for cell in json.loads(project.cli("list", "--json", "--file", ROOT / spec).stdout)]
        assert [
            cell for entry in read_lock_file((ROOT / spec).with_suffix(".lock")).entries for cell in entry.cells
        ] == cells
        return
    ran = project.cli("lock", "--check", "--file", ROOT / spec, "--backend", "docker")
    assert ran.code == 0, ran
