"""The ways in which a round can fail. Each check returns its failure or None, and an earlier one explains the later."""

from __future__ import annotations

import re

from ..evidence.cases import Case
from ..evidence.journal import Session
from .failure import Failure, listed
from .last_round import OWN_CLASSNAME, LastRound
from .tally import PLUGIN_TIMEOUT, Tally, all_skipped

_PYTEST_STATUS = {2: "was interrupted", 3: "had an internal error", 4: "was called wrongly", 6: "saw too many warnings"}
_PHASES = {"setup": " during setup", "check": " while the environment was checked"}
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)+(\w.*)", re.MULTILINE)
_PYTEST_FRAME = re.compile(r"/(_?pytest|pluggy|xdist|execnet)\b")
_NO_PYTEST = "it ran no pytest, and the suite names no report. Set junit to the report's path, or to false"
_UNSEEN_PYTEST = (
    "a pytest ran in another environment without mlmatrix's plugin. Keep the entries of PYTHONPATH, as in "
    "PYTHONPATH=src:$PYTHONPATH, or give pytest --junitxml and set junit to that path"
)
_HOW_TO_BE_IDLE = '. A host that has nothing to run can say so with: touch "$MLMATRIX_IDLE"'


def first_failure(last: LastRound) -> Failure | None:
    """Runs the checks in order until one fails. That one may also add to the round's cases, to show its failure."""
    return (
        _cut_short(last)
        or _failed_setup(last)
        or _crash(last)
        or _failed_tests(last)
        or _unseen_pytest(last)
        or _missing_report(last)
        or _no_passed_test(last)
        or _failed_command(last)
    )


def _cut_short(last: LastRound) -> Failure | None:
    task, state = last.task, last.state
    if last.oom and not _has_outlived_oom(last):
        limit = f"at {_amount(task.memory)}" if task.memory else "for lack of memory"
        return Failure("oom", _with_stacks(last, f"killed {limit}{_where(last)}"))
    if state.get("timed_out"):
        return Failure("timeout", _with_stacks(last, f"stopped after {task.timeout:g}s{_where(last)}"))
    if last.was_stopped_for_peer:
        return Failure("crash", _with_stacks(last, f"stopped{_where(last)}, since another host had failed"))
    if "incomplete" in state:
        return Failure("setup", f"these hosts did not come up: {', '.join(map(str, state['incomplete']))}")
    if not last.has_finished:
        return Failure("crash", f"the runner was killed{_where(last)}\n{last.last_lines()}".strip())
    return None


def _has_outlived_oom(last: LastRound) -> bool:
    """Whether the tests and the checks all ended well, so that the kernel killed something that they did not need."""
    has_passed = last.exit_code == 0 and not last.running and not any(case.is_bad for case in last.cases)
    is_checked = "devices" in last.state and "after" in last.state
    return has_passed and is_checked and all(session.closed for session in last.sessions)


def _failed_setup(last: LastRound) -> Failure | None:
    if "unstartable" in last.state:
        return Failure("setup", last.state["unstartable"])
    if "setup_exit" in last.state:
        return Failure("setup", f"setup exited with code {last.state['setup_exit']}\n{last.last_lines()}".strip())
    return None


def _crash(last: LastRound) -> Failure | None:
    """Finds a process that died: pytest itself, one of its workers, or a Python on its way out."""
    signal = last.signal_name()
    limits = {test: seconds for process in last.processes for test, seconds in process.timeouts.items()}
    in_workers = _mark_worker_crashes(last, limits)
    if last.running or any(not session.closed for session in last.sessions):
        limit = next((limits[case.id] for case in last.running if case.id in limits), None)
        if limit:
            return Failure("timeout", _with_stacks(last, f"{PLUGIN_TIMEOUT} after {limit:g}s{_where(last)}"))
        how = f"killed by {signal}" if signal else f"pytest ended abruptly (exit code {last.exit_code})"
        why = next((f": {session.interruption}" for session in last.sessions if session.interruption), "")
        return Failure("crash", _with_stacks(last, how + _where(last) + why))
    if in_workers and in_workers[0].id in limits:
        return Failure("timeout", _with_stacks(last, in_workers[0].message))
    if in_workers:
        return Failure("crash", _with_stacks(last, f"an xdist worker crashed while running {in_workers[0].id}"))
    if signal or any(session.crash_at_exit() for session in last.sessions):
        how = f"killed by {signal}" if signal else "Python crashed"
        when = " at exit, after the tests had ended" if last.cases else ""
        return Failure("crash", _with_stacks(last, how + when))
    return None


def _mark_worker_crashes(last: LastRound, limits: dict[str, float]) -> list[Case]:
    """Marks and returns the tests whose xdist worker died. `limits` has those that pytest-timeout ended."""
    crashed = [case for session in last.sessions for case in session.crashed]
    for case in crashed:
        case.absorb("errored", text=last.stacks())
        case.crashed = True
        if case.id in limits:
            case.message = f"{PLUGIN_TIMEOUT} after {limits[case.id]:g}s while running {case.id}"
    return crashed


def _failed_tests(last: LastRound) -> Failure | None:
    if last.exit_code and not last.cases and not last.sessions:
        _add_traceback_case(last)
    if any(case.is_bad for case in last.cases):
        return Tally(last.cases).failure()
    for session in last.sessions:
        failure = _failed_session(last, session)
        if failure:
            return failure
    return Tally(unreached=last.unreached()).failure()


def _add_traceback_case(last: LastRound) -> None:
    """Makes a case of the last traceback in the output, as when a test runner fails to import."""
    tracebacks = list(_TRACEBACK.finditer(last.output + "\n"))
    if tracebacks:
        text, message = tracebacks[-1].group(0, 1)
        last.cases.append(Case(last.task.suite, OWN_CLASSNAME, last.task.suite, "errored", message, text))


def _failed_session(last: LastRound, session: Session) -> Failure | None:
    """Finds a pytest call that failed or stopped early, although none of its tests failed."""
    if session.status is not None and session.status not in (0, 5):  # 5: it collected nothing
        what = _PYTEST_STATUS.get(session.status, "failed although no test did")
        return Failure("tests", f"pytest {what} (exit code {session.status})\n{last.last_lines(5)}")
    if session.begun < session.collected or (session.interruption is not None and not session.begun):
        total = max(session.collected, len(session.selected))
        tests = f"{total} test{'s' if total > 1 else ''}"
        how_far = f"after {session.begun} of its {tests}" if total else "before it had collected its tests"
        why = f": {session.interruption}" if session.interruption else ""
        return Failure("crash", f"pytest stopped {how_far}{why}")
    return None


def _unseen_pytest(last: LastRound) -> Failure | None:
    """Finds a pytest that ran without the plugin, and whose tests are in no report."""
    summaries = last.state.get("unseen", [])
    failed = [summary for summary in summaries if re.search(r"\d (failed|error)", summary)]
    if not failed and (not summaries or last.task.junit):
        return None
    detail = f"the command exited with code {last.exit_code}, but {_UNSEEN_PYTEST}"
    return Failure("no-report", "\n".join([detail, *(failed or summaries)[:5]]))


def _missing_report(last: LastRound) -> Failure | None:
    problems = last.state.get("report_problems", [])
    has_results = last.cases or last.state.get("reports") or any(session.has_session for session in last.sessions)
    if not problems and not has_results:
        problems = [_NO_PYTEST]
    if not problems:
        return None
    advice = _HOW_TO_BE_IDLE if last.task.hosts > 1 else ""
    output = last.last_lines() if last.exit_code else ""
    detail = f"the command exited with code {last.exit_code}, but {listed(problems)}{advice}\n{output}"
    return Failure("no-report", detail.strip())


def _no_passed_test(last: LastRound) -> Failure | None:
    if any(case.is_proof for case in last.cases) or (last.unaffected and last.task.unaffected):
        return None
    if not last.cases and last.task.only:
        return Failure("no-tests", f"the suite's command collected no test with the id {last.task.only}")
    if not last.cases:
        return Failure("no-tests", "no test was collected or run")
    example = next((f", as in: {case.message}" for case in last.cases if case.message), "")
    return Failure("no-tests", all_skipped(last.cases) + example)


def _failed_command(last: LastRound) -> Failure | None:
    if last.exit_code == 0:
        return None
    detail = f"no test failed, but the command exited with code {last.exit_code}\n{last.last_lines()}"
    return Failure("tests", detail.strip())


def _where(last: LastRound) -> str:
    """The words that say what was running at the end, to follow a verb. They may be empty."""
    names = [case.id for case in last.running if last.task.junit is not None]
    if not names:
        return _PHASES.get(last.state.get("phase", ""), "")
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return f" while running {', '.join(names[:3])}{more}"


def _with_stacks(last: LastRound, detail: str) -> str:
    """Adds the top of the stacks. pytest's own frames explain nothing, and stay only in the test's entry."""
    lines = [line[:300] for line in last.stacks().splitlines() if line.strip() and not _PYTEST_FRAME.search(line)]
    return "\n".join([detail, *lines[:12]])


def _amount(size: int) -> str:
    """Writes a number of bytes in the unit that a spec would use."""
    for name, unit in (("Gi", 1 << 30), ("G", 10**9), ("Mi", 1 << 20), ("M", 10**6)):
        if size % unit == 0:
            return f"{size // unit}{name}"
    return f"{size >> 20}Mi"
