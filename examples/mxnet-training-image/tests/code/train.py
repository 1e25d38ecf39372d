"""A user's training script, as the SageMaker toolkit runs it. Each host learns from its share of the data."""

import argparse
import json
import os
from pathlib import Path

import mxnet as mx
import numpy as np
import smdebug.mxnet as smd
from mxnet import autograd, gluon


def channel(name):
    data = np.load(Path(os.environ[f"SM_CHANNEL_{name}"], "points.npz"))
    return data["x"], data["y"].astype("float32")


def main(epochs):
    hosts, output = json.loads(os.environ["SM_HOSTS"]), Path(os.environ["SM_OUTPUT_DATA_DIR"])
    share = slice(hosts.index(os.environ["SM_CURRENT_HOST"]), None, len(hosts))
    points, labels = (array[share] for array in channel("TRAIN"))

    mx.random.seed(0)
    net, loss = gluon.nn.Dense(2, in_units=4, prefix="classifier_"), gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize()
    hook = smd.Hook(str(output / "tensors"), save_config=smd.SaveConfig(save_interval=1), save_all=True)
    hook.register_block(net)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5})
    for _ in range(epochs):
        with autograd.record():
            error = loss(net(mx.nd.array(points)), mx.nd.array(labels))
        error.backward()
        trainer.step(len(points))

    test_points, test_labels = channel("TEST")
    accuracy = float(np.mean(net(mx.nd.array(test_points)).asnumpy().argmax(1) == test_labels))
    net.save_parameters(os.path.join(os.environ["SM_MODEL_DIR"], "model.params"))
    (output / "metrics.json").write_text(json.dumps({"accuracy": accuracy, "rows": len(points)}))
    hook.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int)
    main(parser.parse_args().epochs)
