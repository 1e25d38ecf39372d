import os
import sys
import tempfile
from pathlib import Path

from benchmarks import causes, cuda, images, jobs, listing, local, packing, planning, reports, upgrades

BENCHMARKS = {
    each.__name__.rpartition(".")[2]: each.run
    for each in (listing, planning, reports, packing, causes, upgrades, local, images, jobs, cuda)
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"there is no benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}")
for name in sys.argv[1:] or [name for name in BENCHMARKS if name != "cuda"]:  # which needs too much disk to run unasked
    print(f"\n{name}", flush=True)
    with tempfile.TemporaryDirectory(prefix="benchmark-") as folder:
        BENCHMARKS[name](Path(folder))
