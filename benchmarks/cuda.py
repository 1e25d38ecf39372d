"""Two releases of torch with their CUDA wheels on two Pythons, from nothing to finished pods."""

import itertools
import secrets
from contextlib import ExitStack
from typing import NamedTuple

import yaml

from benchmarks import storage
from benchmarks.cluster import apply_and_wait, namespace
from benchmarks.dockerfiles import Dockerfiles
from benchmarks.measure import MLMATRIX, compare, measure, testbed

TESTS = """import torch

def test_it_is_the_cuda_build_and_computes():
    assert torch.version.cuda
    assert torch.ones(2).sum() == 2
"""
SPEC = {
    "matrix": {"python": ["3.11", "3.12"], "torch": ["2.5.1", "2.6.0"]},  # neighbours, both for CUDA 12.4
    "frameworks": ["torch"],
    "requirements": ["numpy", "pytest"],
    "accelerators": {"cpu": {"index": None}},  # the testbed has no GPU, so these are cpu cells with the CUDA build
    "suites": {"unit": {"run": "pytest"}},
}


class Figures(NamedTuple):
    seconds: float
    sent: float  # megabytes, as are the others
    cache: float
    node: float


def run(folder):
    prefix = f"{testbed('TESTBED_REGISTRY')}/{secrets.token_hex(4)}"
    (context := folder / "context").mkdir()
    (project := context / "project").mkdir()
    (project / "test_torch.py").write_text(TESTS)
    (project / "matrix.yaml").write_text(yaml.safe_dump(SPEC))
    theirs = with_dockerfiles(context, f"{prefix}/peer")
    ours = with_mlmatrix(project, folder, prefix)
    compare("4 cells, from nothing to finished pods", ours.seconds, theirs.seconds, "Dockerfiles and kubectl")
    compare("sent to the registry", ours.sent, theirs.sent, "Dockerfiles", "MB")
    compare("disk where they were built", ours.cache, theirs.cache, "Dockerfiles", "MB")
    compare("disk on the node", ours.node, theirs.node, "Dockerfiles", "MB")


def with_mlmatrix(project, folder, prefix):
    repository, on_node = f"{prefix}/project", storage.megabytes_on_node()
    caches = {"MLMATRIX_CACHE_DIR": folder / "caches/mlmatrix", "UV_CACHE_DIR": folder / "caches/uv"}
    with ExitStack() as cleanup:
        cleanup.callback(storage.remove_from_registry, repository)
        cleanup.callback(storage.remove_from_node, repository)
        with namespace() as name:
            flags = ["--backend=kubernetes", f"--registry={prefix}", f"--namespace={name}", f"--out={folder}/out"]
            seconds = measure([MLMATRIX, "run", *flags], project, **caches).seconds
        sent = sum(storage.layers_in(repository).values())
        return Figures(seconds, sent, storage.megabytes_in(folder / "caches"), storage.megabytes_on_node() - on_node)


def with_dockerfiles(context, repository):
    cells = {
        f"py{python}-torch{torch}": (python, [[f"torch=={torch}", *SPEC["requirements"]]])
        for python, torch in itertools.product(*SPEC["matrix"].values())
    }
    dockerfiles = Dockerfiles(context, repository, cells, {})
    in_engine, on_node = storage.megabytes_in_engine(), storage.megabytes_on_node()
    with ExitStack() as cleanup:
        cleanup.callback(storage.remove_from_registry, repository)
        cleanup.callback(storage.remove_from_node, repository)
        try:
            building = dockerfiles.build_and_push()
            sent, cache = sum(storage.layers_in(repository).values()), storage.megabytes_in_engine() - in_engine
        finally:
            storage.remove_from_engine(dockerfiles)  # before the node pulls, so that the disk need not hold both
        print(f"  the Dockerfiles are pushed after {building:,.0f} s", flush=True)
        running = apply_and_wait(dockerfiles.images.values(), ["pytest"])
        return Figures(building + running, sent, cache, storage.megabytes_on_node() - on_node)
