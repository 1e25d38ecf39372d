"""What a project's build is given, and which changes make another wheel and another subject."""

import json
import os
import shutil

import pytest

from helpers.builds import SHOW_FILES, commit, git, write_project
from helpers.project import TRIVIAL

SHOWN = {"unit": {**TRIVIAL, "run": SHOW_FILES}}


def subject(ran):
    return json.loads((ran.out / "cells" / ran.cell["id"] / "cell.json").read_text())["subject"]["artifact"]


@pytest.mark.parametrize("in_git", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_ignored_files_and_files_beside_the_project_count_if_the_build_reads_them(project, in_git):
    files = {"shared/limit": "1", "other/note": "", "sub/made/table.gen": "a", "sub/run.log": "", "sub/own": "x"}
    write_project(project, folder="sub", reads=["../shared/*", "made/*", "own"], files=files)
    project.write(".gitignore", "*.gen\n*.log\n")
    project.write("sub/.gitignore", "*.gen\n*.log\n")
    project.spec(project="sub", suites=SHOWN, files={"exclude": ["shared", "other", "sub"]})
    project.cli("lock")
    if in_git:
        commit(project.path)
    assert project.run().printed("unit") == ["limit 1", "own x", "table.gen a"]

    for name in ("other/note", "sub/run.log", "sub/new.log"):
        project.write(name, "unrelated")
    assert project.cli("qualify", project.out).code == 0
    project.write("shared/limit", "2")
    assert project.cli("qualify", project.out).code == 1
    assert project.run("--reuse").printed("unit") == ["limit 2", "own x", "table.gen a"]
    project.write("sub/made/table.gen", "b")
    project.write("sub/made/more.gen", "c")
    assert project.run("--reuse").printed("unit") == ["limit 2", "more.gen c", "own x", "table.gen b"]


def test_a_file_that_the_build_looks_for_counts_and_one_that_it_writes_does_not(project):
    first = "with open('version.gen', 'w') as file: file.write(str(os.path.exists('flag.gen')))"
    write_project(project, reads=["version.gen"], first=first, files={".gitignore": "*.gen\n", "flag.gen": ""})
    project.spec(suites=SHOWN)
    ran = project.run()
    before = subject(ran)
    assert ran.printed("unit") == ["version.gen True"]
    project.write("version.gen", "left by the user's own build")
    assert subject(project.run()) == before
    (project.path / "flag.gen").unlink()
    assert project.run().printed("unit") == ["version.gen False"]


def test_a_build_that_starts_a_program_gets_what_looks_like_the_package_and_what_the_spec_names(project):
    files = {".gitignore": "*.gen\nmany\n", "pkg/__init__.py": "", "pkg/inside.gen": "1", "odd.gen": "2"}
    write_project(project, reads=["*.gen", "pkg/*.gen"], first="subprocess.check_call(['true'])", files=files)
    project.spec(suites=SHOWN)
    assert project.run().printed("unit") == ["inside.gen 1"]

    for number in range(2001):
        project.write(f"many/{number}", "3")
    write_project(project, reads=["*.gen", "many/7"], first="subprocess.check_call('cat many/7', shell=True)")
    assert "The build was not given many. If it needs that, name it under files.include" in project.run().cell["detail"]
    project.spec(suites=SHOWN, files={"include": ["odd.gen", "many/7"]})
    assert project.run().printed("unit") == ["7 3", "odd.gen 2"]

    (project.path / "many").rename(project.path / "pkg/many")
    write_project(project, reads=["pkg/many/8"])
    project.spec(suites=SHOWN)
    assert project.run().printed("unit") == ["8 3"]


@pytest.mark.parametrize("first", ["", pytest.param("subprocess.check_call(['true'])", marks=pytest.mark.slow)])
def test_a_large_file_is_copied_only_for_a_build_that_needs_it(project, first):
    write_project(project, reads=["needed.bin"], first=first)
    for name in ("needed.bin", "excluded.bin"):
        os.truncate(project.write(name, "x" * 40), 33 << 20)
    cache = project.env["MLMATRIX_CACHE_DIR"] = str(project.home / "cache")
    look = f'find "{cache}" -name "*.bin" -size +1M -exec basename {{}} ";"; {SHOW_FILES}'
    project.spec(files={"exclude": "excluded.bin"}, suites={"unit": {**TRIVIAL, "run": look}})
    assert project.run().printed("unit") == ["needed.bin", f"needed.bin {'x' * 40}"]


def test_an_unpacked_sdist_keeps_what_any_gitignore_names(project):
    files = {"lib-1/PKG-INFO": "", "lib-1/.gitignore": "*.own\n", "lib-1/a.own": "1", "lib-1/b.outer": "2"}
    write_project(project, folder="lib-1", reads=["*.own", "*.outer"], files={**files, ".gitignore": "*.outer\n"})
    project.spec(project="lib-1", suites={"unit": {**TRIVIAL, "run": f"ls lib-1/[ab].*; {SHOW_FILES}"}})
    commit(project.path)
    assert project.run().printed("unit") == ["lib-1/a.own", "lib-1/b.outer", "a.own 1", "b.outer 2"]


def test_the_version_from_git_is_as_clean_or_dirty_as_the_checkout(project):
    project.write(
        "sub/pyproject.toml",
        """
        [build-system]
        requires = ["hatchling", "hatch-vcs"]
        build-backend = "hatchling.build"
        [project]
        name = "mine"
        dynamic = ["version"]
        [tool.hatch.version]
        source = "vcs"
        raw-options = {root = "..", local_scheme = "dirty-tag"}
        """,
    )
    project.write("sub/mine/__init__.py", "")
    show = "python -c 'import importlib.metadata as m; print(m.version(\"mine\"))'"
    project.spec(project="sub", suites={"unit": {**TRIVIAL, "run": show}})
    project.cli("lock")
    commit(project.path)
    git(project.path, "tag", "v1.2")
    git(project.path, "worktree", "add", "-q", project.home / "linked")
    project.path = project.home / "linked"
    index = project.path / git(project.path, "rev-parse", "--git-path", "index").strip()
    before = index.read_bytes()
    assert project.run(GIT_INDEX_FILE=str(index)).printed("unit") == ["1.2"]  # as in a git hook
    assert index.read_bytes() == before

    project.spec(project="sub", suites={"unit": {**TRIVIAL, "run": show}}, name="edited")
    assert project.run().printed("unit") == ["1.3.dev0+dirty"]
    assert project.run(SETUPTOOLS_SCM_PRETEND_VERSION="9").printed("unit") == ["9"]


@pytest.mark.parametrize("backend", ["local", pytest.param("docker", marks=pytest.mark.slow)])
def test_the_tests_get_a_working_checkout_without_its_logins(project, place):
    project.write("upstream/rows.txt", "1")
    commit(project.path / "upstream")
    shutil.move(project.path / "upstream", project.home)
    project.write("left-out.md", "")
    project.write("edited.py", "")
    look = (
        "git describe --tags; git status --short; git log --format=%s; git show HEAD:left-out.md;"
        "git fsck --no-progress; git remote get-url origin; git -C db log --format=%s; ! grep -r hunter2 .git"
    )
    image = {"apt": ["git"], "user": "1234"} if place.name == "docker" else {}
    project.spec(files={"include": ".git", "exclude": "*.md"}, image=image, suites={"unit": {**TRIVIAL, "run": look}})
    project.cli("lock", *project.flags)
    git(project.path, "init", "-q")
    git(project.path, "submodule", "add", "-q", project.home / "upstream", "db")
    commit(project.path)
    git(project.path, "tag", "-am", "A release", "v1")
    git(project.path, "remote", "add", "origin", "https://me:hunter2@example.com/lib.git")
    git(project.path, "config", "http.extraheader", "Authorization: hunter2")
    project.write("edited.py", "more")
    ran = project.run()
    shown = ["v1", " M edited.py", "A change", "https://example.com/lib.git", "A change"]
    assert (ran.code, ran.printed("unit")) == (0, shown), ran

    for command in (["status"], ["gc", "-q"], ["branch", "other"], ["config", "http.extraheader", "another"]):
        git(project.path, *command)
    assert project.cli("qualify", project.out).code == 0
    git(project.path, "commit", "--allow-empty", "-qm", "Another")
    assert project.cli("qualify", project.out).code == 1


def test_a_checkout_is_refused_where_there_is_none(project):
    project.spec(files={"include": ".git"})
    ran = project.run()
    assert (ran.code, "is not the top of a git checkout" in ran.stderr) == (2, True), ran
