"""A tox plugin that hands the pytest plugin on to tox's environments, which inherit next to nothing."""

from __future__ import annotations

import os
import sys
from typing import Any

from mlmatrix_startup import PYTEST_VARIABLE, note_environment, with_startup
from tox.plugin import impl


@impl  # type: ignore[untyped-decorator]
def tox_before_run_commands(tox_env: Any) -> None:
    if PYTEST_VARIABLE not in os.environ:  # a test has started this tox
        return
    note_environment(str(tox_env.env_dir))
    own = tox_env.environment_variables
    # A CPU cell stays one, and a task keeps the devices that it was given.
    handed = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("MLMATRIX_", "TPU_", "NEURON_")) or name.endswith("_VISIBLE_DEVICES")
    }
    is_drawn = own.get("PYTHONHASHSEED") == str(getattr(tox_env.options, "hash_seed", None))
    if is_drawn and "PYTHONHASHSEED" in os.environ and not any(word.startswith("--hashseed") for word in sys.argv):
        handed["PYTHONHASHSEED"] = os.environ["PYTHONHASHSEED"]  # tox draws another for each shard and each retry
    own.update(handed, PYTHONPATH=with_startup(own))
