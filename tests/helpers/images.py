"""Looking into the images that `mlmatrix build` makes."""

import gzip
import json

import requests


def build(project, *flags, **env):
    """The images by cell."""
    ran = project.cli("build", "--json", *flags, **env)
    assert ran.code == 0, ran
    return {each["id"]: each["image"] for each in json.loads(ran.stdout)}


def _get(image, kind, digest):
    host, _, repository = image.partition("@")[0].partition("/")
    accept = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}
    response = requests.get(f"http://{host}/v2/{repository}/{kind}/{digest}", headers=accept, timeout=60)
    response.raise_for_status()
    return response


def manifest_of(image):
    return _get(image, "manifests", image.partition("@")[2]).json()


def layers_of(image):
    return [layer["digest"] for layer in manifest_of(image)["layers"]]


def config_of(image):
    return _get(image, "blobs", manifest_of(image)["config"]["digest"]).text


def content_of(image, layer):
    return gzip.decompress(_get(image, "blobs", layer).content)
