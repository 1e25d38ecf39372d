"""Runs once for each cell that has saved a model."""

import os
from pathlib import Path

import classifier
import keras
import numpy as np
import pytest


@pytest.fixture
def saved():
    return Path(os.environ["MLMATRIX_INPUT"], "models")


def assert_predicts_alike(model, saved):
    predictions = model.predict(classifier.INPUTS, verbose=0)
    np.testing.assert_allclose(predictions, np.load(saved / "predictions.npy"), rtol=1e-4, atol=1e-5)


def test_the_weights_load_and_predict_alike(saved):
    model = classifier.build()
    model.load_weights(saved / "classifier.weights.h5")
    assert_predicts_alike(model, saved)


def test_a_whole_model_loads_and_predicts_alike(saved):
    assert_predicts_alike(keras.saving.load_model(saved / "classifier.keras"), saved)
