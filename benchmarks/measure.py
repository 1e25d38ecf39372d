"""Timing commands, and printing ratios."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
MLMATRIX = BIN / "mlmatrix"


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the largest resident size of the command or of any child
    cpu_seconds: float  # of the command and its children


def measure(command, cwd=None, stdin="", **env):
    """Ends the benchmark if the command fails, since a failure can be quick."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
        variables = {**os.environ, **{name: str(value) for name, value in env.items()}}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)  # it would slow the peers, which compile on first import
        process = subprocess.Popen(list(map(str, command)), cwd=cwd, env=variables, text=True, **streams)
        with process.stdin:
            process.stdin.write(stdin)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if process.returncode:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read()[-3000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


def median_costs(turns, *contestants):
    """Each is called once in each turn, so that a slow spell of the machine falls on all of them."""
    rounds = [[each() for each in contestants] for _ in range(turns)]
    return [sorted(costs)[turns // 2] for costs in zip(*rounds, strict=True)]


def compare(what, ours, theirs, peer, unit="s"):
    print(f"  {what}: mlmatrix {ours:,.2f} {unit}, {peer} {theirs:,.2f} {unit}, ratio {ours / theirs:.2f}", flush=True)


def testbed(name):
    return os.environ.get(name) or sys.exit(f"{name} is not set. This benchmark runs on the testbed only.")
