"""The second container of a pod. It outlives an OOM kill of the first, and prints the bundle to its own quiet log."""

from __future__ import annotations

import fcntl
import hashlib
import io
import signal
import sys
import tarfile
import time
from pathlib import Path
from typing import Any

from . import bundle
from .evidence import Evidence

# How much of the log and of each test's texts to keep, until the bundle fits.
_BUDGETS = ((64 << 20, None), (4 << 20, None), (1 << 19, 2000), (1 << 16, 100))


def send(folder: str, start_seconds: str, hold_seconds: str) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # the first process of a container has no default handler
    evidence = Evidence(Path(folder))
    give_up = time.monotonic() + float(start_seconds)
    while not evidence.started.exists():
        if time.monotonic() > give_up:
            print("mlmatrix: the tests container never started the runner")
            return 1
        time.sleep(0.05)
    with evidence.alive.open() as alive:
        fcntl.flock(alive, fcntl.LOCK_SH)

    data, held = _fitting_bundle(evidence)
    sys.stdout.buffer.writelines(bundle.frame(data, held=held))
    sys.stdout.buffer.flush()
    if held:
        time.sleep(float(hold_seconds))
    return 0


def _fitting_bundle(evidence: Evidence) -> tuple[bytes, bool]:
    sizes = [path.stat().st_size for path in bundle.kept_files(evidence)]
    attempts = [(*budget, False) for budget in _BUDGETS]
    if sizes and sum(sizes) < 10 * bundle.MAX_LOG_BUNDLE:
        attempts[:0] = [(*budget, True) for budget in _BUDGETS[:2]]
    for log_bytes, text_bytes, with_files in attempts:
        data = bundle.pack(evidence, log_bytes, text_bytes, with_files=with_files)
        if len(data) <= bundle.MAX_LOG_BUNDLE:
            break
    return data, bool(sizes) and not with_files


class _Chunks(io.RawIOBase):
    """Frames what is written to it, a chunk at a time."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def write(self, data: Any) -> int:
        self.digest.update(data)
        sys.stdout.buffer.write(b"%d\n" % len(data) + data)
        return len(data)


def stream(folder: str) -> int:
    """Run by exec: the held files as a tar in chunks, each after a line with its size, then 0 and a checksum."""
    output = _Chunks()
    with tarfile.open(fileobj=output, mode="w|", bufsize=1 << 16) as archive:
        bundle.add_files(Evidence(Path(folder)), archive)
    sys.stdout.buffer.write(f"0 {output.digest.hexdigest()}\n".encode())
    sys.stdout.buffer.flush()
    sys.stdin.read(1)  # exec can cut the output short if the process ends before the client has read it all
    return 0
