"""The layers. Each takes a (batch, time, features) tensor."""

from typing import Any

import keras
from keras import ops

Tensor = Any
Shape = tuple[int | None, ...]

_serializable = keras.saving.register_keras_serializable("decoder_layers")


@_serializable
class RMSNorm(keras.layers.Layer):
    """Divides each vector by its root mean square, and scales each feature by a weight."""

    def __init__(self, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(name="scale", shape=input_shape[-1:], initializer="ones")

    def call(self, inputs: Tensor) -> Tensor:
        wide = ops.cast(inputs, "float32")  # squares overflow in half precision
        normal = wide * ops.rsqrt(ops.mean(ops.square(wide), axis=-1, keepdims=True) + self.epsilon)
        return ops.cast(normal, self.compute_dtype) * self.scale

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "epsilon": self.epsilon}


@_serializable
class SwiGLU(keras.layers.Layer):
    """A feed-forward block whose hidden units are gated by a second projection."""

    def __init__(self, hidden: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden = hidden
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.gate = self.add_weight(name="gate", shape=(input_shape[-1], self.hidden))
        self.up = self.add_weight(name="up", shape=(input_shape[-1], self.hidden))
        self.down = self.add_weight(name="down", shape=(self.hidden, input_shape[-1]))

    def call(self, inputs: Tensor) -> Tensor:
        return ops.matmul(ops.silu(ops.matmul(inputs, self.gate)) * ops.matmul(inputs, self.up), self.down)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "hidden": self.hidden}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SwiGLU":
        """Release 0.0.1 saved `hidden` as `units`."""
        return cls(**{"hidden" if key == "units" else key: value for key, value in config.items()})


@_serializable
class RotaryEmbedding(keras.layers.Layer):
    """Turns pairs of features by angles that grow with the position, so dot products depend on distance alone."""

    def __init__(self, wavelength: float = 10_000.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.wavelength = wavelength
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        features = input_shape[-1]
        if features is None or features % 2:
            raise ValueError(f"RotaryEmbedding needs an even number of features, not {features}.")

    def call(self, inputs: Tensor) -> Tensor:
        pairs = inputs.shape[-1] // 2
        speeds = ops.power(self.wavelength, -ops.arange(pairs, dtype="float32") / pairs)
        angles = ops.outer(ops.arange(ops.shape(inputs)[1], dtype="float32"), speeds)
        cos, sin = (ops.cast(wave(angles), self.compute_dtype) for wave in (ops.cos, ops.sin))
        first, second = ops.split(inputs, 2, axis=-1)
        return ops.concatenate([first * cos - second * sin, first * sin + second * cos], axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "wavelength": self.wavelength}


@_serializable
class MaskedMeanPooling(keras.layers.Layer):
    """Averages over the steps that are not padding. A sequence of padding alone gives zeros."""

    def call(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        if mask is None:
            return ops.mean(inputs, axis=1)
        weights = ops.cast(mask, self.compute_dtype)[..., None]
        return ops.sum(inputs * weights, axis=1) / ops.maximum(ops.sum(weights, axis=1), 1)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> None:
        return None
