"""Three ways to test one checkout: mlmatrix with --changed, pytest-testmon, and plain pytest on everything."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import yaml
from uv import find_uv_bin

from benchmarks.measure import MLMATRIX, measure
from orchestrator.environments.pythons import Pythons
from orchestrator.resolve.lockfile import read_lock_file
from orchestrator.runner.evidence.junit import read_report


class Answer(NamedTuple):
    has_passed: bool
    seconds: dict[tuple[str, str], float]  # of each test that ran, by its class and name
    failed: set[tuple[str, str]]


def _answer(has_passed: bool, cases) -> Answer:
    keyed = {(case["classname"], case["name"]): case for case in cases}
    failed = {key for key, case in keyed.items() if case["outcome"] in ("failed", "errored")}
    return Answer(has_passed, {key: case["time"] for key, case in keyed.items()}, failed)


class Contenders:
    """The peers run in the checkout, in a virtual environment with the packages that mlmatrix has locked."""

    def __init__(
        self, home: Path, repository: Path, python: str, pytest_args: list[str], patience: int, under: list[str]
    ) -> None:
        self.patience, self._under = patience, under
        self.home, self.checkout, self._python, self.pytest_args = home, home / "checkout", python, pytest_args
        measure(["git", "clone", "--quiet", repository, self.checkout])
        (self.checkout / ".git/info/exclude").write_text("matrix.*\n.mlmatrix\n__pycache__\n.pytest_cache\n")
        measure([find_uv_bin(), "venv", "--python", Pythons().executable(python), home / "venv"])
        self._records, self._data, self._pins = home / "cache/records", home / "testmon/data", ""
        self._data.parent.mkdir()

    def git(self, *arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=self.checkout, check=True, capture_output=True, text=True).stdout

    def require(self, requirements: list[str]) -> None:
        command = shlex.join([*self._under, "python", "-m", "pytest", *self.pytest_args])
        spec = {"matrix": {"python": [self._python]}, "requirements": ["pytest", *requirements]}
        (self.checkout / "matrix.yaml").write_text(
            yaml.safe_dump({**spec, "suites": {"unit": {"run": command, "timeout": f"{self.patience}s"}}})
        )

    def keep_records(self) -> None:
        for folder in (self._records, self._data.parent):
            shutil.copytree(folder, self.home / f"kept-{folder.name}")

    def restore_records(self) -> None:
        for folder in (self._records, self._data.parent):
            shutil.rmtree(folder)
            shutil.copytree(self.home / f"kept-{folder.name}", folder)

    def mlmatrix(self) -> Answer:
        out = self.home / "out"
        command = [MLMATRIX, "run", "--changed", "--explain", "--backend=local", f"--out={out}"]
        env = {**os.environ, "MLMATRIX_CACHE_DIR": str(self.home / "cache")}
        ran = subprocess.run(command, cwd=self.checkout, env=env, capture_output=True, text=True)
        if ran.returncode not in (0, 1):
            raise SystemExit(f"mlmatrix gave no verdict:\n{ran.stdout}{ran.stderr}")
        self.explanation = ran.stdout
        self._install(read_lock_file(out / "run.lock").entries[0].lock.versions)
        cases = [case for path in out.glob("cells/*/suites/unit/tests.json") for case in json.loads(path.read_text())]
        return _answer(ran.returncode == 0, cases)

    def _install(self, versions) -> None:
        pins = "".join(f"{name}=={version}\n" for name, version in versions.items())
        if pins != self._pins:
            command = [find_uv_bin(), "pip", "install", "--exact", "--compile-bytecode", "--python", self.home / "venv"]
            measure([*command, "--requirement", "-"], self.home, stdin=f"{pins}pytest-testmon\n")
            self._pins = pins

    def testmon(self) -> Answer:
        """Without its `forceselect`, a -k in the arguments would turn its selection off."""
        return self._pytest("--testmon", "--testmon-forceselect")

    def everything(self) -> Answer:
        return self._pytest("-p", "no:pytest-testmon")

    def _pytest(self, *flags: str) -> Answer:
        report = self.home / "report.xml"
        report.unlink(missing_ok=True)
        command = [self.home / "venv/bin/python", "-m", "pytest", *self.pytest_args, *flags, f"--junitxml={report}"]
        env = {
            **os.environ,
            "PYTHONPATH": str(self.checkout / "src"),
            "PYTHONDONTWRITEBYTECODE": "1",  # two faults within a second may leave a file's size and time the same
            "TESTMON_DATAFILE": str(self._data),
        }
        try:
            code = subprocess.run(
                [*self._under, *command], cwd=self.checkout, env=env, capture_output=True, timeout=self.patience
            ).returncode
        except subprocess.TimeoutExpired:
            code = 1
        return _answer(code in (0, 5), map(vars, read_report(report)) if report.exists() else [])
