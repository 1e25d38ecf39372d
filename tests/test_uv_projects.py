"""uv's workspaces, sources, constraints and overrides in a project's pyproject.toml."""

import re
import subprocess
from contextlib import closing

import pytest

from helpers.index import Index, wheel
from helpers.locks import lock_cases, locked_cases

BACKEND = """
    import pathlib, tomllib, zipfile

    def build_wheel(out, *_, **__):
        project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
        name, file = project["name"], f"{project['name']}-1-py3-none-any.whl"
        with zipfile.ZipFile(f"{out}/{file}", "w") as wheel:
            wheel.writestr(f"{name}.py", "origin = 'disk'")
            wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n")
            wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
            wheel.writestr(f"{name}-1.dist-info/RECORD", "")
        return file
"""
WORKSPACE = '[tool.uv.workspace]\nmembers = ["libs/*"]\nexclude = ["libs/apart"]\n'


def package(project, folder, *dependencies, name=None, more=""):
    name = name or folder.rpartition("/")[2]
    project.write(f"{folder}/backend.py", BACKEND)
    project.write(
        f"{folder}/pyproject.toml",
        'build-system = {requires = [], build-backend = "backend", backend-path = ["."]}\n'
        f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {list(dependencies)}\n{more}',
    )


@pytest.fixture
def published(index):
    for name in ("core", "util", "leaf", "dep"):
        index.add(name, "8", "9")
    index.add("plugin", "9", requires=["core"])
    return index


@pytest.fixture
def workspace(project):
    """app needs the member core, which needs util from a folder beside it, which needs the published leaf."""
    package(project, ".", "core>5", name="app", more=f"{WORKSPACE}[tool.uv.sources]\ncore = {{workspace = true}}")
    package(project, "libs/core", "util", more='[tool.uv.sources]\nutil = {path = "../../util"}')
    package(project, "util", "leaf")


def test_a_workspace_is_tested_with_its_own_members_unless_the_spec_asks_for_published_ones(
    project, published, workspace
):
    cases = {
        "own": {},
        "plugin": {"requirements": "plugin"},
        "none": {"resolve": {"no-sources": True}},
        "one": {"resolve": {"no-sources-package": "util"}},
    }
    suites = {"unit": {"run": "cd /; python -c 'import core; print(getattr(core, \"origin\", 0))'", "junit": False}}
    assert lock_cases(project, published, cases, suites=suites).code == 0
    assert locked_cases(project) == {"own": "leaf9", "plugin": "leaf9 plugin9", "none": "core9", "one": "util9"}

    built = project.write(*wheel("app", "1", requires=["core>5"]))
    ran = project.run("--locked", "--project", built, "--cell", "own", "--cell", "none")
    assert ran.code == 0, ran
    assert [ran.printed("unit", cell) for cell in ran.cells] == [["disk"], ["0"]]


def test_a_member_as_the_project_has_the_sources_and_lists_of_the_root_above_it(project, published):
    lists = '[tool.uv]\nconstraint-dependencies = ["leaf<9"]\n'
    project.write("pyproject.toml", f'{lists}{WORKSPACE}[tool.uv.sources]\nutil = {{path = "util"}}')
    package(project, "util", "leaf")
    package(project, "libs/member", "util", more='[tool.uv]\nconstraint-dependencies = ["leaf>8"]')
    package(
        project,
        "libs/own",
        "util",
        more='[tool.uv.sources]\nutil = {path = "mine"}',
    )
    package(project, "libs/own/mine", "dep", name="util")
    package(project, "libs/apart", "util", "leaf")
    cases = {"member": {}, "own": {}, "apart": {}}

    assert lock_cases(project, published, cases, project="libs/${{ matrix.case }}").code == 0
    assert locked_cases(project) == {"member": "leaf8", "own": "dep9", "apart": "leaf9 util9"}


def test_a_spec_inside_a_member_uses_the_indexes_of_the_root(project, published):
    project.write("pyproject.toml", f'{WORKSPACE}[[tool.uv.index]]\nurl = "{published.url}"\ndefault = true')
    package(project, "libs/util", "leaf")
    package(project, "libs/core", "util", more="[tool.uv.sources]\nutil = {workspace = true}")
    project.write("libs/core/matrix.yaml", "matrix: {python: 3.12}\nsuites: {unit: {run: pytest}}")
    assert project.cli("lock", "--backend", "local", "--file", "libs/core/matrix.yaml").code == 0
    assert re.findall(r"\w+==\d", (project.path / "libs/core/matrix.lock").read_text()) == ["leaf==9"]


def test_each_kind_of_source_holds_for_its_marker_extra_or_group(project, published):
    with closing(Index()) as own:
        own.add("dep", "2")
        own.add("leaf", "99")
        published.add("top", "1", requires=["dep"])
        package(project, "repo/inner", name="dep")
        for command in ("init -q", "add .", "-c user.name=a -c user.email=a@b commit -qm a", "tag v1"):
            subprocess.run(["git", *command.split()], cwd=project.path / "repo", check=True)
        name, data = wheel("dep", "3")
        project.write(f"flat/{name}", data)
        package(project, "virtual", "leaf", name="dep", more="[tool.uv]\npackage = false")
        sources = {
            "index": 'index = "own"',
            "flat": 'index = "flat"',
            "url": f'url = "{own.url.replace("simple", "files")}/dep-2-py3-none-any.whl"',
            "git": f'git = "{(project.path / "repo").as_uri()}", tag = "v1", subdirectory = "inner"',
            "wheel": f'path = "flat/{name}"',
            "virtual": 'path = "virtual"',
            "elsewhere": 'index = "own", marker = "sys_platform == \'win32\'"',
        }
        entries = [
            *(f'{{{text}, group = "{group}"}}' for group, text in sources.items()),
            '{index = "own", extra = "x"}',
        ]
        groups = "".join(f'{group} = ["dep"]\n' for group in sources)
        more = f"""optional-dependencies = {{x = ["dep", "leaf"]}}
            [dependency-groups]\n{groups}
            [tool.uv]
            sources = {{dep = [{", ".join(entries)}]}}
            index = [
                {{name = "own", url = "{own.url}", explicit = true}},
                {{name = "flat", url = "flat", format = "flat", explicit = true}},
            ]"""
        package(project, ".", "top", name="app", more=more)
        cases = {group: {"requirements": f"--group {group}"} for group in sources}
        mirror = {"indexes": {"own": {"url": published.url}}}
        cases |= {"plain": {}, "extra": {"requirements": "app[x]"}, "mirror": {**cases["index"], "resolve": mirror}}
        ran = lock_cases(project, published, cases)

    assert ran.code == 0, ran
    assert {case: found.removesuffix("top1").strip() for case, found in locked_cases(project).items()} == {
        "index": "dep2",
        "flat": "dep3",
        "url": "dep2",
        "git": "dep1",
        "wheel": "",
        "virtual": "leaf9",
        "elsewhere": "dep9",
        "plain": "dep9",
        "extra": "dep2 leaf9",
        "mirror": "dep9",
    }


def test_the_projects_constraints_overrides_and_exclusions_hold(project, published):
    published.add("top", "1", requires=["dep<5", "util", "absent"])
    published.add("scoped", "1", requires=["core<5", "gone"])
    more = """[tool.uv]
        dev-dependencies = ["util"]
        constraint-dependencies = ["util<9"]
        override-dependencies = ["dep>=8", {package = {name = "scoped"}, dependencies = ["core==8"]}]
        exclude-dependencies = ["absent", {package = {name = "scoped", version = "1"}, dependencies = ["gone"]}]"""
    package(project, ".", name="app", more=more)
    cases = {
        "top": {"requirements": "top"},
        "scoped": {"requirements": "scoped"},
        "spec-wins": {"requirements": "top", "resolve": {"overrides": "dep==8"}},
        "ignored": {"requirements": "--group dev", "resolve": {"ignore-uv": "constraint-dependencies"}},
    }
    assert lock_cases(project, published, cases).code == 0
    assert locked_cases(project) == {
        "top": "dep9 top1 util8",
        "scoped": "core8 scoped1",
        "spec-wins": "dep8 top1 util8",
        "ignored": "util9",
    }

    project.spec(matrix={"dep": ["oldest", "8.0.0"]}, frameworks="dep", resolve={"index": published.url})
    assert project.cli("lock", "--backend", "local").code == 0
    assert set(locked_cases(project).values()) == {"dep8"}


def test_the_workspaces_build_constraints_choose_the_build_tools(project, published):
    package(project, "libs/core")
    file = project.path / "libs/core/pyproject.toml"
    file.write_text(file.read_text().replace("requires = []", 'requires = ["leaf"]'))
    project.write("libs/core/backend.py", BACKEND.replace("\"origin = 'disk'\"", '__import__("leaf").__version__'))
    suites = {"unit": {"run": "cat $(python -c 'import core; print(core.__file__)'); echo", "junit": False}}
    project.spec(project="libs/core", resolve={"index": published.url}, suites=suites)
    for version in ("8", "9"):
        project.write("pyproject.toml", f'[tool.uv]\nbuild-constraint-dependencies = ["leaf=={version}"]\n{WORKSPACE}')
        assert project.run().printed("unit") == [version]


def test_a_lock_stays_current_under_limits_that_it_keeps_and_under_no_others(project, published):
    def check(limits):
        package(project, ".", "dep", name="app", more=f"[tool.uv]\n{limits}")
        return project.cli("lock", "--backend", "local", "--check").code

    package(project, ".", "dep", name="app")
    assert lock_cases(project, published, {"only": {}}).code == 0
    assert check('constraint-dependencies = ["dep>8"]\noverride-dependencies = ["leaf<9"]') == 0
    assert check('constraint-dependencies = ["dep<9"]') == 1
    assert check('exclude-dependencies = ["dep"]') == 1


def test_a_source_that_cannot_be_honoured_is_refused(project, published):
    refused = {
        "absent": ('{path = "nowhere"}', "nowhere, does not exist"),
        "misnamed": ('{path = "../util"}', "is given as dep, but it holds util"),
        "stranger": ("{workspace = true}", "the workspace has no member dep"),
        "undeclared": ('{index = "own"}', 'no [[tool.uv.index]] is called "own"'),
        "lfs": ('{git = "file:///x", lfs = true}', "`lfs` or `path` is not supported"),
        "misspelt": ('{paht = "x"}', "tool.uv.sources.dep.paht: unknown key"),
        "both": ('{path = "x", index = "y"}', "exactly one of"),
        "twice": ('[{path = "../dep"}, {url = "file:///dep-1-py3-none-any.whl"}]', "dep has two sources"),
        "pinned": ('{path = "../dep"}', "the spec asks for dep==9, but"),
    }
    package(project, "util")
    package(project, "dep")
    for case, (source, _) in refused.items():
        package(project, case, "dep", more=f"[tool.uv.sources]\ndep = {source}")
    package(project, "unnamed", name="no name")
    package(project, "untyped", more="[tool.uv.index]\nurl = 'x'")
    package(project, "sourceless", "core", more=WORKSPACE)
    package(project, "indirect", "plugin", more=WORKSPACE)
    for case in ("sourceless", "indirect"):
        package(project, f"{case}/libs/core")
    cases = {case: {} for case in (*refused, "sourceless", "indirect", "unnamed", "untyped")} | {
        "pinned": {"requirements": "dep==9"}
    }

    ran = lock_cases(project, published, cases, project="${{ matrix.case }}")
    expected = [*(text for _, text in refused.values()), "`core = { workspace = true }`", "Add core to requirements"]
    expected += ['project.name: "no name" is not a package name', "tool.uv.index: Input should be a valid list"]
    assert (ran.code, [text for text in expected if text not in ran.stderr]) == (2, []), ran


def test_an_axis_cannot_have_a_source_on_disk_but_published_releases_can_be_tested(project, published, workspace):
    keys = {"matrix": {"core": "8.0.0"}, "frameworks": "core", "resolve": {"index": published.url}}
    project.spec(**keys)
    ran = project.cli("lock", "--backend", "local")
    assert (ran.code, "no-sources-package: [core]" in ran.stderr) == (2, True), ran
    project.spec(**keys, project=False)
    assert project.cli("lock", "--backend", "local").code == 0
    assert list(locked_cases(project).values()) == ["core8"]
