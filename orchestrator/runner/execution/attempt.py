"""One host's attempt at a task, from its services to the exit code."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..checkout.prepare import Checkout
from ..evidence.cases import count
from ..evidence.folder import Evidence
from ..evidence.journal import Session, read_sessions
from ..hooks.mlmatrix_mask import Mask
from ..hooks.mlmatrix_startup import PYTEST_VARIABLE
from ..judging.judge import Judgement, judge
from ..judging.proof import framework_of, objection
from ..judging.tally import next_round
from ..task import VARIABLE, Task
from . import gather, processes
from .environment import environment_of, places_of, with_launchers
from .group import END, Group
from .marks import Marks
from .observe import PROBE_SECONDS, NoAnswer, Observer, facts_in, survey_question
from .output import Output
from .services import NoService, Services
from .supervise import Stopped, Supervisor


def run(folder: str, parent: str = "", *temporary: str) -> int:
    """Outside a container, `parent` is the orchestrator's pid. Should that die, the `temporary` folders are removed."""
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
    counts = count(judgement.cases)
    summary = ", ".join(f"{number} {name}" for name, number in counts.items() if number and name != "total")
    failure = f"failed ({judgement.reason}): {judgement.detail}" if judgement.reason else "failed on another host"
    line = f"passed ({summary or 'no test here'})" if has_passed else failure
    sys.stdout.buffer.write(f"mlmatrix: {line}\n".encode(errors="replace"))
    return 0 if has_passed else 1


class _Attempt:
    def __init__(self, task: Task, evidence: Evidence, parent: int | None) -> None:
        self.task, self.evidence, self.contained = task, evidence, parent is None
        self.group, self.step = Group(), "ready"
        self.mask = Mask(task.secrets)
        self.output = Output(evidence.log_parts, self.mask)
        self.supervisor = Supervisor(self.output, evidence, None if self.contained else task.memory, parent)
        self.supervisor.before_stopping = self._dump_stacks
        self.env = environment_of(task, self.group)
        self.observer = Observer(self.supervisor, self.env)
        self.services = Services(self.supervisor, evidence.services, self.mask, self.env)
        self.root = Path.cwd()
        self.checkout, self.marks = Checkout(task.plan, self.root, evidence.folder), Marks(evidence.folder / "marks")
        self.seconds_left = task.timeout
        self.unasked: list[str] = []  # the frameworks that are asked for their devices only after the first round

    def carry_out(self) -> None:
        self.evidence.record(began=time.time(), root=str(self.root), oom_kills=processes.oom_kills())
        try:
            if self._assemble() and self._set_up() and self._check():
                self._exchange({})
                self._test()
        except Stopped as stop:
            self.evidence.record(**{stop.cause: True})
        except NoAnswer as error:
            self.evidence.record(broken=f"the cell's Python could not describe itself: {error}")
        except NoService as error:
            self.evidence.record(unstartable=str(error))
        except OSError as error:
            text = f"{error.filename or 'the suite'}: {error.strerror}. Check run, setup and workdir."
            self.evidence.record(unstartable=text)
        warnings = self.services.warnings()
        self.supervisor.end_all()
        self.services.close()
        self._note_oom()
        warnings += gather.gather_artifacts(self.task.artifacts, self.evidence)
        self.evidence.record(warnings=self.mask.value(warnings))
        self.output.close()
        self.evidence.record(ended=time.time(), finished=not self.evidence.state().get("cancelled"))

    def conclude(self, judgement: Judgement) -> bool:
        """Whether the whole task has passed. A host or a shard may have had nothing to run."""
        mine = {"failed": bool(judgement.reason and not judgement.is_idle), "reason": judgement.reason}
        with suppress(Stopped):
            hosts = self.group.exchange(
                END, mine, 0 if "incomplete" in self.evidence.state() else 60, self.supervisor.pause
            )
            if all(host and not host["failed"] for host in hosts):
                enough = (None, "no-tests") if self.task.shards > 1 else (None,)
                return any(host["reason"] in enough for host in hosts)
        return False

    def _note_oom(self) -> None:
        if self.contained and processes.oom_kills() > self.evidence.state().get("oom_kills", 0):
            self.evidence.record(oom=True)

    def _assemble(self) -> bool:
        missing = self.group.assemble(self.task.start_timeout, self.supervisor.pause)
        if missing:
            self.evidence.record(incomplete=missing)
        return not missing

    def _exchange(self, value: dict[str, Any]) -> list[dict[str, Any]]:
        """Waits for the other hosts to get as far."""
        seconds = self.task.timeout + sum(each.timeout for each in self.task.services) + 4 * PROBE_SECONDS
        values = self.group.exchange(self.step, value, seconds, self.supervisor.pause)
        if None in values and self.step == "ready":
            raise Stopped("peer_failed")
        return [value or {"is_final": True} for value in values]

    def _command(self, command: str | list[str], env: dict[str, str]) -> int:
        """Setup, run and its retries share the suite's timeout. The checks between them are not charged to it."""
        deadline = time.monotonic() + self.seconds_left
        try:
            return self.supervisor.run(command, env, deadline, unless=lambda: self.group.has_failed(self.step))
        finally:
            self.seconds_left = deadline - time.monotonic()

    def _set_up(self) -> bool:
        self.evidence.record(phase="setup")
        os.chdir(self.task.workdir)
        if not self.group.shares_localhost:
            for service in self.task.services:
                self.services.start(service)
        if self.task.services:
            self.group.exchange("services", {}, sum(each.timeout for each in self.task.services), self.supervisor.pause)
        code = self._command(self.task.setup, self.env) if self.task.setup else 0
        if code:
            self.evidence.record(setup_exit=code)
        self.supervisor.spare_running()
        return not code

    def _check(self) -> bool:
        plan = self.task.plan
        self.evidence.record(phase="check")
        survey = self.observer.ask(*survey_question(plan))
        facts = facts_in(survey)
        observed = facts["observed"]
        observed["host"] = os.environ.get("MLMATRIX_NODE") or observed["host"]  # a pod's own name says nothing
        self.evidence.record(**facts)
        if objection(plan, self.evidence.state()):
            return False
        frameworks = sorted(set(filter(None, map(framework_of, observed["packages"]))))
        if plan.accelerator == "cpu" and frameworks and not plan.check:
            self.unasked = frameworks  # importing one takes seconds, and the tests are about to do so anyway
        else:
            self.evidence.record(devices=self.mask.value(self.observer.devices(plan, frameworks)))
        versions = "".join(f", {name} {observed['packages'].get(name)}" for name in plan.frameworks)
        self.output.note(f"Python {observed['python']}{versions}, {plan.accelerator}, on {observed['host']}")
        self.env.update(self.checkout.prepare(survey))
        self.evidence.record(project_copies=self.checkout.project_copies)
        return not objection(plan, self.evidence.state())

    def _test(self) -> None:
        """After a crash, rounds go on beyond `retries` for as long as they reach tests that have not run."""
        task, number = self.task, 1
        env = with_launchers(self.env) if task.existing else self.env
        selection: dict[str, Any] | None = {}
        while selection is not None:
            self._round(number, selection, env)
            if not task.retries and task.hosts == 1:
                return
            judgement = judge(task, self.evidence, midway=True)
            has_failed = bool(judgement.reason and not judgement.is_idle)
            mine = {"failed": has_failed, "is_final": has_failed and not judgement.may_retry}
            mine["goes_on"] = number <= task.retries or (judgement.has_new_crash and bool(task.retries))
            hosts = self._exchange({**mine, **(judgement.tally.standing(task.retries) if task.retries else {})})
            if any(host["is_final"] for host in hosts) or not any(host["goes_on"] for host in hosts):
                return
            selection, number = next_round(hosts), number + 1
            if selection:
                judgement.tally.write(self.evidence.earlier)
                self.output.note(f"attempt {number}, for the tests that failed or were not reached")

    def _round(self, number: int, selection: dict[str, Any], env: dict[str, str]) -> None:
        task, self.step = self.task, f"round {number}"
        self.evidence.selection.write_text(json.dumps({**selection, "durations": task.durations, "only": task.only}))
        settings = {
            "folder": str(self.evidence.journals),
            "args": task.pytest_args,
            "secrets": task.secrets,
            "modules": [module for facts in self.evidence.state()["owned"].values() for module in facts["modules"]],
            "unasked": self.unasked,
            "round": number,
            "retries": task.retries,
            "runner": os.getpid(),
            "places": places_of(self.root),
            "shard": [task.shard, task.shards],
            "selection": str(self.evidence.selection),
        }
        env = {**env, PYTEST_VARIABLE: json.dumps(settings), **self.marks.begin_round(task.hosts)}
        coverage = gather.coverage_globs(self.env)
        before = gather.stamps([*(task.junit or []), *coverage])
        self.evidence.cases_file.write_text("[]")
        self.evidence.record(phase="run", round=number, exit=None, peer_failed=False, stopped_in=[])
        started = time.monotonic()
        try:
            code = self._command(task.run, {**env, "MLMATRIX_ATTEMPT": str(number)})
            self.evidence.record(exit=code, seconds=time.monotonic() - started)
            self.supervisor.end_all(spares=True)
        except Stopped as stop:
            if stop.cause != "peer_failed":
                raise
            self.evidence.record(peer_failed=True)
        finally:
            marks = self.marks.facts(names_reports=bool(task.junit))
            self.evidence.record(omitted=self.checkout.omitted()[:100], **marks)
            gather.gather_coverage(coverage, before, self.evidence)
            if task.junit:
                self.evidence.record(**gather.gather_reports(task.junit, before, self.evidence, self.mask))
        self._note_oom()
        self.evidence.record(after=self.observer.ask("describe"))
        if number == 1:
            sessions = read_sessions(self.evidence.journals)
            if self.unasked:
                self._ask_for_devices(sessions)
            self._import_frameworks(sessions)

    def _ask_for_devices(self, sessions: list[Session]) -> None:
        """A framework is imported again unless each pytest process that started it has cleared it."""
        answers = {each for session in sessions for each in session.deviceless.items()}
        deviceless = {name for name, _ in answers if (name, False) not in answers}
        devices = self.observer.devices(self.task.plan, self.unasked, deviceless)
        self.evidence.record(devices=self.mask.value(devices))
        self.unasked = []

    def _import_frameworks(self, sessions: list[Session]) -> None:
        """Tests skip without a framework that fails to import. So each is imported, unless that was seen to work."""
        plan, state, errors = self.task.plan, self.evidence.state(), {}
        used = {seen["executable"] for session in sessions for seen in session.observed}
        for name, owned in state["owned"].items():
            family = framework_of(name)
            module = next(iter(owned["modules"]), family)
            if not module or not (family or name in plan.frameworks) or any(module in s.modules for s in sessions):
                continue
            # An axis counts in the environments where pytest ran, which nox or tox may have made.
            pythons = set(filter(os.path.exists, used if name in plan.frameworks else ())) or {sys.executable}
            if state["devices"].get(family, {"error": True})["error"] is None:
                pythons.discard(sys.executable)
            errors[name] = self.observer.import_error(module, sorted(pythons))
        self.evidence.record(unimportable=self.mask.value({name: text for name, text in errors.items() if text}))

    def _dump_stacks(self) -> None:
        current = self.evidence.state().get("round")
        sessions = [each for each in read_sessions(self.evidence.journals) if each.round == current and not each.closed]
        self.evidence.record(stopped_in=[case.id for session in sessions for case in session.running])
        ours = processes.descendants()
        processes.send((session.pid for session in sessions if session.pid in ours), signal.SIGUSR2)
        time.sleep(0.3 if sessions else 0)
