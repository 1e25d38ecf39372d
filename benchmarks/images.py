"""Twelve images into a registry and a whole run of them, against a Dockerfile per cell. Both sides resolve."""

import secrets
import tempfile
from contextlib import ExitStack
from statistics import median

from benchmarks import storage, workload
from benchmarks.cluster import apply_and_wait, namespace
from benchmarks.dockerfiles import Dockerfiles
from benchmarks.measure import MLMATRIX, compare, measure, testbed

COLD_BUILDS = 3
CHANGES = 5


def peer(folder, repository, *, is_layered=False):
    """A layered Dockerfile installs JAX in a step of its own, which the cells with the same JAX then share."""
    cells = {}
    for python, jax, keras in workload.combinations():
        everything = [f"jax=={jax}", f"keras=={keras}", "pytest"]
        steps = [[f"jax=={jax}", "pytest"], everything] if is_layered else [everything]
        cells[f"py{python}-jax{jax}-keras{keras}"] = python, steps
    return Dockerfiles(folder, repository, cells, workload.SPEC["env"])


def cold(arguments, project, home):
    """Runs mlmatrix with no lock and empty caches. Returns its seconds, and the variables that name those caches."""
    (project / "matrix.lock").unlink(missing_ok=True)
    caches = {name: tempfile.mkdtemp(dir=home) for name in ("MLMATRIX_CACHE_DIR", "UV_CACHE_DIR")}
    return measure([MLMATRIX, *arguments], project, **caches).seconds, caches


def whole_run(project, home, registry):
    with namespace() as name:
        flags = ["--backend=kubernetes", f"--registry={registry}", f"--namespace={name}", f"--out={home}/out"]
        return cold(["run", *flags], project, home)[0]


def run(home):
    prefix = f"{testbed('TESTBED_REGISTRY')}/{secrets.token_hex(4)}"
    (folder := home / "context").mkdir()
    project = workload.write_project(folder)
    plain, layered = peer(folder, f"{prefix}/plain"), peer(folder, f"{prefix}/layered", is_layered=True)
    repository = f"{prefix}/project"
    with ExitStack() as cleanup:
        for name in (repository, plain.repository, layered.repository):
            cleanup.callback(storage.remove_from_registry, name)
            cleanup.callback(storage.remove_from_node, name)
        for dockerfiles in (plain, layered):
            cleanup.callback(storage.remove_from_engine, dockerfiles)

        whole, builds = whole_run(project, home, prefix), []
        for _ in range(COLD_BUILDS):
            storage.remove_from_registry(repository)
            seconds, caches = cold(["build", f"--registry={prefix}"], project, home)
            builds.append(seconds)
        size, theirs = sum(storage.layers_in(repository).values()), {}
        for name, dockerfiles in (("Dockerfiles", plain), ("layered Dockerfiles", layered)):
            theirs[dockerfiles] = dockerfiles.build_and_push()
            compare(f"12 images, cold, our median of {COLD_BUILDS}", median(builds), theirs[dockerfiles], name)
            compare("their size", size, sum(storage.layers_in(dockerfiles.repository).values()), name, "MB")
        jobs = apply_and_wait(plain.images.values(), ["pytest"])
        compare("a whole run, cold", whole, theirs[plain] + jobs, "Dockerfiles and kubectl")
        after_changes(project, prefix, caches, plain)


def after_changes(project, prefix, caches, dockerfiles):
    before, turns = storage.layers_in(f"{prefix}/project"), []
    for number in range(CHANGES):
        (project / "test_keras.py").write_text(f"{workload.TESTS}# change {number}\n")
        seconds = measure([MLMATRIX, "build", f"--registry={prefix}"], project, **caches).seconds
        turns.append((seconds, dockerfiles.build_and_push()))
    compare(f"after a change, median of {CHANGES}", *map(median, zip(*turns, strict=True)), "Dockerfiles")
    sent = [size for digest, size in storage.layers_in(f"{prefix}/project").items() if digest not in before]
    print(f"  in all, {len(sent)} layers of {sum(sent) * 1e3:.1f} kB went")
