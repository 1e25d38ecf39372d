"""What the evidence shows of the last call of the suite's command: its tests, its processes and its output."""

from __future__ import annotations

import json
import signal
from collections import Counter

from ..evidence.cases import Case
from ..evidence.folder import Evidence
from ..evidence.journal import read_sessions
from ..task import Task
from .tally import Tally

OWN_CLASSNAME = "mlmatrix"  # of the cases that stand for the command itself


class LastRound:
    def __init__(self, task: Task, evidence: Evidence, *, oom: bool, midway: bool) -> None:
        self.task, self.state = task, evidence.state()
        self.has_finished = midway or bool(self.state.get("finished"))
        self.oom = oom or bool(self.state.get("oom"))
        self.was_stopped_for_peer = bool(self.state.get("peer_failed"))
        self.exit_code = self.state.get("exit")
        self.output = evidence.last_output()

        # Any pytest process can show a wrong environment. Only the sessions give results: a worker reports to its
        # controller, and with `junit: false` the exit code is the one test.
        number = self.state.get("round")
        self.processes = [process for process in read_sessions(evidence.journals) if process.round == number]
        self.sessions = [process for process in self.processes if not process.is_worker and task.junit is not None]

        self.cases = [case for session in self.sessions for case in session.cases]
        self.unaffected = [test for process in self.processes for test in process.unaffected]
        self.running = self._running_cases()
        if evidence.cases_file.is_file():
            self.cases += [Case(**keys) for keys in json.loads(evidence.cases_file.read_bytes())]
        if task.junit is None and self.state.get("phase") == "run" and "unstartable" not in self.state:
            self._add_command_case()

    def _running_cases(self) -> list[Case]:
        """The tests that never ended, and those that ended only after the runner had begun to stop them."""
        unfinished = [case for session in self.sessions for case in session.running]
        stopped_in = set(self.state.get("stopped_in", []))
        return [case for case in self.cases if case.id in stopped_in and case not in unfinished] + unfinished

    def _add_command_case(self) -> None:
        name = self.task.suite + (f"[shard {self.task.shard}]" if self.task.shards > 1 else "")
        case = Case(name, OWN_CLASSNAME, name, time=self.state.get("seconds", 0))
        self.cases.append(case)
        if self.exit_code is None or self.state.get("timed_out") or self.signal_name():
            self.running.append(case)
        elif self.exit_code:
            case.absorb("failed", f"the command exited with code {self.exit_code}", self.last_lines(40))

    def fail_running_cases(self, why: str) -> None:
        for case in self.running:
            case.absorb("errored", "did not finish: " + why.split("\n")[0], self.stacks())
            case.crashed = True

    def signal_name(self) -> str | None:
        """The signal that ended the command, whether Python or a shell has reported it."""
        if self.exit_code is None:
            return None
        number = -self.exit_code if self.exit_code < 0 else self.exit_code - 128
        return signal.Signals(number).name if 0 < number < 32 else None

    def tally(self) -> Tally:
        """The results of this round alone."""
        offered = Counter(test for process in self.processes for test in process.offered)
        calls = sum(not process.is_worker for process in self.processes)
        scopes = self._suspect_scopes()
        return Tally(self.cases, dict(offered), self.unreached(), calls, scopes, unaffected=self.unaffected)

    def _suspect_scopes(self) -> list[str]:
        """The classes, modules and sessions that were being torn down when a test errored or crashed."""
        errors = {error for session in self.sessions for error in session.errors}
        crashed = {case.id for case in self.cases if case.crashed}
        teardowns = (teardown for process in self.processes for teardown in process.closes)
        return sorted({scope for test, when, scope in teardowns if test in crashed or (test, when) in errors})

    def unreached(self) -> list[str]:
        """The tests that pytest was to run, and that have no result."""
        if self.task.junit is None:
            return []
        selected = Counter(test for process in self.processes for test in process.selected)
        return list(selected - Counter(case.id for session in self.sessions for case in session.cases))

    def has_run_to_its_end(self) -> bool:
        """Whether it is known that no failure has kept a later step of the command from running."""
        if self.state.get("report_problems"):
            return False
        if self.state.get("is_complete"):
            return True
        last_steps = [session for session in self.sessions if session.is_command]
        in_last_step = {id(case) for session in last_steps for case in session.cases}
        has_failed_earlier = any(case.is_bad and id(case) not in in_last_step for case in self.cases)
        return not has_failed_earlier and (bool(last_steps) or self.exit_code == 0)

    def is_idle_host(self) -> bool:
        """Whether this is one of several hosts, and is known to have had no test to run."""
        has_begun = self.state.get("reports") or self.processes
        return self.task.hosts > 1 and bool(self.state.get("is_idle")) and not has_begun

    def last_lines(self, number: int = 12) -> str:
        """The end of the output, without its blank lines."""
        return "\n".join([line[:500] for line in self.output.splitlines() if line.strip()][-number:])

    def stacks(self) -> str:
        """The stacks that the pytest processes dumped, or else those of a fatal error in the output."""
        dumped = "".join(process.stacks() + process.crash_at_exit() for process in self.processes)
        if dumped:
            return dumped.strip()
        start = self.output.rfind("Fatal Python error")
        return self.output[start:].strip() if start >= 0 else ""
