"""Reads what the pytest plugin wrote: one journal for each pytest process."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .cases import Case


@dataclass
class Session:
    """One pytest process, as far as its journal goes."""

    path: Path
    pid: int = 0
    is_worker: bool = False
    round: int = 1
    offered: list[str] = field(default_factory=list)  # the tests that the command asked for
    selected: list[str] = field(default_factory=list)  # those of them that this shard and round are to run
    observed: list[dict[str, Any]] = field(default_factory=list)  # the environment at the start and at the end
    modules: dict[str, str] = field(default_factory=dict)  # where they were imported from
    deviceless: dict[str, bool] = field(default_factory=dict)  # whether each started framework saw no accelerator
    cases: list[Case] = field(default_factory=list)
    running: dict[str, Case] = field(default_factory=dict)
    crashed: list[Case] = field(default_factory=list)  # with their xdist worker
    begun: int = 0
    collected: int = 0
    status: int | None = None
    closed: bool = False
    xml: str | None = None
    _retried: dict[str, Case] = field(default_factory=dict)

    def stacks(self, suffix: str = ".stacks") -> str:
        path = self.path.with_suffix(suffix)
        return path.read_bytes()[: 1 << 16].decode(errors="replace") if path.is_file() else ""

    def take(self, event: dict[str, Any]) -> None:
        kind = event["event"]
        if kind == "start":
            self.pid, self.is_worker, self.observed = event["pid"], event["worker"], [event["observed"]]
            self.round = event["round"]
        elif kind == "select":
            self.offered, self.selected = event["offered"], event.get("selected", event["offered"])
        elif kind == "collect":
            self.cases.append(Case.from_nodeid(event["id"]))
            self.cases[-1].absorb(event["outcome"], event["message"], event["text"])
        elif kind == "begin":
            self._begin(event["id"])
        elif kind == "report":
            self._report(event)
        elif kind == "end":
            self.running.pop(event["id"], None)
        elif kind == "imports":
            self.observed.append({**self.observed[0], "packages": event["packages"]})
            self.modules, self.deviceless = event["modules"], event.get("deviceless", {})
        elif kind == "finish":
            self.status, self.collected, self.xml = event["status"], event["collected"], event["xml"]
        elif kind == "close":
            self.closed = True

    def _begin(self, nodeid: str) -> Case:
        case = self._retried.pop(nodeid, None)
        if case is None:
            case = Case.from_nodeid(nodeid)
            self.cases.append(case)
            self.begun += 1
        self.running[nodeid] = case
        return case

    def _report(self, event: dict[str, Any]) -> None:
        nodeid, outcome, when = event["id"], event["outcome"], event["when"]
        case = self.running.get(nodeid) or next((each for each in reversed(self.cases) if each.id == nodeid), None)
        case = case or self._begin(nodeid)
        case.time += event["time"]
        case.output = event.get("output") or case.output
        case.properties = event.get("properties", case.properties)
        if outcome == "rerun":
            case.note_failure("failed", event["message"], event["text"])
            self._retried[nodeid] = case
        elif outcome == "skipped":
            case.absorb("skipped", event["message"])
        elif outcome != "passed":
            case.absorb("failed" if when == "call" else "errored", event["message"], event["text"])
        if when == "???":  # how xdist reports the test that a worker died in
            self.running.pop(nodeid, None)
            if outcome != "rerun":
                self.crashed.append(case)


def read_sessions(folder: Path) -> list[Session]:
    sessions = []
    for path in sorted(folder.glob("*.jsonl")):
        session = Session(path)
        with path.open("rb") as lines:
            try:
                for line in lines:
                    session.take(json.loads(line))
            except (ValueError, LookupError, TypeError):
                session.closed = False  # cut short or written over: what follows cannot be trusted
        sessions.append(session)
    return sessions
