"""Runs generated projects under plain pytest and under mlmatrix, and lists where the two disagree."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from uv import find_uv_bin

from helpers.grammar import REQUIREMENTS
from helpers.project import PATIENCE, PYTHON
from orchestrator.runner.evidence.cases import OUTCOMES

ENV = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # each project names its plugins, which halves pytest's start
WORDS = {"PASSED": "passed", "XPASS": "passed", "SKIPPED": "skipped", "XFAIL": "skipped"}
WORDS |= {"FAILED": "failed", "SUBFAILED": "failed", "ERROR": "errored"}
# Beside a suite with none of them, each project gets one of these.
MIXES = ["shards", "retries", "xdist", "shards retries", "shards xdist", "retries xdist", "shards retries xdist"]


@dataclass
class Plain:
    """What pytest itself has printed."""

    code: int
    outcomes: dict
    output: str


def plain_environment(folder):
    uv = find_uv_bin()
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder], check=True)
    install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder, *REQUIREMENTS]
    subprocess.run(install, check=True)
    return folder


def run_plain(generated, source, scratch, environment):
    work, installed = scratch / source.name, scratch / f"{source.name}-installed"
    shutil.copytree(source, work)
    env = {"PATH": f"{environment}/bin:/usr/bin:/bin", "HOME": str(scratch), "PYTHONHASHSEED": "1", **ENV}
    command = generated.command
    if generated.package:
        shutil.copytree(source / generated.package / "pkg", installed / "pkg", ignore=lambda *_: ["tests"])
        env["PYTHONPATH"] = str(installed)
        command = command.replace("PYTHONPATH=.", f"PYTHONPATH=.:{installed}")
    command += (
        f" -vv --tb=no --no-fold-skipped -rsEf --basetemp={scratch}/{source.name}-tmp -o console_output_style=classic"
    )
    done = subprocess.run(["bash", "-c", command], cwd=work, env=env, capture_output=True, timeout=PATIENCE)
    output = done.stdout.decode(errors="replace").replace(str(scratch), "/mlmatrix/work")
    rerun = re.findall(r"^(\S+::\S+) RERUN", output, re.MULTILINE)
    tests = re.findall(rf"^(\S+::\S+)(?: <- \S+)? ({'|'.join(WORDS)})", output, re.MULTILINE)
    modules = re.findall(r"^(ERROR|SKIPPED) (\S+\.py)(?: |$)", output, re.MULTILINE)
    subtests = re.findall(r"^(SUBFAILED)\S* (\S+)", output, re.MULTILINE)  # only the summary has all of them
    tests = [(test, word) for test, word in tests if not (word == "SUBFAILED" and test in rerun)]
    outcomes = {"pytest::internal": "errored"} if re.search(r"^INTERNALERROR>", output, re.MULTILINE) else {}
    for test, word in [*tests, *((name, word) for word, name in [*modules, *subtests])]:
        outcomes[test] = max(outcomes.get(test, "passed"), WORDS[word], key=OUTCOMES.index)
    return Plain(done.returncode, outcomes, done.stderr.decode(errors="replace") + output)  # the summary is last


def suites_for(generated):
    """By name, which lists the ways in which each is spread."""
    mix, suites = MIXES[generated.seed % len(MIXES)].split(), {}
    for ways in ([], mix):
        xdist = f" -p xdist -n {1 if len(ways) == 3 else 2} --dist {generated.distribution}" if "xdist" in ways else ""
        suites["-".join([f"p{generated.seed}", *ways])] = {
            "when": {"seed": str(generated.seed)},
            "workdir": f"p{generated.seed}",
            "run": generated.command + xdist,
            "shards": (2 if "xdist" in ways else 2 + generated.seed % 2) if "shards" in ways else 1,
            "retries": int("retries" in ways),
        }
    return suites


def differences(generated, plain, ways, suite, outcomes):
    """The manual's rules aside, a suite must say what pytest has said."""
    expected = dict(plain.outcomes)
    has_passed = plain.code == 0
    has_import_error = any("::" not in test and outcome == "errored" for test, outcome in expected.items())
    if "retries" in ways and not has_import_error:  # a flaky test passes on its second try
        mended = [test for test in expected if test.endswith(tuple(generated.flaky)) and expected[test] == "failed"]
        expected.update(dict.fromkeys(mended, "passed"))
        has_passed |= bool(mended) and plain.code == 1 and not {"failed", "errored"} & set(expected.values())
    was_cut_short = generated.may_stop and not re.search(r"^=+ .* in [\d.]+s.* =+\n\Z", plain.output, re.MULTILINE)
    was_cut_short |= generated.may_stop and bool(re.search(r"Exit: enough|stopping after 1 failure", plain.output))
    has_passed &= "passed" in expected.values() and not was_cut_short  # the two stricter rules

    is_open = was_cut_short and "retries" in ways and " -x" in generated.command  # -x stopped at a flaky test
    if (suite["status"] == "passed") != has_passed and not (is_open and generated.flaky):
        yield f"pytest's verdict is {has_passed}, and the suite's is {suite['reason']}: {suite['detail']}"
    if suite["status"] not in ("passed", "failed") or suite["reason"] in ("mismatch", "install", "setup", "no-report"):
        yield f"the suite has ended as {suite['reason']}: {suite['detail']}"
    for test in sorted(expected.keys() | outcomes.keys()):
        pair = expected.get(test), outcomes.get(test)
        is_beyond_the_stop = was_cut_short and (pair[0] is None or (ways and pair[1] in (None, "errored")))
        is_blamed_by_chance = ways and generated.has_wide_teardown_error and "errored" in pair and None not in pair
        # xdist answers pytest.exit with an internal error, after which that shard retries nothing.
        is_unretried = was_cut_short and "pytest::internal" in outcomes and pair[1] == plain.outcomes.get(test)
        if pair[0] != pair[1] and not (is_beyond_the_stop or is_blamed_by_chance or is_unretried):
            yield f"{test} is {pair[0]} under pytest, and {pair[1]} here"


def compare(project, projects, environment):
    """Runs the generated `projects` as the cells of one matrix. Returns the disagreements by suite."""
    cells, suites = [], {}
    for generated in projects:
        folder = f"p{generated.seed}"
        for name, text in generated.files.items():
            project.write(f"{folder}/{name}", text.encode())
        cells.append({"seed": str(generated.seed), "package": folder if generated.package else "false"})
        suites.update(suites_for(generated))
    project.spec(
        matrix=[{"python": PYTHON, **cell} for cell in cells],
        project="${{ matrix.package }}",
        requirements=REQUIREMENTS,
        resolve={"build": "pytest-dependency"},
        env=ENV,
        suites=suites,
    )
    ran = project.run()
    cell_of = {cell["axes"]["seed"]: name for name, cell in ran.cells.items()}
    scratch = project.home / "plain"
    with ThreadPoolExecutor(2) as pool:
        plains = pool.map(lambda one: run_plain(one, project.path / f"p{one.seed}", scratch, environment), projects)
    found = {}
    for generated, plain in zip(projects, plains, strict=True):
        cell = cell_of[str(generated.seed)]
        assert ran.cells[cell]["suites"], ran.cells[cell]
        for name in suites_for(generated):
            # xdist adds a test's group to its id.
            outcomes = {re.sub(r"@g\d+$", "", test): case["outcome"] for test, case in ran.tests(name, cell).items()}
            ways = name.split("-")[1:]
            if problems := list(differences(generated, plain, ways, ran.suite(name, cell), outcomes)):
                found[name] = problems
                (project.home / f"{name}.plain.log").write_text(plain.output)
    return found
