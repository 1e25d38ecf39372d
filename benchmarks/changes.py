"""Counts what `run --changed` and pytest-testmon miss in a published project, and the test time that they spend.

nox -s benchmark -- changes REPOSITORY --commits 30
nox -s benchmark -- changes REPOSITORY --faults 200 --within lib --within tests --swap numpy==1.26.4

A miss is a change that fails plain pytest on the whole suite, and passes the selection.
"""

import argparse
import re
import shlex
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.contenders import Contenders
from benchmarks.faults import faults_in


def replay(contenders: Contenders, count: int) -> None:
    """A selected test is charged the time that it took in the full run, so that the machine's noise is the same."""
    first, *commits = reversed(contenders.git("log", "--first-parent", "--format=%h", f"-{count + 1}").split())
    contenders.git("checkout", "--quiet", first)
    contenders.mlmatrix(), contenders.testmon()
    totals = Counter()
    for commit in commits:
        contenders.git("checkout", "--quiet", commit)
        answers = {"mlmatrix": contenders.mlmatrix(), "testmon": contenders.testmon(), "all": contenders.everything()}
        whole = answers["all"]
        for name, answer in answers.items():
            totals[f"{name}: seconds"] += sum(whole.seconds.get(test, 0) for test in answer.seconds)
            totals[f"{name}: misses"] += answer.has_passed and not whole.has_passed
            totals[f"{name}: failing tests not run"] += len(whole.failed - answer.seconds.keys())
            totals[f"{name}: failed commits"] += not answer.has_passed
        reason = re.search(r"Why the tests ran:\n(.*?)( \(suite|\n)", contenders.explanation)
        sizes = ", ".join(f"{name} {len(answer.seconds)} ({len(answer.failed)})" for name, answer in answers.items())
        print(f"{commit}: tests (failed): {sizes}. {reason[1] if reason else ''}", flush=True)
    for name, total in sorted(totals.items()):
        print(f"{name}: {total:.1f}".removesuffix(".0"))


def plant(contenders: Contenders, options: argparse.Namespace) -> None:
    if not (contenders.mlmatrix().has_passed and contenders.testmon().has_passed):
        raise SystemExit(f"The suite must pass before faults are planted.\n{contenders.explanation[-3000:]}")
    contenders.keep_records()
    totals = Counter()

    def judge(kind: str, where: str) -> None:
        """The whole suite runs only to check a pass, or a failure that the two disagree on."""
        contenders.restore_records()
        passed = {"mlmatrix": contenders.mlmatrix().has_passed, "testmon": contenders.testmon().has_passed}
        is_harmless = any(passed.values()) and contenders.everything().has_passed
        wrong = [name for name, has_passed in passed.items() if has_passed != is_harmless]
        findings = [f"{'false alarm of' if is_harmless else 'missed by'} {name}" for name in wrong]
        totals.update((kind, what) for what in ["planted", *([] if is_harmless else ["failing"]), *findings])
        print(f"{kind}, {where}: {', '.join(findings) or ('harmless' if is_harmless else 'caught')}", flush=True)

    paths = contenders.git("ls-files", *options.within).splitlines()
    for fault in faults_in(contenders.checkout, paths, options.faults, options.seed):
        (contenders.checkout / fault.path).write_bytes(fault.content)
        judge(fault.kind, f"{fault.path}:{fault.line}")
        contenders.git("checkout", "--quiet", fault.path)
    for swap in options.swap:
        name = swap.partition("==")[0]
        contenders.require([*(line for line in options.require if line.partition("==")[0] != name), swap])
        judge("version", swap)
    for (kind, what), count in sorted(totals.items()):
        print(f"{kind}: {count} {what}")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repository", type=Path)
    work = parser.add_mutually_exclusive_group(required=True)
    work.add_argument("--commits", type=int, help="replay this many of the last commits")
    work.add_argument("--faults", type=int, help="plant this many faults in the last commit")
    parser.add_argument("--within", action="append", default=[], help="a path whose files get faults")
    parser.add_argument("--swap", action="append", default=[], help="one more fault: another NAME==VERSION")
    parser.add_argument("--patience", type=int, default=600, help="seconds until a suite fails, as in an endless loop")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--python", default="3.12")
    parser.add_argument("--require", action="append", default=[], help="what the tests need beside pytest")
    parser.add_argument("--pytest", default="", help="arguments for pytest")
    parser.add_argument("--under", default="", help="a command that starts the tests, such as `unshare --net`")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory(prefix="benchmark-") as home:
        pytest_args = [*shlex.split(options.pytest), *(["-x"] if options.faults else [])]
        repository, under = options.repository.resolve(), shlex.split(options.under)
        contenders = Contenders(Path(home), repository, options.python, pytest_args, options.patience, under)
        contenders.require(options.require)
        if options.commits:
            replay(contenders, options.commits)
        else:
            plant(contenders, options)
