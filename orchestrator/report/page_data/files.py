"""The files in a task's folder that the page links to: its logs, artifacts, service logs and JUnit reports."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

from orchestrator.report.page_data.texts import Texts
from orchestrator.results.model import RunResult, TaskResult
from orchestrator.support.text import printable

MAX_LOG_BYTES = 40_000  # of each log's end
MAX_ALL_LOGS_BYTES = 6 << 20
MAX_FILES = 200  # that are listed for one suite in one cell
MAX_ALL_FILES = 20_000
MAX_FILES_SEEN = 5_000  # among which those are chosen
_FAILED_WEIGHT = 8  # a task that did not pass gets this many times the room of one that did
_KINDS = ("artifacts", "services", "reports")
_PARTS = ("shard-", "host-", "from-")
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")


def relative_link(path: str) -> str:
    """Returns the address of a path within the run's folder, whatever bytes its name has."""
    return quote(os.fsencode(path))


class TaskFiles:
    """Shares out the page's room for logs and for lists of files among a run's tasks."""

    def __init__(self, run: RunResult, folder: Path, texts: Texts) -> None:
        self._folder, self._texts = folder, texts
        tasks = [task for cell in run.cells for task in cell.tasks]
        self._log_share = MAX_ALL_LOGS_BYTES / max(sum(len(task.logs) * _weight(task) for task in tasks), 1)
        self._file_share = MAX_ALL_FILES / max(sum(map(_weight, tasks)), 1)

    def of(self, cell: str, task: TaskResult) -> dict[str, Any]:
        home = f"cells/{cell}/suites/{task.suite}/"
        log_bytes = min(MAX_LOG_BYTES, int(self._log_share * _weight(task)))
        most_files = min(MAX_FILES, max(1, int(self._file_share * _weight(task))))
        found = list(islice(_kept_files(self._folder / home), MAX_FILES_SEEN))
        found.sort(key=lambda file: (not _is_image(file[2]), _KINDS.index(file[1])))
        return {
            "folder": relative_link(home),
            "logs": [self._log(home, name, log_bytes) for name in task.logs],
            "files": [self._file(home, *file) for file in found[:most_files]],
            "hasMoreFiles": len(found) > most_files,
        }

    def _log(self, home: str, name: str, most_bytes: int) -> dict[str, Any]:
        end, size = _end_of(self._folder / home / name, most_bytes)
        text = self._texts.number(end)
        return {"name": name, "link": relative_link(name), "end": text, "size": size, "isCut": size > most_bytes}

    def _file(self, home: str, part: str, kind: str, name: str) -> dict[str, Any]:
        path = f"{part}{kind}/{name}"
        return {
            "part": part.rstrip("/"),
            "kind": kind,
            "name": printable(name),
            "link": relative_link(path),
            "size": os.lstat(self._folder / home / path).st_size,
            "isImage": _is_image(name),
        }


def _weight(task: TaskResult) -> int:
    return _FAILED_WEIGHT if task.outcome.reason else 1


def _is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGES)


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []


def _kept_files(folder: Path | str, part: str = "") -> Iterator[tuple[str, str, str]]:
    """Yields each file's part, such as `shard-2/host-0/`, its kind, and its path below that."""
    for entry in _entries(folder):
        if entry.name in _KINDS:
            yield from ((part, entry.name, name) for name in _files_below(entry.path))
        elif entry.name.startswith(_PARTS):
            yield from _kept_files(entry.path, f"{part}{entry.name}/")


def _files_below(folder: str, prefix: str = "") -> Iterator[str]:
    for entry in _entries(folder):
        if entry.is_dir(follow_symlinks=False):
            yield from _files_below(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file(follow_symlinks=False):
            yield prefix + entry.name


def _end_of(path: Path, most_bytes: int) -> tuple[str, int]:
    """Returns the last whole lines of a file, and the file's size."""
    try:
        with path.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            start = stream.seek(max(0, size - most_bytes))
            text = stream.read().decode(errors="replace")
    except OSError:
        return "", 0
    return (text.partition("\n")[2] or text) if start else text, size
