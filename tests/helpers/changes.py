"""A project that is edited and run with --changed, step by step."""

import secrets

import pytest

from helpers.project import PYTHON
from orchestrator.environments.pythons import Pythons

# Each way of tracing. The oldest Python that has one is slow to set up.
PYTHONS = [PYTHON, "3.12", pytest.param("3.8", marks=pytest.mark.slow)]
NO_TASK = None


class Edited:
    def __init__(self, project, /, files, python=PYTHON, suite=None, **keys):
        if python != PYTHON and not Pythons().find(python):
            pytest.skip(f"no Python {python}")
        self.project, self.suite = project, f"s{secrets.token_hex(4)}"  # all tests share one cache, and its records
        self.keys = {"matrix": {"python": [python]}, "requirements": ["pytest"], **keys}
        self.define(**suite or {})
        for name, text in files.items():
            project.write(name, text)

    def define(self, **suite):
        self.project.spec(**self.keys, suites={self.suite: {"run": "pytest", **suite}})

    def edit(self, name, old, new):
        path = self.project.path / name
        text = path.read_text()
        assert text.count(old) == 1, (name, old)
        path.write_text(text.replace(old, new))

    def run(self, *flags, code=0):
        """Returns the names of the tests that ran, without `test_`, or NO_TASK."""
        self.ran = self.project.run("--changed", "--explain", *flags)
        assert self.ran.code == code, self.ran
        if not self.ran.suite(self.suite)["logs"]:
            return NO_TASK
        return {test.rpartition("::")[2].removeprefix("test_") for test in self.ran.tests(self.suite)}

    def after(self, name, old, new, code=0):
        self.edit(name, old, new)
        return self.run(code=code)

    def after_writing(self, name, text, code=0):
        self.project.write(name, text)
        return self.run(code=code)
