"""build_project.py SOURCE OUT REQUEST: calls a project's PEP 517 build back end for its wheel or its metadata.

It installs nothing and needs no index. Where the back end wants more than it was given, it writes requires.json and
ends, and the host starts it again with those packages.
"""

from __future__ import annotations

import importlib
import itertools
import json
import os
import shutil
import sys
import tempfile
import traceback
import zlib
from typing import Any

import mlmatrix_compiler
import mlmatrix_unread

_LIBRARY = os.path.dirname(os.__file__)
_READS = ("open", "os.link", "os.rename", "os.symlink", "sqlite3.connect", "ctypes.dlopen")
_STARTS = {"os.system": 0, "subprocess.Popen": 1, "os.exec": 1, "os.posix_spawn": 1}  # the place of the command
_READ_NO_SOURCE = ("git", "hg", "uname", "lsb_release", "ldconfig", "ldd", "sw_vers")


class Tracer:
    """Logs each file under `source` that the build opens or runs, and ends the build where it starts another program.

    What such a program reads cannot be seen from here.
    """

    def __init__(self, source: str, log: str) -> None:
        self.root, self.project = os.path.realpath(source) + os.sep, os.getcwd()
        self.log = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.real_stat = os.stat

    def start(self) -> None:
        sys.addaudithook(self.audit)
        os.stat = self.stat

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & os.O_TRUNC:
            self.note("wrote", arguments[0])
        elif event in _READS:
            self.note("read", arguments[0])
        elif event == "exec":
            self.note("ran", getattr(arguments[0], "co_filename", None))
        elif event == "compile":
            self.note("ran", arguments[1])
        elif event in _STARTS:
            self.note_program(arguments[_STARTS[event]])

    def stat(self, path: Any, **keys: Any) -> os.stat_result:
        """Stands in for os.stat. It counts as a read where the project's own script calls it, and not a back end."""
        files = (frame.f_globals.get("__file__") or "" for frame, _ in traceback.walk_stack(sys._getframe(1)))
        caller = next((file for file in files if file and not file.startswith(_LIBRARY)), "/")
        if os.path.abspath(caller).startswith(self.root):
            self.note("read", path)
        return self.real_stat(path, **keys)

    def note(self, kind: str, path: Any) -> None:
        if isinstance(path, (str, bytes, os.PathLike)):
            real = os.path.realpath(os.fsdecode(path))
            if real.startswith(self.root):
                os.write(self.log, json.dumps([kind, os.path.relpath(real, self.project)]).encode() + b"\n")

    def note_program(self, command: Any) -> None:
        words = [command] if isinstance(command, (str, bytes, os.PathLike)) else list(command)
        words = words[2:] if words[:2] == ["/bin/sh", "-c"] else words
        if os.path.basename(os.fsdecode(words[0]).partition(" ")[0]) not in _READ_NO_SOURCE:
            os.write(self.log, b'["program", ""]\n')
            os._exit(1)


def take_listing(source: str, name: str) -> list[str]:
    """Reads and removes a list of paths, which may be too long for an argument."""
    with open(os.path.join(source, name)) as stream:
        paths: list[str] = json.load(stream)
    os.unlink(stream.name)
    return paths


def renew_times(source: str) -> None:
    """Gives all files the present time, and so makes them newer than all that an earlier build has left.

    Each build has the same path, so ninja or make would else trust a build folder that lies outside the copy.
    """
    os.utime(source)
    now = os.stat(source).st_mtime_ns
    for folder, _, names in os.walk(source):
        for name in names:
            os.utime(os.path.join(folder, name), ns=(now, now), follow_symlinks=False)


def age_generated_files(paths: list[str]) -> None:
    """Makes files older than their sources, so that Cython and its like make them again."""
    for path in paths:
        earlier = os.stat(path).st_mtime - 86400
        os.utime(path, (earlier, earlier))


def name_temporary_folders_alike(root: str) -> None:
    """Gives this process's temporary folders the same names in each build, since they end up in compilers' arguments.

    tempfile still passes over a name that is taken.
    """
    names = vars(tempfile)
    names["_name_sequence"] = map(f"{zlib.crc32(os.fsencode(root)):08x}{{}}".format, itertools.count())
    os.register_at_fork(after_in_child=lambda: names.update(_name_sequence=None))


def main(source: str, out: str, text: str) -> None:
    request = json.loads(text)
    os.chdir(os.path.join(source, request["subfolder"]))
    if request["keeps_objects"]:
        renew_times(source)
    age_generated_files(take_listing(source, ".mlmatrix-generated"))
    watched = take_listing(source, ".mlmatrix-watched")
    root = os.path.dirname(source)
    watch = mlmatrix_unread.Watch(watched, probe=os.path.join(root, "probe")) if watched else None
    if request["trace"]:
        Tracer(source, request["trace"]).start()
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    os.environ.update(request["env"])
    if request["keeps_objects"]:
        name_temporary_folders_alike(root)
        mlmatrix_compiler.install(*(os.path.join(root, name) for name in ("compilers", "objects", "used")))
    call_backend(request, out)
    if request["keeps_objects"]:
        shutil.move(os.path.join(root, "used"), os.path.join(out, "objects"))
    if watch:
        with open(os.path.join(out, "unread.json"), "w") as stream:
            json.dump(watch.unread(), stream)


def call_backend(request: dict[str, Any], out: str) -> None:
    sys.path[:1] = [os.path.abspath(path) for path in request["backend_path"]]
    module, _, attributes = request["backend"].partition(":")
    backend: Any = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)

    wanted: list[str] = getattr(backend, "get_requires_for_build_wheel", list)() if request["ask"] else []
    if wanted:
        with open(os.path.join(out, "requires.json"), "w") as stream:
            json.dump(list(wanted), stream)
    elif request["metadata_only"] and hasattr(backend, "prepare_metadata_for_build_wheel"):
        backend.prepare_metadata_for_build_wheel(out)
    else:
        backend.build_wheel(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
