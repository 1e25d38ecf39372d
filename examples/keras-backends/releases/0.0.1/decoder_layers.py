"""An earlier release: one layer, whose size was called `units`."""

import keras


@keras.saving.register_keras_serializable("decoder_layers")
class SwiGLU(keras.layers.Layer):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.units = units

    def build(self, input_shape):
        self.gate, self.up = (self.add_weight(shape=(input_shape[-1], self.units)) for _ in range(2))
        self.down = self.add_weight(shape=(self.units, input_shape[-1]))

    def call(self, inputs):
        return (keras.ops.silu(inputs @ self.gate) * (inputs @ self.up)) @ self.down

    def get_config(self):
        return {**super().get_config(), "units": self.units}
