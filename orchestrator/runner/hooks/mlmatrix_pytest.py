"""The pytest plugin, for pytest 5 and up. It takes part in each pytest that a suite's command starts.

A pytest that a test starts is that test's own business, and the plugin keeps out of it.
"""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generator, Iterator

import pytest

if TYPE_CHECKING:
    from ..records.settings import PluginSettings
    from .mlmatrix_debuggers import NoDebugger
    from .mlmatrix_frames import Frames
    from .mlmatrix_recorder import Recorder
    from .mlmatrix_scopes import Scopes
    from .mlmatrix_select import Selection
    from .mlmatrix_startup import PYTEST_VARIABLE, with_startup, without_startup
    from .mlmatrix_trace import Tracer
    from .mlmatrix_values import Values
    from .mlmatrix_writer import Writer, open_journals
else:
    from mlmatrix_debuggers import NoDebugger
    from mlmatrix_frames import Frames
    from mlmatrix_recorder import Recorder
    from mlmatrix_scopes import Scopes
    from mlmatrix_select import Selection
    from mlmatrix_startup import PYTEST_VARIABLE, with_startup, without_startup
    from mlmatrix_values import Values
    from mlmatrix_writer import Writer, open_journals

_CALL = "mlmatrix-call"
_running: list[Call] = []  # one at most: any later call in this process is a test's


def _ancestors() -> list[int]:
    """The processes above this one, as far as the system tells. Only Linux does."""
    pids = [os.getppid()]
    with suppress(OSError):
        while pids[-1] > 1:
            pids.append(int(Path(f"/proc/{pids[-1]}/stat").read_bytes().rpartition(b")")[2].split()[1]))
    return pids


def _inherited_settings(ancestors: list[int]) -> str | None:
    """The settings that the command had, for where it has started pytest with an empty environment."""
    for pid in ancestors:
        with suppress(OSError):
            for entry in os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0"):
                if entry.startswith(f"{PYTEST_VARIABLE}="):
                    return entry.partition("=")[2]
    return None


def _settings(is_worker: bool) -> PluginSettings | None:
    """The plugin's settings, or None where this pytest is no part of the suite's command."""
    ancestors = _ancestors()
    text = os.environ.get(PYTEST_VARIABLE) or (None if is_worker else _inherited_settings(ancestors))
    if not text:
        return None
    settings: PluginSettings = json.loads(text)
    running = open_journals(settings["folder"])
    controllers = 1 if is_worker else 0
    if sum(pid in running for pid in ancestors) > controllers:
        os.environ.pop(PYTEST_VARIABLE, None)
        return None
    os.environ[PYTEST_VARIABLE] = text  # for xdist's workers
    return settings


def _current_call(config: Any) -> Call | None:
    """The plugin's record of this pytest call, which is made on first use. None where a test has made the call."""
    call: Call | None = config.pluginmanager.get_plugin(_CALL)
    if call or _running:
        return call
    is_worker = "PYTEST_XDIST_WORKER" in os.environ
    settings = _settings(is_worker)
    return Call(settings, config, is_worker) if settings else None


@pytest.hookimpl(hookwrapper=True, trylast=True)  # an old pluggy skips the outer wrappers after an error
def pytest_cmdline_parse(pluginmanager: Any) -> Generator[None, Any, None]:
    """Starts the journal in the first hook of all, so that even a plugin that fails to import is on record."""
    call = _current_call(pluginmanager.get_plugin("pytestconfig"))
    outcome = yield
    if call and outcome.excinfo:
        call.end(outcome)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any, args: list[str], parser: Any) -> Iterator[None]:
    call = _current_call(early_config)  # the workers of an old xdist have had no earlier hook
    if call and call.settings["round"] > 1 and hasattr(early_config.known_args_namespace, "cov_append"):
        early_config.known_args_namespace.cov_append = True  # or --cov-fail-under would judge the retry alone
    if call and call.settings["args"]:
        # PYTEST_ADDOPTS would put them first, where the command's own -k or -m silently wins.
        args.extend(call.settings["args"])
        early_config.pluginmanager.consider_preparse(call.settings["args"])
        parser.parse_known_args(call.settings["args"], namespace=early_config.known_args_namespace)
    yield


def _tracer(settings: PluginSettings, writer: Writer, is_worker: bool) -> Tracer | None:
    """Audit hooks came with Python 3.8. An environment that nox or tox has made may have any packages."""
    trace = settings["trace"]
    is_able = hasattr(sys, "addaudithook") and sys.implementation.name == "cpython"
    if not (trace and is_able and os.path.realpath(sys.prefix) == trace["prefix"]):
        return None
    tracer: Tracer = __import__("mlmatrix_trace").Tracer(trace, writer, is_worker)  # no other run pays for the import
    return tracer


class Call:
    """One call of pytest, from its first hook to its exit code."""

    def __init__(self, settings: PluginSettings, config: Any, is_worker: bool) -> None:
        self.settings, self.writer = settings, Writer(settings)
        selection = Selection(settings, self.writer, is_worker)
        self.recorder = Recorder(settings, self.writer, config, is_worker, selection.is_beside)
        self.frames = Frames(settings)
        self.hidden: dict[str, str] = {}
        _running.append(self)
        plugins = {
            _CALL: self,
            "mlmatrix-recorder": self.recorder,
            "mlmatrix-selection": selection,
            "mlmatrix-values": Values(is_worker),
            "mlmatrix-debuggers": NoDebugger(),
            "mlmatrix-frames": self.frames,  # around the last one's hook, which can turn a report into a failure
        }
        is_part = settings["shard"][1] > 1 or settings["round"] > 1
        if is_part or settings["retries"]:
            plugins["mlmatrix-scopes"] = Scopes(self.writer, is_part=is_part)
        self.tracer = _tracer(settings, self.writer, is_worker)
        if self.tracer:
            plugins["mlmatrix-tracer"] = self.tracer
        for name, plugin in plugins.items():
            config.pluginmanager.register(plugin, name)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> Iterator[None]:
        """Hands the plugin on to xdist's workers, whatever a conftest.py has made of PYTHONPATH."""
        if session.config.pluginmanager.has_plugin("dsession"):
            os.environ["PYTHONPATH"] = with_startup(os.environ)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: Any) -> Iterator[None]:
        """Hides the plugin's own variables, so that the tests see those that the user has set."""
        if not session.config.pluginmanager.has_plugin("dsession"):
            names = [PYTEST_VARIABLE]
            if os.path.realpath(sys.prefix) != os.environ.get("MLMATRIX_PREFIX"):  # which finds its tools that way
                names.append("PYTHONPATH")
            self.hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
            if without_startup(self.hidden):
                os.environ["PYTHONPATH"] = os.pathsep.join(without_startup(self.hidden))
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self) -> Generator[None, Any, None]:
        outcome = yield
        self.end(outcome)

    def end(self, outcome: Any) -> None:
        if self.writer.is_forked:
            return
        if self.tracer:
            self.tracer.close()
        with self.writer.unmocked():
            _running.remove(self)
            os.environ.update(self.hidden)
            error = outcome.excinfo[1] if outcome.excinfo else None
            if isinstance(error, pytest.UsageError) and self.recorder.has_session:  # as for a path that is not there
                self.writer.write({"event": "exit", "status": int(pytest.ExitCode.USAGE_ERROR)})
            elif error:
                self.recorder.note_error(error, self.frames.of_error(error))
            else:
                self.writer.write({"event": "exit", "status": int(outcome.get_result() or 0)})
            self.writer.close()
