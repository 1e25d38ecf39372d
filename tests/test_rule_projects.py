"""`rules.project`: cells with another project, such as an earlier release, which today's source must not reach."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from uv import find_uv_bin

from helpers.changes import NO_TASK, Edited
from helpers.index import Index, sdist, wheel
from helpers.locks import lock_cases, locked_cases, said_of_cases
from helpers.project import TRIVIAL
from helpers.repositories import BACKEND, PYPROJECT, Repository
from orchestrator.errors import SpecError
from orchestrator.resolve.project_choice import ProjectChooser
from orchestrator.resolve.workspaces import Projects
from orchestrator.runner.checkout.other_project import OtherProject
from orchestrator.runner.task import Plan, Task
from orchestrator.spec.load import load_spec

slow = pytest.mark.slow

OLD = {
    "mylib/__init__.py": "from .core import *\ntry: import helpers as EXTRA\nexcept ImportError: EXTRA = None\n",
    "mylib/core.py": "VERSION = '1.4'\ndef fail(): raise ValueError\n",
    "mylib/test_util.py": "AGE = 'old'\n",
    "mylib/tests/test_dropped.py": "def test_dropped(): assert False\n",
}
TODAY = {
    "mylib/__init__.py": "from .core import VERSION\n",
    "mylib/core.py": "VERSION = '2.0'\n",
    "mylib/test_util.py": "AGE = 'new'\n",
    "mylib/new.py": "",
    "newer/__init__.py": "",
}
TEST = """
import importlib.metadata, importlib.util, os, subprocess, sys
import mylib, mylib.test_util

def test_it():
    is_old = os.environ["RELEASE"] != "dev"
    assert mylib.VERSION == importlib.metadata.version("mylib") == ("1.4" if is_old else "2.0")
    assert (mylib.test_util.AGE == "old") == is_old
    assert [importlib.util.find_spec(name) is None for name in ("mylib.new", "newer")] == [is_old, is_old]
    assert getattr(mylib, "EXTRA", None) is None
    import helpers
    child = subprocess.check_output([sys.executable, "-c", "import mylib; print(mylib.VERSION)"], env={}, text=True)
    assert child.strip() == mylib.VERSION
"""
BY_RELEASE = {"when": {"release": {"not": "dev"}}, "project": "mylib==${{ matrix.release }}"}
SAYS_VERSION = "python -c 'import mylib; print(mylib.VERSION)'"


def fill(index):
    index.add("mylib", "1.4", files=OLD, requires=["dep<2; extra == 'fast'"])
    index.add("mylib", "1.3", requires=["dep<2"])
    index.add("mylib", "1.2", python="<3")
    index.add("dep", "1", "2")


@pytest.fixture(scope="module")
def releases():
    with closing(Index()) as index:
        fill(index)
        yield index


def write_library(project, index, source="", releases=("1.4", "dev"), **keys):
    """Today's project is a wheel, which needs no build, and its source is in the folder `source`."""
    for name, text in {**TODAY, "mylib.egg-info/PKG-INFO": "Name: mylib\nVersion: 2.0\n"}.items():
        project.write(f"{source}{name}", text)
    project.write("helpers.py", "")
    name, data = wheel("mylib", "2.0", files=TODAY)
    project.write(f"dist/{name}", data)
    own_index = {"indexes": {"own": {"url": index.url, "packages": ["mylib", "dep"]}}}
    usual = {
        "project": "dist",
        "rules": [BY_RELEASE],
        "env": {"RELEASE": "${{ matrix.release }}"},
        "resolve": own_index,
    }
    keys = {"matrix": {"release": list(releases)}, **usual, **keys}
    project.spec(**keys)
    return keys


# name: where the source is, the test's path, more files, and the command
LAYOUTS = {
    "flat": ("", "tests/test_it.py", {}, "python -m pytest"),
    "rootdir": ("", "tests/test_it.py", {"tests/__init__.py": ""}, "pytest"),
    "pythonpath": ("src/", "tests/test_it.py", {"pytest.ini": "[pytest]\npythonpath = src ."}, "pytest"),
    "conftest": ("python/lib/", "test_it.py", {"conftest.py": "import sys; sys.path[:0] = ['python/lib']"}, "pytest"),
    "inside": ("", "mylib/tests/test_it.py", {"mylib/tests/__init__.py": ""}, "pytest"),
    "importlib": ("", "mylib/it_test.py", {}, "python -m pytest --import-mode=importlib"),
}


def assert_is_kept_apart(project, index, layout, releases):
    source, test, files, command = LAYOUTS[layout]
    write_library(project, index, source, releases, requirements="pytest", suites={"unit": {"run": command}})
    for name, text in {test: TEST, **files}.items():
        project.write(name, text)
    ran = project.run()
    assert (ran.code, {cell["counts"]["total"] for cell in ran.cells.values()}) == (0, {1}), ran
    assert ran.cells["release1.4"]["observed"]["project"]["name"] == "mylib"
    assert (project.path / source / "mylib/new.py").exists()


@pytest.mark.parametrize("layout", [name if name == "inside" else pytest.param(name, marks=slow) for name in LAYOUTS])
def test_a_release_is_what_the_tests_import(project, releases, layout):
    assert_is_kept_apart(project, releases, layout, ["1.4"])


@slow
@pytest.mark.parametrize("backend", ["local", "docker", "kubernetes", "ray"])
@pytest.mark.parametrize("layout", ["flat", "inside"])
def test_each_back_end_runs_a_release_beside_the_project_under_test(project, place, releases, layout):
    assert_is_kept_apart(project, releases, layout, ["1.4", "dev"])


def test_the_setup_gets_the_release_and_a_suite_that_gets_around_that_does_not_pass(project, releases):
    project.write("../elsewhere/mylib/__init__.py", "VERSION = 0")
    commands = {
        "setup": {"setup": SAYS_VERSION},
        "restored": {"run": "mkdir mylib; echo 'VERSION = 2' > mylib/__init__.py"},
        "elsewhere": {"run": f"PYTHONPATH={project.home}/elsewhere {SAYS_VERSION}"},
    }
    suites = {name: {**TRIVIAL, **keys} for name, keys in commands.items()}
    write_library(
        project, releases, releases=["1.4"], suites=suites, rules=[{"when": {}, "project": "mylib[gone]==1.4"}]
    )
    ran = project.run("--project", "dist")
    assert [ran.suite(name)["reason"] for name in suites] == [None, "mismatch", "mismatch"], ran
    assert ran.printed("setup") == ["1.4"]
    assert "the suite had mylib/__init__.py, which is not the installed mylib's" in ran.suite("restored")["detail"]
    assert f"imported mylib from {project.home}/elsewhere" in ran.suite("elsewhere")["detail"]
    assert 'this release of mylib has no extra "gone"' in ran.stdout
    assert "--project changes no cell of this run" in ran.stderr


def installed_beside(tmp_path, source, files=OLD, **plan):
    """Sets a checkout's source aside for an installed release, and returns the files that the checkout then has."""
    for folder, contents in (("site", files), ("work", source)):
        for name, text in contents.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(text)
    home, work = str(tmp_path / "site"), tmp_path / "work"
    survey = {"owned": {"mylib": {"home": home, "files": list(files)}}, "path": [home], "observed": {}}
    other = OtherProject(Plan(project="mylib", is_other_project=True, **plan), work, survey)
    other.set_source_aside()
    return other, {str(path.relative_to(work)) for path in work.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("installed", "source", "kept"),
    [
        ("mylib.py", "mylib/__init__.py README.md", "README.md"),
        ("mylib/__init__.py", "src/mylib.py src/other.py", "src/other.py"),
        ("mylib/a.py", "mylib/b.py", ""),
        ("mylib/__init__.py", "mylib/setup.py mylib/mylib/__init__.py", ""),
        ("mylib/__init__.py", "libs/mylib/setup.py libs/mylib/mylib/__init__.py", "libs/mylib/setup.py"),
        ("mylib/__init__.py", "tests/mylib/__init__.py app/__init__.py app/mylib.py mylib.toml", "*"),
    ],
)
def test_only_the_source_is_taken_out_whatever_shape_it_has_today(tmp_path, installed, source, kept):
    other, files = installed_beside(tmp_path, dict.fromkeys(source.split(), "new"), {installed: "old"})
    assert (files, list(other.doubts())) == (set((source if kept == "*" else kept).split()), [])


def test_a_package_with_tests_keeps_them_and_gets_the_installed_code(tmp_path):
    tests = {"mylib/fresh/tests/test_a.py": "", "mylib/b_test.py": "def test_b(): pass", "mylib/testdata/c.csv": ""}
    other, files = installed_beside(tmp_path, {**TODAY, **tests, "mylib/fresh/__init__.py": ""})
    code = {"mylib/__init__.py", "mylib/core.py", "mylib/test_util.py", "mylib/fresh/__init__.py"}
    assert (files, list(other.doubts())) == ({*tests, *code, "newer/__init__.py"}, [])
    assert "ModuleNotFoundError" in (tmp_path / "work/mylib/fresh/__init__.py").read_text()
    (tmp_path / "site/mylib/core.py").write_text("")
    assert "the suite has changed the installed mylib" in next(other.doubts())


def test_nothing_is_deleted_through_a_link(tmp_path):
    (tmp_path / "own/mylib").mkdir(parents=True)
    (tmp_path / "own/mylib/__init__.py").write_text("")
    (tmp_path / "work").mkdir()
    (tmp_path / "work/src").symlink_to(tmp_path / "own")
    (tmp_path / "work/mylib").symlink_to(tmp_path / "own/mylib")
    installed_beside(tmp_path, {})
    assert ((tmp_path / "own/mylib/__init__.py").exists(), (tmp_path / "work/mylib").exists()) == (True, False)


def test_the_order_of_any_other_cell_is_as_it_was():
    assert not {"is_other_project", "project_extras"} & json.loads(Task("a", "b", Plan(), 1).to_json())["plan"].keys()


def choice_of(project, *texts, flag=None):
    project.write("pyproject.toml", "[project]\nname = 'mylib'\nversion = '2'")
    project.write("plugin/setup.py", "")
    for folder, version in (("old", "1"), ("dist", "2")):
        name, data = wheel("mylib", version)
        project.write(f"{folder}/{name}", data)
    project.spec(project=".[all]", rules=[{"when": {}, "project": text} for text in texts])
    spec = load_spec(project.path / "matrix.yaml")
    (cell,) = spec.cells(lambda _: [], lambda _: None, {})
    choice = ProjectChooser(spec, flag and str(project.path / flag), Projects()).of(spec.settle(cell))
    return (
        choice.release or (choice.path and str(choice.path.relative_to(project.path))),
        choice.extras,
        choice.is_other,
    )


@pytest.mark.parametrize(
    ("texts", "flag", "chosen"),
    [
        (["mylib[fast] >= 1, <2"], "dist", ("mylib[fast]<2,>=1", ("fast",), True)),
        (["mylib"], None, ("mylib", (), True)),
        (["git+https://example.com/a/mylib@v1"], None, ("mylib @ git+https://example.com/a/mylib@v1", (), True)),
        (["old"], "dist", ("old", (), True)),
        (["plugin[a]"], "dist", ("plugin", ("a",), True)),
        (["mylib @ ./old/mylib-1-py3-none-any.whl"], None, ("old/mylib-1-py3-none-any.whl", (), True)),
        ([False], "dist", (None, (), True)),
        ([".[gpu]"], None, (".", ("gpu",), False)),
        ([".[gpu]"], "dist", ("dist", ("gpu",), False)),
        (["dist"], "dist", ("dist", (), False)),
        (["old", None], "dist", ("dist", ("all",), False)),
        (["old", "${{ matrix.accelerator }}==1"], None, ("cpu==1", (), True)),
    ],
)
def test_the_flag_replaces_only_the_project_under_test(project, texts, flag, chosen):
    assert choice_of(project, *texts, flag=flag) == chosen


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("wheels", "wheels does not exist. For a package from an index, give a version: wheels>=0"),
        ("mylib==", "is not a requirement"),
        ("mylib==1; python_version < '3.9'", "cannot have a marker"),
        ("old/mylib-9.tar.gz", "does not exist.$"),
    ],
)
def test_a_wrong_project_is_refused_at_its_rule(project, text, words):
    with pytest.raises(SpecError, match=rf"rules\[0\].project: .*{words}"):
        choice_of(project, text)


@slow
def test_a_release_is_locked_and_one_that_cannot_be_had_is_explained(project, releases):
    cases = {
        "extra": {"project": "mylib[fast]==1.4"},
        "range": {"project": "mylib<1.4"},
        "conflict": {"project": "mylib==1.3", "requirements": "dep>=2"},
        "python": {"project": "mylib==1.2"},
    }
    ran = lock_cases(project, releases, cases)
    found = locked_cases(project)
    assert (ran.code, found["extra"], found["range"]) == (0, "dep1 mylib1.4", "dep1 mylib1.3"), ran
    assert ("depends on dep<2" in found["conflict"], found["python"]) == (True, "mylib 1.2 needs Python <3.")
    ran = lock_cases(project, releases, {"absent": {"project": "mylib==1.9"}})
    assert (ran.code, said_of_cases(ran)["absent"].split(" at ")[0]) == (3, "error (index): mylib==1.9 was not found")
    assert "The newest there: 1.2, 1.3, 1.4." in ran.stderr


@slow
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"resolve": {"overrides": "mylib==1.3"}}, "would get mylib 1.3, and not mylib==1.4"),
        ({"resolve": {"omit": "mylib"}}, "would get no mylib"),
        ({"requirements": "-e ."}, "also gets mylib from"),
    ],
)
def test_nothing_replaces_the_release_quietly(project, releases, keys, words):
    project.write("pyproject.toml", "[project]\nname = 'mylib'\nversion = '2'")
    ran = lock_cases(project, releases, {"old": {"project": "mylib==1.4"}}, **keys)
    assert (ran.code, words in ran.stderr) == (2, True), ran


@slow
def test_the_workspace_and_its_groups_do_not_bring_todays_packages(project, releases):
    project.write(
        "pyproject.toml",
        """
        project = {name = "mylib", version = "2", dependencies = ["dep"], optional-dependencies = {fast = []}}
        dependency-groups = {test = ["mylib[fast]"]}
        tool.uv = {workspace = {members = ["dep"]}, sources = {dep = {workspace = true}}}
        """,
    )
    project.write("dep/pyproject.toml", "[project]\nname = 'dep'\nversion = '9'")
    ran = lock_cases(project, releases, {"old": {"project": "mylib==1.4"}}, requirements="--group test")
    assert (ran.code, locked_cases(project)) == (0, {"old": "dep1 mylib1.4"}), ran


@slow
def test_a_rule_takes_a_wheel_an_sdist_a_folder_a_commit_and_none(project, releases):
    repository = Repository(project.home / "mylib")
    commit = repository.commit("commit", name="mylib")

    def package(mark):
        return {
            "pyproject.toml": PYPROJECT,
            "packer.py": BACKEND,
            "about": "mylib 1.0",
            "module.py": f"MARK = {mark!r}",
        }

    for name, data in (
        wheel("mylib", "1.0", files={"mylib.py": "MARK = 'wheel'"}),
        sdist("mylib", "1.0", package("sdist")),
    ):
        project.write(f"old/{name}", data)
    for name, text in package("folder").items():
        project.write(f"earlier/{name}", text)
    texts = {"wheel": "old/*.whl", "sdist": "old/*.tar.gz", "folder": "earlier", "commit": f"{repository.url}@main"}
    rules = [{"when": {"release": name}, "project": text} for name, text in {**texts, "none": False}.items()]
    run = 'python -c \'import importlib.util as u; print(u.find_spec("mylib") and __import__("mylib").MARK)\''
    suites = {"unit": {**TRIVIAL, "run": run}}
    write_library(project, releases, "src/", [*texts, "none"], rules=rules, suites=suites)
    ran = project.run("--project", "dist")
    assert [ran.printed("unit", name) for name in ran.cells] == [[name] for name in (*texts, "None")], ran
    assert (ran.code, ran.cells["commit"]["observed"]["origins"]) == (0, {"mylib": commit}), ran


@slow
def test_only_the_project_under_test_is_qualified(project, releases):
    name, data = wheel("mylib", "1.0", files=OLD)
    project.write(f"old/{name}", data)
    rules = [BY_RELEASE, {"when": {"release": "1.0"}, "project": "old"}]
    keys = write_library(project, releases, "", ["1.0", "1.4", "dev"], rules=rules, gate={"support-claims": True})
    assert project.cli("lock", *project.flags).code == project.run("--locked", "--project", "dist").code == 0
    ran = project.cli("qualify", project.out)
    answer = json.loads((project.out / "qualification.json").read_text())
    named = [entry["name"] for entry in (*answer["artifacts"], *answer["files"])]
    assert (ran.code, named, answer["files"][0]["cells"]) == (0, ["mylib-2.0-py3-none-any.whl"] * 2, ["dev"]), ran
    assert (project.out / "compatibility.md").read_text().splitlines()[2:] == ["| dev | yes |"]

    project.spec(**{**keys, "profiles": {"old": {"skip": {"release": "dev"}}}, "gate": {"profile": "old"}})
    ran = project.cli("qualify", project.out)
    assert (ran.code, "only cells to which a rule gives another project have passed" in ran.stdout) == (1, True), ran

    project.spec(**{**keys, "rules": [{**BY_RELEASE, "project": "mylib==1.3"}]})
    project.cli("lock", *project.flags)
    ran = project.cli("qualify", project.out)
    assert (ran.code, "differ from those in matrix.lock" in ran.stdout, "the artifact" in ran.stdout) == (1, True, True)


@slow
@pytest.mark.parametrize("test", ["tests/test_it.py", "mylib/tests/test_it.py"])
def test_changed_follows_the_tests_and_the_release_and_not_todays_source(project, releases, test):
    keys = write_library(project, releases, releases=["1.4"])
    text = "import mylib\ndef test_a(): assert mylib\ndef test_b(): assert 1\n"
    edited = Edited(project, {test: text, test.replace("test_it", "__init__"): ""}, **keys)
    assert edited.run() == {"a", "b"}
    assert edited.after("mylib/new.py", "", "x = 1") in (NO_TASK, set()), edited.ran
    assert edited.after(test, "assert 1", "assert 2") == {"b"}
    edited.keys["rules"] = [{**BY_RELEASE, "project": "mylib==1.3"}]
    edited.define()
    assert edited.run() == {"a", "b"}


@slow
def test_reuse_tells_one_release_from_another(project, releases):
    def is_reused(version):
        write_library(project, releases, releases=["old"], rules=[{**BY_RELEASE, "project": f"mylib=={version}"}])
        return bool(project.run("--reuse").suite("unit")["reused_from"])

    assert list(map(is_reused, ["1.4", "1.4", "1.3"])) == [False, True, False]


@slow
def test_a_release_adds_no_coverage_and_no_line_of_todays_source(project, releases):
    suites = {"unit": {"run": "coverage run --source=mylib -m pytest"}}
    write_library(project, releases, requirements=["pytest", "coverage"], suites=suites)
    project.write("mylib/tests/test_it.py", "import mylib\ndef test_it(): mylib.VERSION == '2.0' or mylib.core.fail()")
    project.write("mylib/tests/__init__.py", "")
    ran = project.run()
    assert (ran.reasons, "  at mylib/tests/test_it.py:2\n" in ran.stdout) == (
        {"release1.4": "tests", "dev": "passed"},
        True,
    )
    with closing(sqlite3.connect(ran.out / ".coverage")) as data:
        assert data.execute("select count(*) from file where path like '%/core.py'").fetchone() == (1,)
    assert [path.parts[-5] for path in ran.out.glob("cells/*/suites/*/coverage/*.db")] == ["dev"]


@slow
def test_shell_list_and_bounds(project, releases):
    write_library(project, releases)
    assert project.cli("list").stdout.split() == ["release1.4", "release=1.4", "dev", "release=dev"]
    shell = ["shell", *project.flags, "release1.4"]
    assert project.cli(*shell, "--", "sh", "-c", SAYS_VERSION).stdout == "1.4\n"
    refused = project.cli(*shell, "--checkout", "--", "true")
    assert (refused.code, "a rule gives release1.4 another mylib" in refused.stderr) == (2, True), refused
    refused = project.cli("bounds", *project.flags, "--only", "release=1.4")
    assert (refused.code, "Select a cell that has the project under test" in refused.stderr) == (2, True), refused
    assert "mylib has no dependency from an index in dev" in project.cli("bounds", *project.flags).stderr


@slow
def test_upgrade_keeps_the_release_and_blames_its_dependency(project, index):
    index.add("mylib", "1.4", requires=["dep"])
    index.add("dep", "1")
    write_library(project, index, releases=["1.4"], requirements="pytest", suites={"unit": {"run": "pytest"}})
    project.write("test_it.py", "import dep, mylib\ndef test_it(): assert dep.__version__ == '1'")
    assert project.cli("lock", *project.flags).code == 0
    index.add("mylib", "1.5")
    index.add("dep", "2")
    ran = project.cli("upgrade", *project.flags, "--out", project.out, "--repeats", "1")
    (culprit,) = json.loads((project.out / "upgrade.json").read_text())["culprits"]
    assert (ran.code, culprit["constraints"]) == (1, ["dep<2"]), ran
    assert "mylib==1.4" in (project.out / "upgrade.md").read_text()


@slow
def test_an_existing_environment_must_have_that_release_or_none(project, releases):
    for name, version in (("same", "1.4"), ("other", "1.3"), ("bare", None)):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.home / name], check=True)
        if version:
            install = [find_uv_bin(), "pip", "install", "--no-deps", "--index-url", releases.url, f"mylib=={version}"]
            subprocess.run([*install, "--python", project.home / name], check=True)
    write_library(
        project,
        releases,
        releases=["same", "other", "bare"],
        rules=[{"when": {}, "project": "mylib==1.4"}],
        interpreter=f"{project.home}/${{{{ matrix.release }}}}/bin/python",
        suites={"unit": {**TRIVIAL, "run": SAYS_VERSION}},
    )
    ran = project.run()
    assert ran.reasons == {"same": "passed", "other": "mismatch", "bare": "passed"}, ran
    assert ran.printed("unit", "same") == ran.printed("unit", "bare") == ["1.4"]
    assert "has its own mylib 1.3, which would be tested in place of mylib==1.4" in ran.cells["other"]["detail"]


@slow
def test_parts_with_different_releases_merge(project, releases):
    write_library(project, releases, releases=["1.3", "1.4", "dev"])
    parts = [project.home / name for name in "ab"]
    for number, part in enumerate(parts, 1):
        assert project.cli("run", *project.flags, "--part", f"{number}/2", "--out", part).code == 0
    ran = project.cli("merge", *parts, "--out", project.out)
    assert (ran.code, set(ran.reasons.values())) == (0, {"passed"}), ran


@slow
def test_bisect_searches_between_two_releases_and_not_towards_the_checkout(project, index):
    index.add("mylib", "1.1", "1.2", "1.3", "1.4")
    write_library(project, index, "", ["1.1", "1.4", "dev"], requirements="pytest", suites={"unit": {"run": "pytest"}})
    project.write("test_it.py", "import mylib\ndef test_it(): assert mylib.__version__ < '1.3'")
    bisect = ["bisect", "test_it.py::test_it", *project.flags, "--good", "release1.1", "--bad"]
    ran = project.cli(*bisect, "release1.4")
    assert "The first bad release is mylib 1.3." in ran.stdout, ran
    ran = project.cli(*bisect, "dev", "--package", "mylib")
    assert (ran.code, "Name two cells that each have a release of it" in ran.stderr) == (2, True), ran


@slow
def test_the_checkout_loads_what_an_earlier_release_has_saved(project, releases):
    needs = {"suite": "save", "across": ["release"], "from": "older"}
    suites = {
        "save": {**TRIVIAL, "run": f"{SAYS_VERSION} > model", "artifacts": "model"},
        "load": {**TRIVIAL, "run": f'echo "$({SAYS_VERSION}) loads $(cat "$MLMATRIX_INPUT/model")"', "needs": needs},
    }
    write_library(project, releases, suites=suites)
    assert project.cli("lock", *project.flags).code == 0
    ran = project.run()
    logs = "".join(path.read_text() for path in ran.out.glob("cells/*/suites/load/from-*/output.log"))
    loaded = {line for line in logs.splitlines() if " loads " in line}
    assert (ran.code, loaded) == (0, {"1.4 loads 1.4", "2.0 loads 1.4", "2.0 loads 2.0"}), ran
    assert project.cli("qualify", ran.out).code == 0
