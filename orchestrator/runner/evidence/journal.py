"""Reads what the pytest plugin wrote: one journal for each pytest process."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from .cases import Case

if TYPE_CHECKING:
    from ..records import events
    from ..records.probe import Description


@dataclass(eq=False)
class _Test:
    """A test that pytest has begun. It has no result until a report gives it one."""

    case: Case
    worker: str | None = None
    has_result: bool = False  # its body has passed, or it was skipped, or it has failed
    is_repeated: bool = False  # a plugin has set its failure aside, and is about to run it again
    subtest_failures: list[events.Report] = field(default_factory=list)  # since the test was last repeated
    rerun_output: str = ""  # of all the attempts that pytest-rerunfailures has set aside

    def take(self, report: events.Report) -> None:
        """Adds the report of one phase or subtest."""
        case, outcome, when = self.case, report["outcome"], report["when"]
        case.time += report["time"]
        is_set_aside = outcome not in ("passed", "skipped", "failed")  # "rerun" or "retried"
        output = self._own_output(report)
        if not is_set_aside:
            case.output = output or case.output
        case.properties = report.get("properties", case.properties)
        if is_set_aside:
            first = next(iter(self.subtest_failures), report)
            case.note_failure("failed", first["message"], first["text"], output)
            case.outcome = case.outcome if case.is_bad else "passed"
            self.has_result, self.is_repeated, self.subtest_failures = case.is_bad, True, []
        elif when == "subtest":
            self.subtest_failures.append(report)
        elif outcome == "skipped":
            case.absorb("skipped", report["message"])
            self._settle()
        elif outcome == "failed":
            self._count_subtests()
            in_body = when == "call" or (when == "???" and not _is_worker_crash(report))  # "???" is a forked test's
            case.absorb("failed" if in_body else "errored", report["message"], report["text"], report.get("frames", ()))
            self._settle()
        elif when == "call":
            self._settle()

    def _own_output(self, report: events.Report) -> str:
        """Returns what this attempt printed. pytest-rerunfailures puts the output of the earlier ones before it."""
        whole, earlier = report.get("output", ""), self.rerun_output
        if report["outcome"] == "rerun":
            self.rerun_output = whole
        return whole[len(earlier) :] if whole.startswith(earlier) and whole != earlier else whole

    def _settle(self) -> None:
        self.has_result, self.is_repeated = True, False

    def _count_subtests(self) -> None:
        for report in self.subtest_failures:
            self.case.absorb("failed", report["message"], report["text"], report.get("frames", ()))
            self.has_result = True
        self.subtest_failures = []

    def conclude(self) -> None:
        """Counts the failures that are still open: those of subtests, and one whose rerun never came."""
        self._count_subtests()
        if self.is_repeated and not self.has_result:
            self.case.absorb("failed", self.case.failures[-1]["message"], self.case.failures[-1]["text"])
            self.has_result = True


def _is_worker_crash(report: events.Report) -> bool:
    return report["when"] == "???" and "crashed while running" in report.get("message", "")


@dataclass
class Session:
    """One pytest process, as far as its journal goes."""

    path: Path
    pid: int = 0
    is_worker: bool = False
    is_command: bool = False  # the suite's command has become this process, so nothing was meant to follow it
    round: int = 1
    offered: list[str] = field(default_factory=list)  # the tests that the command asked for
    selected: list[str] = field(default_factory=list)  # those of them that this shard and round are to run
    unaffected: list[str] = field(default_factory=list)  # left out, since they have passed and nothing has changed
    observed: list[Description] = field(default_factory=list)  # the environment at the start and at the end
    modules: dict[str, str] = field(default_factory=dict)  # where they were imported from
    deviceless: dict[str, bool] = field(default_factory=dict)  # whether each started framework saw no accelerator
    has_gil_on: bool = False  # although its Python is free-threaded
    cases: list[Case] = field(default_factory=list)  # those with a result, and those that are running
    running: list[Case] = field(default_factory=list)
    crashed: list[Case] = field(default_factory=list)  # with their xdist worker
    timeouts: dict[str, float] = field(default_factory=dict)  # the limit of each test that pytest-timeout ended it in
    closes: list[tuple[str, str, str]] = field(default_factory=list)  # a test, its phase and the scope that ends there
    errors: set[tuple[str, str]] = field(default_factory=set)  # each test and phase that failed outside a body
    interruption: str | None = None  # as by pytest.exit
    begun: int = 0
    collected: int = 0
    status: int | None = None
    has_session: bool = False
    closed: bool = False
    xml: str | None = None
    shows_output: bool = True  # what its tests print can reach the task's output

    def stacks(self) -> str:
        """The stacks that the process dumped when it was asked to, before it was stopped."""
        return self._dump(".stacks")

    def crash_at_exit(self) -> str:
        """The stacks of a crash after pytest had ended. Empty where there was none."""
        return self._dump(".fatal")

    def _dump(self, suffix: str) -> str:
        path = self.path.with_suffix(suffix)
        return path.read_bytes()[: 1 << 16].decode(errors="replace") if path.is_file() else ""


class _Reader:
    """Builds a Session from a journal. Each event goes to the method `on_<event>`."""

    def __init__(self, path: Path) -> None:
        self.session = Session(path)
        self.tests: list[_Test] = []
        self.latest: dict[str, _Test] = {}
        self.running: dict[str, list[_Test]] = {}  # several, where xdist runs one test on each worker

    def read(self) -> Session:
        session = self.session
        with session.path.open("rb") as lines:
            try:
                for line in lines:
                    event: events.Event = json.loads(line)
                    getattr(self, f"on_{event['event']}")(event)
            except (ValueError, LookupError, TypeError, AttributeError):
                session.closed = False  # cut short or written over: what follows cannot be trusted
        running = {test for tests in self.running.values() for test in tests}
        for test in self.tests:
            has_ended = test.has_result and session.closed and session.interruption is None
            if test in running and not has_ended:
                session.running.append(test.case)
            else:
                running.discard(test)
                test.conclude()
        session.cases = [test.case for test in self.tests if test.has_result or test in running]
        return session

    def on_start(self, event: events.Start) -> None:
        session = self.session
        session.pid, session.is_worker, session.is_command = event["pid"], event["worker"], event["is_command"]
        session.round, session.observed = event["round"], [event["observed"]]

    def on_select(self, event: events.Select) -> None:
        self.session.offered, self.session.selected = event["offered"], event.get("selected", event["offered"])
        self.session.unaffected = event.get("unaffected", [])

    def on_collect(self, event: events.Collect) -> None:
        case = Case.from_nodeid(event["id"])
        case.absorb(event["outcome"], event["message"], event["text"], event.get("frames", ()))
        self.tests.append(_Test(case, has_result=True))

    def on_begin(self, event: events.Begin) -> None:
        test = self.latest.get(event["id"])
        running = self.running.setdefault(event["id"], [])
        if test is None or not test.is_repeated:
            test = self._add(event["id"])
        if test not in running:
            test.worker = None  # after a crash it moves to another
            running.append(test)

    def _add(self, nodeid: str) -> _Test:
        self.latest[nodeid] = _Test(Case.from_nodeid(nodeid))
        self.tests.append(self.latest[nodeid])
        self.session.begun += 1
        return self.latest[nodeid]

    def on_report(self, event: events.Report) -> None:
        nodeid, worker = event["id"], event.get("worker")
        running = self.running.get(nodeid, [])
        on_this_worker = [test for test in running if test.worker == worker]
        candidates = on_this_worker or [test for test in running if test.worker is None]
        test = candidates[0] if candidates else self.latest.get(nodeid) or self._add(nodeid)
        test.worker = worker
        test.take(event)
        if event["outcome"] == "failed" and event["when"] in ("setup", "teardown"):
            self.session.errors.add((nodeid, event["when"]))
        if _is_worker_crash(event):
            if test in running:
                running.remove(test)
            if event["outcome"] == "failed":
                self.session.crashed.append(test.case)

    def on_end(self, event: events.End) -> None:
        running = self.running.get(event["id"], [])
        if running:
            running.remove(next((test for test in running if test.has_result or test.is_repeated), running[0]))

    def on_closes(self, event: events.Closes) -> None:
        self.session.closes.append((event["id"], event["when"], event["scope"]))

    def on_timeout(self, event: events.Timeout) -> None:
        self.session.timeouts[event["id"]] = event["seconds"]

    def on_interrupt(self, event: events.Interrupt) -> None:
        self.session.interruption = event["message"]

    def on_imports(self, event: events.Imports) -> None:
        session = self.session
        session.observed.append({**session.observed[0], "packages": event["packages"]})
        session.modules, session.deviceless = event["modules"], event["deviceless"]

    def on_gil(self, event: events.Gil) -> None:
        self.session.has_gil_on = True

    def on_finish(self, event: events.Finish) -> None:
        self.session.has_session, self.session.collected, self.session.xml = True, event["collected"], event["xml"]
        self.session.shows_output = event.get("shows_output", True)

    def on_exit(self, event: events.Exit) -> None:
        self.session.status = event["status"]

    def on_close(self, event: events.Close) -> None:
        self.session.closed = True


def read_sessions(folder: Path) -> list[Session]:
    """Reads the journals, oldest first. A pytest that replaced itself by exec before collecting is left out."""
    sessions = [_Reader(path).read() for path in sorted(folder.glob("*.jsonl"))]
    last = {(session.round, session.pid): session for session in sessions}
    return [
        session
        for session in sessions
        if session.closed or session.offered or session.cases or last[session.round, session.pid] is session
    ]
