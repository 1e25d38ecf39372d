"""Standard output and error that are closed, full or gone."""

import fcntl
import json
import os
import pty
import subprocess
import sys
import termios
from subprocess import PIPE, STDOUT

import pytest

from helpers.project import HELD, PATIENCE, wait_for

NOX = [sys.executable, "-m", "nox", "-s", "matrix", "--"]


def without_reader(project, *command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        return subprocess.run(command, cwd=project.path, env=project.env, stdout=pipe, stderr=pipe).returncode


def redirected(project, redirection, *arguments):
    return project.cli(*arguments, prefix=["sh", "-c", f'exec "$@" {redirection}', "sh"])


def verdict(project):
    return json.loads((project.out / "results.json").read_text())["verdict"]


def test_no_commands_exit_code_depends_on_its_reader(project):
    project.spec()
    run = ["run", *project.flags, "--out", project.out]
    for arguments in (["lock", *project.flags], run, ["qualify", project.out], ["list"], ["--help"]):
        assert without_reader(project, *project.command, *arguments) == 0, arguments
    assert verdict(project) == "passed"
    assert without_reader(project, *project.command, "run", "--no-such-flag") == 2


def test_nox_keeps_the_verdict_when_its_reader_leaves_after_the_last_progress(project):
    project.spec()
    project.write("noxfile.py", "from orchestrator.nox import add_sessions\nadd_sessions()")
    env = {name: value for name, value in project.env.items() if name != "PYTHONUNBUFFERED"}
    command, pipes = [*NOX, *project.flags, "--out", project.out], {"stdout": PIPE, "stderr": STDOUT}
    with subprocess.Popen(command, cwd=project.path, env=env, **pipes) as process:
        assert any(b"unit: passed" in line for line in process.stdout)
        process.stdout.close()
    assert (process.returncode, verdict(project)) == (0, "passed")


@pytest.mark.parametrize("redirection", ["<&- >&- 2>&-", ">/dev/full 2>&1"])
def test_a_run_with_closed_or_full_output_gives_its_reports(project, redirection):
    project.spec()
    ran = redirected(project, redirection, "run", *project.flags, "--out", project.out)
    assert (ran.code, verdict(project)) == (0, "passed")


def test_data_that_could_not_be_written_is_no_success(project):
    project.spec()
    ran = redirected(project, ">/dev/full", "list", "--json")
    assert (ran.code, "standard output could not be written: No space left" in ran.stderr) == (3, True), ran


def test_a_slow_reader_of_a_non_blocking_pipe_gets_everything(project):
    project.spec(matrix={"a": list(range(500))}, env={"A": "${{ matrix.a }}"})
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with subprocess.Popen([*project.command, "list", "--json"], cwd=project.path, env=project.env, stdout=writer):
        os.close(writer)
        with open(reader, "rb", buffering=0) as pipe:
            assert len(json.loads(b"".join(iter(lambda: pipe.read(1), b"")))) == 500


@pytest.mark.parametrize(("is_controlling", "code", "word"), [(True, 130, "incomplete"), (False, 0, "passed")])
def test_a_terminal_that_closes_stops_its_own_run_and_no_other(project, is_controlling, code, word):
    project.spec(suites={"unit": {**HELD, "run": f"cd {project.home}; touch began; {HELD['run']}"}})
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [*project.command, "run", *project.flags, "--out", project.out],
        cwd=project.path,
        env={**project.env, "TERM": "xterm"},
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
        preexec_fn=lambda: is_controlling and fcntl.ioctl(1, termios.TIOCSCTTY),
    )
    os.close(terminal)
    wait_for((project.home / "began").exists)
    os.close(screen)
    if not is_controlling:
        (project.home / "go").touch()
    assert (process.wait(PATIENCE), verdict(project)) == (code, word)
