"""Tells other processes which entries of the cache a running command uses, so that they leave those alone.

Each command lists its entries in a file under claims/, which it keeps locked. It lists an entry before it looks at it,
and then passes a gate. Whoever drops entries shuts that gate first and reads the lists after. So an entry is either
seen to be claimed, or gone before the command looks.
"""

import fcntl
import os
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from orchestrator.support.files import remove
from orchestrator.support.flocks import is_locked, wait_for_lock


class Claims:
    """The entries that one command uses. Nothing is written until it claims the first."""

    def __init__(self, root: Path) -> None:
        self.root, self.name = root, f"mlmatrix-{uuid.uuid4().hex}"
        self.inodes: dict[str, tuple[int, int]] = {}  # by KIND/NAME: of the entry and its record when claimed, or 0
        self._guard = threading.Lock()
        self._open_files = ExitStack()
        self._files: tuple[IO[str], IO[str]] | None = None
        self._is_closed = False

    def add(self, kind: str, name: str) -> None:
        """Claims an entry, and renews its time of use."""
        claim = f"{kind}/{name}"
        with self._guard:
            if claim in self.inodes or self._is_closed:
                return
            gate, listing = self._files = self._files or self._open()
            listing.write(f"{claim}\n")
            listing.flush()
            wait_for_lock(gate, fcntl.LOCK_SH)
            fcntl.flock(gate, fcntl.LOCK_UN)
            path = f"{self.root}/{claim}"
            _, record = self.inodes[claim] = inode_of(path), inode_of(f"{path}.json")
        with suppress(OSError):  # it is yet to be made
            os.utime(f"{path}.json" if record else path, follow_symlinks=False)

    def _open(self) -> tuple[IO[str], IO[str]]:
        gate = self._open_files.enter_context(_open_gate(self.root))
        wait_for_lock(gate, fcntl.LOCK_SH)  # until the list is locked, it looks like that of a killed command
        listing = self._open_files.enter_context((self.root / "claims" / self.name).open("w"))
        self._open_files.callback(remove, Path(listing.name))
        fcntl.flock(listing, fcntl.LOCK_EX)
        return gate, listing

    def close(self) -> None:
        with self._guard, suppress(OSError):  # a full disk has been reported already
            self._is_closed = True
            self._open_files.close()


_current: ContextVar[Claims | None] = ContextVar("claims", default=None)


@contextmanager
def claiming(root: Path) -> Iterator[Claims | None]:
    """Claims each entry that the block and its threads ask for.

    Within another such block it yields None, and the claims last until that one ends.
    """
    outer = _current.get()
    if outer and outer.root == root:
        yield None
        return
    with closing(Claims(root)) as claims:
        token = _current.set(claims)
        try:
            yield claims
        finally:
            _current.reset(token)


def claim(root: Path, kind: str, name: str) -> None:
    claims = _current.get()
    if claims and claims.root == root:
        claims.add(kind, name)


@contextmanager
def gate_shut(root: Path) -> Iterator[None]:
    """Keeps every command from going on to an entry that it has not claimed yet."""
    with _open_gate(root) as gate:
        wait_for_lock(gate, fcntl.LOCK_EX)
        yield


def lists_of_claims(root: Path) -> tuple[list[Path], list[Path]]:
    """Returns the lists of the running commands, and those that killed ones have left. The gate must be shut."""
    lists = list((root / "claims").glob("mlmatrix-*"))
    running = list(filter(is_locked, lists))
    return running, [path for path in lists if path not in running]


def claims_in(listing: Path) -> set[str]:
    try:
        return set(listing.read_text().splitlines())
    except FileNotFoundError:  # its command has just ended
        return set()


def inode_of(path: str) -> int:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return 0


def _open_gate(root: Path) -> IO[str]:
    folder = root / "claims"
    if folder.is_file():
        remove(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / "gate").is_dir():
        remove(folder / "gate")
    return (folder / "gate").open("w")
