"""mlmatrix_compiler.py KEPT USED STAND_INS COMPILER ARGUMENT...: a C or C++ compiler that compiles nothing twice.

The preprocessor always runs, so it is the compiler itself that finds each header. An object from the folder KEPT is
used only if the compiler, its arguments, the preprocessed text and every file that went into that are the same. Each
object of this build goes into the folder USED. A call that is not fully understood goes straight to the compiler.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

_COMPILER = re.compile(r"([\w.]+-){0,4}(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-\d+)?")
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
_WITH_VALUE = {
    *("-o", "-I", "-D", "-U", "-isystem", "-iquote", "-idirafter", "-include", "-isysroot", "-arch"),
    *("-MF", "-MT", "-MQ", "-B"),
}
# Only flags that are known to read and write no further file, as those for profiles, coverage and plugins do.
_PLAIN_FLAG = re.compile(
    r"""-(
        c | w | pipe | pthread | ansi | pedantic(-errors)? | MM?D | MP | nostdinc(\+\+)? | O\w* | std(lib)?=.+
        | ([IDU]|isystem|iquote|idirafter|-sysroot=).+
        | g(gdb)?\d? | gdwarf(-\d)? | W[^,]* | Wl,.* | Wp,-[DU][^,]*(,-[DU][^,]*)* | m(?!llvm|odule)[\w.=+,-]+
        | fno-[\w=,+-]+
        | f(
            PI[CE] | pi[ce] | wrapv | trapv | common | exceptions | rtti | permissive | openmp(-simd|=\w+)?
            | (un)?signed-char | visibility[\w=-]+ | stack-(protector[\w-]*|clash-protection) | cf-protection(=\w+)?
            | strict-[\w=-]+ | (asynchronous-)?unwind-tables | (function|data)-sections | omit-frame-pointer
            | lto(=\w+)? | fat-lto-objects | fast-math | finite-math-only | unsafe-math-optimizations | trapping-math
            | rounding-math | p-contract=\w+ | excess-precision=\w+ | unroll-loops | tree-vectorize | inline-functions
            | diagnostics-(color(=\w+)?|show-option) | color-diagnostics | message-length=\d+ | max-errors=\d+
            | (debug|file|macro)-prefix-map=.+ | abi-version=\d+ | template-depth[=-]\d+ | sized-deallocation
        )
    )""",
    re.VERBOSE | re.DOTALL,
)
_LINE_MARKER = re.compile(rb'^# \d+ "(.*)"[ \d]*$', re.MULTILINE)
_BETWEEN_STRINGS = re.compile(rb'"\s*"')
# The preprocessor does not show what the assembler includes, nor what a precompiled header holds.
_HIDDEN_INPUT = re.compile(rb'\.incbin|\.include\s*[\\"]', re.IGNORECASE)
_PRECOMPILED = (b"pch_preprocess", b"-include-pch")


def install(folder: str, kept: str, used: str) -> None:
    """Puts a stand-in for each compiler on PATH before it."""
    os.mkdir(folder)
    os.mkdir(used)
    names: set[str] = set()
    for place in os.get_exec_path():
        with suppress(OSError):
            names.update(filter(_COMPILER.fullmatch, os.listdir(place)))
    for compiler in filter(None, map(shutil.which, names)):
        command = [sys.executable, "-I", "-S", os.path.abspath(__file__), kept, used, folder, os.path.abspath(compiler)]
        with open(os.path.join(folder, os.path.basename(compiler)), "wb") as script:
            script.write(os.fsencode(f'#!/bin/sh\nexec {" ".join(map(shlex.quote, command))} "$@"\n'))
        os.chmod(script.name, 0o755)
    if all(os.access(script, os.X_OK) for script in os.scandir(folder)):  # the file system may be mounted noexec
        os.environ["PATH"] = os.pathsep.join([folder, os.environ["PATH"]])


def output_of(arguments: list[str]) -> str | None:
    """Returns the object file of a call that compiles one source file and does nothing else."""
    values: dict[str, str] = {}
    others = []
    words = iter(arguments)
    for word in words:
        if word in _WITH_VALUE:
            values[word] = next(words, "")
        elif not _PLAIN_FLAG.fullmatch(word):
            others.append(word)
    is_one_source = len(others) == 1 and others[0].endswith(_SOURCES) and not others[0].startswith(("-", "@"))
    if not is_one_source or "-c" not in arguments or arguments.count("-o") != 1:
        return None
    if not values.get("-B", "/compiler_compat").endswith("/compiler_compat"):  # conda's holds only a linker
        return None
    # The preprocessor writes the list of dependencies too, but without -o it would make up other names.
    if {"-MD", "-MMD"}.intersection(arguments) and not ("-MF" in values and {"-MT", "-MQ"}.intersection(values)):
        return None
    return values["-o"] if values["-o"].endswith((".o", ".obj")) else None


def preprocess(compiler: str, arguments: list[str]) -> tuple[str, list[bytes]] | None:
    """Returns a digest of the call and the paths of the files that it reads, or None if those cannot be known."""
    if os.environ.get("COMPILER_PATH") or os.environ.get("GCC_EXEC_PREFIX"):  # they choose the compiler's own parts
        return None
    place = arguments.index("-o")
    others = [word for word in arguments[:place] + arguments[place + 2 :] if word != "-c"]
    # With -v the compiler names its version, and what it makes of -march=native and of its variables.
    result = subprocess.run([compiler, *others, "-E", "-v", "-fpch-preprocess"], capture_output=True)
    text = result.stdout + result.stderr
    if result.returncode or any(sign in text for sign in _PRECOMPILED):
        return None
    if _HIDDEN_INPUT.search(_BETWEEN_STRINGS.sub(b"", text)):
        return None
    paths = sorted(set(_LINE_MARKER.findall(result.stdout)))
    if not paths:
        return None
    state = os.stat(compiler)
    call = json.dumps([compiler, state.st_size, state.st_mtime_ns, arguments]).encode()
    return hashlib.sha256(call + text).hexdigest(), [*paths, os.fsencode(shutil.which("as") or "")]


def key_of(call: str, paths: list[bytes]) -> str:
    """The files count as they are written, since comments and spacing decide warnings, and so errors."""
    key = hashlib.sha256(call.encode())
    for path in filter(os.path.isfile, paths):
        with open(path, "rb") as file:
            key.update(hashlib.sha256(file.read()).digest())
    return key.hexdigest()


def restore(stored: str, output: str) -> bool:
    """Writes a stored object, and repeats the compiler's warnings, by which a build may judge a flag."""
    try:
        with open(stored, "rb") as source, open(output, "wb") as sink:
            printed = json.loads(source.readline())
            shutil.copyfileobj(source, sink)
    except OSError:
        return False
    show(*(text.encode("latin-1") for text in printed))
    return True


def store(stored: str, output: str, *printed: bytes) -> None:
    partial = f"{stored}.{os.getpid()}"
    with open(output, "rb") as source, open(partial, "wb") as sink:
        sink.write(json.dumps([text.decode("latin-1") for text in printed]).encode() + b"\n")
        shutil.copyfileobj(source, sink)
    os.replace(partial, stored)


def show(stdout: bytes, stderr: bytes) -> None:
    sys.stdout.buffer.write(stdout)
    sys.stderr.buffer.write(stderr)


def main(kept: str, used: str, stand_ins: str, compiler: str, *words: str) -> int:
    # A compiler that is itself a stand-in, such as ccache, would find this one on PATH and call it without end.
    os.environ["PATH"] = os.pathsep.join(place for place in os.get_exec_path() if place != stand_ins)
    arguments = list(words)
    output = output_of(arguments)
    inputs = preprocess(compiler, arguments) if output else None
    if not output or not inputs:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execv(compiler, [compiler, *arguments])
    key = key_of(*inputs)
    if restore(os.path.join(kept, key), output):
        with suppress(OSError):
            os.link(os.path.join(kept, key), os.path.join(used, key))
        return 0
    result = subprocess.run([compiler, *arguments], capture_output=True)
    show(result.stdout, result.stderr)
    if result.returncode == 0 and key_of(*inputs) == key:  # a parallel step may have rewritten a header meanwhile
        with suppress(OSError):
            store(os.path.join(used, key), output, result.stdout, result.stderr)
    return result.returncode if result.returncode >= 0 else 128 - result.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
