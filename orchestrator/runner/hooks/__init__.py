"""The code that runs inside a cell's own Pythons: the probe, the start-up hook, and the pytest and tox plugins.

There this folder is on sys.path, so its modules are top-level ones, and import each other by their prefixed names.
Only mypy follows the relative imports under TYPE_CHECKING.
"""
