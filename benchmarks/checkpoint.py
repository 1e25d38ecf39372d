"""A checkpoint of 1 GB that one cell saves and two load: the memory and the time on each back end."""

import yaml

from benchmarks.cluster import namespace
from benchmarks.measure import MLMATRIX, measure, testbed

SAVE = "mkdir models && head -c 1000000000 /dev/urandom >models/weights && sha256sum models/weights >models/sum"
LOAD = 'cd "$MLMATRIX_INPUT" && sha256sum --check models/sum'


def run(folder):
    keys = {"junit": False, "resources": {"memory": "256Mi"}}
    suites = {
        "save": {"run": SAVE, "artifacts": ["models"], "when": {"python": "3.11"}, **keys},
        "load": {"run": LOAD, "needs": {"suite": "save", "across": ["python"]}, **keys},
    }
    (folder / "matrix.yaml").write_text(yaml.safe_dump({"matrix": {"python": ["3.11", "3.12"]}, "suites": suites}))
    with namespace() as name:
        cluster = [f"--registry={testbed('TESTBED_REGISTRY')}", f"--namespace={name}"]
        for backend, flags in {"local": [], "docker": [], "kubernetes": cluster}.items():
            command = [MLMATRIX, "run", f"--backend={backend}", *flags, "--out=out"]
            cost = measure(command, folder, MLMATRIX_CACHE_DIR=folder / "cache")
            print(f"  {backend}: {cost.megabytes:.0f} MB of memory, {cost.seconds:.0f} s", flush=True)
