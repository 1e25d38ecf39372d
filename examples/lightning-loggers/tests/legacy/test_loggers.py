"""The six loggers of Lightning 0.8, all offline."""

import pickle
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning import loggers
from torch.utils.data import DataLoader, TensorDataset

LOGGERS = {
    "tensorboard": lambda folder: loggers.TensorBoardLogger(folder),
    "comet": lambda folder: loggers.CometLogger(save_dir=folder),
    "mlflow": lambda folder: loggers.MLFlowLogger("example", tracking_uri=f"file:{folder}/mlruns"),
    "neptune": lambda folder: loggers.NeptuneLogger(offline_mode=True),
    "test-tube": lambda folder: loggers.TestTubeLogger(folder),
    "wandb": lambda folder: loggers.WandbLogger(save_dir=folder, offline=True),
}


class Line(pl.LightningModule):
    def __init__(self, lr=0.1, batch_size=4):
        super().__init__()
        self.lr, self.batch_size = lr, batch_size
        self.layer = torch.nn.Linear(1, 1)

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch, _):
        loss = torch.nn.functional.mse_loss(self(batch[0]), batch[1])
        return {"loss": loss, "log": {"train_loss": loss}}

    test_step = training_step

    def test_epoch_end(self, outputs):
        return {"log": {"test_loss": outputs[-1]["loss"]}}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)

    def train_dataloader(self):
        x = torch.linspace(-1, 1, 16)[:, None]
        return DataLoader(TensorDataset(x, 2 * x), self.batch_size)

    test_dataloader = train_dataloader


class NoteExperiment(pl.Callback):
    def on_train_start(self, trainer, _):
        Path(trainer.default_root_dir, f"rank{trainer.global_rank}").write_text(
            type(trainer.logger.experiment).__name__
        )


@pytest.fixture(params=list(LOGGERS))
def logger(request, tmp_path):
    return LOGGERS[request.param](str(tmp_path))


@pytest.fixture
def logged(logger, monkeypatch):
    """The names of the metrics that the real logger has taken."""
    names, original = set(), type(logger).log_metrics

    def log_metrics(self, metrics, step=None):
        original(self, metrics, step)
        names.update(metrics)

    monkeypatch.setattr(type(logger), "log_metrics", log_metrics)
    return names


def trainer_for(logger, folder, **options):
    options = {"max_epochs": 1, "row_log_interval": 1, "progress_bar_refresh_rate": 0, **options}
    return pl.Trainer(logger=logger, default_root_dir=str(folder), **options)


def test_fit_and_test_log_their_metrics(logger, logged, tmp_path):
    trainer, model = trainer_for(logger, tmp_path), Line()
    trainer.fit(model)
    trainer.test(model)
    assert logged >= {"train_loss", "test_loss"}


def test_a_trainer_is_pickled_with_its_logger(logger, tmp_path):
    assert logger.experiment is not None
    copy = pickle.loads(pickle.dumps(trainer_for(logger, tmp_path))).logger
    copy.log_metrics({"accuracy": 1.0}, 0)
    assert (type(copy), copy.save_dir) == (type(logger), logger.save_dir)


@pytest.mark.parametrize("tuner", ["lr_find", "scale_batch_size"])
def test_a_tuner_leaves_the_logger_alone(logger, logged, tmp_path, tuner):
    trainer, model = trainer_for(logger, tmp_path), Line()
    getattr(trainer, tuner)(model, **({"num_training": 5} if tuner == "lr_find" else {"max_trials": 2}))
    assert (trainer.logger, logged) == (logger, set())


def test_only_the_first_of_two_processes_has_a_real_experiment(logger, tmp_path):
    options = {"distributed_backend": "ddp_cpu", "num_processes": 2, "callbacks": [NoteExperiment()]}
    trainer_for(logger, tmp_path, **options).fit(Line())
    assert [(tmp_path / f"rank{rank}").read_text() == "DummyExperiment" for rank in (0, 1)] == [False, True]
