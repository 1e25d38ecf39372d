"""Records what `compare` holds against the reference cell, and saves what the suite `load` opens."""

from pathlib import Path

import classifier
import numpy as np


def test_training_lowers_the_loss(record_property):
    model = classifier.build()
    losses = classifier.train(model)
    assert losses[-1] < losses[0]
    record_property("loss", losses[-1])
    record_property("predictions", model(classifier.INPUTS))  # a tensor of the cell's own back end

    Path("models").mkdir(exist_ok=True)
    model.save("models/classifier.keras")
    model.save_weights("models/classifier.weights.h5")
    np.save("models/predictions.npy", model.predict(classifier.INPUTS, verbose=0))


def test_training_with_an_activity_penalty(record_property):
    losses = classifier.train(classifier.build(penalty="l2"))
    assert losses[-1] < losses[0]
    record_property("penalized loss", losses[-1])
