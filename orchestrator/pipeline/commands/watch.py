"""`run --watch`: a run of the affected tests after each save."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.environments.sources.selection import select_files
from orchestrator.errors import Interrupted, MlmatrixError
from orchestrator.pipeline.events import Listener, Progress
from orchestrator.pipeline.perform import perform
from orchestrator.pipeline.request import Request
from orchestrator.pipeline.results import RunResult
from orchestrator.pipeline.specs import read_spec
from orchestrator.results.folder import RunFolder
from orchestrator.support.cache import Cache
from orchestrator.support.operation import pause

_POLL_SECONDS = 0.3
_POLLS_PER_LISTING = 10  # a new file also changes its folder's time, so git is seldom asked

Stamps = dict[Path, tuple[int, ...]]


class _Files:
    """The user's files that a run takes: those beside the spec, and those that the last run had beyond them."""

    def __init__(self, request: Request) -> None:
        self._spec = read_spec(request)
        self._others: set[Path] = set()

    def add_those_of(self, result: RunResult) -> None:
        folder = RunFolder(result.folder)
        records = {record.files_key: record for record in map(folder.record, folder.plan().cells)}
        paths = (path for record in records.values() for path in folder.files(record) or ())
        self._others = {self._spec.folder / path for path in paths if not path.startswith(".git/")}

    def stamps(self) -> Stamps:
        home = self._spec.folder
        listed = {home / entry.path for entry in select_files(home, {Cache().root}).entries}
        return _stamps_of({*listed, *self._others, self._spec.path, self._spec.lock_path})


def _stamps_of(paths: set[Path]) -> Stamps:
    stamps: Stamps = {}
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            stamps[path] = status.st_mtime_ns, status.st_ctime_ns, status.st_size
    return stamps


def _wait_for_save(files: _Files, before: Stamps, since_ns: int) -> Stamps:
    """Returns the stamps once they differ and have come to rest, since editors and git write in several steps."""
    now = files.stamps()
    before = {**{path: stamp for path, stamp in now.items() if stamp[1] < since_ns}, **before}  # not known until now
    while now == before:
        known = {*now, *(path.parent for path in now)}
        with_folders = _stamps_of(known)
        for _ in range(_POLLS_PER_LISTING):
            pause(_POLL_SECONDS)
            if _stamps_of(known) != with_folders:
                break
        now = files.stamps()
    while now != before:
        pause(_POLL_SECONDS / 3)
        before, now = now, files.stamps()
    return now


def watch(
    request: Request, run: Callable[..., RunResult], listener: Listener | None, cancel: threading.Event | None
) -> RunResult:
    """Goes on until it is cancelled, and returns the last run's result. All runs use one folder.

    Each run is an operation of its own, so that fail-fast ends only that one. An error ends the watch only in its
    first run: later it is usually a file that is half edited.
    """
    files = perform(lambda _: _Files(request), listener, cancel)
    stamps, started = perform(lambda _: files.stamps(), listener, cancel), time.time_ns()
    result = perform(run, listener, cancel)

    def wait(progress: Progress) -> Stamps:
        progress.say("Watching for changes. Ctrl-C ends it.")
        with suppress(MlmatrixError):  # the folder may be gone
            files.add_those_of(result)
        return _wait_for_save(files, stamps, started)

    def run_again(progress: Progress) -> RunResult:
        try:
            return run(progress, out=result.folder)
        except Interrupted:
            raise
        except MlmatrixError as error:
            progress.say(str(error))
            return result

    with suppress(Interrupted):
        while True:
            stamps, started = perform(wait, listener, cancel), time.time_ns()
            result = perform(run_again, listener, cancel)
    return replace(result, cancelled=True)
