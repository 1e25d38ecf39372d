import pytest
from ray.train import RunConfig, ScalingConfig
from ray.train.tensorflow import TensorflowTrainer


def fit(dataset, folder, *, workers, epochs, checkpoint=None):
    def loop():  # nested, so that Ray sends it by value and its workers need not import this file
        import os
        import tempfile

        import numpy as np
        import tensorflow as tf
        from ray import train

        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        with strategy.scope():
            model = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(1, kernel_initializer="zeros")])
            model.compile(tf.keras.optimizers.SGD(0.02), "mse")
        done = 0
        if saved := train.get_checkpoint():
            with saved.as_directory() as path, np.load(os.path.join(path, "state.npz")) as state:
                model.set_weights([state["kernel"], state["bias"]])
                done = int(state["epoch"])

        rows = next(iter(train.get_dataset_shard("train").iter_batches(batch_size=512)))
        batches = tf.data.Dataset.from_tensor_slices((np.stack([rows["a"], rows["b"]], 1), rows["y"])).batch(32)
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF  # Ray has sharded
        for epoch in range(done + 1, epochs + 1):
            (loss,) = model.fit(batches.with_options(options), verbose=0).history["loss"]
            metrics = {"loss": loss, "epoch": epoch, "replicas": strategy.num_replicas_in_sync, "rows": len(rows["y"])}
            with tempfile.TemporaryDirectory() as path:
                kernel, bias = model.get_weights()
                np.savez(os.path.join(path, "state.npz"), kernel=kernel, bias=bias, epoch=epoch)
                train.report(metrics, checkpoint=train.Checkpoint.from_directory(path))

    trainer = TensorflowTrainer(
        loop,
        scaling_config=ScalingConfig(num_workers=workers),
        run_config=RunConfig(storage_path=str(folder)),
        datasets={"train": dataset},
        resume_from_checkpoint=checkpoint,
    )
    return trainer.fit()


def test_all_of_the_data_comes_from_s3(dataset):
    assert (dataset.count(), dataset.columns()) == (512, ["a", "b", "y"])


@pytest.mark.parametrize("workers", [1, 2])
def test_the_workers_share_the_data_and_the_loss_falls(dataset, tmp_path, workers):
    history = fit(dataset, tmp_path, workers=workers, epochs=4).metrics_dataframe
    assert (set(history["replicas"]), set(history["rows"])) == ({workers}, {512 // workers})
    assert history["loss"].iloc[-1] < history["loss"].iloc[0] / 4


def test_training_resumes_from_a_checkpoint(dataset, tmp_path):
    first = fit(dataset, tmp_path / "first", workers=1, epochs=2)
    history = fit(dataset, tmp_path / "second", workers=1, epochs=4, checkpoint=first.checkpoint).metrics_dataframe
    assert list(history["epoch"]) == [3, 4]
    assert history["loss"].iloc[0] < first.metrics["loss"]
