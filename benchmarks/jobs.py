"""100 trivial tasks on the cluster, against 100 bare Jobs."""

import json
from pathlib import Path
from statistics import median

import yaml

from benchmarks.cluster import apply_and_wait, namespace
from benchmarks.measure import MLMATRIX, compare, measure, testbed

COUNT = 100
TURNS = 3


def run(folder):
    suites = {f"s{number}": {"run": ["true"], "junit": False} for number in range(COUNT)}
    (folder / "matrix.yaml").write_text(yaml.safe_dump({"matrix": {"python": "3.11"}, "suites": suites}))
    command = [MLMATRIX, "run", "--backend=kubernetes", f"--registry={testbed('TESTBED_REGISTRY')}", "--out=out"]
    with namespace() as name:
        measure([*command, f"--namespace={name}", "--suite=s0"], folder)  # puts the image on the node
    image = json.loads((folder / "out/results.json").read_text())["cells"][0]["image"]
    turns = []
    for _ in range(TURNS):
        with namespace() as name:
            cost = measure([*command, f"--namespace={name}"], folder)
        turns.append((cost.seconds, apply_and_wait([image] * COUNT, ["true"])))
        compare(f"one turn, with {cost.cpu_seconds:.1f} s of CPU in mlmatrix", *turns[-1], "kubectl")
    compare(f"{COUNT} tasks, median of {TURNS}", *map(median, zip(*turns, strict=True)), "kubectl")
    lines = (line for path in Path(testbed("TESTBED_LOGS")).glob("audit*.jsonl") for line in path.open())
    requests = {json.loads(line)["auditID"] for line in lines if name in line and '"userAgent":"mlmatrix/' in line}
    print(f"  {len(requests) / COUNT:.2f} API requests a task")
