import os
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    causes,
    changes,
    checkpoint,
    cuda,
    feedback,
    images,
    jobs,
    listing,
    local,
    packing,
    planning,
    rebuilds,
    reports,
    upgrades,
)

BENCHMARKS = {
    each.__name__.rpartition(".")[2]: each.run
    for each in (listing, planning, reports, packing, causes, upgrades, local, images, jobs, checkpoint, cuda)
}
ON_A_PROJECT = {"changes": changes.main, "feedback": feedback.main, "rebuilds": rebuilds.main}


def run_named(names: list[str]) -> None:
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"there is no benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS | ON_A_PROJECT)}.")
    for name in names or [name for name in BENCHMARKS if name != "cuda"]:  # which needs too much disk to run unasked
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
            BENCHMARKS[name](Path(folder))


print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}")
if sys.argv[1:] and sys.argv[1] in ON_A_PROJECT:
    ON_A_PROJECT[sys.argv[1]](sys.argv[2:])
else:
    run_named(sys.argv[1:])
