"""Twelve images into a registry and a whole run of them, against a Dockerfile per cell. The nodes must be fresh."""

import secrets
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import requests
from uv import find_uv_bin

from benchmarks import workload
from benchmarks.cluster import apply_and_wait, namespace
from benchmarks.measure import MLMATRIX, compare, measure, testbed

DOCKERFILE = """FROM python:{python}-slim
COPY {cell}.txt /requirements.txt
RUN --mount=type=cache,id={cache},target=/root/.cache/uv --mount=type=bind,source=uv,target=/uv \\
    /uv pip install --system --system-certs --compile-bytecode --link-mode=copy --no-deps -r /requirements.txt
ENV KERAS_BACKEND=jax
WORKDIR /work
COPY project/test_keras.py .
"""
CHANGES = 5
DOCKER = "/usr/bin/docker"  # the one with BuildKit


def stored(registry, repository):
    """The size of each layer that the repository's images have."""
    url, accept = f"http://{registry}/v2/{repository}", "application/vnd.docker.distribution.manifest.v2+json"
    tags = requests.get(f"{url}/tags/list").json()["tags"]
    manifests = (requests.get(f"{url}/manifests/{tag}", headers={"Accept": accept}).json() for tag in tags)
    return {layer["digest"]: layer["size"] / 1e6 for manifest in manifests for layer in manifest["layers"]}


def with_dockerfiles(folder, pythons, repository):
    def build(cell):
        (folder / f"{cell}.Dockerfile").write_text(DOCKERFILE.format(python=pythons[cell], cell=cell, cache=repository))
        measure(
            [DOCKER, "build", "-f", f"{cell}.Dockerfile", "-t", f"{repository}:{cell}", "."], folder, DOCKER_BUILDKIT=1
        )
        measure([DOCKER, "push", f"{repository}:{cell}"])

    started = time.perf_counter()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(build, pythons))
    return time.perf_counter() - started


def run(home):
    registry, name = testbed("TESTBED_REGISTRY"), secrets.token_hex(4)
    (folder := home / "context").mkdir()
    project, pythons = workload.prepare(folder, "docker")
    shutil.copy(find_uv_bin(), folder / "uv")

    with namespace() as place:
        flags = [
            "--backend=kubernetes",
            f"--registry={registry}/{name}-run",
            f"--namespace={place}",
            f"--out={home}/out",
        ]
        whole = measure([MLMATRIX, "run", "--locked", *flags], project, MLMATRIX_CACHE_DIR=home / "one").seconds
    build = [MLMATRIX, "build", "--locked", f"--registry={registry}/{name}"]
    ours = measure(build, project, MLMATRIX_CACHE_DIR=home / "other").seconds
    theirs = with_dockerfiles(folder, pythons, f"{registry}/{name}/peer")
    before = stored(registry, f"{name}/project")
    compare("12 images, cold", ours, theirs, "Dockerfiles")
    compare("their size", sum(before.values()), sum(stored(registry, f"{name}/peer").values()), "Dockerfiles", "MB")
    jobs = apply_and_wait([f"{registry}/{name}/peer:{cell}" for cell in pythons], ["pytest"])
    compare("a whole run, cold", whole, theirs + jobs, "Dockerfiles and kubectl")

    turns = []
    for number in range(CHANGES):
        (project / "test_keras.py").write_text(f"{workload.TESTS}# change {number}\n")
        seconds = measure(build, project, MLMATRIX_CACHE_DIR=home / "other").seconds
        turns.append((seconds, with_dockerfiles(folder, pythons, f"{registry}/{name}/peer")))
    again, theirs_again = map(median, zip(*turns, strict=True))
    compare(f"after a change, median of {CHANGES}", again, theirs_again, "Dockerfiles")
    sent = [size for digest, size in stored(registry, f"{name}/project").items() if digest not in before]
    print(f"  that is {again / ours:.1%} of the cold time. In all, {len(sent)} layers of {sum(sent) * 1e3:.1f} kB went")
