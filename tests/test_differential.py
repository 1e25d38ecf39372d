"""Generated projects must give the same outcomes under mlmatrix as under plain pytest.

MLMATRIX_TEST_SEEDS=FIRST-LAST chooses the projects. `nox -s differential` runs a thousand.
"""

import os
import shutil

import pytest

from helpers.differential import Plain, compare, differences, plain_environment
from helpers.grammar import Generated, generate

FIRST, LAST = map(int, os.environ.get("MLMATRIX_TEST_SEEDS", "1-7").split("-"))
BATCH = 25


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return plain_environment(tmp_path_factory.mktemp("plain") / "env")


@pytest.mark.parametrize("first", range(FIRST, LAST + 1, BATCH))
def test_mlmatrix_says_what_pytest_says(project, environment, first):
    found = compare(project, [generate(seed) for seed in range(first, min(first + BATCH, LAST + 1))], environment)
    assert not found, "\n".join([f"in {project.home}", *(f"{name}: {text}" for name in found for text in found[name])])
    shutil.rmtree(project.path)


@pytest.mark.parametrize(
    ("status", "outcomes"),
    [
        ("passed", {"a.py::one": "passed", "a.py::two": "failed"}),
        ("failed", {"a.py::one": "passed", "a.py::two": "skipped"}),
        ("failed", {"a.py::two": "failed"}),
    ],
)
def test_the_comparison_notices_another_verdict_outcome_or_test(status, outcomes):
    plain = Plain(1, {"a.py::one": "passed", "a.py::two": "failed"}, "")
    suite = {"status": status, "reason": None, "detail": ""}
    assert len(list(differences(Generated(0), plain, ["shards", "retries"], suite, outcomes))) == 1
