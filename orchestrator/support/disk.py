"""Full and read-only folders: noticing them, and saying which one it is and what to do."""

import errno
import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from pathlib import Path

FULL = (errno.ENOSPC, errno.EDQUOT)
_READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)
_NO_ROOM_BYTES = 128 << 10
_LITTLE_ROOM_BYTES = 256 << 20  # what a fast disk takes between two looks at it


@dataclass(frozen=True)
class Folder:
    """A folder that mlmatrix writes to."""

    name: str
    path: Path
    moved_by: str  # the flag or variable
    prefix: str = ""  # of mlmatrix's own entries, where others have some too

    def holds(self, path: Path) -> bool:
        return path == self.path or str(path).startswith(f"{self.path}/{self.prefix}")


def _temporary_folder() -> Path:
    return Path(tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp").resolve()


def _uv_cache() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("UV_CACHE_DIR") or f"{home}/uv")).resolve()


def _own_folders() -> list[Folder]:
    import platformdirs  # only after an error, since every command imports this module as it starts

    cache = os.environ.get("MLMATRIX_CACHE_DIR") or platformdirs.user_cache_dir("mlmatrix")
    return [
        Folder("the temporary folder", _temporary_folder(), "TMPDIR", "mlmatrix-"),
        Folder("the cache folder", Path(os.path.expanduser(cache)).resolve(), "MLMATRIX_CACHE_DIR"),
        Folder("uv's cache", _uv_cache(), "UV_CACHE_DIR"),
    ]


def free_bytes(path: Path) -> float:
    """Returns the free space of the file system that has or would have this path.

    One that reports no size has no limit.
    """
    found = os.statvfs(next(folder for folder in (path, *path.parents) if os.path.exists(folder)))
    if found.f_files and not found.f_ffree:
        return 0
    blocks = found.f_bavail if os.geteuid() else found.f_bfree
    return blocks * found.f_frsize if found.f_blocks else inf


def describe(error: OSError, *more: Folder) -> str:
    """Returns the message for an error of the operating system. `more` are the command's own folders."""
    folders, name = [*more, *_own_folders()], error.filename2 or error.filename
    path = Path(os.path.realpath(os.fsdecode(name))) if isinstance(name, str | bytes | Path) else None
    folder = _folder_of(path, folders) if path else None
    cause = error.strerror or str(error)
    if error.errno in FULL:
        if folder:
            subject = f"{folder.name}, {folder.path}, is full"
        elif path:
            return f"{path} cannot be written: {cause}. Free some space there."
        else:
            folder = min(folders, key=lambda folder: free_bytes(folder.path))
            subject = f"a disk is full, most likely that of {folder.name}, {folder.path}"
        cleaning = ", as with `mlmatrix clean`" if folder.moved_by == "MLMATRIX_CACHE_DIR" else ""
        return f"{subject}: {cause}. Free some space{cleaning}, or choose another folder with {folder.moved_by}."
    if error.errno in _READ_ONLY and folder:
        where = "" if path == folder.path else f" at {path}"
        return (
            f"{folder.name}, {folder.path}, cannot be written: {cause}{where}. "
            f"Make it writable, or choose another folder with {folder.moved_by}."
        )
    advice = " Check its owner and permissions, and how it is mounted." if error.errno in _READ_ONLY else ""
    return f"{name or 'a file cannot be written'}: {cause}.{advice}"


def _folder_of(path: Path, folders: list[Folder]) -> Folder | None:
    """Returns the innermost folder that holds the path, or else one that was to be made below it."""
    holding = [folder for folder in folders if folder.holds(path)]
    below = (folder for folder in folders if folder.path.is_relative_to(path))
    return max(holding, key=lambda folder: len(folder.path.parts)) if holding else next(below, None)


def _error(number: int, path: Path | None = None) -> OSError:
    return OSError(number, os.strerror(number), path and str(path))


def _try_writing(folder: Path) -> None:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(_NO_ROOM_BYTES))
    except OSError as error:
        raise _error(error.errno or errno.EIO, folder) from None


def check_temporary_folder() -> None:
    """Raises OSError if the temporary folder cannot be used.

    Python passes over a temporary folder that it cannot use, and as a last resort takes the user's project.
    """
    wanted = _temporary_folder()
    try:
        _try_writing(wanted)
    except OSError as error:
        if error.errno in FULL or not _has_spare_temporary_folder():
            raise


def _has_spare_temporary_folder() -> bool:
    try:
        return tempfile.gettempdir() != os.getcwd()
    except FileNotFoundError:
        return False


def check_tool_output(output: str) -> None:
    """Raises OSError for a tool that failed on a full disk or on uv's cache. It has said nothing about its cell."""
    for number in FULL:
        if os.strerror(number) in output:
            raise _error(number)
    denied = re.search(rf"\(os error ({'|'.join(map(str, _READ_ONLY))})\)", output)
    is_cache = re.search(r"Failed to (initialize|write to the \w+) cache", output) or f"{_uv_cache()}/" in output
    if denied and is_cache:
        raise _error(int(denied[1]), _uv_cache())


class SpaceWatch:
    """Notices folders that fill up under a task, also where the task has freed the space by its end."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._least = dict.fromkeys(folders, inf)

    def look(self) -> None:
        for folder, least in self._least.items():
            self._least[folder] = min(least, free_bytes(folder))

    def check(self, output: str) -> None:
        """Raises OSError if a folder was full. The task's `output` alone is no proof, since tests fake such errors."""
        self.look()
        complains = os.strerror(errno.ENOSPC) in output
        folder = min(self._least, key=self._least.__getitem__)
        if self._least[folder] < (_LITTLE_ROOM_BYTES if complains else _NO_ROOM_BYTES):
            raise _error(errno.ENOSPC, folder)
        if os.strerror(errno.EDQUOT) in output:  # a quota does not show in the free space
            for folder in self._least:
                _try_writing(folder)
