"""Accidents with runs and their folders, none of which may end in QUALIFIED."""

import json
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from helpers.index import wheel
from helpers.project import TRIVIAL

SUITE = {**TRIVIAL, "run": "cd $DATA; test ! -e broken-${{ matrix.a }}"}


def write_spec(project, **keys):
    mounts = {"data": {"env": "DATA", "host": "../${{ vars.data }}"}}
    spec = {"matrix": {"a": [1, 2]}, "vars": {"data": "full", "place": "here"}, "mounts": mounts}
    project.spec(**{**spec, "name": "${{ vars.place }}", "suites": {"unit": SUITE}, **keys})


@pytest.fixture(scope="module")
def runs(new_project):
    """A project, with a run in which all has passed, and one in which a2 has failed."""
    with closing(new_project()) as project:
        for name in ("full", "small"):
            (project.home / name).mkdir()
        project.write("kept.py", "")
        write_spec(project)
        assert project.cli("lock", *project.flags).code == 0
        for name, code in (("good", 0), ("bad", 1)):
            project.out = project.home / name
            assert project.run().code == code
            (project.home / "full/broken-2").touch()
        assert project.cli("qualify", project.home / "good", "--var", "place=there").code == 0
        yield project


@pytest.fixture
def copies(runs, tmp_path):
    write_spec(runs)
    hidden = shutil.ignore_patterns(".*")  # which CI artifacts leave out
    return [shutil.copytree(runs.home / name, tmp_path / name, ignore=hidden) for name in ("good", "bad")]


def edit(path, **keys):
    path.write_text(json.dumps({**json.loads(path.read_text()), **keys}))


def overlay(source, target):
    shutil.copytree(source, target, dirs_exist_ok=True)


UNIT = "cells/a2/suites/unit"
ACCIDENTS = {
    "keep each in its own folder": lambda good, bad: overlay(good / "cells", bad / "cells"),
    "cell.json is missing or damaged": lambda good, bad: overlay(bad / "cells/a1", bad / "cells/a2"),
    "holds a1/unit of run": lambda good, bad: overlay(bad / "cells/a1/suites", bad / "cells/a2/suites"),
    "does not agree": lambda good, bad: shutil.copy(good / UNIT / "result.json", bad / UNIT),
    "result.json is missing or damaged": lambda good, bad: edit(bad / UNIT / "result.json", outcome={}),
    "lacks the failure": lambda good, bad: (bad / UNIT / "result.json").unlink(),
}


@pytest.mark.parametrize("words", ACCIDENTS)
def test_a_damaged_or_mixed_folder_is_refused_and_leaves_no_old_answer(runs, copies, words):
    good, bad = copies
    ACCIDENTS[words](good, bad)
    ran = runs.cli("qualify", good, bad)
    assert (ran.code, words in ran.stderr) == (2, True), ran
    assert not any((good / name).exists() for name in ("qualification.json", "statement.json", "compatibility.md"))


def test_a_cell_that_does_not_say_what_it_tested_or_has_no_suite_left_is_not_cleared(runs, copies):
    good, _ = copies
    write_spec(runs, suites={"unit": {**SUITE, "when": {"a": 1}}})
    assert "a2: failed (no-tests): no suite matches it any more" in runs.cli("qualify", good).stdout
    write_spec(runs)
    edit(good / "cells/a1/cell.json", subject={})
    edit(good / "cells/a2/cell.json", target=None)
    ran = runs.cli("qualify", good)
    assert (ran.code, "did not record what it tested, in a1, a2" in ran.stdout) == (1, True), ran


def test_a_run_on_other_data_does_not_qualify_and_a_run_is_not_its_own_baseline(runs, copies):
    good, _ = copies
    ran = runs.cli("qualify", good, "--var", "data=small")
    assert (ran.code, "mounts have changed" in ran.stdout, "It had --var data=full." in ran.stdout) == (1, True, True)
    ran = runs.cli("qualify", good, "--baseline", runs.home / "good")
    assert (ran.code, "itself" in ran.stderr) == (2, True)


def test_a_failure_to_install_counts_beside_a_waived_one(runs, copies):
    good, bad = copies
    write_spec(runs, gate={"waivers": {"test": "unit", "reason": "known", "until": "2999-01-01"}})
    edit(good / "cells/a2/cell.json", outcome={"reason": "install", "detail": "it did not build"})
    ran = runs.cli("qualify", bad, good)
    assert (ran.code, "a2: failed (install)" in ran.stdout) == (1, True), ran


def test_a_refusal_for_changed_files_names_them(project):
    project.spec(matrix={"a": [1, 2]}, env={"A": "${{ matrix.a }}"})
    for name in ("edited.py", "removed.py", "same.py"):
        project.write(name, "")
    assert [project.cli("lock", *project.flags).code, project.run().code] == [0, 0]
    project.write("edited.py", "1")
    project.write("run.log", "")
    (project.path / "removed.py").unlink()
    words = "(changed: edited.py; added: run.log; removed: removed.py)"
    assert words in project.run("--resume").stderr
    assert words in project.cli("qualify", project.out).stdout
    assert "yes" not in (project.out / "compatibility.md").read_text()
    (stored,) = project.out.glob("cells/*/files-*.json")
    stored.unlink()
    ran = project.cli("qualify", project.out)
    assert f"the test files have changed since run {ran.results['run']}, in a1, a2" in ran.stdout


def test_a_wheel_that_an_existing_environment_kept_out_does_not_qualify(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.home / "env"], check=True)
    (site,) = project.home.glob("env/lib/python*/site-packages")
    (site / "mylib-1.dist-info").mkdir()
    (site / "mylib-1.dist-info/METADATA").write_text("Name: mylib\nVersion: 1\n")
    project.write(*wheel("mylib", "2"))
    project.spec(interpreter=str(project.home / "env"), project="mylib-2-*.whl")
    assert [project.cli("lock").code, project.run().code] == [0, 0]
    ran = project.cli("qualify", project.out)
    assert (ran.code, "own mylib in place of mylib-2-py3-none-any.whl" in ran.stdout) == (1, True), ran


def test_nox_does_not_qualify_an_earlier_run_when_the_new_one_cannot_begin(runs, copies):
    good, _ = copies
    (noxfile := good.with_name("noxfile.py")).write_text(
        f"from orchestrator.nox import add_sessions\nadd_sessions({str(runs.path / 'matrix.yaml')!r})"
    )
    command = [sys.executable, "-m", "nox", "-f", noxfile, "-s", "qualify", "--", "--out", good, "--backend", "docker"]
    ran = subprocess.run(command, env=runs.env, capture_output=True, text=True)
    assert (ran.returncode, (good / "qualification.json").exists()) == (3, False), ran
