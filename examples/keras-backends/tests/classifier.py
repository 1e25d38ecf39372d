"""A small model with each of the library's layers, and its data."""

import keras
import numpy as np
from decoder_layers import MaskedMeanPooling, RMSNorm, RotaryEmbedding, SwiGLU

INPUTS = np.random.default_rng(0).normal(size=(32, 5, 8)).astype("float32")
TARGETS = INPUTS.mean(axis=(1, 2))


def build(penalty=None):
    """Takes its first weights from NumPy, since each back end draws other numbers from the same seed."""
    layers = [RMSNorm(), RotaryEmbedding(), SwiGLU(16), MaskedMeanPooling()]
    head = keras.layers.Dense(1, activity_regularizer=penalty)
    model = keras.Sequential([keras.Input(INPUTS.shape[1:]), *layers, head])
    random = np.random.default_rng(1)
    model.set_weights([random.normal(scale=0.3, size=weights.shape) for weights in model.get_weights()])
    return model


def train(model):
    """Returns the loss of each epoch."""
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model.fit(INPUTS, TARGETS, batch_size=8, epochs=5, shuffle=False, verbose=0).history["loss"]
