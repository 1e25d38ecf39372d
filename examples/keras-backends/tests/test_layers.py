import keras
import numpy as np
import pytest
from decoder_layers import MaskedMeanPooling, RMSNorm, RotaryEmbedding, SwiGLU

BATCH = np.random.default_rng(0).normal(size=(2, 5, 8)).astype("float32")


def array(tensor):
    return keras.ops.convert_to_numpy(tensor)


class LayerContract:
    """What every layer must do. A subclass says how to make its layer, and what to expect of it."""

    output_shape = BATCH.shape
    weight_count = 0

    def test_symbolic_and_eager_calls_give_the_same_shape(self):
        assert self.make()(keras.Input(batch_shape=BATCH.shape)).shape == self.output_shape
        assert array(self.make()(BATCH)).shape == self.output_shape

    def test_it_has_its_weights(self):
        layer = self.make()
        layer(BATCH)
        assert layer.count_params() == self.weight_count

    def test_its_config_makes_the_same_layer(self):
        layer = self.make()
        copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
        assert copy.get_config() == layer.get_config()

    def test_it_computes_in_the_dtype_of_its_policy(self):
        assert keras.ops.dtype(self.make(dtype="mixed_bfloat16")(BATCH)) == "bfloat16"


class TestRMSNorm(LayerContract):
    weight_count = 8

    def make(self, **options):
        return RMSNorm(epsilon=1e-5, **options)

    def test_each_vector_gets_a_root_mean_square_of_one(self):
        np.testing.assert_allclose(np.mean(array(self.make()(BATCH * 30)) ** 2, axis=-1), 1, rtol=1e-4)


class TestSwiGLU(LayerContract):
    weight_count = 3 * 8 * 16

    def make(self, **options):
        return SwiGLU(16, **options)

    def test_it_agrees_with_numpy(self):
        layer = self.make()
        actual = array(layer(BATCH))
        gate, up, down = layer.get_weights()
        gated = BATCH @ gate
        np.testing.assert_allclose(actual, (gated / (1 + np.exp(-gated)) * (BATCH @ up)) @ down, atol=1e-2)


class TestRotaryEmbedding(LayerContract):
    def make(self, **options):
        return RotaryEmbedding(100.0, **options)

    def test_dot_products_depend_on_distance_alone(self):
        turned = array(self.make()(np.broadcast_to(BATCH[:, :1], BATCH.shape).copy()))[0]
        assert turned[0] @ turned[2] == pytest.approx(turned[2] @ turned[4], abs=1e-4)
        assert turned[0] @ turned[2] != pytest.approx(turned[0] @ turned[1], abs=1e-2)

    def test_an_odd_number_of_features_is_refused(self):
        with pytest.raises(ValueError, match="even number"):
            self.make()(BATCH[..., :7])


class TestMaskedMeanPooling(LayerContract):
    output_shape = (2, 8)

    def make(self, **options):
        return MaskedMeanPooling(**options)

    def test_padding_does_not_count(self):
        mask = np.array([[True, True, False, False, False], [False] * 5])
        np.testing.assert_allclose(array(self.make()(BATCH, mask=mask)), [BATCH[0, :2].mean(0), [0] * 8], atol=1e-6)


def test_a_model_of_all_four_learns_and_is_saved_whole(tmp_path):
    keras.utils.set_random_seed(0)
    tokens = np.random.default_rng(0).integers(0, 10, size=(64, 6))
    embedding = keras.layers.Embedding(10, 8, mask_zero=True)
    blocks = [RotaryEmbedding(), RMSNorm(), SwiGLU(16), MaskedMeanPooling()]
    model = keras.Sequential([keras.Input([6], dtype="int32"), embedding, *blocks, keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.02), "mse")

    losses = model.fit(tokens, (tokens == 3).sum(axis=1), epochs=20, verbose=0).history["loss"]
    model.save(tmp_path / "model.keras")

    assert losses[-1] < losses[0] / 4
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(array(loaded(tokens)), array(model(tokens)), atol=1e-5)
