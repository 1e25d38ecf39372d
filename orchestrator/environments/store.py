"""Unpacked wheels and their bytecode, cached by the wheel's hash. Layers and local environments share them."""

import base64
import csv
import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.environments import layout
from orchestrator.environments.entries import EPOCH, Entry, digest_of_entries
from orchestrator.environments.workshops import Job, ToolFailed, Workshop
from orchestrator.errors import CellError
from orchestrator.resolve import uv
from orchestrator.resolve.explain import uv_error
from orchestrator.resolve.sources import Sources
from orchestrator.resolve.target import Target
from orchestrator.support.cache import Cache
from orchestrator.support.files import read_json, remove_tree, write_json

# uv writes the second form where the path of its Python is long or holds a space.
_UV_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*python.*\n")
_ABOUT_THIS_MACHINE = ("direct_url.json", "uv_cache.json", "uv_build.json")
_TEST_MODULE = re.compile(r"(^|/)(tests/|test_[^/]*$)|_test\.py$")  # pytest compiles these its own way


@dataclass(frozen=True)
class Tree:
    """The files of one wheel, or their bytecode, as they stand under env/."""

    name: str
    key: str
    folder: Path
    files: tuple[tuple[str, int, bool], ...]  # path, size, executable

    @property
    def size(self) -> int:
        return sum(size for _, size, _ in self.files)

    def entries(self) -> list[Entry]:
        return [Entry(f"env/{path}", self.folder / path, executable=executable) for path, _, executable in self.files]

    def is_intact(self) -> bool:
        """Local environments hold hard links to these files, so a test that writes to one changes the cache."""
        try:
            stats = ((os.stat(f"{self.folder}/{path}"), size) for path, size, _ in self.files)
            return all(stat.st_size == size and stat.st_mtime == EPOCH for stat, size in stats)
        except OSError:
            return False


class Store:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache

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
        sources = [
            entry
            for entry in tree.entries()
            if entry.path.endswith(".py")
            and entry.path.startswith(f"env/{layout.SITE}/")
            and not _TEST_MODULE.search(entry.path)
        ]

        return self._compiled(tree.name, tree.key, sources, workshop) if sources else None

    def runner_bytecode(self, workshop: Workshop | None) -> list[Entry]:
        """Without it, each container would begin by compiling the runner."""
        if workshop is None:
            return []
        sources = [entry for entry in layout.runner_entries() if entry.path.endswith(".py")]
        tree = self._compiled("the runner", digest_of_entries(sources), sources, workshop)
        return [Entry(f"runner/{path}", tree.folder / path) for path, _, _ in tree.files]

    def _compiled(self, name: str, key: str, sources: list[Entry], workshop: Workshop) -> Tree:
        def compile_into(folder: Path) -> None:
            workshop.run(Job("compile_sources", layout.ROOT, sources), folder.with_name("out"))
            with suppress(FileNotFoundError):
                folder.with_name("out").joinpath(sources[0].path.partition("/")[0]).rename(folder)

        minor = ".".join(workshop.facts["python"].split(".")[:2])
        try:
            return self._tree(name, f"{key}-py{minor}", compile_into)
        except ToolFailed as failure:
            raise CellError("install", f"Python {minor} could not compile {name}: {str(failure)[-500:]}") from None

    def _tree(self, name: str, key: str, make: Callable[[Path], None]) -> Tree:
        folder = self.cache.folder("wheels") / key
        index = folder.with_name(f"{key}.json")
        with self.cache.exclusive(key):
            files = read_json(index)
            if isinstance(files, list) and (tree := Tree(name, key, folder, tuple(map(tuple, files)))).is_intact():
                index.touch()  # `clean` goes by the time of last use
                return tree
            index.unlink(missing_ok=True)
            remove_tree(folder)
            with self.cache.scratch() as scratch:
                (scratch / "tree").mkdir()
                make(scratch / "tree")
                tree = Tree(name, key, folder, _sealed(scratch / "tree"))
                (scratch / "tree").rename(folder)
            write_json(index, tree.files)
            return tree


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


def _sealed(folder: Path) -> tuple[tuple[str, int, bool], ...]:
    files = []
    for parent, _, names in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names):
            os.utime(path, (EPOCH, EPOCH))
            stat = os.stat(path)
            files.append((path[len(str(folder)) + 1 :], stat.st_size, bool(stat.st_mode & 0o100)))
    return tuple(sorted(files))


def _make_relocatable(prefix: Path) -> None:
    """Removes every trace of the Python that uv ran with, and of where the wheel came from."""
    (prefix / ".lock").unlink(missing_ok=True)
    for versioned in (*prefix.glob("lib/python3.*"), *prefix.glob("include/site/python3.*")):
        versioned.rename(versioned.with_name("python3"))
    rewritten = {}
    for script in (path for path in prefix.glob("bin/*") if path.is_file()):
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
