"""A pytest plugin that appends each event to a journal at once, so that a crash loses nothing. For pytest 5 and up.

PYTEST_DONT_REWRITE: it has no assertions, and pytest would compile it again for each task.
"""

from __future__ import annotations

import faulthandler
import json
import os
import signal
import sys
import time
import traceback
import warnings
from typing import Any, Iterator

import pytest
from mlmatrix_mask import Mask
from mlmatrix_probe import describe, installed, without_devices
from mlmatrix_select import Selection, only_lists

VARIABLE = "MLMATRIX_PYTEST"
MAX_TEXT = 1 << 15


def _shortened(text: str, limit: int = MAX_TEXT) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any, args: list[str], parser: Any) -> Iterator[None]:
    if VARIABLE in os.environ:
        settings = json.loads(os.environ[VARIABLE])
        journal = Journal(settings)
        early_config.pluginmanager.register(journal, "mlmatrix-journal")
        early_config.pluginmanager.register(Selection(settings, journal), "mlmatrix-selection")
        early_config.add_cleanup(journal.close)
        if settings["round"] > 1 and hasattr(early_config.known_args_namespace, "cov_append"):
            early_config.known_args_namespace.cov_append = True  # or --cov-fail-under would judge the retry alone
        if settings["args"]:
            # PYTEST_ADDOPTS would put them first, where the command's own -k or -m silently wins.
            args.extend(settings["args"])
            early_config.pluginmanager.consider_preparse(settings["args"])
            parser.parse_known_args(settings["args"], namespace=early_config.known_args_namespace)
    yield


class Journal:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.pid = os.getpid()
        self.modules = settings["modules"]
        self.unasked = settings["unasked"]  # the frameworks of a cpu cell that have yet to show that they see no device
        self.mask = Mask(settings["secrets"])
        self.paths = list(sys.path)  # before a library adds its vendored packages
        self.is_worker = "PYTEST_XDIST_WORKER" in os.environ
        self.hidden: dict[str, str] = {}
        self.has_session = False
        stem = os.path.join(settings["folder"], f"{time.time_ns()}-{self.pid}")
        self.file, self.stacks = (
            os.open(stem + end, os.O_WRONLY | os.O_CREAT | os.O_APPEND) for end in (".jsonl", ".stacks")
        )
        self.exit_stacks = stem + ".fatal"
        faulthandler.register(signal.SIGUSR2, file=self.stacks, all_threads=True)
        self.write("start", pid=self.pid, worker=self.is_worker, round=settings["round"], observed=describe())

    def write(self, event: str, **facts: Any) -> None:
        if os.getpid() == self.pid:
            os.write(self.file, json.dumps({"event": event, **facts}).encode() + b"\n")

    def write_result(self, event: str, nodeid: str, message: str, text: str, output: str = "", **facts: Any) -> None:
        nodeid, message, text, output = self.mask.value([nodeid, message, text, output])
        self.write(
            event,
            id=nodeid,
            message=_shortened(message, 2000),
            text=_shortened(text),
            output=_shortened(output),
            **facts,
        )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: Any) -> Iterator[None]:
        """From here on, a pytest that a test starts must know nothing of this plugin. xdist's workers need it."""
        self.has_session = True
        if not session.config.pluginmanager.has_plugin("dsession"):
            self.hidden = {name: os.environ.pop(name) for name in (VARIABLE, "PYTEST_PLUGINS") if name in os.environ}
            others = [name for name in self.hidden.get("PYTEST_PLUGINS", "").split(",") if name and name != __name__]
            if others:
                os.environ["PYTEST_PLUGINS"] = ",".join(others)
        yield

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed and not self.is_worker:
            outcome = "errored" if report.failed else "skipped"
            self.write_result("collect", report.nodeid, _message(report), report.longreprtext, outcome=outcome)

    def pytest_internalerror(self, excrepr: Any) -> None:
        text = str(excrepr)
        self.write_result("collect", "pytest::internal", text.strip().split("\n")[-1], text, outcome="errored")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if not self.is_worker:
            self.write("begin", id=self.mask.value(nodeid))

    def pytest_runtest_logreport(self, report: Any) -> None:
        is_subtest = hasattr(report, "context")
        if self.is_worker or (is_subtest and not report.failed):
            return
        facts = {"when": report.when, "outcome": report.outcome, "time": getattr(report, "duration", 0)}
        if report.when == "teardown":
            facts["properties"] = self.mask.value([[str(key), str(value)] for key, value in report.user_properties])
        if report.passed:
            self.write("report", id=self.mask.value(report.nodeid), **facts)
        else:
            output = "".join(f"--- {title} ---\n{text}\n" for title, text in report.sections) if report.failed else ""
            self.write_result("report", report.nodeid, _message(report), report.longreprtext, output, **facts)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if not self.is_worker:
            self.write("end", id=self.mask.value(nodeid))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> Iterator[None]:
        self.has_session = True
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            deviceless = without_devices(self.unasked)
        # Before the hooks go on, since xdist ends a worker in them.
        self.write("imports", packages=installed(self.paths), modules=self._origins(), deviceless=deviceless)
        yield
        option = session.config.option
        xml = getattr(option, "xmlpath", None)
        self.write(
            "finish",
            status=int(session.exitstatus),
            collected=0 if only_lists(option) or self.is_worker else session.testscollected,
            xml=os.path.realpath(xml) if xml else None,
        )

    def _origins(self) -> dict[str, str]:
        loaded = ((name, getattr(sys.modules.get(name), "__dict__", {}).get("__file__")) for name in self.modules)
        return {name: os.path.realpath(path) for name, path in loaded if isinstance(path, str)}

    def close(self) -> None:
        os.environ.update(self.hidden)
        error = sys.exc_info()[1]  # pytest cleans up while it handles a broken conftest.py or a wrong option
        if not self.has_session and isinstance(error, Exception):
            cause = error.__cause__ or error.__context__ or error
            cause = error if isinstance(error, pytest.UsageError) else cause
            text = "".join(traceback.format_exception(type(cause), cause, cause.__traceback__))
            name = (
                os.path.relpath(str(error.path)) if hasattr(error, "path") and error is not cause else "pytest::start"
            )
            self.write_result("collect", name, f"{type(cause).__name__}: {cause}", text, outcome="errored")
        self.write("close")
        # A crash while the interpreter exits leaves its mark here, whatever hides the exit code.
        faulthandler.enable(file=os.open(self.exit_stacks, os.O_WRONLY | os.O_CREAT), all_threads=True)


def _message(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail}"
    if isinstance(report.longrepr, (tuple, list)):
        return str(report.longrepr[-1])
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is not None:
        return str(crash.message)
    lines = report.longreprtext.strip().split("\n")
    return str(([line[1:].strip() for line in lines if line.startswith("E  ")] or lines)[-1])
