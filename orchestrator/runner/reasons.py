"""Why a task or a cell did not pass. docs/results.md explains each reason.

Python 3.7 has no `Literal`, so the runner imports this module only under TYPE_CHECKING. The host can import it freely.
"""

from typing import Literal

Reason = Literal[
    # The code under test or its environment is at fault. The judge gives only these.
    "tests",
    "crash",
    "oom",
    "timeout",
    "no-tests",
    "no-report",
    "mismatch",
    "no-accelerator",
    "install",
    "setup",
    "disk",  # which only a back end gives
    # Its tests have passed, and its values fail `compare`.
    "drift",
    "no-values",
    # The infrastructure is at fault.
    "image",
    "unschedulable",
    "rejected",
    "evicted",
    "lost",
    "index",
    # The cell was not run.
    "no-device",
    "no-interpreter",
    "no-platform",
    "cancelled",
    # What it needs from another cell is not there.
    "no-input",
    "no-reference",
    # The cell's requirements cannot be met.
    "no-solution",
]
