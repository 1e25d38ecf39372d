"""Starts mlmatrix's hooks in an environment that mlmatrix did not make, without writing into that environment."""

import contextlib
import os
import site
import sys

_here = os.path.dirname(os.path.abspath(__file__))
_hooks = os.path.join(os.path.dirname(_here), "hooks")
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _here]
if os.path.realpath(sys.prefix) == os.environ.get("MLMATRIX_PREFIX"):  # not in the environments that nox or tox make
    site.addsitedir(os.environ["MLMATRIX_TOOLS"])  # the added test tools, after the environment's own packages
if _hooks not in sys.path:
    sys.path.append(_hooks)
__import__("mlmatrix_startup").start()

_self = sys.modules.pop("sitecustomize")
with contextlib.suppress(ImportError):
    __import__("sitecustomize")  # the environment's own, which this one hides
sys.modules.setdefault("sitecustomize", _self)
