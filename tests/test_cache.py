"""The cache: what tasks do to the environments in it, and damage to its files."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from helpers.builds import SHOW_FILES, write_project
from helpers.project import TRIVIAL

SHOW = (
    'cd "$VIRTUAL_ENV"; pwd -P; find . -exec ls -ldn {} + | cut -c1-10 | sort | uniq -c; find . | sort; cat $S/lib/*.py'
)
HARMS = {
    "adds": "echo secret >$S/lib/new.py; mkdir -p $S/more/deep; ln -s /nowhere $S/link",
    "removes": "rm $S/lib/a.py; rm -r $S/lib/__pycache__ $VIRTUAL_ENV/bin/pip",
    "writes": "echo spoilt >>$S/lib/a.py; echo spoilt >>$VIRTUAL_ENV/bin/pip",
    "replaces": "cp -p $S/lib/b.py $S/new; mv $S/new $S/lib/a.py; rm $S/lib/b.py; mkdir $S/lib/b.py",
    "forges": "cp -p $S/lib/b.py $S/lib/a.py",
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


def test_the_runner_and_the_links_of_an_environment_are_restored_too(project, cache):
    paths = "pyvenv.cfg bin/pip bin/pip3 ../runner/mlmatrix_runner/tools/bundled_pip.py"
    show = script(f'cd "$VIRTUAL_ENV"; readlink lib64; cksum {paths}; ls -ln {paths}')
    harm = script(
        'cd "$VIRTUAL_ENV"; ln -sfn bin lib64; chmod 666 pyvenv.cfg; ln -f bin/pip bin/pip3; '
        "f=../runner/mlmatrix_runner/tools/bundled_pip.py; tr a b <$f >new; touch -r $f new; mv new $f"
    )
    project.spec(suites={"first": show, "harm": harm, "next": show})
    ran = project.run("--jobs", "1")
    assert ran.code == 0, ran
    assert ran.printed("next") == ran.printed("first")


def test_what_a_task_adds_deep_in_an_environment_that_has_lain_unused_is_removed(project, index, cache):
    suites = {"idles": script("sleep 2.1"), "adds": script("echo secret >$S/lib/__pycache__/new.py")}
    project.spec(requirements="lib", resolve={"index": index.url}, suites=suites)
    assert project.run("--jobs", "1").code == 0
    assert list(cache.rglob("new.py")) == []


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


def test_tasks_share_no_source_or_data_file_with_each_other_or_the_cache(project, index, cache):
    index.add("data", "1", files={"data/table.txt": "pure\n", "data/native.so": "code"})
    meeting = project.home / "written"
    suites = {
        "writes": script(f'echo spoilt >>$S/data/table.txt; touch "{meeting}"'),
        "reads": script(
            f'until [ -e "{meeting}" ]; do sleep 0.1; done; cat $S/data/table.txt; cd $S; find data -type f -links +1'
        ),
    }
    for suite in suites.values():
        suite["resources"] = {"cpu": 0.1}
    project.spec(requirements="data", resolve={"index": index.url}, suites=suites)
    ran = project.run("--jobs", "2")
    assert ran.printed("reads") == ["pure", "data/native.so"], ran


def alter(path):
    """One byte changes, and neither the size nor the time."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_by_the_other_kind(path):
    if path.is_dir():
        shutil.rmtree(path)
        path.write_text("")
    else:
        path.unlink()
        (path / "inside").mkdir(parents=True)


DAMAGE = {
    "altered": alter,
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: path.write_text("[]"),
    "swapped": replace_by_the_other_kind,
}


def named_as_damaged(ran, cache):
    said = [line.partition(f"the cache entry {cache}/")[2] for line in ran.stderr.splitlines()]
    return {line.partition(" is damaged")[0] for line in said if line}


def test_damage_to_wheels_builds_and_environments_is_named_and_repaired(project, index, cache):
    write_project(project, reads=["mine.py"], files={"mine.py": "N = 1\n"})
    show = script(f"python -c 'import lib.a; print(lib.a.a)'; {SHOW_FILES}")
    project.spec(requirements="lib", resolve={"index": index.url}, suites={"unit": show})
    assert named_as_damaged(project.run(), cache) == set()

    def harm_and_run(harms, *patterns):
        paths = [path.relative_to(cache) for pattern in patterns for path in cache.glob(pattern)]
        assert len(paths) >= len(patterns)
        for path, harm in zip(paths, itertools.cycle(harms)):
            harm(cache / path)
        ran = project.run()
        assert ran.printed("unit") == ["1", "mine.py N = 1"], ran
        return named_as_damaged(ran, cache), {str(Path(*path.parts[:2])) for path in paths}

    files = ("wheels/*/**/lib/a.py", "wheels/*/**/a.*.pyc", "builds/*/*.whl", "wheels/*/**/mine_files/mine.py")
    for harms, *patterns in [
        (DAMAGE.values(), *files),
        (DAMAGE.values(), "wheels/*.json", "builds/*.json"),
        ([alter], "venvs/*/env/lib/python3/site-packages/lib/a.py", "builds/*/*.whl"),
        ([replace_by_the_other_kind], "venvs/*", "builds/*-2", "locks/in-use", "scratch"),
    ]:
        named, harmed = harm_and_run(harms, *patterns)
        assert named == harmed
    assert named_as_damaged(project.run(), cache) == set()


@pytest.mark.slow
def test_damage_to_layers_is_named_and_gives_the_same_image(project, index, registry, cache):
    project.spec(requirements="lib", resolve={"index": index.url})
    project.env["DOCKER_HOST"] = os.environ["DOCKER_HOST"]

    def build(repository):
        ran = project.cli("build", "--json", "--registry", f"{registry}/{project.home.name}/{repository}")
        assert ran.code == 0, ran
        return json.loads(ran.stdout)[0]["image"].partition("@")[2], named_as_damaged(ran, cache)

    before, _ = build("before")
    layers = [json.loads(path.read_text())["value"] for path in (cache / "layers").iterdir()]
    small = sorted(f"blobs/{layer['digest'][7:]}" for layer in layers if layer.get("size", 1e6) < 1e6)
    assert len(small) >= len(DAMAGE)
    for name, harm in zip(small, DAMAGE.values(), strict=False):
        harm(cache / name)
    assert build("blobs") == (before, set(small[: len(DAMAGE)]))

    notes = sorted([*cache.glob("bases/*.json"), *cache.glob("layers/*.json")])
    for path, harm in zip(notes, itertools.cycle(DAMAGE.values())):
        harm(path)
    assert build("notes") == (before, {str(path.relative_to(cache)) for path in notes})
