"""The project's tasks. Each works with nothing but nox installed."""

import signal
import subprocess
from importlib import metadata
from pathlib import Path

import nox

PROJECT = nox.project.load_toml(Path(__file__).with_name("pyproject.toml"))
REQUIRE_CLUSTER = {"MLMATRIX_TEST_REQUIRE": "engine,cluster"}

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"


def install(session: nox.Session, *groups: str) -> None:
    session.env["PYTHONDONTWRITEBYTECODE"] = None  # uv compiles nothing, so each command would compile its imports
    session.install("--editable", ".", *nox.project.dependency_groups(PROJECT, *groups))


if any(each.read_text("INSTALLER") for each in metadata.distributions(name="mlmatrix")):
    from orchestrator.nox import add_sessions

    add_sessions()
else:

    @nox.session
    def matrix(session: nox.Session) -> None:
        """Run the test matrix in matrix.yaml."""
        hand_over(session, "mlmatrix", "run")

    @nox.session(default=False)
    def qualify(session: nox.Session) -> None:
        """Build the wheel, run the whole matrix against it, and apply the gate."""
        hand_over(session, "nox", "--session", "qualify", "--")

    def hand_over(session: nox.Session, program: str, *arguments: str) -> None:
        install(session)
        # session.run would turn every exit code into 1, and leave the run going on SIGTERM.
        child = subprocess.Popen([f"{session.bin}/{program}", *arguments, *session.posargs])
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: child.send_signal(number))
        if code := child.wait():
            raise SystemExit(code)


@nox.session(default=False)
def tests(session: nox.Session) -> None:
    """Run mlmatrix's own tests. Arguments go to pytest."""
    install(session, "test")
    session.run("pytest", *(session.posargs or ["--numprocesses=4", "--dist=loadfile", "--no-loadscope-reorder"]))


@nox.session(default=False)
def lint(session: nox.Session) -> None:
    """Check style, types and the order of imports between the stages."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy", "--strict")
    session.run("lint-imports")


@nox.session(default=False)
def examples(session: nox.Session) -> None:
    """Run the examples as Jobs on the test cluster. It takes half an hour and 25 GB of disk. Arguments go to pytest."""
    install(session, "test")
    session.run("pytest", "--capture=no", "tests/examples.py", *session.posargs, env=REQUIRE_CLUSTER)


@nox.session(default=False)
def benchmark(session: nox.Session) -> None:
    """Measure mlmatrix beside its peers. Arguments name the benchmarks; the default is all."""
    install(session, "benchmark")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session(default=False)
def differential(session: nox.Session) -> None:
    """Compare mlmatrix with plain pytest on generated projects. The argument gives their seeds, as in 1-1000."""
    install(session, "test")
    seeds = {"MLMATRIX_TEST_SEEDS": next(iter(session.posargs), "1-1000")}
    session.run("pytest", "--verbose", "tests/test_differential.py", env=seeds)


@nox.session(default=False)
def chaos(session: nox.Session) -> None:
    """Run 48 tasks on the test cluster while it is being broken, and compare with an undisturbed run."""
    install(session, "test")
    session.run("pytest", "--capture=no", "tests/chaos.py", env=REQUIRE_CLUSTER)
