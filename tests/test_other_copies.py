"""Tests that run in an environment of their own, as under tox or nox, must import the project that the cell has."""

from importlib.machinery import EXTENSION_SUFFIXES

import pytest

from helpers.index import wheel
from helpers.project import TRIVIAL
from helpers.repositories import BACKEND, PYPROJECT

FILES = {"mylib/__init__.py": "from . import _version\n", "mylib/_version.py": "", "mylib/fast.abi3.so": "wheel"}
# Its copy of mylib is the cell's, and then $1 is run in its site-packages. It borrows the cell's other packages.
MAKE_ENVIRONMENT = """
python -m venv --without-pip own
site=$(echo own/lib/python3.*/site-packages) cells=$VIRTUAL_ENV/lib/python3/site-packages
cp -rL "$cells"/mylib* "$site" && echo "$cells" >"$site/borrowed.pth"
cd "$site" && rm -f mylib-*/direct_url.json && eval "$1"
"""
EDIT = "echo ANSWER = 2 >mylib/__init__.py"
FROM_A_PATH = """; echo '{"url": "file:///built"}' >$(echo mylib-*)/direct_url.json"""
IMPORT, PYTEST = "own/bin/python -c 'import mylib'", "own/bin/python -m pytest"


def reasons(project, cases, /, **keys):
    """`cases` has each suite's change to the other copy, and its command."""
    project.write("make.sh", MAKE_ENVIRONMENT)
    project.write("test_it.py", "import mylib\ndef test_it(): pass")
    suites = {
        name: {**({} if "pytest" in run else TRIVIAL), "run": f'sh make.sh "$CHANGE"\n{run}', "env": {"CHANGE": change}}
        for name, (change, run) in cases.items()
    }
    project.spec(suites=suites, requirements=["pytest"], **keys)
    project.ran = project.run()
    return {name: project.ran.suite(name)["reason"] or "passed" for name in suites}


def test_a_wheel_is_not_proven_by_a_copy_with_other_code(project):
    name = project.write(*wheel("mylib", "1.0", files=FILES)).name
    cases = {
        "equal": (":", PYTEST),
        "edited": (EDIT + FROM_A_PATH, PYTEST),
        "larger": ("touch mylib/more.py; echo 'import mylib.more' >>also.py", f"{PYTEST} -p also"),
        "stamped": ("echo V = 2 >mylib/_version.py" + FROM_A_PATH, PYTEST),
        "uncompiled": ("rm mylib/fast.abi3.so" + FROM_A_PATH, PYTEST),
        "not-imported": (EDIT, f"echo 'def test_it(): pass' >test_it.py; {PYTEST}"),
        "other-runner": (EDIT, IMPORT),
        "isolated": (EDIT, "own/bin/python -I -c 'import mylib'"),
        "equal-isolated": (":", "own/bin/python -I -c 'import mylib'"),
        "tox-itself": (
            EDIT + "; cd $OLDPWD; mkdir .tox; mv own .tox/.tox",
            "echo import mylib >tox; .tox/.tox/bin/python tox",
        ),
        "unittest": (EDIT, "own/bin/python -c 'import mylib, unittest'\npytest"),
        "linter": (EDIT, f"{IMPORT}\npytest"),
    }
    assert reasons(project, cases, project=name) == {
        "equal": "passed",
        "edited": "mismatch",
        "larger": "mismatch",
        "stamped": "passed",
        "uncompiled": "mismatch",
        "not-imported": "mismatch",
        "other-runner": "mismatch",
        "isolated": "mismatch",
        "equal-isolated": "passed",
        "tox-itself": "passed",
        "unittest": "mismatch",
        "linter": "passed",
    }, project.ran
    assert "mylib/__init__.py differs or is missing" in project.ran.suite("edited")["detail"]


def test_the_environments_copy_counts_also_where_pytest_imports_the_source(project):
    """The tests may start the project's programs, which do not see the working directory."""
    for name in FILES.keys() - {"mylib/fast.abi3.so"}:
        project.write(name, FILES[name])
    name = project.write(*wheel("mylib", "1.0", files=FILES)).name
    cases = {"equal": (":", PYTEST), "edited": (EDIT, PYTEST)}
    assert reasons(project, cases, project=name) == {"equal": "passed", "edited": "mismatch"}, project.ran


def test_a_wheels_extension_must_not_be_built_again_in_place(project):
    for name in FILES.keys() - {"mylib/fast.abi3.so"}:
        project.write(name, FILES[name])
    runs = {"kept": ":", "replaced": "echo >mylib/fast.abi3.so", "hidden": f"echo >mylib/fast{EXTENSION_SUFFIXES[0]}"}
    suites = {name: {**TRIVIAL, "run": run} for name, run in runs.items()}
    project.spec(project=project.write(*wheel("mylib", "1.0", files=FILES)).name, suites=suites)
    ran = project.run()
    assert [ran.suite(name)["reason"] for name in runs] == [None, "mismatch", "mismatch"], ran


@pytest.mark.slow
def test_a_folder_may_be_built_again_and_not_be_taken_from_an_index(project):
    build = {"pyproject.toml": PYPROJECT, "packer.py": BACKEND, "about": "mylib 1.0", "module.py": ""}
    for name, text in build.items():
        project.write(name, text)
    stale = FROM_A_PATH.replace("/built", str(project.write("dist/mylib-0.9-py3-none-any.whl", "")))
    cases = {"rebuilt": (EDIT + FROM_A_PATH, IMPORT), "published": (EDIT, IMPORT), "stale": (EDIT + stale, IMPORT)}
    assert reasons(project, cases) == {"rebuilt": "passed", "published": "mismatch", "stale": "mismatch"}, project.ran


@pytest.mark.slow
def test_a_release_is_not_proven_by_other_code_with_its_version(project, index):
    index.add("mylib", "1.0", files=FILES)
    keys = {
        "rules": [{"when": {}, "project": "mylib==1.0"}],
        "resolve": {"indexes": {"own": {"url": index.url, "packages": ["mylib"]}}},
    }
    cases = {"equal": (":", IMPORT), "today": (EDIT + FROM_A_PATH, PYTEST), "beside": (EDIT, f"{IMPORT}\npytest")}
    assert reasons(project, cases, **keys) == {"equal": "passed", "today": "mismatch", "beside": "mismatch"}


@pytest.mark.slow
def test_tox_and_nox_name_their_environments_wherever_those_lie(project):
    name = project.write(*wheel("mylib", "1.0", files=FILES)).name
    other = project.home / "other"
    other.mkdir()
    (other / name).write_bytes(wheel("mylib", "1.0", files={**FILES, "mylib/__init__.py": ""})[1])
    project.write(
        "tox.ini", f"[testenv]\nskip_install = true\ndeps = {other / name}\ncommands = python -I -c 'import mylib'"
    )
    project.write(
        "noxfile.py",
        f"""
        import nox
        @nox.session(venv_backend="uv")
        def tests(session):
            session.install("{other / name}")
            session.run("python", "-I", "-c", "import mylib")
        """,
    )
    runs = {"tox": 'tox --workdir "$TMPDIR/envs"', "nox": 'nox --envdir "$TMPDIR/envs"'}
    suites = {tool: {**TRIVIAL, "run": run} for tool, run in runs.items()}
    project.spec(project=name, requirements=["nox", "tox", "tox-uv"], suites=suites)
    ran = project.run()
    assert [ran.suite(tool)["reason"] for tool in runs] == ["mismatch", "mismatch"], ran
