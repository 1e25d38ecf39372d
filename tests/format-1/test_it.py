import os

import six


def test_old():
    assert six.__version__ < "1.16"


def test_flaky():
    assert os.environ["MLMATRIX_ATTEMPT"] == "2"
