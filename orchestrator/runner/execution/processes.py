"""Finds, measures and signals every process that the runner has started, directly or not."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Iterable

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """On Linux, keeps daemons among this process's descendants after their parents have gone."""
    if sys.platform == "linux" and os.getpid() != 1:
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _table() -> list[tuple[int, int, int, int]]:
    """The pid, parent, process group and resident bytes of each live process."""
    if not os.path.exists("/proc/self/stat"):
        ps = subprocess.Popen(["ps", "-Ao", "pid=,ppid=,pgid=,rss=,stat="], stdout=subprocess.PIPE, text=True)
        rows = (line.split() for line in ps.communicate()[0].splitlines())
        return [
            (int(r[0]), int(r[1]), int(r[2]), int(r[3]) << 10) for r in rows if r[4][0] != "Z" and int(r[0]) != ps.pid
        ]
    table = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            fields = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()
            if fields[0] != b"Z":
                table.append((int(name), int(fields[1]), int(fields[2]), int(fields[21]) * os.sysconf("SC_PAGE_SIZE")))
    return table


def descendants(groups: Iterable[int] = (), spared: Iterable[int] = ()) -> dict[int, int]:
    """Resident bytes by pid, of this process's descendants and of the members of the given process groups.

    The `spared` processes are left out, with their descendants.
    """
    spared = set(spared)
    table = _table()
    groups = set(groups) - {group for pid, _, group, _ in table if pid in spared}
    table = [row for row in table if row[0] not in spared]
    found: dict[int, int] = {}
    while True:
        more = {
            pid: size
            for pid, parent, group, size in table
            if parent in found or parent == os.getpid() or group in groups
        }
        if len(more) == len(found):
            return found
        found = more


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def exceeds(sizes: dict[int, int], limit: int) -> bool:
    """Resident sizes count mapped libraries and shared pages many times, so a sum over the limit is looked into."""
    if sum(sizes.values()) <= limit:
        return False
    total = 0
    for pid, size in sizes.items():
        try:
            shares = re.findall(
                r"^Pss_(?:Anon|Shmem): +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE
            )
        except OSError:
            shares = []
        total += sum(map(int, shares)) << 10 if shares else size
    return total > limit


def oom_kills() -> int:
    """How many processes the kernel has killed in this container for its memory."""
    for path in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"):
        with suppress(OSError):
            return sum(map(int, re.findall(r"^oom_kill (\d+)", Path(path).read_text(), re.MULTILINE)))
    return 0
