"""`nox -s examples`: each example as Kubernetes Jobs, with the reason for each cell that must not pass."""

import pytest

from helpers.places import Docker
from helpers.project import ROOT

EXPECTED = {
    "all-reduce": {},
    "keras-backends": {
        "py3.11-jax0.5.3-keras3.8.0-jax": "tests",
        "py3.11-keras3.8.0-tensorflow2.19.1-tensorflow": "tests",
        "py3.11-jax0.10.2-keras3.15.1-jax": "drift",
        "py3.11-keras3.15.1-tensorflow2.21.0-tensorflow": "drift",
    },
    "lightning-loggers": {},
    "mxnet-training-image": {},
    "ray-train-tensorflow": {},
    "tensorflow-pipe-mode": {
        "py3.10-extension2.14.0.1.20.0-tensorflow2.15.1": "crash",
        "py3.11-extension2.14.0.1.20.0-tensorflow2.14.0": "no-solution",
    },
}


@pytest.mark.parametrize("name", EXPECTED)
def test_the_example_gives_its_grid(project, cluster, name):
    home, flags = ROOT / "examples" / name, ["--locked"]
    del project.env["MLMATRIX_CACHE_DIR"]  # the user's own, since these wheels are gigabytes
    if (home / "image").is_dir():
        images, vendor = Docker().client.images, f"{cluster.registry}/mxnet-training:1.9.1-cpu-py310"
        images.build(path=str(home / "image"), tag=vendor, rm=True)
        images.push(vendor)
        flags = ["--var", f"image={vendor}"]  # its lock holds only for the image that it was made for
    started = project.start_run("--file", home / "matrix.yaml", *flags)
    started.process.wait()
    ran = started.finish()
    print(ran.stdout)
    others = {cell: reason for cell, reason in ran.reasons.items() if reason != "passed"}
    assert (ran.code, others) == (1 if name == "keras-backends" else 0, EXPECTED[name])
    if name == "keras-backends":  # its gate has a waiver for each of those
        assert project.cli("qualify", "--file", home / "matrix.yaml", ran.out).code == 0
    assert len(ran.cells) - len(others) >= 2
    if name == "all-reduce":
        logs = [(ran.out / log).read_text() for cell in ran.cells.values() for log in cell["suites"][0]["logs"]]
        print(*(line for log in logs for line in log.splitlines() if "the sum is" in line), sep="\n")


def test_a_project_loads_what_its_earlier_release_saved(project, cluster):
    del project.env["MLMATRIX_CACHE_DIR"]
    ran = project.run("--file", ROOT / "examples/keras-backends/releases.yaml", "--locked")
    assert (ran.code, [len(cell["inputs"]) for cell in ran.cells.values()]) == (0, [1, 2]), ran
