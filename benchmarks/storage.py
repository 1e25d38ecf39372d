"""What a benchmark's images take up in the testbed's registry, engine and node, and their removal from there."""

import shutil
import subprocess
from pathlib import Path

import docker
import requests

from benchmarks.measure import testbed

_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def _output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _testbed_folder(name):
    return Path(testbed("TESTBED_HOME"), "run", name)


def megabytes_in(folder):
    return int(_output("du", "-sxB1", folder).split()[0]) / 1e6


def megabytes_on_node():
    """All that the runtime of node-1 holds: layers as they were pulled, and unpacked."""
    return megabytes_in(_testbed_folder("node-1/containerd"))


def megabytes_in_engine():
    return megabytes_in(_testbed_folder("docker"))


def layers_in(repository):
    """The megabytes of each layer that the repository's images have."""
    url = "http://{}/v2/{}".format(*repository.split("/", 1))
    tags = requests.get(f"{url}/tags/list").json()["tags"]
    manifests = (requests.get(f"{url}/manifests/{tag}", headers={"Accept": _MANIFEST}).json() for tag in tags)
    return {layer["digest"]: layer["size"] / 1e6 for manifest in manifests for layer in manifest["layers"]}


def remove_from_engine(dockerfiles):
    """Removes the peer's images, and those records of the build cache that bear its mark or rest on one that does."""
    engine = docker.from_env(timeout=600).api
    for image in engine.images(dockerfiles.repository):
        engine.remove_image(image["Id"], force=True)
    records = engine.df()["BuildCache"] or []
    own = {record["ID"] for record in records if dockerfiles.mark in record["Description"]}
    while children := {record["ID"] for record in records if record.get("Parent") in own} - own:
        own |= children
    if own:
        engine.prune_builds(filters={"id": "|".join(own)}, all=True)


def remove_from_node(repository):
    """Kubernetes has no request for this, so it goes to the node's runtime."""
    pid = _testbed_folder("pids/node-1").read_text().split()[0]
    images = ["ctr", f"--address=/proc/{pid}/root/run/containerd/containerd.sock", "--namespace=k8s.io", "images"]
    rows = [line.split() for line in _output(*images, "list").splitlines()]
    digests = {digest for name, _, digest, *_ in rows if name.startswith((f"{repository}:", f"{repository}@"))}
    if names := [name for name, _, digest, *_ in rows if digest in digests]:  # an image is listed by its id too
        _output(*images, "remove", "--sync", *names)


def remove_from_registry(repository):
    """Removes a repository and the blobs that only it has. The registry's own collector would break others' pushes."""
    root = _testbed_folder("registry/docker/registry/v2")
    folder = root / "repositories" / repository.partition("/")[2]
    own = _linked_blobs(folder)
    shutil.rmtree(folder, ignore_errors=True)
    for digest in own - _linked_blobs(root / "repositories"):
        shutil.rmtree(root / "blobs/sha256" / digest[:2] / digest, ignore_errors=True)


def _linked_blobs(folder):
    return {link.parent.name for link in folder.rglob("sha256/*/link")}
