import io
import os

import boto3
import numpy as np
import pandas as pd
import pyarrow.fs
import pytest
import ray


@pytest.fixture(scope="session")
def dataset():
    """Points on a plane, read from the S3 service."""
    features = np.random.default_rng(0).normal(size=(512, 2)).astype("float32")
    table = pd.DataFrame({"a": features[:, 0], "b": features[:, 1], "y": features @ np.float32([2, -3])})
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="data")
    for part in range(2):
        s3.upload_fileobj(io.BytesIO(table[part::2].to_parquet(index=False)), "data", f"plane/{part}.parquet")

    ray.init(address="local", num_cpus=6, include_dashboard=False, object_store_memory=200_000_000)
    store = pyarrow.fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1")
    yield ray.data.read_parquet("data/plane", filesystem=store).materialize()
    ray.shutdown()
