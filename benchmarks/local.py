"""The twelve cells in virtual environments, against tox with tox-uv and against parallel nox with uv."""

import os
import shutil
from functools import partial

from benchmarks import workload
from benchmarks.measure import BIN, MLMATRIX, compare, measure, median_costs
from orchestrator.environments.pythons import Pythons

NOXFILE = """import nox

for cell, python in {pythons!r}.items():
    @nox.session(name=cell, python=python, venv_backend="uv", reuse_venv=True, allow_parallel=True)
    def tests(session, cell=cell):
        session.install("--no-deps", "-r", f"../{{cell}}.txt")
        session.run("pytest", env={{"KERAS_BACKEND": "jax"}})
"""
TOX = """[testenv:{name}]
base_python = {python}
skip_install = true
deps = -r ../{cell}.txt
set_env = KERAS_BACKEND=jax
commands = pytest
"""


def run(folder):
    project = workload.write_project(folder)
    versions = workload.write_pins(project, folder)
    pythons = {cell: Pythons().executable(version) for cell, version in versions.items()}
    for peer in ("nox", "tox"):
        shutil.copytree(project, folder / peer)
    (folder / "nox/noxfile.py").write_text(NOXFILE.format(pythons=pythons))
    sections = [TOX.format(name=f"c{number}", python=pythons[cell], cell=cell) for number, cell in enumerate(pythons)]
    (folder / "tox/tox.ini").write_text("\n".join(sections))
    commands = {
        "project": [MLMATRIX, "run", "--locked", "--backend=local"],
        "nox": [BIN / "nox", f"-j{os.cpu_count()}"],
        "tox": [BIN / "tox", "run-parallel", "-pauto", "-eALL"],
    }

    def cost_of(name):
        caches = dict.fromkeys(["UV_CACHE_DIR", "MLMATRIX_CACHE_DIR"], folder / f"{name}-cache")
        return measure(commands[name], folder / name, **caches)

    for state, turns in (("cold", 1), ("warm, median of 5", 5)):
        ours, with_nox, with_tox = median_costs(turns, *(partial(cost_of, name) for name in commands))
        for peer, theirs in (("nox", with_nox), ("tox", with_tox)):
            compare(f"12 cells, {state}", ours.seconds, theirs.seconds, peer)
            compare("their CPU time", ours.cpu_seconds, theirs.cpu_seconds, peer)
