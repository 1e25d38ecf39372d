"""Keras layers for decoder-style transformers. They use `keras.ops` only, so they run on every back end."""

from decoder_layers.layers import MaskedMeanPooling, RMSNorm, RotaryEmbedding, SwiGLU

__all__ = ["MaskedMeanPooling", "RMSNorm", "RotaryEmbedding", "SwiGLU"]
