"""Runs as each Python in a cell starts, and puts the pytest plugin in place once pytest is imported.

A cell's own environment calls `start` from a .pth file, which no variable can turn off. Any other environment gets it
through PYTHONPATH. Every Python process pays for this module, so it imports only what Python has loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Mapping

PYTEST_VARIABLE = "MLMATRIX_PYTEST"  # the plugin's settings
CHECKOUT_VARIABLE = "MLMATRIX_CHECKOUT"  # the path of mlmatrix_checkout's settings
FOREIGN_VARIABLE = "MLMATRIX_FOREIGN"  # the path of mlmatrix_foreign's settings
OWN_PREFIX_VARIABLE = "MLMATRIX_OWN_PREFIX"  # the cell's environment, in which those do not apply
ENVIRONMENTS_SUFFIX = "-environments"  # of the file beside those settings in which tox and nox name theirs
MARK_VARIABLE = "MLMATRIX_PYTHON_MARK"  # a file to create, as the sign that a Python has started
STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "startup")


def with_startup(env: "Mapping[str, str]") -> str:
    """The PYTHONPATH that brings this module to a Python that is started with `env`."""
    return os.pathsep.join([STARTUP_FOLDER, *without_startup(env)])


def without_startup(env: "Mapping[str, str]") -> "list[str]":
    """The user's own entries in PYTHONPATH."""
    entries = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    return [entry for entry in entries if os.path.realpath(entry) != os.path.realpath(STARTUP_FOLDER)]


def note_environment(prefix: str) -> None:
    """Tells the runner of an environment in which tox or nox runs commands, wherever that lies."""
    settings = os.environ.get(FOREIGN_VARIABLE, "")
    if prefix and os.path.isfile(settings):
        with open(settings + ENVIRONMENTS_SUFFIX, "ab") as log:
            log.write(os.fsencode(os.path.abspath(prefix)) + b"\0")


def _add_plugin(config: "Any") -> None:
    """Adds the plugin to pytest's own, since users can replace or turn off PYTEST_PLUGINS and entry points."""
    config.default_plugins = (*config.default_plugins, "mlmatrix_pytest")


def _hand_on_through_nox(module: "Any") -> None:
    """Hands this module on to a nox session's commands, which have their own environment and PYTHONPATH."""
    original = module.popen

    def popen(*arguments: "Any", **keys: "Any") -> "Any":
        env = keys.get("env") or os.environ
        if PYTEST_VARIABLE in env:
            note_environment(env.get("VIRTUAL_ENV", ""))
            keys["env"] = {**env, "PYTHONPATH": with_startup(env)}
        return original(*arguments, **keys)

    module.popen = popen


def _hide_from_coverage(module: "Any") -> None:
    """Has coverage.py pass over these hooks as it does its own code. Without a `source`, they would lower the total."""
    original = getattr(getattr(module, "InOrOut", None), "check_include_omit_etc", None)
    if original is None:  # it is not among coverage.py's public names
        return
    runner = os.path.realpath(os.path.dirname(STARTUP_FOLDER)) + os.sep

    def reason_to_omit(self: "Any", filename: str, *rest: "Any") -> "Any":
        return "is part of mlmatrix" if filename.startswith(runner) else original(self, filename, *rest)

    module.InOrOut.check_include_omit_etc = reason_to_omit


class _AfterImport:
    """An import hook that finds nothing itself, and changes a module as soon as it has been loaded."""

    def __init__(self) -> None:
        self.changes = {
            "_pytest.config": _add_plugin,
            "nox.popen": _hand_on_through_nox,
            "coverage.inorout": _hide_from_coverage,
        }

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self.changes:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec is not None:
            execute, change = spec.loader.exec_module, self.changes[name]

            def execute_and_change(module: "Any") -> None:
                execute(module)
                if module.__name__ == name:  # one loader serves all modules of a zip file
                    change(module)

            spec.loader.exec_module = execute_and_change
        return spec


def foreign_settings() -> str:
    """The path of mlmatrix_foreign's settings. There are none in the cell's own environment, or without a project."""
    path = os.environ.get(FOREIGN_VARIABLE, "")
    return "" if path and os.path.realpath(sys.prefix) == os.environ.get(OWN_PREFIX_VARIABLE) else path


def start() -> None:
    if any(isinstance(finder, _AfterImport) for finder in sys.meta_path):  # Python can read a .pth file twice
        return
    sys.meta_path.insert(0, _AfterImport())
    if MARK_VARIABLE in os.environ and not os.path.exists(os.environ[MARK_VARIABLE]):
        os.close(os.open(os.environ[MARK_VARIABLE], os.O_WRONLY | os.O_CREAT))
    foreign = foreign_settings()
    if foreign:
        import atexit

        import mlmatrix_foreign

        atexit.register(mlmatrix_foreign.note_other_copy, foreign, False)
    if os.path.isfile(os.environ.get(CHECKOUT_VARIABLE, "")):
        import mlmatrix_checkout

        mlmatrix_checkout.start(os.environ[CHECKOUT_VARIABLE])
