import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HOSTS, RANK = os.environ["MLMATRIX_HOSTS"].split(","), int(os.environ["NODE_RANK"])


def pytest_addoption(parser):
    for name in ("--image", "--framework-version", "--instance-type"):
        parser.addoption(name)
    parser.addoption("--instance-count", type=int)


@pytest.fixture
def train(tmp_path, pytestconfig):
    """Lays out what SageMaker would under /opt/ml, and starts the image's `train`. Returns its exit code."""

    def run(**hyperparameters):
        hyperparameters.update(
            sagemaker_program="train.py", sagemaker_submit_directory=str(Path(__file__).parent / "code")
        )
        resources = {"current_host": HOSTS[RANK], "hosts": HOSTS, "network_interface_name": "eth0"}
        files = {
            "hyperparameters": {name: json.dumps(value) for name, value in hyperparameters.items()},
            "resourceconfig": {**resources, "current_instance_type": pytestconfig.getoption("--instance-type")},
            "inputdataconfig": {channel: {"TrainingInputMode": "File"} for channel in ("train", "test")},
        }
        for folder in ("input/config", "input/data/train", "input/data/test", "model", "output/data"):
            (tmp_path / folder).mkdir(parents=True)
        for name, content in files.items():
            (tmp_path / f"input/config/{name}.json").write_text(json.dumps(content))
        for seed, channel in enumerate(["train", "test"]):
            points = np.random.default_rng(seed).normal(size=(512, 4)).astype("float32")
            np.savez(tmp_path / f"input/data/{channel}/points.npz", x=points, y=points[:, 0] > points[:, 1])
        program = Path(sys.executable).with_name("train")
        return subprocess.run([program], env={**os.environ, "SAGEMAKER_BASE_DIR": str(tmp_path)}).returncode

    return run
