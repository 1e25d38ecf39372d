"""Digests that change with what is too large to read, or too secret to store."""

import hashlib
import hmac
import os
import secrets
import stat
from collections.abc import Iterable

import platformdirs

from orchestrator.environments.sources.selection import RUN_MARKER
from orchestrator.support.operation import check_stop, many_files_lock

_CHANGED_BY_USE = ("__pycache__", ".git", ".mlmatrix")


class TooManyFiles(Exception):
    pass


def stamp_of_files(roots: Iterable[str], limit: int) -> str:
    """A digest of the name, mode, size and times of each file below these paths. Links are followed."""
    digest, waiting, visited = hashlib.sha256(), sorted(roots), set()
    with many_files_lock():
        while waiting:
            path = waiting.pop()
            try:
                found = os.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                digest.update(ascii(path).encode())
                continue
            is_folder = stat.S_ISDIR(found.st_mode)
            content = () if is_folder else (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
            digest.update(ascii((path, found.st_mode, found.st_ino, content)).encode())
            if is_folder and (found.st_dev, found.st_ino) not in visited:
                check_stop()
                visited.add((found.st_dev, found.st_ino))
                children = _children(path)
                waiting += children
                limit -= len(children)
            if limit < 0:
                raise TooManyFiles
    return digest.hexdigest()


def _children(folder: str) -> list[str]:
    paths = (entry for entry in os.scandir(folder) if entry.name not in _CHANGED_BY_USE)
    return sorted(
        entry.path for entry in paths if not (entry.is_dir() and os.path.exists(f"{entry.path}/{RUN_MARKER}"))
    )


def secret_key() -> bytes:
    """The user's random key. It is outside the cache, so that a copy of the cache gives no way to guess a secret."""
    path = platformdirs.user_state_path("mlmatrix") / "reuse.key"
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if file.tell() < 32:
            file.write(secrets.token_bytes(32))
        file.seek(0)
        return file.read(32)


def stamp_of_secret(key: bytes, value: str) -> str:
    return hmac.new(key, os.fsencode(value), "sha256").hexdigest()
