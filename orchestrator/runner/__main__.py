"""Started by path, as `python -I -S .../__main__.py COMMAND ...`, so that nothing in the cell can disturb it."""

import importlib
import os
import sys

if __name__ == "__main__":
    parent, package = os.path.split(os.path.dirname(os.path.abspath(__file__)))
    sys.path.insert(0, parent)
    module = {"run": "attempt", "send": "send", "stream": "send", "enter": "enter"}[sys.argv[1]]
    sys.exit(getattr(importlib.import_module(f"{package}.execution.{module}"), sys.argv[1])(*sys.argv[2:]))
