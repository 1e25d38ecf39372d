import json

import mxnet
from smdebug.trials import create_trial


def test_the_image_is_pinned_and_has_the_framework_version(pytestconfig):
    assert "@sha256:" in pytestconfig.getoption("--image")
    assert mxnet.__version__ == pytestconfig.getoption("--framework-version")


def test_a_job_trains_saves_its_model_and_records_its_tensors(train, tmp_path, pytestconfig):
    assert train(epochs=20) == 0
    assert (tmp_path / "output/success").exists()
    assert set(mxnet.nd.load(str(tmp_path / "model/model.params"))) == {"weight", "bias"}

    metrics = json.loads((tmp_path / "output/data/metrics.json").read_text())
    assert metrics["rows"] == 512 // pytestconfig.getoption("--instance-count")
    assert metrics["accuracy"] > 0.9

    weight = create_trial(str(tmp_path / "output/data/tensors")).tensor("classifier_weight")
    assert len(weight.steps()) >= 20
    assert abs(weight.value(19) - weight.value(0)).max() > 0.1


def test_a_script_that_fails_is_reported(train, tmp_path):
    assert train(epochs="many") != 0
    assert "train.py --epochs many" in (tmp_path / "output/failure").read_text()
    assert not (tmp_path / "output/success").exists()
