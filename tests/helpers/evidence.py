"""Writes evidence folders as the runner and its pytest plugin would, with no process started."""

import json
from dataclasses import asdict

from orchestrator.runner.evidence.cases import Case
from orchestrator.runner.evidence.folder import Evidence
from orchestrator.runner.judging.judge import judge
from orchestrator.runner.task import Plan, Task

SITE = "/env/site-packages"


def environment(**changes):
    """The probe's description of the environment that `Attempt` plans."""
    return {
        "python": "3.12.7",
        "implementation": "cpython",
        "executable": "/env/bin/python",
        "base_executable": "/usr/bin/python3.12",
        "prefix": "/env",
        "os": "linux",
        "os_release": "Debian",
        "libc": "glibc 2.36",
        "arch": "x86_64",
        "host": "node-1",
        "packages": {"torch": "2.4.0", "numpy": "2.0.0"},
        **changes,
    }


def begin(test):
    return {"event": "begin", "id": test}


def report(test, outcome, when="call", message="it went wrong"):
    texts = {} if outcome == "passed" else {"message": message, "text": "", "output": ""}
    return {"event": "report", "id": test, "when": when, "outcome": outcome, "time": 0.1, **texts}


def end(test):
    return {"event": "end", "id": test}


def ran(**outcomes):
    """The events of tests that each came to their end."""
    return [event for test, outcome in outcomes.items() for event in (begin(test), report(test, outcome), end(test))]


class Attempt:
    """Starts as the evidence of a sound environment, and of a command that exited with 0 and has reported nothing."""

    def __init__(self, folder):
        packages = environment()["packages"]
        plan = Plan(python="3.12", os="linux", arch="x86_64", packages=packages, frameworks=["torch"])
        self.task = Task("unit", "pytest", plan, timeout=60)
        self.evidence = Evidence(folder)
        self.evidence.journals.mkdir()
        self.record = self.evidence.record
        self.record(phase="run", round=1, exit=0, finished=True, observed=environment(), after=environment())
        self.record(owned={"torch": {"home": SITE, "modules": ["torch"]}})
        self.record(devices={"torch": {"names": [], "error": None}})

    def forget(self, key):
        state = self.evidence.state()
        del state[key]
        self.evidence.state_file.write_text(json.dumps(state))

    def prints(self, text):
        self.evidence.log_parts[0].write_text(text)

    def junit(self, *outcomes, **keys):
        """Adds a report of the suite's own, with a case for each outcome."""
        cases = [Case(f"case{number}", "suite", "case", outcome, **keys) for number, outcome in enumerate(outcomes)]
        self.evidence.cases_file.write_text(json.dumps([asdict(case) for case in cases]))
        self.record(reports=1)

    def journal(self, tests, events, *, status=None, observed=None, modules=None, is_command=True):
        """Writes the journal of a pytest that collected `tests`. Without a status, it breaks off after `events`."""
        pid = len(list(self.evidence.journals.glob("*.jsonl"))) + 1
        observed = observed or environment()
        process = {"pid": pid, "worker": False, "round": self.evidence.state()["round"], "is_command": is_command}
        events = [{"event": "start", **process, "observed": observed}, {"event": "select", "offered": tests}, *events]
        if status is not None:
            events += [
                {"event": "imports", "packages": observed["packages"], "modules": modules or {}, "deviceless": {}},
                {"event": "finish", "collected": len(tests), "xml": None},
                {"event": "exit", "status": status},
                {"event": "close"},
            ]
        path = self.evidence.journals / f"{pid}-{pid}.jsonl"
        path.write_text("".join(json.dumps(event) + "\n" for event in events))
        return path

    def pytest(self, **outcomes):
        """Writes the journal and the exit code of a pytest that ran these tests to its end."""
        status = 1 if "failed" in outcomes.values() else 0
        self.record(exit=status)
        return self.journal(list(outcomes), ran(**outcomes), status=status)

    def next_round(self):
        self.judge(midway=True).tally.write(self.evidence.earlier)
        self.record(round=self.evidence.state()["round"] + 1, exit=0)

    def judge(self, **keys):
        return judge(self.task, self.evidence, **keys)
