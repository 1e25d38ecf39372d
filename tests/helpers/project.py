"""A user's project in a temporary folder, and mlmatrix run on it through the command line."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from textwrap import dedent

import yaml

from orchestrator.runner.evidence.cases import Case

ROOT = Path(__file__).parents[2]
CORPUS = ROOT.parent / "shared/corpus"
NO_CORPUS = "no corpus: it is not in this repository, and belongs in ../shared/corpus"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PATIENCE = 600  # only ends a test that hangs
OWN_FRAME = re.compile(r'File "(.*/)?orchestrator/.*\.py", line \d')  # of a traceback, wherever mlmatrix is installed

TRIVIAL = {"run": "true", "junit": False}
HELD = {"run": "echo holding; until [ -e go ]; do sleep 0.1; done", "junit": False}  # until its place releases it


def wait_for(condition, what="it"):
    give_up = time.monotonic() + PATIENCE / 2
    while not (answer := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(0.2)
    return answer


def isolated_environment(cache):
    """No engine, no cluster and none of the contributor's own settings, until a test asks for them."""
    dropped = ("MLMATRIX_", "PYTEST_", "KUBERNETES_", "DOCKER_", "PIP_FIND_LINKS", "FORCE_COLOR")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(dropped)},
        "MLMATRIX_CACHE_DIR": str(cache),
        "DOCKER_HOST": f"unix://{cache}/no-engine.sock",
        "KUBECONFIG": os.devnull,
        "PIP_CONFIG_FILE": os.devnull,
        "UV_PYTHON_DOWNLOADS": "never",
    }


@dataclass
class Ran:
    code: int
    stdout: str
    stderr: str
    out: Path

    def __post_init__(self):
        assert not OWN_FRAME.search(self.stderr), self.stderr

    def __repr__(self):
        return f"exit {self.code}\n{self.stdout}\n{self.stderr}"

    @cached_property
    def results(self):
        assert (self.out / "results.json").exists(), self
        return json.loads((self.out / "results.json").read_text())

    @property
    def cells(self):
        return {cell["id"]: cell for cell in self.results["cells"]}

    @property
    def cell(self):
        (only,) = self.results["cells"]
        return only

    @property
    def reasons(self):
        return {name: cell["reason"] or "passed" for name, cell in self.cells.items()}

    def suite(self, name, cell=None):
        return next(each for each in (self.cells[cell] if cell else self.cell)["suites"] if each["name"] == name)

    def faults(self, suite):
        return [fault["reason"] for fault in self.suite(suite)["faults"]]

    def folder(self, suite, cell=None):
        return self.out / "cells" / (cell or self.cell["id"]) / "suites" / suite

    def log(self, suite, cell=None):
        return (self.folder(suite, cell) / "output.log").read_text(errors="replace")

    def printed(self, suite, cell=None):
        """The lines that the suite itself printed."""
        return [line for line in self.log(suite, cell).splitlines() if not line.startswith("mlmatrix: ")]

    def cases(self, suite, cell=None):
        """In their order, and with a test that ran twice there twice."""
        return [Case(**case) for case in json.loads((self.folder(suite, cell) / "tests.json").read_text())]

    def tests(self, suite, cell=None):
        cases = json.loads((self.folder(suite, cell) / "tests.json").read_text())
        return {case["id"]: {**vars(Case("", "", "")), **case} for case in cases}

    def outcomes(self):
        return {
            (cell["id"], suite["name"], test): case["outcome"]
            for cell in self.results["cells"]
            for suite in cell["suites"]
            for test, case in self.tests(suite["name"], cell["id"]).items()
        }


class Started:
    """A command that is still running."""

    def __init__(self, command, cwd, env, out):
        self.out = out
        self._logs = [out.with_name(f"{out.name}-{time.time_ns()}.{name}") for name in ("stdout", "stderr")]
        with self._logs[0].open("wb") as stdout, self._logs[1].open("wb") as stderr:
            self.process = subprocess.Popen(command, cwd=cwd, env=env, stdout=stdout, stderr=stderr)

    @property
    def stderr(self):
        return self._logs[1].read_text(errors="replace")

    def wait_until_it_says(self, text, times=1):
        wait_for(lambda: self.process.poll() is not None or self.stderr.count(text) >= times, text)
        assert self.stderr.count(text) >= times, self.stderr

    def release(self, place):
        """Lets each HELD task go as it appears, until the run ends."""
        wait_for(lambda: self.process.poll() is not None or place.release(self.run), "the run to end")
        return self.finish()

    @property
    def run(self):
        return json.loads((self.out / "plan.json").read_text())["run"]

    def finish(self, signal=None):
        if signal:
            self.process.send_signal(signal)
        return Ran(self.process.wait(PATIENCE), self._logs[0].read_text(errors="replace"), self.stderr, self.out)


class Project:
    def __init__(self, home, cache):
        self.home, self.path, self.out = home, home / "my project é", home / "out"
        self.path.mkdir()
        self.env = isolated_environment(cache)
        self.flags = ["--backend", "local"]
        self.command = [sys.executable, "-m", "orchestrator"]
        self.started, self.place = [], None

    def on(self, place):
        self.env.update(place.env)
        self.flags, self.place = place.flags, place
        self.command = getattr(place, "command", self.command)
        return self

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        return path

    def spec(self, **keys):
        """One cell with one suite that does nothing, unless `keys` say otherwise."""
        spec = {"matrix": {"python": [PYTHON]}, "suites": {"unit": TRIVIAL}}
        spec.update({key.replace("_", "-"): value for key, value in keys.items()})
        self.write("matrix.yaml", yaml.safe_dump(spec, sort_keys=False))

    def start(self, *arguments, prefix=(), **env):
        command = [*prefix, *self.command, *map(str, arguments)]
        self.started.append(Started(command, self.path, {**self.env, **env}, self.out))
        return self.started[-1]

    def cli(self, *arguments, **env):
        return self.start(*arguments, **env).finish()

    def start_run(self, *arguments, **env):
        if prefix := getattr(self.place, "prefix", ()):
            self.place.prepare(self)
        return self.start("run", *self.flags, "--out", self.out, *arguments, prefix=prefix, **env)

    def run(self, *arguments, **env):
        return self.start_run(*arguments, **env).finish()

    def close(self):
        for started in self.started:
            started.process.terminate()
            started.process.wait(PATIENCE)
