"""Decides what an attempt's evidence proves. The runner and the host both call it, and get the same answer."""

from __future__ import annotations

import json
import re
import signal
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Tuple

from ..evidence.cases import Case
from ..evidence.folder import Evidence
from ..evidence.journal import Session, read_sessions
from ..task import Task
from . import proof
from .findings import Findings
from .tally import PLUGIN_TIMEOUT, Tally

Failure = Tuple[str, str]  # reason, detail

_PYTEST_STATUS = {2: "was interrupted", 3: "had an internal error", 4: "was called wrongly", 6: "saw too many warnings"}
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)+(\w.*)", re.MULTILINE)
_PYTEST_SUMMARY = re.compile(r"^=* ?\d+ (passed|failed|skipped).* in [\d.]+s", re.MULTILINE)
_NO_PYTEST = "it ran no pytest, and the suite names no report. Set junit to the report's path, or to false"
_UNSEEN_PYTEST = (
    "its pytest ran in another environment without mlmatrix's plugin. Keep the entries of PYTHONPATH, as in "
    "PYTHONPATH=src:$PYTHONPATH, or give pytest --junitxml and set junit to that path"
)


@dataclass
class Judgement:
    """What one host's evidence proves."""

    reason: str | None  # None: passed
    detail: str
    tally: Tally
    observed: dict[str, Any] | None
    warnings: list[str] = field(default_factory=list)
    is_idle: bool = False  # its one fault is that it ran no test, which a host or a shard may leave to others
    follows_peer: bool = False  # it was stopped since another host had failed
    may_retry: bool = False
    has_new_crash: bool = False
    is_waivable: bool = False  # nothing but tests have failed, and nothing was left unrun

    @property
    def cases(self) -> list[Case]:
        return self.tally.cases


def judge(task: Task, evidence: Evidence, *, oom: bool = False, midway: bool = False) -> Judgement:
    """`oom` is the back end's word that the kernel killed something here for its memory. `midway` is between rounds."""
    trial = _Trial(task, evidence, oom, midway)
    # A wrong environment comes first: it explains the rest, and nothing that ran in it counts.
    findings = Findings(task, trial.state, trial.processes)
    checks = (findings.mismatch, trial.cut_short, trial.setup, trial.crash, trial.tests, trial.report)
    failure = next(filter(None, (check() for check in checks)), None)
    for case in trial.running:
        case.absorb("errored", "did not finish: " + (failure[1] if failure else "").split("\n")[0], trial.stacks())
        case.crashed = True
    tally, may_retry = trial.tally(), trial.may_retry(failure)
    if trial.state.get("round", 1) > 1:
        tally = Tally.read(evidence.earlier).then(tally, task.retries)
        if failure is None or failure[0] in ("tests", "no-tests"):
            has_only_skipped = failure is not None and failure[0] == "no-tests" and trial.code == 0
            has_passes = any(case.is_proof for case in tally.cases)
            failure = tally.failure() or (None if has_only_skipped and has_passes else failure)
    if findings.packaging_fault() or findings.import_errors():
        failure, may_retry = _with_install_faults(failure, findings), False
    reason, detail = failure or (None, "")
    crashed_now = {case.id for case in trial.cases if case.crashed}
    had_nothing_to_run = reason == "no-report" and trial.is_idle_host() and not tally.cases
    return Judgement(
        reason,
        detail,
        tally,
        findings.observed(),
        [*trial.warnings(), *(findings.import_errors() if reason == "tests" else [])],
        is_idle=trial.code == 0 and (reason == "no-tests" or had_nothing_to_run),
        follows_peer=reason == "crash" and bool(trial.state.get("peer_failed")),
        may_retry=may_retry,
        has_new_crash=any(case.crashed and not case.failures and case.id in crashed_now for case in tally.cases),
        is_waivable=may_retry and not tally.unreached and trial.has_run_to_its_end(),
    )


def _with_install_faults(failure: Failure | None, findings: Findings) -> Failure | None:
    """A packaging fault explains failed tests. A framework that cannot be imported explains skipped ones."""
    reason, detail = failure or (None, "")
    if findings.packaging_fault() and reason in (None, "tests", "no-tests", "no-report"):
        return findings.packaging_fault()
    if reason is None or reason == "no-tests" or (reason == "no-report" and findings.import_errors()):
        return "install", "\n".join(findings.import_errors())
    return reason, "\n".join([detail, *findings.import_errors()])


def _amount(size: int) -> str:
    units = (("Gi", 1 << 30), ("G", 10**9), ("Mi", 1 << 20), ("M", 10**6))
    return next((f"{size // unit}{name}" for name, unit in units if size % unit == 0), f"{size >> 20}Mi")


def _signal_name(code: int | None) -> str | None:
    """The signal behind an exit code, as Python or as a shell reports it."""
    if code is None:
        return None
    number = -code if code < 0 else code - 128
    return signal.Signals(number).name if 0 < number < 32 else None


class _Trial:
    def __init__(self, task: Task, evidence: Evidence, oom: bool, midway: bool) -> None:
        self.task, self.plan = task, task.plan
        self.state = {**evidence.state(), **({"finished": True} if midway else {})}
        self.oom = oom or bool(self.state.get("oom"))
        self.code: int | None = self.state.get("exit")
        self.output = evidence.last_output()
        self.processes = [each for each in read_sessions(evidence.journals) if each.round == self.state.get("round")]
        self.sessions = [session for session in self.processes if not session.is_worker and task.junit is not None]
        self.cases = [case for session in self.sessions for case in session.cases]
        stopped_in = set(self.state.get("stopped_in", []))
        unfinished = [case for session in self.sessions for case in session.running]
        self.running = [case for case in self.cases if case.id in stopped_in and case not in unfinished] + unfinished
        if evidence.cases_file.is_file():
            self.cases += [Case(**keys) for keys in json.loads(evidence.cases_file.read_bytes())]
        if task.junit is None and self.state.get("phase") == "run" and "unstartable" not in self.state:
            self._add_command_case()

    def _add_command_case(self) -> None:
        name = self.task.suite + (f"[shard {self.task.shard}]" if self.task.shards > 1 else "")
        case = Case(name, "mlmatrix", name, time=self.state.get("seconds", 0))
        self.cases.append(case)
        if self.code is None or self.state.get("timed_out") or _signal_name(self.code):
            self.running.append(case)
        elif self.code:
            case.absorb("failed", f"the command exited with code {self.code}", self._last_lines(40))

    def tally(self) -> Tally:
        """Of the last round alone."""
        offered = Counter(test for session in self.processes for test in session.offered)
        calls = sum(not session.is_worker for session in self.processes)
        errors = {error for session in self.sessions for error in session.errors}
        crashed = {case.id for case in self.cases if case.crashed}
        closes = (close for session in self.processes for close in session.closes)
        scopes = {scope for test, when, scope in closes if test in crashed or (test, when) in errors}
        return Tally(self.cases, dict(offered), self._unreached(), calls, sorted(scopes))

    def _unreached(self) -> list[str]:
        """The tests that pytest was to run, and that have no result."""
        processes = self.processes if self.task.junit is not None else []
        selected = Counter(test for session in processes for test in session.selected)
        return list(selected - Counter(case.id for session in self.sessions for case in session.cases))

    def may_retry(self, failure: Failure | None) -> bool:
        """Only what happened in a test. Running fewer tests would hide a crash at exit, and mends no import."""
        if failure is None or not (failure[0] in ("tests", "crash") or failure[1].startswith(PLUGIN_TIMEOUT)):
            return failure is None
        offered = {test for session in self.processes for test in session.offered}
        was_stopped = bool(self.state.get("peer_failed"))
        if any(_has_failed_outside_tests(session, offered, was_stopped) for session in self.sessions):
            return False
        return (
            any(case.is_bad and case.classname != "mlmatrix" for case in self.cases)
            or self.task.junit is None
            or was_stopped
        )

    def has_run_to_its_end(self) -> bool:
        """Whether it is known that no failure has kept a later command from running."""
        if self.state.get("report_problems"):
            return False
        last = [session for session in self.sessions if session.is_command]
        in_last = {id(case) for session in last for case in session.cases}
        has_failed_earlier = any(case.is_bad and id(case) not in in_last for case in self.cases)
        return bool(self.state.get("is_complete") or (not has_failed_earlier and (last or self.code == 0)))

    def is_idle_host(self) -> bool:
        """Whether this is one of several hosts, and is known to have had no test to run."""
        has_begun = self.state.get("reports") or self.processes
        return self.task.hosts > 1 and bool(self.state.get("is_idle")) and not has_begun

    def _last_lines(self, number: int = 12) -> str:
        return "\n".join([line[:500] for line in self.output.splitlines() if line.strip()][-number:])

    def _where(self) -> str:
        names = [case.id for case in self.running if self.task.junit is not None]
        if names:
            return f" while running {', '.join(names[:3])}" + (f" and {len(names) - 3} more" if names[3:] else "")
        return {"setup": " during setup", "check": " while the environment was checked"}.get(
            self.state.get("phase", ""), ""
        )

    def stacks(self) -> str:
        dumped = "".join(session.stacks() + session.stacks(".fatal") for session in self.processes)
        start = self.output.rfind("Fatal Python error")
        return (dumped or (self.output[start:] if start >= 0 else "")).strip()

    def _with_stacks(self, detail: str) -> str:
        """The frames of pytest itself say nothing, and stay in the test's own entry."""
        lines = [
            line for line in self.stacks().splitlines() if not re.search(r"/(_?pytest|pluggy|xdist|execnet)\b", line)
        ]
        return "\n".join([detail, *[line[:300] for line in lines if line.strip()][:12]])

    def cut_short(self) -> Failure | None:
        has_passed = self.code == 0 and not self.running and not any(case.is_bad for case in self.cases)
        is_proved = {"devices", "after"} <= self.state.keys() and all(session.closed for session in self.sessions)
        if self.oom and not (has_passed and is_proved):
            limit = f"at {_amount(self.task.memory)}" if self.task.memory else "for lack of memory"
            return "oom", self._with_stacks(f"killed {limit}{self._where()}")
        if self.state.get("timed_out"):
            return "timeout", self._with_stacks(f"stopped after {self.task.timeout:g}s{self._where()}")
        if self.state.get("peer_failed"):
            return "crash", self._with_stacks(f"stopped{self._where()}, since another host had failed")
        if "incomplete" in self.state:
            return "setup", f"these hosts did not come up: {', '.join(map(str, self.state['incomplete']))}"
        if not self.state.get("finished"):
            return "crash", f"the runner was killed{self._where()}\n{self._last_lines()}".strip()
        return None

    def setup(self) -> Failure | None:
        if "unstartable" in self.state:
            return "setup", self.state["unstartable"]
        if "setup_exit" in self.state:
            return "setup", f"setup exited with code {self.state['setup_exit']}\n{self._last_lines()}".strip()
        return None

    def crash(self) -> Failure | None:
        cause = _signal_name(self.code)
        limits = {test: seconds for session in self.processes for test, seconds in session.timeouts.items()}
        crashed = [case for session in self.sessions for case in session.crashed]
        for case in crashed:
            case.absorb("errored", text=self.stacks())
            case.crashed = True
            if case.id in limits:
                case.message = f"{PLUGIN_TIMEOUT} after {limits[case.id]:g}s while running {case.id}"
        if self.running or any(not session.closed for session in self.sessions):
            limit = next((limits[case.id] for case in self.running if case.id in limits), None)
            if limit:
                return "timeout", self._with_stacks(f"{PLUGIN_TIMEOUT} after {limit:g}s{self._where()}")
            how = f"killed by {cause}" if cause else f"pytest ended abruptly (exit code {self.code})"
            return "crash", self._with_stacks(how + self._where())
        if crashed and crashed[0].id in limits:
            return "timeout", self._with_stacks(crashed[0].message)
        if crashed:
            return "crash", self._with_stacks(f"an xdist worker crashed while running {crashed[0].id}")
        if cause or any(session.stacks(".fatal") for session in self.sessions):
            how = f"killed by {cause}" if cause else "Python crashed"
            return "crash", self._with_stacks(how + (" at exit, after the tests had ended" if self.cases else ""))
        return None

    def tests(self) -> Failure | None:
        has_no_results = self.code and not self.cases and not self.sessions  # as when a runner fails to import
        tracebacks = list(_TRACEBACK.finditer(self.output + "\n")) if has_no_results else []
        if tracebacks:
            text, message = tracebacks[-1].group(0, 1)
            self.cases.append(Case(self.task.suite, "mlmatrix", self.task.suite, "errored", message, text))
        if any(case.is_bad for case in self.cases):
            return Tally(self.cases).failure()
        for session in self.sessions:
            if session.status not in (None, 0, 5):
                what = _PYTEST_STATUS.get(session.status or 0, "failed although no test did")
                return "tests", f"pytest {what} (exit code {session.status})\n{self._last_lines(5)}"
            if session.begun < session.collected or (session.interruption is not None and not session.begun):
                total = max(session.collected, len(session.selected))
                how_far = (
                    f"after {session.begun} of its {total} tests" if total else "before it had collected its tests"
                )
                return "crash", ": ".join(filter(None, [f"pytest stopped {how_far}", session.interruption]))
        return Tally(unreached=self._unreached()).failure()

    def report(self) -> Failure | None:
        problems = self.state.get("report_problems", [])
        if (
            not problems
            and not self.cases
            and not self.state.get("reports")
            and not any(session.has_session for session in self.sessions)
        ):
            problems = [_UNSEEN_PYTEST if _PYTEST_SUMMARY.search(self.output) else _NO_PYTEST]
        if problems:
            advice = '. A host that has nothing to run can say so with: touch "$MLMATRIX_IDLE"'
            hint = advice if self.task.hosts > 1 else ""
            lines = self._last_lines() if self.code else ""
            return (
                "no-report",
                f"the command exited with code {self.code}, but {proof.listed(problems)}{hint}\n{lines}".strip(),
            )
        if not any(case.is_proof for case in self.cases):
            why = next((f", as in: {case.message}" for case in self.cases if case.message), "")
            return (
                "no-tests",
                f"all {len(self.cases)} tests were skipped{why}" if self.cases else "no test was collected or run",
            )
        if self.code != 0:
            return (
                "tests",
                f"no test failed, but the command exited with code {self.code}\n{self._last_lines()}".strip(),
            )
        return None

    def warnings(self) -> list[str]:
        warnings = [*proof.overwritten(self.plan, self.state)[1], *self.state.get("warnings", [])]
        if self.task.pytest_args and self.code is not None and not self.processes:
            warnings.append(
                f"suite {self.task.suite} ran no pytest and has no ${{{{ args }}}}, "
                "so it did not get the arguments after --"
            )
        return warnings


def _has_failed_outside_tests(session: Session, offered: set[str], was_stopped: bool) -> bool:
    """As in an import, at exit, or by a rule of pytest's own such as --max-warnings."""
    has_failed_test = any(case.is_bad for case in session.cases)
    statuses = (None, 0, 1, 2, 5) if has_failed_test or was_stopped else (None, 0, 5)  # xdist's -x gives 2
    has_other_failure = any(case.is_bad and case.id not in offered for case in session.cases)
    return has_other_failure or session.status not in statuses or bool(session.stacks(".fatal"))
