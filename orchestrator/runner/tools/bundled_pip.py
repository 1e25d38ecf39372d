"""Installed as pip.py: lends the environment the pip that comes with Python.

Without it, `pip install` in a suite would find some other Python's pip on PATH, and install there.
A locked pip package takes precedence over this module.
"""

import glob
import importlib
import os
import runpy
import sys

_places = (os.path.join(os.path.dirname(os.__file__), "ensurepip/_bundled"), "/usr/share/python-wheels")
_wheels = [wheel for place in _places for wheel in sorted(glob.glob(os.path.join(glob.escape(place), "pip-*.whl")))]
if not _wheels:
    raise ImportError("this Python comes without pip. Add pip to the spec's requirements.", name="pip")
sys.path.insert(0, _wheels[0])
sys.modules.pop("pip", None)
importlib.import_module("pip")
if __name__ == "__main__":
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
