"""A tox plugin that hands the pytest plugin on to tox's environments, which inherit next to nothing."""

from __future__ import annotations

import os
from typing import Any

from tox.plugin import impl


@impl  # type: ignore[untyped-decorator]
def tox_before_run_commands(tox_env: Any) -> None:
    if "MLMATRIX_PYTEST" not in os.environ:  # a test has started this tox
        return
    own = tox_env.environment_variables
    # A CPU cell stays one, and a task keeps the devices that it was given.
    handed = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("MLMATRIX_") or name.endswith("_VISIBLE_DEVICES")
    }
    handed["PYTHONPATH"] = os.pathsep.join(filter(None, [own.get("PYTHONPATH"), os.path.dirname(__file__)]))
    handed["PYTEST_PLUGINS"] = ",".join(filter(None, [own.get("PYTEST_PLUGINS"), "mlmatrix_pytest"]))
    own.update(handed)
