import json
import struct

import pytest
import tensorflow as tf
from sagemaker_tensorflow import PipeModeDataset, PipeModeDatasetException

MAGIC = 0xCED7230A


def recordio(records):
    return b"".join(struct.pack("<II", MAGIC, len(each)) + each + bytes(-len(each) % 4) for each in records)


@pytest.fixture
def channel(tmp_path):
    """Makes a data set of the channel `train`. Each argument is the content of one epoch's pipe."""

    def make(*epochs, name="train", **options):
        (tmp_path / "inputdataconfig.json").write_text(json.dumps({"train": {"TrainingInputMode": "Pipe"}}))
        for number, content in enumerate(epochs):
            (tmp_path / f"train_{number}").write_bytes(content)
        folders = dict.fromkeys(["pipe_dir", "state_dir", "config_dir"], str(tmp_path))
        return PipeModeDataset(name, **folders, **options)

    return make


def read(dataset):
    return [record.numpy() for record in dataset]


@pytest.mark.parametrize(
    "records", [[b"one"], [b"x" * size for size in range(1, 100)], [b"large" * 1_000_000]], ids=["one", "many", "large"]
)
def test_records_arrive_whole_and_in_order(channel, records):
    assert read(channel(recordio(records))) == records


def test_the_end_of_the_data_ends_the_iterator(channel):
    records = iter(channel(recordio([b"last"])))
    records.get_next()
    with pytest.raises(tf.errors.OutOfRangeError):
        records.get_next()


def test_data_that_is_not_recordio_is_an_error(channel):
    with pytest.raises(tf.errors.InternalError):
        read(channel(b"these are not records"))


def test_a_channel_that_is_not_configured_is_refused(channel):
    with pytest.raises(PipeModeDatasetException):
        channel(name="validation")


def test_a_second_iterator_reads_the_next_epochs_pipe(channel):
    dataset = channel(recordio([b"first"]), recordio([b"second"]))
    assert (read(dataset), read(dataset)) == ([b"first"], [b"second"])


def test_the_compiled_op_prints_its_benchmark(channel, capfd):
    read(channel(recordio([b"1234"]), benchmark=True))
    assert "Iterator" in capfd.readouterr().out
