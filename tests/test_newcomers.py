"""init and shell."""

import json

import pytest

from helpers.project import PYTHON, TRIVIAL

PYPROJECT = f"""
    [project]
    name = "mylib"
    version = "1"
    requires-python = "~={PYTHON}.0"
    dependencies = ["numpy>=1.26", "six"]
    optional-dependencies = {{gpu = ["torch"], docs = ["sphinx"]}}
    [dependency-groups]
    test = ["iniconfig"]
"""
WORKFLOW = """
    on: push
    jobs:
      docs: {strategy: {matrix: {format: [html, pdf]}}, steps: [{run: make}]}
      unit:
        strategy:
          matrix:
            os: [ubuntu-latest, windows-latest]
            python-version: ["3.10", 3.12]
            pytorch-version: [2.4.1, "<2.3"]
            mode: [eager, "on: compile"]
            exclude: [{os: windows-latest, python-version: "3.10"}]
        env: {TOKEN: "${{ secrets.TOKEN }}", COLOR: 1}
        steps: [{run: pytest}]
"""


def test_init_gives_a_spec_that_runs(project):
    project.write("pyproject.toml", PYPROJECT)
    project.write("src/mylib.py", "import numpy")
    project.write("tests/test_it.py", "def test_it(): import mylib")
    assert project.cli("init").code == 0
    assert (project.path / "matrix.yaml").read_text() == (
        f"matrix:\n  python: [{PYTHON}]\n  numpy: [oldest, latest]\nframeworks: [numpy]\n"
        "requirements: [pytest, --group test]\nsuites:\n  unit:\n    run: pytest tests\n"
    )
    ran = project.run()
    assert (ran.code, ran.results["cells"][0]["observed"]["packages"]["numpy"]) == (0, "1.26.0"), ran
    ran = project.cli("init")
    assert (ran.code, "matrix.yaml exists" in ran.stderr) == (2, True)


def test_init_takes_a_workflows_matrix(project):
    project.write("ci.yml", WORKFLOW)
    assert project.cli("init").code == 2
    assert project.cli("init", "--from", "ci.yml").code == 0
    ran, spec = project.cli("list", "--json"), (project.path / "matrix.yaml").read_text()
    cells = [tuple(cell["axes"].values()) for cell in json.loads(ran.stdout)]
    assert (len(cells), cells[3], ran.stderr) == (12, ("ubuntu-latest", "3.10", "<2.3", "on: compile"), "")
    assert ("pytorch-version: torch" in spec, "COLOR: 1" in spec, "secrets" in spec) == (True, True, False)


@pytest.mark.parametrize("backend", ["local", "docker"])
def test_shell_runs_a_command_in_the_cells_environment(project, place, index):
    index.add("fw", "1.0.0", "2.0.0")
    project.write("sub/file", "")
    suites = {"first": TRIVIAL, "second": {**TRIVIAL, "workdir": "sub", "env": {"WORD": "${{ matrix.fw }} $x"}}}
    project.spec(matrix={"fw": ["1.0.0", "2.0.0"]}, frameworks="fw", resolve={"index": index.url}, suites=suites)
    script = "python -c 'import fw; print(fw.__version__)'; echo $WORD; ls; exit 7"
    ran = project.cli("shell", "fw1.0.0", *place.flags, "--suite", "second", "--", "sh", "-c", script)
    assert (ran.code, ran.stdout) == (7, "1.0.0\n1.0.0 $x\nfile\n"), ran
    assert project.cli("shell", "fw1.0", *place.flags).code == 2
