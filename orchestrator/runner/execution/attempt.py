"""One host's attempt at a task, from its services to the exit code."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from ..checkout.prepare import Checkout
from ..evidence.cases import count
from ..evidence.folder import LOG_PART_BYTES, Evidence
from ..evidence.journal import Session, read_sessions
from ..hooks.mlmatrix_mask import Mask
from ..hooks.mlmatrix_startup import PYTEST_VARIABLE
from ..judging.judge import Judgement, judge
from ..judging.proof import framework_of, wrong_environment
from ..judging.retries import next_round
from ..judging.tally import Tally
from ..task import VARIABLE, Task
from . import gather, processes
from .environment import environment_of, input_beside, places_of, prefixes_on_path, with_launchers
from .group import END, Group
from .marks import Marks
from .observe import PROBE_SECONDS, NoAnswer, Observer, facts_in
from .output import Output
from .services import NoService, Services
from .supervise import Stopped, Supervisor
from .unseen import unseen_summaries

if TYPE_CHECKING:
    from ..records.peers import AttemptEnded, RoundEnded
    from ..records.settings import PluginSettings, Retry, SelectionSettings
    from ..records.state import State
    from .tracing import Tracing

_END_SECONDS = 60  # for which a host that has ended waits for the others' verdicts


def run(folder: str, parent: str = "", *temporary: str) -> int:
    """Runs the task, leaves its evidence in `folder`, and returns 0 if it has passed.

    Outside a container, `parent` is the orchestrator's pid. Should that die, the `temporary` folders are removed.
    """
    task = Task.from_json(os.environ.pop(VARIABLE))
    evidence = Evidence(Path(folder))
    evidence.journals.mkdir(parents=True, exist_ok=True)
    fcntl.flock(os.open(evidence.alive, os.O_WRONLY | os.O_CREAT), fcntl.LOCK_EX)
    evidence.started.write_text(str(os.getpid()))
    attempt = _Attempt(task, evidence, int(parent) if parent else None)
    attempt.carry_out()
    judgement = judge(task, evidence)
    has_passed = attempt.conclude(judgement)
    if attempt.supervisor.is_abandoned:
        for path in temporary:
            shutil.rmtree(path, ignore_errors=True)
        return 1
    sys.stdout.buffer.write(f"mlmatrix: {_last_line(judgement, has_passed)}\n".encode(errors="replace"))
    return 0 if has_passed else 1


def _last_line(judgement: Judgement, has_passed: bool) -> str:
    if not has_passed:
        return f"failed ({judgement.reason}): {judgement.detail}" if judgement.reason else "failed on another host"
    counts = count(judgement.cases)
    summary = ", ".join(f"{number} {name}" for name, number in counts.items() if number and name != "total")
    return f"passed ({summary or 'no test here'})"


class _Attempt:
    def __init__(self, task: Task, evidence: Evidence, parent: int | None) -> None:
        self.task, self.evidence, self.is_in_container = task, evidence, parent is None
        self.group = Group()
        self.step = "ready"  # the point at which the hosts next wait for each other
        self.mask = Mask(task.secrets)
        self.output = Output(evidence.log_parts, self.mask)
        self.supervisor = Supervisor(self.output, evidence, None if self.is_in_container else task.memory, parent)
        self.supervisor.before_stopping = self._dump_stacks
        self.env = environment_of(task, self.group)
        self.observer = Observer(self.supervisor, self.env)
        self.services = Services(self.supervisor, evidence.services, self.mask, self.env)
        self.root = Path.cwd()
        self.checkout, self.marks = Checkout(task.plan, self.root, evidence.folder), Marks(evidence.folder / "marks")
        self.seconds_left = task.timeout
        self.old_artifacts: dict[str, gather.Stamp] = {}
        self.unasked: list[str] = []  # the frameworks that are asked for their devices only after the first round
        self.tracing = self._start_tracing() if task.is_traced else None

    def _start_tracing(self) -> Tracing:
        from .tracing import Tracing  # no other run pays for the import

        return Tracing(self.evidence, self.root)

    def _watch_files(self, is_on: bool) -> None:
        """What the suite's commands open is traced. What the runner itself opens is not."""
        if self.tracing:
            self.tracing.opens.listen(is_on)

    def carry_out(self) -> None:
        """Runs each stage, and records whatever ends the attempt early for the judge to explain."""
        self.evidence.record(began=time.time(), root=str(self.root), oom_kills=processes.oom_kills())
        self.evidence.record(prefixes_on_path=prefixes_on_path())
        try:
            if self._assemble() and self._set_up() and self._check():
                self._wait_until_all_are_ready()
                self._test()
        except Stopped as stop:
            facts: State = {}
            facts[stop.cause] = True
            self.evidence.record(**facts)
        except NoAnswer as error:
            self.evidence.record(broken=f"the cell's Python could not describe itself: {error}")
        except NoService as error:
            self.evidence.record(unstartable=str(error))
        except OSError as error:
            text = f"{error.filename or 'the suite'}: {error.strerror}. Check run, setup and workdir."
            self.evidence.record(unstartable=text)
        warnings = [*self.services.warnings(), *self.checkout.warnings()]
        self.supervisor.end_all()
        self.services.close()
        self._note_oom()
        if self.tracing:
            self.tracing.close()
        warnings += gather.gather_artifacts(self.task.artifacts, self.old_artifacts, self.evidence)
        self.output.close()
        warnings += self._note_unseen_pytests()
        self.evidence.record(warnings=self.mask.value(warnings))
        self.evidence.record(ended=time.time(), finished=not self.evidence.state().get("cancelled"))

    def conclude(self, judgement: Judgement) -> bool:
        """Exchanges verdicts with the other hosts, and returns whether the whole task has passed."""
        mine: AttemptEnded = {"failed": judgement.has_failed, "reason": judgement.reason}
        seconds = 0 if "incomplete" in self.evidence.state() else _END_SECONDS
        try:
            hosts = self.group.exchange(END, mine, seconds, self.supervisor.pause)
        except Stopped:
            return False
        if any(not host or host["failed"] for host in hosts):
            return False
        # Some host must have passed a test, unless this is a shard, which may have had none to run.
        reasons = [host["reason"] for host in hosts if host]
        return None in reasons or (self.task.shards > 1 and "no-tests" in reasons)

    def _note_unseen_pytests(self) -> list[str]:
        """Records the signs of a pytest that the plugin was not in, and returns the warnings about it."""
        number = self.evidence.state().get("round")
        if not number or self.task.junit is None:
            return []
        sessions = [session for session in read_sessions(self.evidence.journals) if session.round == number]
        summaries = unseen_summaries(self.evidence.log(3 * LOG_PART_BYTES), sessions)
        self.evidence.record(unseen=summaries[:100])
        if not (summaries and self.task.junit):
            return []
        return [f"a pytest of suite {self.task.suite} ran without mlmatrix's plugin, so its packages were not checked"]

    def _note_oom(self) -> None:
        if self.is_in_container and processes.oom_kills() > self.evidence.state().get("oom_kills", 0):
            self.evidence.record(oom=True)

    def _assemble(self) -> bool:
        missing = self.group.assemble(self.task.start_timeout, self.supervisor.pause)
        if missing:
            self.evidence.record(incomplete=missing)
        return not missing

    def _services_seconds(self) -> float:
        return sum(service.timeout for service in self.task.services)

    def _step_seconds(self) -> float:
        """The longest that another host can take to get as far as this one."""
        return self.task.timeout + self._services_seconds() + 4 * PROBE_SECONDS

    def _wait_until_all_are_ready(self) -> None:
        if self.group.meet(self.step, self._step_seconds(), self.supervisor.pause):
            raise Stopped("peer_failed")

    def _command(self, command: str | list[str], env: dict[str, str]) -> int:
        """Runs setup or a round. They share the suite's timeout, and the checks between them are not charged to it."""
        deadline = time.monotonic() + self.seconds_left
        try:
            return self.supervisor.run(command, env, deadline, has_peer_failed=lambda: self.group.has_failed(self.step))
        finally:
            self.seconds_left = deadline - time.monotonic()

    def _set_up(self) -> bool:
        """Starts the services and runs the suite's setup. Returns whether that succeeded."""
        self.evidence.record(phase="setup")
        if self.task.input_cell and not input_beside(self.root).is_dir():
            self.evidence.record(unstartable=f"the back end has not brought the artifacts of {self.task.input_cell}")
            return False
        if self.task.plan.is_other_project:  # before the setup and the services, which may import it too
            self._watch_files(False)
            self.env.update(self.checkout.set_source_aside(self.observer.survey(self.task.plan)))
            self._watch_files(True)
        os.chdir(self.task.workdir)
        self.old_artifacts = gather.artifact_stamps(self.task.artifacts)
        if not self.group.shares_localhost:
            for service in self.task.services:
                self.services.start(service)
        if self.task.services:
            self.group.meet("services", self._services_seconds(), self.supervisor.pause)
        code = self._command(self.task.setup, self.env) if self.task.setup else 0
        if code:
            self.evidence.record(setup_exit=code)
        self.supervisor.spare_running()
        return not code

    def _check(self) -> bool:
        """Records the environment and prepares the checkout. Returns whether the environment is the planned one."""
        plan = self.task.plan
        self.evidence.record(phase="check")
        survey = self.observer.survey(plan)
        facts = facts_in(survey)
        observed = facts["observed"]
        observed["host"] = os.environ.get("MLMATRIX_NODE") or observed["host"]  # a pod's own name says nothing
        facts.update(self.observer.compiler(plan))
        self.evidence.record(**facts)
        if wrong_environment(plan, self.evidence.state()):
            return False
        frameworks = sorted(set(filter(None, map(framework_of, observed["packages"]))))
        if plan.accelerator == "cpu" and frameworks and not plan.check:
            self.unasked = frameworks  # importing one takes seconds, and the tests are about to do so anyway
        else:
            self.evidence.record(**self.mask.value(self.observer.hardware(plan, frameworks, observed["packages"])))
        versions = "".join(f", {name} {observed['packages'].get(name)}" for name in plan.frameworks)
        self.output.note(f"Python {observed['python']}{versions}, {plan.accelerator}, on {observed['host']}")
        self._watch_files(False)
        self.env.update(self.checkout.prepare(survey))
        if self.tracing:
            own = [plan.project] if self.checkout.has_projects_source else []
            self.tracing.add_installed(survey, [*own, *plan.editable], self.checkout.sources)
        self.evidence.record(project_copies=self.checkout.project_copies)
        return not wrong_environment(plan, self.evidence.state())

    def _test(self) -> None:
        """Runs the suite's command, and again for as long as there are tests to retry."""
        env = with_launchers(self.env) if self.task.existing else self.env
        number = 1
        retry: Retry | None = {}
        while retry is not None:
            self._round(number, retry, env)
            retry = self._plan_retry(number)
            number += 1

    def _plan_retry(self, number: int) -> Retry | None:
        """Agrees with the other hosts on the tests to run after this round. Returns None if it was the last."""
        task = self.task
        if not task.retries and task.hosts == 1:
            return None
        judgement = judge(task, self.evidence, midway=True)
        tally = judgement.tally if task.retries else Tally()  # without retries, no host needs the lists of tests
        mine: RoundEnded = {
            "failed": judgement.has_failed,
            "is_final": judgement.has_failed and not judgement.may_retry,
            # After a crash, rounds go on beyond `retries` for as long as they reach tests that have not run.
            "goes_on": number <= task.retries or (judgement.has_new_crash and bool(task.retries)),
            **tally.progress(task.retries),
        }
        answers = self.group.exchange(self.step, mine, self._step_seconds(), self.supervisor.pause)
        hosts = [answer for answer in answers if answer]
        has_lost_a_host = len(hosts) < len(answers)
        if has_lost_a_host or any(host["is_final"] for host in hosts) or not any(host["goes_on"] for host in hosts):
            return None
        retry = next_round(hosts)
        if retry:
            judgement.tally.write(self.evidence.earlier)
            self.output.note(f"attempt {number + 1}, for the tests that failed or were not reached")
        return retry

    def _plugin_settings(self, number: int) -> PluginSettings:
        task, owned = self.task, self.evidence.state()["owned"]
        return {
            "folder": str(self.evidence.journals),
            "args": task.pytest_args,
            "secrets": task.secrets,
            "modules": [module for installed in owned.values() for module in installed["modules"]],
            "unasked": self.unasked,
            "round": number,
            "retries": task.retries,
            "runner": os.getpid(),
            "places": places_of(self.root),
            "root": str(self.root),
            "sources": self.checkout.sources,
            "replaced": list(map(str, self.checkout.other.replaced)) if self.checkout.other else [],
            "shard": (task.shard, task.shards),
            "selection": str(self.evidence.selection),
            "trace": self.tracing.settings if self.tracing else None,
        }

    def _round(self, number: int, retry: Retry, env: dict[str, str]) -> None:
        """Calls the suite's command once, gathers what it wrote, and looks at the environment again."""
        task, self.step = self.task, f"round {number}"
        selection: SelectionSettings = {
            **retry,
            "durations": task.durations,
            "only": task.only,
            "tests": task.tests,
            "unaffected": task.unaffected,
        }
        self.evidence.selection.write_text(json.dumps(selection))
        env = {**env, PYTEST_VARIABLE: json.dumps(self._plugin_settings(number)), **self.marks.begin_round(task.hosts)}
        coverage = gather.coverage_globs(self.env)
        before = gather.stamps([*(task.junit or []), *coverage])
        self.evidence.cases_file.write_text("[]")
        self.evidence.record(phase="run", round=number, exit=None, peer_failed=False, stopped_in=[])
        started = time.monotonic()
        try:
            self._watch_files(True)
            code = self._command(task.run, {**env, "MLMATRIX_ATTEMPT": str(number)})
            self.evidence.record(exit=code, seconds=time.monotonic() - started)
            self.supervisor.end_all(keep_spared=True)
        except Stopped as stop:
            if stop.cause != "peer_failed":
                raise
            self.evidence.record(peer_failed=True)
        finally:
            self._watch_files(False)
            self.evidence.record(
                omitted=self.checkout.omitted()[:100],
                other_copies=self.checkout.other_copies.found()[:20],
                is_idle=self.marks.is_idle(names_reports=bool(task.junit)),
                is_complete=self.marks.is_complete(),
            )
            if task.plan.is_other_project:  # whose coverage would be taken for that of the user's files
                self.evidence.record(doubts=self.checkout.doubts()[:20])
            else:
                gather.gather_coverage(coverage, before, self.evidence)
            if task.junit:
                self.evidence.record(**gather.gather_reports(task.junit, before, self.evidence, self.mask))
        self._note_oom()
        self.evidence.record(after=self.observer.describe())
        if number == 1:
            sessions = read_sessions(self.evidence.journals)
            if self.unasked:
                self._ask_for_devices(sessions)
            self._import_frameworks(sessions)

    def _ask_for_devices(self, sessions: list[Session]) -> None:
        """Asks a cpu cell's frameworks for their devices, except those that saw none in every pytest that used them."""
        answers = {answer for session in sessions for answer in session.deviceless.items()}
        deviceless = {name for name, _ in answers if (name, False) not in answers}
        devices = self.observer.devices(self.task.plan, self.unasked, deviceless)
        self.evidence.record(devices=self.mask.value(devices))
        self.unasked = []

    def _import_frameworks(self, sessions: list[Session]) -> None:
        """Imports each framework that was not yet seen to work, since tests skip where one fails to import."""
        plan, state = self.task.plan, self.evidence.state()
        used_pythons = {seen["executable"] for session in sessions for seen in session.observed}
        imported = {module for session in sessions for module in session.modules}
        errors = {}
        for name, installed in state["owned"].items():
            family, is_axis = framework_of(name), name in plan.frameworks
            module = installed["modules"][0] if installed["modules"] else family
            if not module or not (family or is_axis) or module in imported:
                continue
            # An axis counts in the environments where pytest ran, which nox or tox may have made.
            pythons = {path for path in used_pythons if is_axis and os.path.exists(path)} or {sys.executable}
            if family and family in state["devices"] and state["devices"][family]["error"] is None:
                pythons.discard(sys.executable)  # it was imported there to be asked for its devices
            error = self.observer.import_error(module, sorted(pythons))
            if error:
                errors[name] = error
        self.evidence.record(unimportable=self.mask.value(errors))

    def _dump_stacks(self) -> None:
        """Records which tests are running, and asks their processes for their stacks, before they are stopped."""
        current = self.evidence.state().get("round")
        journals = read_sessions(self.evidence.journals)
        sessions = [session for session in journals if session.round == current and not session.closed]
        self.evidence.record(stopped_in=[case.id for session in sessions for case in session.running])
        ours = processes.descendants()
        processes.send((session.pid for session in sessions if session.pid in ours), signal.SIGUSR2)
        time.sleep(0.3 if sessions else 0)
