"""compile_sources.py SOURCE OUT INSTALLED: bytecode for each module under SOURCE, as if it stood under INSTALLED."""

import contextlib
import importlib.util
import os
import py_compile
import sys
import warnings


def main(source: str, out: str, installed: str) -> None:
    warnings.simplefilter("ignore")
    for folder, _, names in sorted(os.walk(source)):
        for name in sorted(names):
            path = os.path.relpath(os.path.join(folder, name), source)
            with contextlib.suppress(py_compile.PyCompileError):  # such as a module for another Python
                py_compile.compile(
                    os.path.join(source, path),
                    cfile=importlib.util.cache_from_source(os.path.join(out, path)),
                    dfile=os.path.join(installed, path),
                    doraise=True,
                    invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
