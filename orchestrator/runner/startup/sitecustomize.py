"""Puts the added test tools after an existing environment's own packages, without writing into that environment."""

import contextlib
import os
import site
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _here]
if os.path.realpath(sys.prefix) == os.environ.get("MLMATRIX_PREFIX"):  # not in the environments that nox or tox make
    site.addsitedir(os.environ["MLMATRIX_TOOLS"])

_self = sys.modules.pop("sitecustomize")
with contextlib.suppress(ImportError):
    __import__("sitecustomize")  # the environment's own, which this one hides
sys.modules.setdefault("sitecustomize", _self)
