"""Finds, measures and signals every process that the runner has started, directly or not."""

from __future__ import annotations

import os
import re
import select
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterable, NamedTuple

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """On Linux, keeps daemons among this process's descendants after their parents have gone."""
    if sys.platform == "linux" and os.getpid() != 1:
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class _Process(NamedTuple):
    pid: int
    parent: int
    group: int
    resident_bytes: int


def _processes_from_ps() -> list[_Process]:
    ps = subprocess.Popen(["ps", "-Ao", "pid=,ppid=,pgid=,rss=,stat="], stdout=subprocess.PIPE, text=True)
    processes = []
    for line in ps.communicate()[0].splitlines():
        pid, parent, group, kibibytes, status = line.split()[:5]
        if not status.startswith("Z") and int(pid) != ps.pid:
            processes.append(_Process(int(pid), int(parent), int(group), int(kibibytes) << 10))
    return processes


def _live_processes() -> list[_Process]:
    """All of the machine's processes but the zombies."""
    if not os.path.exists("/proc/self/stat"):
        return _processes_from_ps()
    processes, page_bytes = [], os.sysconf("SC_PAGE_SIZE")
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as stream:
            fields = stream.read(4096).rpartition(b")")[2].split()
            status, parent, group, pages = fields[0], fields[1], fields[2], fields[21]
            if status != b"Z":
                processes.append(_Process(int(name), int(parent), int(group), int(pages) * page_bytes))
    return processes


def descendants(groups: Iterable[int] = (), spared: Iterable[int] = ()) -> dict[int, int]:
    """Resident bytes by pid, of this process's descendants and of the members of the given process groups.

    The `spared` processes are left out, with their descendants.
    """
    spared = set(spared)
    live = _live_processes()
    groups = set(groups) - {process.group for process in live if process.pid in spared}
    candidates = [process for process in live if process.pid not in spared]
    found: dict[int, int] = {}
    while True:
        more = {
            process.pid: process.resident_bytes
            for process in candidates
            if process.parent in found or process.parent == os.getpid() or process.group in groups
        }
        if len(more) == len(found):
            return found
        found = more


def wait_for_end(pid: int, seconds: float) -> None:
    """Sleeps for this long, or on Linux only until a child that has not been reaped ends."""
    try:
        descriptor = os.pidfd_open(pid)
    except (AttributeError, OSError):  # it needs Python 3.9, Linux 5.3 and a sandbox that allows it
        time.sleep(seconds)
        return
    try:
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        poll.poll(seconds * 1000)
    finally:
        os.close(descriptor)


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def exceeds(sizes: dict[int, int], limit: int) -> bool:
    """Whether these processes, given with their resident bytes, together use more memory than the limit."""
    # Resident sizes count mapped libraries and shared pages many times, but are much quicker to get.
    if sum(sizes.values()) <= limit:
        return False
    return sum(_own_share(pid, resident_bytes) for pid, resident_bytes in sizes.items()) > limit


def _own_share(pid: int, resident_bytes: int) -> int:
    """A process's share of the memory that no file backs, or its resident bytes where the system does not tell."""
    try:
        summary = Path(f"/proc/{pid}/smaps_rollup").read_text()
    except OSError:
        return resident_bytes
    kibibytes = re.findall(r"^Pss_(?:Anon|Shmem): +(\d+)", summary, re.MULTILINE)
    return sum(map(int, kibibytes)) << 10 if kibibytes else resident_bytes


def oom_kills() -> int:
    """How many processes the kernel has killed in this container for its memory."""
    for path in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"):
        with suppress(OSError):
            return sum(map(int, re.findall(r"^oom_kill (\d+)", Path(path).read_text(), re.MULTILINE)))
    return 0
