"""Twelve cells that each import Keras on JAX and run a few tests."""

import itertools

import yaml

from benchmarks.measure import MLMATRIX, measure
from orchestrator.resolve.lockfile import read_lock_file

TESTS = """import keras
import numpy as np

def test_dense():
    assert keras.layers.Dense(3)(np.ones((2, 4))).shape == (2, 3)

def test_config():
    assert keras.layers.Dense.from_config(keras.layers.Dense(3).get_config()).units == 3

def test_ops():
    assert float(keras.ops.sum(keras.ops.ones(3))) == 3
"""
SPEC = {
    "matrix": {"python": ["3.11", "3.12"], "jax": ["0.4.38", "0.6.2"], "keras": ["3.6.0", "3.8.0", "3.10.0"]},
    "frameworks": ["jax", "keras"],
    "requirements": ["pytest"],
    "env": {"KERAS_BACKEND": "jax"},
    "suites": {"unit": {"run": "pytest"}},
}


def combinations():
    return itertools.product(*SPEC["matrix"].values())


def write_project(folder):
    project = folder / "project"
    project.mkdir()
    (project / "test_keras.py").write_text(TESTS)
    (project / "matrix.yaml").write_text(yaml.safe_dump(SPEC))
    return project


def write_pins(project, folder):
    """Locks the project, and gives the peers the same pins in CELL.txt. Returns each cell's Python."""
    measure([MLMATRIX, "lock", "--backend=local"], project)
    pythons = {}
    for entry in read_lock_file(project / "matrix.lock").entries:
        (cell,) = entry.cells
        (folder / f"{cell}.txt").write_text("".join(f"{name}=={pin}\n" for name, pin in entry.lock.versions.items()))
        pythons[cell] = cell[2:6]
    return pythons
