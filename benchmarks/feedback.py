"""Times `run --changed` on a checkout of a published project, which has a matrix.yaml with one suite.

nox -s benchmark -- feedback FOLDER recording
nox -s benchmark -- feedback FOLDER idle --backend docker
nox -s benchmark -- feedback FOLDER edit --function lib/core.py:scale
"""

import argparse
import ast
import itertools
import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import yaml

from benchmarks.measure import BIN, MLMATRIX, compare, measure, median_costs
from orchestrator.environments.pythons import Pythons
from orchestrator.resolve.lockfile import read_lock_file

TOX = """[testenv:c{number}]
base_python = {python}
package = uv-editable
allowlist_externals = *
deps = {pins}
commands = {command}
"""


def run(project: Path, flags: list[str], *more: str):
    return measure([MLMATRIX, "run", "--locked", f"--out={project.parent}/out", *flags, *more], project)


def recording(project: Path, flags: list[str], turns: int) -> None:
    """The whole command in each cell, so that the host's work on the trace counts too."""
    for cell in (cell for entry in read_lock_file(project / "matrix.lock").entries for cell in entry.cells):
        once = partial(run, project, [*flags, f"--cell={cell}"])
        once("--record")  # fills the cache
        traced, plain = median_costs(turns, partial(once, "--record"), once)
        compare(f"{cell}, median of {turns}", traced.seconds, plain.seconds, "without recording")


def idle(project: Path, flags: list[str], turns: int) -> None:
    run(project, flags, "--changed")
    numbers = itertools.count()

    def after_prose():
        (project / "README.md").write_text(f"Edit {next(numbers)}.\n")
        cost = run(project, flags, "--changed")
        cells = json.loads((project.parent / "out/results.json").read_text())["cells"]
        if any(suite["logs"] for cell in cells for suite in cell["suites"]):
            raise SystemExit("a task was started")
        return cost

    after_prose()
    ours, listing = median_costs(turns, after_prose, lambda: measure([MLMATRIX, "list"], project))
    compare(f"after an edit to README.md, median of {turns}", ours.seconds, listing.seconds, "list")


def edit(project: Path, flags: list[str], functions: list[str]) -> None:
    """tox keeps its environments and installs the project as editable, so it builds nothing either."""
    (suite,) = yaml.safe_load((project / "matrix.yaml").read_text())["suites"].values()
    peer = shutil.copytree(project, project.parent / "tox", symlinks=True)
    locks = [(cell, entry.lock) for entry in read_lock_file(project / "matrix.lock").entries for cell in entry.cells]
    sections = [
        TOX.format(
            number=number,
            python=Pythons().executable(cell[2:6]),
            pins="".join(f"\n    {name}=={version}" for name, version in lock.versions.items()),
            command=suite["run"],
        )
        for number, (cell, lock) in enumerate(locks)
    ]
    (peer / "tox.ini").write_text("\n".join(sections))
    tox = [BIN / "tox", "run-parallel", "-pauto", "-eALL"]
    measure([*tox, "--notest"], peer, UV_COMPILE_BYTECODE=1)
    theirs = measure([*tox, "--skip-pkg-install"], peer).seconds
    compare(f"{len(locks)} cells, recording", run(project, flags, "--record").seconds, theirs, "tox")
    for function in functions:
        _add_statement(project, *function.split(":"))
        ours = run(project, flags, "--changed").seconds
        counts = json.loads((project.parent / "out/results.json").read_text())["cells"][0]["counts"]
        compare(f"{function}, {counts['total']} tests and {counts['unaffected']} unaffected", ours, theirs, "tox")


def _add_statement(project: Path, path: str, name: str) -> None:
    lines = (project / path).read_text().splitlines(keepends=True)
    functions = (node for node in ast.walk(ast.parse("".join(lines))) if isinstance(node, ast.FunctionDef))
    last = next(function for function in functions if function.name == name).body[-1]
    lines.insert(last.lineno - 1, f"{' ' * last.col_offset}assert True\n")
    (project / path).write_text("".join(lines))


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", choices=["recording", "idle", "edit"])
    parser.add_argument("--backend", default="local")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--function", action="append", default=[], help="PATH:NAME of one to edit")
    options = parser.parse_args(arguments)
    flags = [f"--backend={options.backend}"]
    with tempfile.TemporaryDirectory(prefix="benchmark-") as home:
        project = shutil.copytree(options.folder, Path(home, options.folder.resolve().name), symlinks=True)
        measure([MLMATRIX, "lock", *flags], project)
        if options.work == "edit":
            edit(project, flags, options.function)
        else:
            {"recording": recording, "idle": idle}[options.work](project, flags, options.turns)
