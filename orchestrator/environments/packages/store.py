"""Unpacked wheels and their bytecode, cached by the wheel's hash. Layers and local environments share them."""

import base64
import csv
import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from isal import isal_zlib

from orchestrator.environments import layout
from orchestrator.environments.entries import EPOCH, Entry, is_shared, mode_of
from orchestrator.environments.packages.toolchains import ToolCall, Toolchain, ToolFailed
from orchestrator.errors import CellError
from orchestrator.runner.judging.proof import python_in
from orchestrator.spec.pythons import short_name
from orchestrator.support.cache import Cache
from orchestrator.support.files import digest_of, remove
from orchestrator.support.operation import many_files_lock

# uv writes the second form where the path of its Python is long or holds a space.
_UV_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*python.*\n")
_ABOUT_THIS_MACHINE = ("direct_url.json", "uv_cache.json", "uv_build.json")
_TEST_MODULE = re.compile(r"(^|/)(tests/|test_[^/]*$)|_test\.py$")  # pytest compiles these its own way


FileList = tuple[tuple[str, int, bool], ...]  # each file's path, its size, and whether it is executable


@dataclass(frozen=True)
class FileSet:
    """The files of one unpacked wheel, or their bytecode, in the cache."""

    name: str
    key: str
    folder: Path
    files: FileList
    inodes: tuple[int, ...]  # of those files
    home: str = "env"  # the folder of an environment that they go into
    left_out: tuple[str, ...] = ()  # files of the cache's entry that another wheel or another layer has

    @property
    def content_key(self) -> str:
        """Stands for these very files, where `key` stands for the cache's entry."""
        return f"{self.key}-{digest_of(self.left_out)[:16]}" if self.left_out else self.key

    def without(self, paths: Collection[str]) -> "FileSet":
        kept = [number for number, (path, _, _) in enumerate(self.files) if path not in paths]
        return replace(
            self,
            files=tuple(self.files[number] for number in kept),
            inodes=tuple(self.inodes[number] for number in kept),
            left_out=tuple(sorted({*self.left_out, *paths})),
        )

    def only(self, path: str) -> "FileSet":
        return self.without({other for other, _, _ in self.files if other != path})

    @cached_property
    def size(self) -> int:
        return sum(size for _, size, _ in self.files)

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        return tuple(
            Entry(f"{self.home}/{path}", self.folder / path, executable=executable, inode=inode, store_key=self.key)
            for (path, _, executable), inode in zip(self.files, self.inodes, strict=True)
        )

    @cached_property
    def _shared_files(self) -> FileList:
        return tuple(file for file in self.files if is_shared(file[0]))

    def is_intact(self) -> bool:
        """Whether the files are unchanged.

        Local environments hold hard links to some files, so a test that writes to one changes the cache.
        """
        return _stats_of(self.folder, self._shared_files) is not None


@dataclass(frozen=True)
class Installed:
    """One package, ready to go into an environment."""

    wheel: FileSet
    bytecode: FileSet | None

    @property
    def file_sets(self) -> list[FileSet]:
        return [self.wheel, *filter(None, [self.bytecode])]


def _stats_of(folder: Path, files: FileList) -> list[os.stat_result] | None:
    """Returns the state of each file, or None unless all have the recorded size, time and mode."""
    stats = []
    with many_files_lock(), suppress(OSError), _opened(folder) as descriptor:
        for path, size, executable in files:
            stat = os.stat(path, dir_fd=descriptor)
            if (stat.st_size, stat.st_mtime, stat.st_mode & 0o7777) != (size, EPOCH, mode_of(executable)):
                return None
            stats.append(stat)
        return stats
    return None


def _checksum(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as stream:
        while piece := stream.read(1 << 20):
            checksum = isal_zlib.crc32(piece, checksum)
    return checksum


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Store:
    """The cache's unpacked wheels. Checks each file set against its record once, when a run first asks for it."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._checked: dict[str, FileSet] = {}  # by key

    def recheck(self, file_sets: Iterable[FileSet]) -> bool:
        """Whether all are still intact. One that is not is made again when it is next asked for."""
        spoilt = [file_set for file_set in file_sets if not file_set.is_intact()]
        for file_set in spoilt:
            self._checked.pop(file_set.key, None)
        return not spoilt

    def wheel(
        self, name: str, sha256: str, install: Callable[[Path], None], finish: Callable[[Path], None] | None = None
    ) -> FileSet:
        """Returns an unpacked wheel. `install` unpacks the wheel under a prefix. It is called only on a cache miss."""

        def make(prefix: Path) -> None:
            install(prefix)
            _make_relocatable(prefix)
            if finish:
                finish(prefix)

        return self._file_set(name, sha256, make)

    def bytecode(self, file_set: FileSet, toolchain: Toolchain) -> FileSet | None:
        if not any(_is_module(path) for path, _, _ in file_set.files):
            return None

        def sources() -> list[Entry]:
            return [entry for entry in file_set.entries if _is_module(entry.path.removeprefix("env/"))]

        return self._compiled(file_set.name, file_set.key, sources, toolchain)

    def runner_bytecode(self, toolchain: Toolchain | None) -> FileSet | None:
        """Returns the runner's bytecode. Without it, each task would begin by compiling the runner."""

        def sources() -> list[Entry]:
            return [entry for entry in layout.runner_entries() if entry.path.endswith(".py")]

        if toolchain is None:
            return None
        return replace(self._compiled("the runner", layout.runner_digest(), sources, toolchain), home="runner")

    def _compiled(self, name: str, key: str, sources: Callable[[], list[Entry]], toolchain: Toolchain) -> FileSet:
        def compile_into(folder: Path) -> None:
            entries, out = sources(), folder.with_name("out")
            toolchain.run(ToolCall("compile_sources", layout.ROOT, entries), out)
            with suppress(FileNotFoundError):  # none of them compiles
                (out / entries[0].path.partition("/")[0]).rename(folder)

        python = short_name(python_in(toolchain.facts))
        try:
            return self._file_set(name, f"{key}-py{python}", compile_into)
        except ToolFailed as failure:
            raise CellError("install", f"Python {python} could not compile {name}: {str(failure)[-500:]}") from None

    def _file_set(self, name: str, key: str, make: Callable[[Path], None]) -> FileSet:
        if file_set := self._checked.get(key):
            return file_set
        with self.cache.exclusive(key):
            file_set = self._checked.get(key) or self._stored(name, key) or self._made(name, key, make)
            self._checked[key] = file_set
            return file_set

    def _stored(self, name: str, key: str) -> FileSet | None:
        """Returns a file set from the cache, if it is there and intact.

        It reads only the files that were touched since the last check, as all are in a cache that CI has restored.
        """
        folder = self.cache.entry("wheels", key)
        record = self.cache.read_record(folder)
        if record is None:
            return None
        files = tuple(map(tuple, record["files"]))
        stats = _stats_of(folder, files)
        touched = [number for number, stat in enumerate(stats or ()) if stat.st_ctime_ns > record["checked"]]
        with many_files_lock():
            is_altered = any(_checksum(f"{folder}/{files[n][0]}") != record["checksums"][n] for n in touched)
        if stats is None or is_altered:
            self.cache.discard(folder)
            return None
        if touched:
            self.cache.write_record(folder, {**record, "checked": max(stat.st_ctime_ns for stat in stats)})
        return FileSet(name, key, folder, files, tuple(stat.st_ino for stat in stats))

    def _made(self, name: str, key: str, make: Callable[[Path], None]) -> FileSet:
        remove(folder := self.cache.entry("wheels", key))
        with self.cache.scratch() as scratch:
            (scratch / "tree").mkdir()
            make(scratch / "tree")
            (scratch / "tree").rename(folder)
        with many_files_lock():
            files = _sealed(folder)
            stats = [os.stat(f"{folder}/{path}") for path, _, _ in files]
            checksums = [_checksum(f"{folder}/{path}") for path, _, _ in files]
        checked = max((stat.st_ctime_ns for stat in stats), default=0)
        self.cache.write_record(folder, {"files": files, "checksums": checksums, "checked": checked})
        return FileSet(name, key, folder, files, tuple(stat.st_ino for stat in stats))


def _is_module(path: str) -> bool:
    return path.endswith(".py") and path.startswith(f"{layout.SITE}/") and not _TEST_MODULE.search(path)


def _sealed(folder: Path) -> FileList:
    """Gives each file a time and a mode by which a later change shows, and returns the list of them."""
    paths = sorted(f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
    files = []
    for path in paths:
        os.utime(path, (EPOCH, EPOCH))
        stat = os.stat(path)
        os.chmod(path, mode_of(executable := bool(stat.st_mode & 0o100)))
        files.append((path.removeprefix(f"{folder}/"), stat.st_size, executable))
    return tuple(files)


def _make_relocatable(prefix: Path) -> None:
    """Removes every trace of the Python that uv ran with, and of where the wheel came from."""
    (prefix / ".lock").unlink(missing_ok=True)
    for versioned in (*prefix.glob("lib/python3.*"), *prefix.glob("include/site/python3.*")):
        versioned.rename(versioned.with_name("python3"))
    rewritten = {}
    for script in filter(Path.is_file, prefix.glob("bin/*")):
        with script.open("rb") as stream:
            shebang = _UV_SHEBANG.match(stream.read(4096))
        if shebang:
            content = layout.SHEBANG + script.read_bytes()[shebang.end() :]
            script.write_bytes(content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            rewritten[f"../../../bin/{script.name}"] = [f"sha256={digest}", str(len(content))]
    for record in (prefix / layout.SITE).glob("*.dist-info/RECORD"):
        for name in _ABOUT_THIS_MACHINE:
            record.with_name(name).unlink(missing_ok=True)
        dropped = {f"{record.parent.name}/{name}" for name in _ABOUT_THIS_MACHINE}
        rows = [row for row in csv.reader(record.read_text("utf-8").splitlines()) if row and row[0] not in dropped]
        with record.open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream, lineterminator="\n").writerows(
                [re.sub(r"include/site/python3\.\d+t?", "include/site/python3", path), *rewritten.get(path, rest)]
                for path, *rest in rows
            )
