"""Counts the source files of a published project's extension that are compiled after an edit to each of some files.

nox -s benchmark -- rebuilds FOLDER docs/index.rst lib/__init__.py src/core.cpp
"""

import argparse
import os
import shutil
import sysconfig
import tempfile
from pathlib import Path

from benchmarks.measure import MLMATRIX, measure

SPEC = "matrix: {python: '3.12'}\nsuites: {unit: {run: ['true'], junit: false}}\n"
PROBES = ("meson-private", "/testfile.c", "CMakeScratch")  # where a build tries out what the compiler can do


def logging_compilers(folder: Path, log: Path) -> str:
    """Returns a PATH on which each compiler notes its arguments first."""
    folder.mkdir()
    prefix = sysconfig.get_config_var("MULTIARCH")  # Debian's Python calls x86_64-linux-gnu-gcc
    for name in filter(shutil.which, ("cc", "c++", "gcc", "g++", f"{prefix}-gcc", f"{prefix}-g++")):
        (folder / name).write_text(f'#!/bin/sh\necho "$*" >>"{log}"\nexec "{shutil.which(name)}" "$@"\n')
        (folder / name).chmod(0o755)
    return os.pathsep.join([str(folder), os.environ["PATH"]])


def compilations_in(log: Path) -> int:
    calls = [line for line in log.read_text().splitlines() if not any(probe in line for probe in PROBES)]
    return sum("-c" in call.split() and "-E" not in call.split() for call in calls)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", nargs="+", help="each gets an empty line in turn")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory(prefix="benchmark-") as home:
        project, log = shutil.copytree(options.folder, Path(home, "project"), symlinks=True), Path(home, "log")
        (project / "matrix.yaml").write_text(SPEC)
        variables = {"PATH": logging_compilers(Path(home, "bin"), log), "MLMATRIX_CACHE_DIR": Path(home, "cache")}
        for name in [None, *options.files]:
            if name:
                (project / name).write_bytes((project / name).read_bytes() + b"\n")
            log.write_text("")
            cost = measure([MLMATRIX, "run", "--backend=local", f"--out={home}/out"], project, **variables)
            print(f"  {name or 'the first build'}: {cost.seconds:.1f} s, {compilations_in(log)} compiled", flush=True)
