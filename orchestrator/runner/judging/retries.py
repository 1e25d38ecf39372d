"""Decides whether a round's failure may be retried, and which tests the next round runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..evidence.journal import Session
from .failure import Failure
from .last_round import OWN_CLASSNAME, LastRound
from .tally import PLUGIN_TIMEOUT

if TYPE_CHECKING:
    from typing import Sequence

    from ..records.peers import Progress
    from ..records.settings import Retry


def may_retry(last: LastRound, failure: Failure | None) -> bool:
    """Whether all that failed did so inside a test. Running fewer tests would hide any other failure."""
    if failure is None:
        return True
    if failure.reason not in ("tests", "crash") and not failure.detail.startswith(PLUGIN_TIMEOUT):
        return False
    offered = {test for process in last.processes for test in process.offered}
    if any(_has_failed_outside_tests(session, offered, last.was_stopped_for_peer) for session in last.sessions):
        return False
    has_failed_test = any(case.is_bad and case.classname != OWN_CLASSNAME for case in last.cases)
    return has_failed_test or last.task.junit is None or last.was_stopped_for_peer


def _has_failed_outside_tests(session: Session, offered: set[str], was_stopped: bool) -> bool:
    """Whether pytest failed in an import, at exit, or by a rule of its own such as --max-warnings."""
    has_failed_test = any(case.is_bad for case in session.cases)
    statuses = (None, 0, 1, 2, 5) if has_failed_test or was_stopped else (None, 0, 5)  # xdist's -x gives 2
    has_other_failure = any(case.is_bad and case.id not in offered for case in session.cases)
    return has_other_failure or session.status not in statuses or bool(session.crash_at_exit())


def next_round(hosts: Sequence[Progress]) -> Retry | None:
    """Chooses the tests that every host runs next. Returns None where none is left to run."""
    ran = {test for host in hosts for test in host["ran"]}
    again = {test for host in hosts for test in host["again"]}
    spent = {test for host in hosts for test in host["spent"]}
    unreached = {test for host in hosts for test in host["unreached"]}
    wanted = (again | unreached) - spent
    if not wanted:
        return None
    return {
        "settled": sorted((ran | spent) - wanted),
        "again": sorted(again),
        "spent": sorted(spent),
        "scopes": sorted({scope for host in hosts for scope in host["scopes"]}),
        "last": sorted({test for host in hosts for test in host["crashed"]}),
        "calls": min(host["calls"] for host in hosts),
    }
