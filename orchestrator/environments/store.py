"""Unpacked wheels and their bytecode, cached by the wheel's hash. Layers and local environments share them."""

import base64
import csv
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from orchestrator.environments import layout
from orchestrator.environments.entries import EPOCH, Entry, mode_of
from orchestrator.environments.workshops import ToolCall, ToolFailed, Workshop
from orchestrator.errors import CellError
from orchestrator.resolve import uv
from orchestrator.resolve.explain import uv_error
from orchestrator.resolve.sources import Sources
from orchestrator.resolve.target import Target
from orchestrator.support.cache import Cache
from orchestrator.support.files import MANY_FILES, read_json, remove_tree, write_json

# uv writes the second form where the path of its Python is long or holds a space.
_UV_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*python.*\n")
_ABOUT_THIS_MACHINE = ("direct_url.json", "uv_cache.json", "uv_build.json")
_TEST_MODULE = re.compile(r"(^|/)(tests/|test_[^/]*$)|_test\.py$")  # pytest compiles these its own way


FileList = tuple[tuple[str, int, bool], ...]  # each file's path, its size, and whether it is executable


@dataclass(frozen=True)
class Tree:
    """The files of one wheel, or their bytecode."""

    name: str
    key: str
    folder: Path
    files: FileList
    inodes: tuple[int, ...]  # of those files
    home: str = "env"  # the folder of an environment that they go into

    @cached_property
    def size(self) -> int:
        return sum(size for _, size, _ in self.files)

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        return tuple(
            Entry(f"{self.home}/{path}", self.folder / path, executable=executable, inode=inode)
            for (path, _, executable), inode in zip(self.files, self.inodes, strict=True)
        )

    def is_intact(self) -> bool:
        """Local environments hold hard links to these files, so a test that writes to one changes the cache."""
        return _inodes_of(self.folder, self.files) == self.inodes


def _inodes_of(folder: Path, files: FileList) -> tuple[int, ...] | None:
    """None unless each file is as the index has it."""
    inodes = []
    with MANY_FILES, suppress(OSError), _opened(folder) as descriptor:
        for path, size, executable in files:
            stat = os.stat(path, dir_fd=descriptor)
            if (stat.st_size, stat.st_mtime, stat.st_mode & 0o7777) != (size, EPOCH, mode_of(executable)):
                return None
            inodes.append(stat.st_ino)
        return tuple(inodes)
    return None


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Store:
    """Checks each tree against its index once, when a run first asks for it."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._checked: dict[str, Tree] = {}  # by key

    def recheck(self, trees: Iterable[Tree]) -> bool:
        """Whether all are still intact. One that is not is made again when it is next asked for."""
        spoilt = [tree for tree in trees if not tree.is_intact()]
        for tree in spoilt:
            self._checked.pop(tree.key, None)
        return not spoilt

    def wheel(self, name: str, sha256: str, source: Callable[[], tuple[str, Sources]], target: Target) -> Tree:
        """`source` gives the requirement that finds the wheel, and where. It is called only on a cache miss."""

        def install(prefix: Path) -> None:
            requirement, sources = source()
            try:
                uv.install(f"{requirement} --hash=sha256:{sha256}", prefix, sources, target)
            except uv.UvFailed as failure:
                raise _install_error(name, str(failure)) from None
            _make_relocatable(prefix)

        return self._tree(name, sha256, install)

    def bytecode(self, tree: Tree, workshop: Workshop) -> Tree | None:
        if not any(_is_module(path) for path, _, _ in tree.files):
            return None

        def sources() -> list[Entry]:
            return [entry for entry in tree.entries if _is_module(entry.path.removeprefix("env/"))]

        return self._compiled(tree.name, tree.key, sources, workshop)

    def runner_bytecode(self, workshop: Workshop | None) -> Tree | None:
        """Without it, each task would begin by compiling the runner."""

        def sources() -> list[Entry]:
            return [entry for entry in layout.runner_entries() if entry.path.endswith(".py")]

        if workshop is None:
            return None
        return replace(self._compiled("the runner", layout.runner_digest(), sources, workshop), home="runner")

    def _compiled(self, name: str, key: str, sources: Callable[[], list[Entry]], workshop: Workshop) -> Tree:
        def compile_into(folder: Path) -> None:
            entries, out = sources(), folder.with_name("out")
            workshop.run(ToolCall("compile_sources", layout.ROOT, entries), out)
            with suppress(FileNotFoundError):  # none of them compiles
                (out / entries[0].path.partition("/")[0]).rename(folder)

        minor = ".".join(workshop.facts["python"].split(".")[:2])
        try:
            return self._tree(name, f"{key}-py{minor}", compile_into)
        except ToolFailed as failure:
            raise CellError("install", f"Python {minor} could not compile {name}: {str(failure)[-500:]}") from None

    def _tree(self, name: str, key: str, make: Callable[[Path], None]) -> Tree:
        if tree := self._checked.get(key):
            return tree
        with self.cache.exclusive(key):
            tree = self._checked.get(key) or self._stored(name, key) or self._made(name, key, make)
            self._checked[key] = tree
            return tree

    def _stored(self, name: str, key: str) -> Tree | None:
        index = self.cache.folder("wheels") / f"{key}.json"
        try:
            files = tuple(map(tuple, read_json(index)))
            inodes = _inodes_of(index.with_name(key), files)
        except (TypeError, ValueError):  # a missing or damaged index is a miss
            return None
        index.touch()  # `clean` goes by the time of last use
        return None if inodes is None else Tree(name, key, index.with_name(key), files, inodes)

    def _made(self, name: str, key: str, make: Callable[[Path], None]) -> Tree:
        index = self.cache.folder("wheels") / f"{key}.json"
        index.unlink(missing_ok=True)
        remove_tree(folder := index.with_name(key))
        with self.cache.scratch() as scratch:
            (scratch / "tree").mkdir()
            make(scratch / "tree")
            tree = Tree(name, key, folder, *_sealed(scratch / "tree"))
            (scratch / "tree").rename(folder)
        write_json(index, tree.files)
        return tree


def _is_module(path: str) -> bool:
    return path.endswith(".py") and path.startswith(f"{layout.SITE}/") and not _TEST_MODULE.search(path)


def _install_error(name: str, output: str) -> CellError:
    if "Hash mismatch" in output:
        advice = "If the release was replaced on purpose, run `mlmatrix lock --upgrade`."
        return CellError(
            "install", f"the wheel of {name} does not have the hash in the lock. {advice}\n{uv_error(output)}"
        )
    if re.search(
        r"No solution found|Failed to fetch|error sending request|HTTP status|[Tt]imeout|response body", output
    ):
        return CellError("index", f"the locked wheel of {name} cannot be fetched: {uv_error(output)}")
    return CellError("install", f"the wheel of {name} cannot be installed: {uv_error(output)}")


def _sealed(folder: Path) -> tuple[FileList, tuple[int, ...]]:
    """Gives each file a time and a mode by which a later change shows. Returns their index and their inodes."""
    paths = sorted(f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
    files, inodes = [], []
    for path in paths:
        os.utime(path, (EPOCH, EPOCH))
        stat = os.stat(path)
        os.chmod(path, mode_of(executable := bool(stat.st_mode & 0o100)))
        files.append((path.removeprefix(f"{folder}/"), stat.st_size, executable))
        inodes.append(stat.st_ino)
    return tuple(files), tuple(inodes)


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
                [re.sub(r"include/site/python3\.\d+", "include/site/python3", path), *rewritten.get(path, rest)]
                for path, *rest in rows
            )
