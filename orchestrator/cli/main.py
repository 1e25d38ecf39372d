"""The command line. Each command passes its flags to a method of `Matrix`, and prints the result."""

import copy
import gc
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from orchestrator import __version__
from orchestrator.api import Matrix
from orchestrator.cli import github, output
from orchestrator.cli import options as flags
from orchestrator.cli.options import DEFAULT_FILE, variables_of
from orchestrator.cli.terminal import Terminal

_WITH_TRAILING_ARGUMENTS = ("run", "render", "shell", "upgrade", "bounds")

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _terminal(invocation: typer.Context) -> Terminal:
    terminal: Terminal = invocation.obj
    return terminal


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
    invocation: typer.Context,
    file: flags.File = DEFAULT_FILE,
    imported: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Import a GitHub workflow, a tox file or a noxfile.")
    ] = None,
    job: Annotated[
        list[str] | None, typer.Option("--job", metavar="NAME", help="Only this job of the workflow. Repeatable.")
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option("--env", metavar="NAME", help="Only this tox environment or nox session. Repeatable."),
    ] = None,
    ci: Annotated[str | None, typer.Option("--ci", metavar="KIND", help="Write CI files: github or gitlab.")] = None,
    source: Annotated[
        str | None, typer.Option("--source", metavar="URL", help="Where the CI files install mlmatrix from.")
    ] = None,
) -> None:
    """Write a spec from the project's own metadata, or from its CI."""
    with _terminal(invocation).controls() as controls:
        result = Matrix(file).init(from_=imported, job=job, env=env, ci=ci, source=source, **controls)
    raise typer.Exit(output.of_init(result))


@app.command("list")
def _list(
    invocation: typer.Context,
    file: flags.File = DEFAULT_FILE,
    only: flags.Only = None,
    cell: flags.Cells = None,
    profile: flags.Profile = None,
    sample: flags.Sample = None,
    var: flags.Variables = None,
    json: flags.Json = False,
) -> None:
    """Expand the matrix into its cells."""
    matrix = Matrix(file, variables=variables_of(var))
    with _terminal(invocation).controls() as controls:
        result = matrix.list(only=only, cell=cell, profile=profile, sample=sample, **controls)
    raise typer.Exit(output.of_list(result, as_json=json))


@app.command("lock")
def _lock(
    invocation: typer.Context,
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
    upgrade_package: Annotated[
        list[str] | None,
        typer.Option(
            "--upgrade-package", metavar="NAME", help="Move only this package, and what it forces. Repeatable."
        ),
    ] = None,
    platform: Annotated[
        list[str] | None,
        typer.Option("--platform", metavar="OS-ARCH", help="Lock for this one too, as in linux-x86_64. Repeatable."),
    ] = None,
) -> None:
    """Resolve every cell and write matrix.lock."""
    matrix = Matrix(file, variables=variables_of(var))
    with _terminal(invocation).controls() as controls:
        result = matrix.lock(
            only=only,
            cell=cell,
            profile=profile,
            project=project,
            backend=backend,
            check=check,
            upgrade=upgrade,
            upgrade_package=upgrade_package,
            platform=platform,
            **controls,
        )
    raise typer.Exit(output.of_lock(result))


@app.command("build")
def _build(
    invocation: typer.Context,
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
    matrix = Matrix(file, variables=variables_of(var))
    with _terminal(invocation).controls() as controls:
        result = matrix.build(
            only=only,
            cell=cell,
            profile=profile,
            sample=sample,
            project=project,
            registry=registry,
            locked=locked,
            upgrade=upgrade,
            **controls,
        )
    raise typer.Exit(output.of_build(result, as_json=json))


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
    changed: Annotated[bool, typer.Option("--changed", help="Run only the tests that a change affects.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Do that again after each save.")] = False,
    explain: Annotated[bool, typer.Option("--explain", help="With --changed, say why each test ran.")] = False,
    record: Annotated[bool, typer.Option("--record", help="Run every test, and record it for --changed.")] = False,
    test: Annotated[str | None, typer.Option("--test", metavar="ID", help="Run only this pytest test.")] = None,
    live: Annotated[bool, typer.Option("--live", help="Show the tests' output as it comes.")] = False,
    part: Annotated[
        str | None, typer.Option("--part", metavar="K/N", help="Run one of N parts of the selection, for `merge`.")
    ] = None,
    this_platform: flags.ThisPlatform = False,
    run: flags.OfRun = None,
    split_junit: flags.SplitJunit = None,
) -> None:
    """Lock, build, run, gather and report."""
    matrix = Matrix(file, variables=variables_of(var))
    with github.output_as_text(), _terminal(invocation).controls() as controls:
        result = matrix.run(
            only=only,
            cell=cell,
            suite=suite,
            profile=profile,
            sample=sample,
            project=project,
            backend=backend,
            registry=registry,
            namespace=namespace,
            context=context,
            locked=locked,
            upgrade=upgrade,
            out=out,
            jobs=jobs,
            resume=resume,
            failed=failed,
            fail_fast=fail_fast,
            reuse=reuse,
            changed=changed,
            watch=watch,
            explain=explain,
            record=record,
            test=test,
            live=live,
            part=part,
            this_platform=this_platform,
            run=run,
            split_junit=split_junit,
            args=_terminal(invocation).trailing_arguments,
            **controls,
        )
    raise typer.Exit(output.of_run(result))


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
    matrix = Matrix(file, variables=variables_of(var))
    with _terminal(invocation).controls() as controls:
        result = matrix.render(
            out=out,
            only=only,
            cell=cell,
            suite=suite,
            profile=profile,
            sample=sample,
            project=project,
            registry=registry,
            namespace=namespace,
            context=context,
            locked=locked,
            upgrade=upgrade,
            args=_terminal(invocation).trailing_arguments,
            **controls,
        )
    raise typer.Exit(output.of_render(result))


@app.command("collect")
def _collect(
    invocation: typer.Context, out: flags.Out, namespace: flags.Namespace = None, context: flags.Context = None
) -> None:
    """Wait for the Jobs of a rendered run, and gather them."""
    with github.output_as_text(), _terminal(invocation).controls() as controls:
        result = Matrix().collect(out=out, namespace=namespace, context=context, **controls)
    raise typer.Exit(output.of_run(result))


@app.command("merge")
def _merge(
    invocation: typer.Context,
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The folders of `run --part`.")],
    out: flags.Out,
    split_junit: flags.SplitJunit = None,
) -> None:
    """Make one run out of its parts, with one report and one verdict."""
    with github.output_as_text(), _terminal(invocation).controls() as controls:
        result = Matrix().merge(folders, out=out, split_junit=split_junit, **controls)
    raise typer.Exit(output.of_run(result))


@app.command("report")
def _report(
    invocation: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run's folder.")],
    split_junit: flags.SplitJunit = None,
) -> None:
    """Write a run's reports again from its stored results."""
    with github.output_as_text(), _terminal(invocation).controls() as controls:
        result = Matrix().report(folder, split_junit=split_junit, **controls)
    raise typer.Exit(output.of_run(result))


@app.command("qualify")
def _qualify(
    invocation: typer.Context,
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
    matrix = Matrix(file, variables=variables_of(var))
    with _terminal(invocation).controls() as controls:
        result = matrix.qualify(folders, baseline=baseline, project=project, **controls)
    raise typer.Exit(output.of_qualify(result))


@app.command("bisect")
def _bisect(
    invocation: typer.Context,
    test: Annotated[str, typer.Argument(metavar="TEST", help="The failing test's id.")],
    good: Annotated[str, typer.Option("--good", metavar="ID", help="A cell in which it passes.")],
    bad: Annotated[str, typer.Option("--bad", metavar="ID", help="A cell in which it fails.")],
    package: Annotated[str | None, typer.Option("--package", metavar="NAME", help="Default: found by trying.")] = None,
    run: flags.OfRun = None,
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
    matrix = Matrix(file, variables=variables_of(var))
    with _terminal(invocation).controls() as controls:
        result = matrix.bisect(
            test,
            good=good,
            bad=bad,
            package=package,
            run=run,
            suite=suite,
            project=project,
            backend=backend,
            registry=registry,
            namespace=namespace,
            context=context,
            **controls,
        )
    raise typer.Exit(output.of_bisect(result))


@app.command("upgrade", options_metavar="[OPTIONS] [-- PYTEST_ARGS]")
def _upgrade(
    invocation: typer.Context,
    file: flags.File = DEFAULT_FILE,
    only: flags.Only = None,
    cell: flags.Cells = None,
    profile: flags.Profile = None,
    suite: flags.Suites = None,
    var: flags.Variables = None,
    sample: flags.Sample = None,
    project: flags.Project = None,
    backend: flags.Backend = None,
    registry: flags.Registry = None,
    namespace: flags.Namespace = None,
    context: flags.Context = None,
    write: Annotated[bool, typer.Option("--write", help="Store the newest lock that passes.")] = False,
    out: flags.OptionalOut = None,
    against: Annotated[
        Path | None, typer.Option("--against", metavar="DIR", help="Take the old packages from this run.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Carry on with the search in --out, or else with the latest.")
    ] = False,
    max_trials: Annotated[
        int | None, typer.Option("--max-trials", min=0, metavar="N", help="Try at most N more environments.")
    ] = None,
    max_time: Annotated[
        str | None, typer.Option("--max-time", metavar="TIME", help="Start no trial after this time, as in 30m.")
    ] = None,
    repeats: Annotated[
        int | None, typer.Option("--repeats", min=1, metavar="N", help="Confirm each side N times. Default: 6.")
    ] = None,
    jobs: flags.Jobs = None,
    part: Annotated[
        str | None, typer.Option("--part", metavar="K/N", help="Take one of N parts of the selection.")
    ] = None,
    this_platform: flags.ThisPlatform = False,
) -> None:
    """Try the newest packages, and find the releases that break tests."""
    matrix = Matrix(file, variables=variables_of(var))
    with github.output_as_text(), _terminal(invocation).controls() as controls:
        result = matrix.upgrade(
            only=only,
            cell=cell,
            suite=suite,
            profile=profile,
            sample=sample,
            project=project,
            backend=backend,
            registry=registry,
            namespace=namespace,
            context=context,
            write=write,
            out=out,
            against=against,
            resume=resume,
            max_trials=max_trials,
            max_time=max_time,
            repeats=repeats,
            jobs=jobs,
            part=part,
            this_platform=this_platform,
            args=_terminal(invocation).trailing_arguments,
            **controls,
        )
    raise typer.Exit(output.of_upgrade(result))


@app.command("bounds", options_metavar="[OPTIONS] [-- PYTEST_ARGS]")
def _bounds(
    invocation: typer.Context,
    file: flags.File = DEFAULT_FILE,
    only: flags.Only = None,
    cell: flags.Cells = None,
    profile: flags.Profile = None,
    suite: flags.Suites = None,
    var: flags.Variables = None,
    project: flags.Project = None,
    backend: flags.Backend = None,
    registry: flags.Registry = None,
    namespace: flags.Namespace = None,
    context: flags.Context = None,
    package: Annotated[
        list[str] | None, typer.Option("--package", metavar="NAME", help="Only this dependency. Repeatable.")
    ] = None,
    json: flags.Json = False,
) -> None:
    """Find the lowest release of each dependency with which the suites pass."""
    matrix = Matrix(file, variables=variables_of(var))
    with _terminal(invocation).controls() as controls:
        result = matrix.bounds(
            package=package,
            only=only,
            cell=cell,
            suite=suite,
            profile=profile,
            project=project,
            backend=backend,
            registry=registry,
            namespace=namespace,
            context=context,
            args=_terminal(invocation).trailing_arguments,
            **controls,
        )
    raise typer.Exit(output.of_bounds(result, as_json=json))


@app.command("shell", options_metavar="[OPTIONS] [-- COMMAND...]")
def _shell(
    invocation: typer.Context,
    cell: Annotated[str, typer.Argument(metavar="ID", help="The cell.")],
    suite: flags.OneSuite = None,
    file: flags.File = DEFAULT_FILE,
    var: flags.Variables = None,
    project: flags.Project = None,
    backend: flags.Backend = None,
    run: flags.OfRun = None,
    checkout: Annotated[bool, typer.Option("--checkout", help="Work on your own files, so that edits last.")] = False,
) -> None:
    """Open a cell's environment, or run a command in it."""
    matrix = Matrix(file, variables=variables_of(var))
    with _terminal(invocation).controls() as controls:
        result = matrix.shell(
            cell,
            _terminal(invocation).trailing_arguments,
            suite=suite,
            project=project,
            backend=backend,
            run=run,
            checkout=checkout,
            capture=False,
            **controls,
        )
    raise typer.Exit(result.exit_code)


@app.command("doctor")
def _doctor(
    invocation: typer.Context,
    file: flags.File = DEFAULT_FILE,
    var: flags.Variables = None,
    backend: flags.Backend = None,
    registry: flags.Registry = None,
    namespace: flags.Namespace = None,
    context: flags.Context = None,
) -> None:
    """Check the engine, the registry, the cluster and the accelerators."""
    matrix = Matrix(file, variables=variables_of(var))
    with _terminal(invocation).controls() as controls:
        result = matrix.doctor(backend=backend, registry=registry, namespace=namespace, context=context, **controls)
    raise typer.Exit(output.of_doctor(result))


@app.command("clean")
def _clean(
    invocation: typer.Context,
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
    with _terminal(invocation).controls() as controls:
        result = Matrix().clean(out=out, namespace=namespace, context=context, older_than=older_than, **controls)
    raise typer.Exit(output.of_clean(result))


def _app_for(name: str) -> typer.Typer:
    """The program with only the named command, if there is one. Building them all takes a tenth of the start-up."""
    narrowed = copy.copy(app)
    narrowed.registered_commands = [command for command in app.registered_commands if command.name == name]
    return narrowed if narrowed.registered_commands else app


def invoke(arguments: Sequence[str]) -> int:
    """Runs one command line in this process, and returns its exit code."""
    name = arguments[0] if arguments else ""
    split = arguments.index("--") if "--" in arguments and name in _WITH_TRAILING_ARGUMENTS else len(arguments)
    terminal = Terminal(arguments[split + 1 :])
    return terminal.carry_out(
        lambda: _app_for(name)(list(arguments[:split]), prog_name="mlmatrix", obj=terminal),
        needs_output=name in ("list", "build", "render", "bisect", "bounds", "doctor"),
    )


def main() -> NoReturn:
    code = invoke(sys.argv[1:])
    gc.freeze()  # no last collection
    sys.exit(code)
