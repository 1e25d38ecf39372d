"""Started by path, as `python -I -S .../__main__.py COMMAND ...`, so that nothing in the cell can disturb it."""

import gc
import importlib
import os
import sys

# The module in execution/ that has each command's function.
_COMMANDS = {"run": "attempt", "send": "send", "stream": "send", "enter": "enter", "enter_checkout": "enter"}

if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    parent, package = os.path.split(os.path.dirname(os.path.abspath(__file__)))
    sys.path.insert(0, parent)
    gc.disable()  # what the imports make lasts until the end, so neither they nor the exit need search it for cycles
    module = importlib.import_module(f"{package}.execution.{_COMMANDS[command]}")
    gc.freeze()
    gc.enable()
    sys.exit(getattr(module, command)(*arguments))
