"""Each release saves a model, and loads those of the releases up to itself."""

import os
from pathlib import Path

import keras
import numpy as np
from decoder_layers import SwiGLU

INPUTS = np.random.default_rng(0).normal(size=(4, 5, 8)).astype("float32")


def test_save():
    model = keras.Sequential([keras.Input(INPUTS.shape[1:]), SwiGLU(16)])
    Path("models").mkdir(exist_ok=True)
    model.save("models/block.keras")
    np.save("models/outputs.npy", model(INPUTS))


def test_load():
    saved = Path(os.environ["MLMATRIX_INPUT"], "models")
    model = keras.saving.load_model(saved / "block.keras")
    np.testing.assert_allclose(model(INPUTS), np.load(saved / "outputs.npy"), atol=1e-5)
