"""The cache: what tasks do to the environments in it, and damage to its files."""

import json
import os
import shutil

import pytest

from helpers.project import TRIVIAL

SHOW = (
    'cd "$VIRTUAL_ENV"; pwd -P; find . -exec ls -ldn {} + | cut -c1-10 | sort | uniq -c; find . | sort; cat $S/lib/*.py'
)
HARMS = {
    "adds": "echo secret >$S/lib/new.py; mkdir -p $S/more/deep; ln -s /nowhere $S/link",
    "removes": "rm $S/lib/a.py; rm -r $S/lib/__pycache__ $VIRTUAL_ENV/bin/pip",
    "writes": "echo spoilt >>$S/lib/a.py; echo spoilt >>$VIRTUAL_ENV/bin/pip",
    "replaces": "cp -p $S/lib/b.py $S/new; mv $S/new $S/lib/a.py; rm $S/lib/b.py; mkdir $S/lib/b.py",
    "redirects": "mv $S/lib $S/moved; ln -s moved $S/lib",
    "chmods": "chmod +x $S/lib/a.py; chmod 600 $S/lib/b.py; chmod 500 $S/lib; chmod 777 $S/lib/__pycache__",
}


@pytest.fixture
def cache(project, index):
    index.add("lib", "1", files={"lib/a.py": "a = 1\n", "lib/b.py": "b = 2\n"})
    project.env["MLMATRIX_CACHE_DIR"] = str(project.home / "cache")
    return project.home / "cache"


def script(text):
    return {**TRIVIAL, "run": f'S="$VIRTUAL_ENV/lib/python3/site-packages"; {text}'}


def test_no_task_can_spoil_the_environment_that_the_next_one_inherits(project, index, cache):
    suites = {"first": script(SHOW)}
    for name, harm in HARMS.items():
        suites |= {name: script(harm), f"after-{name}": script(SHOW)}
    project.spec(requirements="lib", resolve={"index": index.url}, suites={**suites, "last": script(HARMS["adds"])})
    ran = project.run("--jobs", "1")
    assert ran.printed("first")[-2:] == ["a = 1", "b = 2"], ran
    assert [name for name in HARMS if ran.printed(f"after-{name}") != ran.printed("first")] == []
    assert (len(os.listdir(cache / "venvs")), list(cache.rglob("new.py"))) == (1, [])


def test_an_environment_that_is_replaced_by_a_link_is_not_followed(project, cache):
    mine = project.write("data/mine", "")
    swap = f'root=$(dirname "$VIRTUAL_ENV"); mv "$root" "$root.old"; ln -s "{mine.parent}" "$root"'
    project.spec(suites={"swaps": script(swap), "next": TRIVIAL})
    assert project.run("--jobs", "1").suite("next")["status"] == "passed"
    assert os.listdir(mine.parent) == ["mine"]


def test_a_kept_environment_gets_the_projects_new_source(project, index, cache):
    project.write("pyproject.toml", '[project]\nname = "mine"\nversion = "1"\n')
    project.spec(suites={"unit": script("python -c 'import mine; print(mine.N)'")})
    for number in "12":
        project.write("src/mine.py", f"N = {number}")
        assert project.run().printed("unit") == [number]
    assert len(os.listdir(cache / "venvs")) == 1


@pytest.mark.parametrize("kind", ["bases", "blobs", "layers", "wheels"])
def test_a_damaged_cache_gives_the_same_image(project, index, registry, cache, kind):
    project.spec(requirements="lib", resolve={"index": index.url})
    project.env["DOCKER_HOST"] = os.environ["DOCKER_HOST"]

    def digest(repository):
        ran = project.cli("build", "--json", "--registry", f"{registry}/{project.home.name}-{kind}/{repository}")
        return json.loads(ran.stdout)[0]["image"].partition("@")[2]

    before = digest("before")
    for path in filter(lambda path: path.is_file(), (cache / kind).iterdir()):
        path.write_text("[[1]]")
    if kind == "wheels":  # which are read only to make a layer
        shutil.rmtree(cache / "layers")
    assert digest("after") == before
