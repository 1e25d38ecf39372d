"""The part of the pytest plugin that appends each event to the journal at once, so that a crash loses nothing."""

from __future__ import annotations

import os
import sys
import traceback
import warnings
from typing import TYPE_CHECKING, Any, Callable, Iterator

import pytest

if TYPE_CHECKING:
    from typing import Literal

    from ..records.events import Phase
    from ..records.settings import PluginSettings
    from .mlmatrix_foreign import note_other_copy
    from .mlmatrix_probe import describe, installed, without_devices
    from .mlmatrix_startup import foreign_settings
    from .mlmatrix_values import as_text
    from .mlmatrix_writer import Writer
else:
    from mlmatrix_foreign import note_other_copy
    from mlmatrix_probe import describe, installed, without_devices
    from mlmatrix_startup import foreign_settings
    from mlmatrix_values import as_text

_LISTING_OPTIONS = ("collectonly", "showfixtures", "show_fixtures_per_test", "cacheshow", "setuponly", "setupplan")
_is_gil_enabled = getattr(sys, "_is_gil_enabled", lambda: True)


def _shows_output(option: Any) -> bool:
    """Whether pytest shows what tests print although they do not fail, as with -s or -rA."""
    return getattr(option, "capture", "no") != "fd" or bool(set(getattr(option, "reportchars", "")) & set("APX"))


def only_lists(option: Any) -> bool:
    """Whether this call of pytest is not meant to run any test's body."""
    return any(getattr(option, name, False) for name in _LISTING_OPTIONS)


def _is_the_command(runner: int) -> bool:
    """Whether the suite's command has become this pytest, so that nothing can be meant to follow it."""
    main = sys.modules["__main__"]
    is_program = getattr(getattr(main, "__spec__", None), "name", "") == "pytest.__main__"
    is_program |= os.path.basename(getattr(main, "__file__", "")) in ("pytest", "py.test")
    return is_program and os.getppid() == runner and os.getsid(0) == os.getpid()


class Recorder:
    def __init__(
        self, settings: PluginSettings, writer: Writer, config: Any, is_worker: bool, is_beside: Callable[[str], bool]
    ) -> None:
        """`is_beside` says whether a module has nothing to do with the tests that were asked for."""
        self.is_beside = is_beside
        self.settings, self.writer, self.config, self.is_worker = settings, writer, config, is_worker
        self.paths = list(sys.path)  # before a library adds its vendored packages
        self.foreign = foreign_settings()  # before a test clears the variables
        self.has_session = False
        writer.write(
            {
                "event": "start",
                "pid": writer.pid,
                "worker": is_worker,
                "round": settings["round"],
                "is_command": _is_the_command(settings["runner"]),
                "observed": describe(),
            }
        )

    def _write_collect(
        self, nodeid: str, message: str, text: str, outcome: Literal["errored", "skipped"], frames: list[list[Any]]
    ) -> None:
        name, texts = self.writer.name(nodeid), self.writer.texts(message, text)
        self.writer.write({"event": "collect", "id": name, **texts, "outcome": outcome, "frames": frames})

    def note_error(self, error: BaseException, frames: list[list[Any]]) -> None:
        """Records what has ended pytest outside any test, such as a broken conftest.py or a wrong option."""
        is_import = type(error).__name__ in ("ConftestImportFailure", "PluginImportFailure")
        cause = (error.__cause__ or error.__context__ or error) if is_import else error
        text = "".join(traceback.format_exception(type(cause), cause, cause.__traceback__))
        name = "pytest::end" if self.has_session else "pytest::start"
        if is_import and hasattr(error, "path"):
            name = os.path.relpath(str(error.path))
        self._write_collect(name, f"{type(cause).__name__}: {cause}", text, "errored", frames)

    def pytest_sessionstart(self) -> None:
        """Wraps pytest-timeout's thread method, which would end the process with no record of why."""
        self.has_session = True
        plugin: Any = sys.modules.get("pytest_timeout")
        if plugin is not None and hasattr(plugin, "timeout_timer"):
            original = plugin.timeout_timer

            def timeout_timer(item: Any, limit: Any) -> None:
                self.writer.dump_stacks()
                seconds = float(getattr(limit, "timeout", limit))
                self.writer.write({"event": "timeout", "id": self.writer.name(item.nodeid), "seconds": seconds})
                original(item, limit)

            plugin.timeout_timer = timeout_timer

    def pytest_collectreport(self, report: Any) -> None:
        if report.passed or self.is_worker or (report.skipped and self.is_beside(report.nodeid)):
            return
        outcome: Literal["errored", "skipped"] = "errored" if report.failed else "skipped"
        frames = getattr(report, "mlmatrix_frames", [])
        self._write_collect(report.nodeid, _message(report), report.longreprtext, outcome, frames)

    def pytest_internalerror(self, excrepr: Any) -> None:
        text = str(excrepr)
        self._write_collect("pytest::internal", text.strip().split("\n")[-1], text, "errored", [])

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        """Records Ctrl-C, and `pytest.exit` too."""
        self.writer.write({"event": "interrupt", "message": self.writer.mask.value(str(excinfo.value))[:500]})

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if not self.is_worker and not only_lists(self.config.option):
            self.writer.write({"event": "begin", "id": self.writer.name(nodeid)})

    @pytest.hookimpl(trylast=True)  # the terminal's hook turns a test with failed subtests into a failure
    def pytest_runtest_logreport(self, report: Any) -> None:
        is_subtest = type(report).__name__.lower() == "subtestreport"
        if self.is_worker or (not report.failed and (is_subtest or only_lists(self.config.option))):
            return
        duration = getattr(report, "duration", 0)
        is_real = type(duration) is float and 0 < duration < 1e8  # a test may have mocked the clock
        phase: Phase = {
            "when": "subtest" if is_subtest else report.when,
            "outcome": str(report.outcome),
            "time": round(duration, 6) if is_real else 0,
        }
        if hasattr(report, "node") and hasattr(report.node, "gateway"):
            phase["worker"] = report.node.gateway.id
        if report.when == "teardown" and report.user_properties:
            properties = getattr(report, "mlmatrix_properties", None)
            if properties is None:  # a plugin has made the report by itself
                properties = [[str(name), as_text(value)] for name, value in report.user_properties]
            phase["properties"] = self.writer.mask.value(properties)
        if hasattr(report, "mlmatrix_frames"):
            phase["frames"] = report.mlmatrix_frames
        if report.passed:
            self.writer.write({"event": "report", "id": self.writer.name(report.nodeid), **phase})
        else:
            sections = [] if report.skipped else report.sections  # a failure that will be run again has them too
            output = "".join(f"--- {title} ---\n{text}\n" for title, text in sections)
            texts = self.writer.texts(_message(report), report.longreprtext, output)
            self.writer.write({"event": "report", "id": self.writer.name(report.nodeid), **texts, **phase})

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if not self.is_worker:
            self.writer.write({"event": "end", "id": self.writer.name(nodeid)})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> Iterator[None]:
        # Before the hooks go on, since xdist ends a worker in them.
        with self.writer.unmocked():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                deviceless = without_devices(self.settings["unasked"])
            packages, modules = installed(self.paths), self._origins()
            self.writer.write({"event": "imports", "packages": packages, "modules": modules, "deviceless": deviceless})
            if self.foreign:
                note_other_copy(self.foreign, True)
            if "t" in sys.abiflags and _is_gil_enabled():
                self.writer.write({"event": "gil"})
            option = self.config.option
            xml = getattr(option, "xmlpath", None)
            if xml:  # a test may have left pytest in another folder
                xml = os.path.realpath(os.path.join(self.config.invocation_params.dir, xml))
            collected = 0 if only_lists(option) or self.is_worker else session.testscollected
            shows = _shows_output(option) or bool(session.testsfailed)
            self.writer.write({"event": "finish", "collected": collected, "xml": xml, "shows_output": shows})
        yield

    def _origins(self) -> dict[str, str]:
        """The file that each of the frameworks' and the project's modules was imported from."""
        names = self.settings["modules"]
        loaded = ((name, getattr(sys.modules.get(name), "__dict__", {}).get("__file__")) for name in names)
        return {name: os.path.realpath(path) for name, path in loaded if isinstance(path, str)}


def _message(report: Any) -> str:
    """A short text that says why a test failed or was skipped."""
    if hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail}"
    if isinstance(report.longrepr, (tuple, list)):
        return str(report.longrepr[-1])
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is not None:
        return str(crash.message)
    lines = report.longreprtext.strip().split("\n")
    return str(([line[1:].strip() for line in lines if line.startswith("E  ")] or lines)[-1])
