"""The command line."""

import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from orchestrator import __version__
from orchestrator.cli import options as flags
from orchestrator.cli.endings import carry_out
from orchestrator.cli.options import DEFAULT_FILE, Options
from orchestrator.errors import UsageError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mlmatrix {__version__}")
        raise typer.Exit


@app.callback()
def _mlmatrix(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Test ML code across framework versions, Python versions and accelerators."""


@app.command("init")
def _init(
    file: flags.File = DEFAULT_FILE,
    workflow: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Take this GitHub workflow's matrix.")
    ] = None,
    job: Annotated[
        str | None, typer.Option("--job", metavar="NAME", help="The workflow's job, if several have one.")
    ] = None,
) -> None:
    """Write a spec from the project's own metadata."""
    from orchestrator.cli.init import init

    init(file, workflow, job)


@app.command("list")
def _list(
    file: flags.File = DEFAULT_FILE,
    only: flags.Only = None,
    cell: flags.Cells = None,
    profile: flags.Profile = None,
    sample: flags.Sample = None,
    var: flags.Variables = None,
    json: flags.Json = False,
) -> None:
    """Expand the matrix into its cells."""
    from orchestrator.cli.listing import list_cells

    options = Options(file=file, only=only, cell=cell, profile=profile, sample=sample, var=var)
    list_cells(options, as_json=json)


@app.command("lock")
def _lock(
    file: flags.File = DEFAULT_FILE,
    only: flags.Only = None,
    cell: flags.Cells = None,
    profile: flags.Profile = None,
    var: flags.Variables = None,
    project: flags.Project = None,
    backend: flags.Backend = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and exit 1 if matrix.lock is out of date.")
    ] = False,
    upgrade: flags.Upgrade = False,
) -> None:
    """Resolve every cell and write matrix.lock."""
    from orchestrator.cli.lock import lock

    options = Options(
        file=file,
        only=only,
        cell=cell,
        profile=profile,
        var=var,
        project=project,
        backend=backend,
        locked=check,
        upgrade=upgrade,
    )
    raise typer.Exit(lock(options))


@app.command("build")
def _build(
    file: flags.File = DEFAULT_FILE,
    only: flags.Only = None,
    cell: flags.Cells = None,
    profile: flags.Profile = None,
    sample: flags.Sample = None,
    var: flags.Variables = None,
    project: flags.Project = None,
    registry: flags.Registry = None,
    locked: flags.Locked = False,
    upgrade: flags.Upgrade = False,
    json: flags.Json = False,
) -> None:
    """Make each cell's image: in the registry, or else in the engine."""
    from orchestrator.cli.build import build

    options = Options(
        file=file,
        only=only,
        cell=cell,
        profile=profile,
        sample=sample,
        var=var,
        project=project,
        registry=registry,
        locked=locked,
        upgrade=upgrade,
    )
    raise typer.Exit(build(options, as_json=json))


@app.command("run", options_metavar="[OPTIONS] [-- PYTEST_ARGS]")
def _run(
    invocation: typer.Context,
    file: flags.File = DEFAULT_FILE,
    only: flags.Only = None,
    cell: flags.Cells = None,
    profile: flags.Profile = None,
    sample: flags.Sample = None,
    suite: flags.Suites = None,
    var: flags.Variables = None,
    project: flags.Project = None,
    backend: flags.Backend = None,
    registry: flags.Registry = None,
    namespace: flags.Namespace = None,
    context: flags.Context = None,
    locked: flags.Locked = False,
    upgrade: flags.Upgrade = False,
    out: flags.OptionalOut = None,
    jobs: flags.Jobs = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Carry on with the run in --out, or else with the latest.")
    ] = False,
    failed: Annotated[bool, typer.Option("--failed", help="Run only what did not pass last time.")] = False,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Cancel the rest at the first failure.")] = False,
    reuse: Annotated[bool, typer.Option("--reuse", help="Skip the tasks that have passed unchanged before.")] = False,
) -> None:
    """Lock, build, run, gather and report."""
    from orchestrator.cli.run import run

    options = Options(
        file=file,
        only=only,
        cell=cell,
        profile=profile,
        sample=sample,
        suite=suite,
        var=var,
        project=project,
        backend=backend,
        registry=registry,
        namespace=namespace,
        context=context,
        locked=locked,
        upgrade=upgrade,
        fail_fast=fail_fast,
        reuse=reuse,
        args=invocation.obj,
    )
    raise typer.Exit(run(options, out, jobs, resume=resume, failed=failed))


@app.command("render", options_metavar="[OPTIONS] [-- PYTEST_ARGS]")
def _render(
    invocation: typer.Context,
    out: flags.Out,
    file: flags.File = DEFAULT_FILE,
    only: flags.Only = None,
    cell: flags.Cells = None,
    profile: flags.Profile = None,
    sample: flags.Sample = None,
    suite: flags.Suites = None,
    var: flags.Variables = None,
    project: flags.Project = None,
    registry: flags.Registry = None,
    namespace: flags.Namespace = None,
    context: flags.Context = None,
    locked: flags.Locked = False,
    upgrade: flags.Upgrade = False,
) -> None:
    """Build, record the run, and print its Jobs for kubectl."""
    from orchestrator.cli.kubectl import render

    options = Options(
        file=file,
        only=only,
        cell=cell,
        profile=profile,
        sample=sample,
        suite=suite,
        var=var,
        project=project,
        backend="kubernetes",
        registry=registry,
        namespace=namespace,
        context=context,
        locked=locked,
        upgrade=upgrade,
        args=invocation.obj,
    )
    raise typer.Exit(render(options, out))


@app.command("collect")
def _collect(out: flags.Out, namespace: flags.Namespace = None, context: flags.Context = None) -> None:
    """Wait for the Jobs of a rendered run, and gather them."""
    from orchestrator.cli.kubectl import collect

    raise typer.Exit(collect(out, namespace, context))


@app.command("report")
def _report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run's folder.")]) -> None:
    """Write a run's reports again from its stored results."""
    from orchestrator.cli.run import report

    raise typer.Exit(report(folder))


@app.command("qualify")
def _qualify(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Runs of one artifact. The first gets the evidence.")
    ],
    baseline: Annotated[
        Path | None, typer.Option("--baseline", metavar="DIR", help="An earlier run to compare with.")
    ] = None,
    file: flags.File = DEFAULT_FILE,
    var: flags.Variables = None,
    project: flags.Project = None,
) -> None:
    """Apply the gate, and write the evidence."""
    from orchestrator.cli.qualify import qualify

    raise typer.Exit(qualify(Options(file, var=var, project=project), folders, baseline))


@app.command("bisect")
def _bisect(
    test: Annotated[str, typer.Argument(metavar="TEST", help="The failing test's id.")],
    good: Annotated[str, typer.Option("--good", metavar="ID", help="A cell in which it passes.")],
    bad: Annotated[str, typer.Option("--bad", metavar="ID", help="A cell in which it fails.")],
    package: Annotated[str | None, typer.Option("--package", metavar="NAME", help="Default: found by trying.")] = None,
    suite: flags.OneSuite = None,
    file: flags.File = DEFAULT_FILE,
    var: flags.Variables = None,
    project: flags.Project = None,
    backend: flags.Backend = None,
    registry: flags.Registry = None,
    namespace: flags.Namespace = None,
    context: flags.Context = None,
) -> None:
    """Find the release of a package that broke a test."""
    from orchestrator.cli.bisect import bisect

    options = Options(
        file=file,
        cell=[good, bad],
        suite=[suite] if suite else None,
        var=var,
        project=project,
        backend=backend,
        registry=registry,
        namespace=namespace,
        context=context,
    )
    raise typer.Exit(bisect(options, test, package))


@app.command("shell", options_metavar="[OPTIONS] [-- COMMAND...]")
def _shell(
    invocation: typer.Context,
    cell: Annotated[str, typer.Argument(metavar="ID", help="The cell.")],
    suite: flags.OneSuite = None,
    file: flags.File = DEFAULT_FILE,
    var: flags.Variables = None,
    project: flags.Project = None,
    backend: flags.Backend = None,
) -> None:
    """Open a cell's environment, or run a command in it."""
    from orchestrator.cli.shell import shell

    options = Options(
        file=file, cell=[cell], suite=[suite] if suite else None, var=var, project=project, backend=backend
    )
    raise typer.Exit(shell(options, invocation.obj))


@app.command("doctor")
def _doctor(
    file: flags.File = DEFAULT_FILE,
    var: flags.Variables = None,
    backend: flags.Backend = None,
    registry: flags.Registry = None,
    namespace: flags.Namespace = None,
    context: flags.Context = None,
) -> None:
    """Check the engine, the registry, the cluster and the accelerators."""
    from orchestrator.cli.doctor import doctor

    options = Options(file=file, var=var, backend=backend, registry=registry, namespace=namespace, context=context)
    raise typer.Exit(doctor(options))


@app.command("clean")
def _clean(
    out: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="Remove only what is left of this run.")
    ] = None,
    namespace: flags.Namespace = None,
    context: flags.Context = None,
    older_than: Annotated[
        str | None, typer.Option("--older-than", metavar="AGE", help="Keep what was used within this time, as in 7d.")
    ] = None,
) -> None:
    """Remove what runs have left, and prune the cache and images."""
    from orchestrator.cli.clean import clean_all, clean_run

    if out and older_than:
        raise UsageError("--older-than is for the cache and the images, which --out leaves alone. Give one of them.")
    if not out and (namespace or context):
        raise UsageError("--namespace and --context say where one run is. Name its folder with --out.")
    raise typer.Exit(clean_run(out, namespace, context) if out else clean_all(older_than))


def invoke(arguments: Sequence[str]) -> int:
    """Runs one command line in this process, and returns its exit code."""
    name = arguments[0] if arguments else ""
    split = arguments.index("--") if "--" in arguments and name in ("run", "render", "shell") else len(arguments)
    return carry_out(
        lambda: app(list(arguments[:split]), prog_name="mlmatrix", obj=list(arguments[split + 1 :])),
        needs_output=name in ("list", "build", "render", "bisect", "doctor"),
    )


def main() -> NoReturn:
    gc.set_threshold(100_000)  # imports and test results make many objects and few cycles
    code = invoke(sys.argv[1:])
    gc.freeze()  # no last collection
    sys.exit(code)
