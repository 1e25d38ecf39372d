"""The cache's size limit: what is dropped, what is kept, and what a command says about it."""

import os
import re
import signal

import pytest

from helpers.project import TRIVIAL, wait_for
from orchestrator.support.cache import KINDS, Cache

MB = 1_000_000
LIMIT = "MLMATRIX_CACHE_LIMIT"


@pytest.fixture
def cache(project):
    project.env["MLMATRIX_CACHE_DIR"] = str(project.home / "cache")
    return project.home / "cache"


@pytest.fixture
def use(project, index, cache):
    """Writes a spec that needs a wheel of 10 MB. Environments hold its library as a hard link."""

    def use(name, run="true"):
        if name not in index.pages:
            index.add(name, "1", files={f"{name}/{name}.so": "x" * 10 * MB})
        project.spec(requirements=name, resolve={"index": index.url}, suites={"unit": {**TRIVIAL, "run": run}})
        return project

    return use


def wheels_in(cache):
    return sorted(path.stem for path in cache.glob("wheels/*/**/*.so"))


def plant(cache, kind, digit, size=2 * MB, used=1):
    """Adds an entry that some other project has left."""
    path = Cache(cache).folder(kind) / f"{digit * 64}-2.json"
    path.write_bytes(b"x" * size)
    os.utime(path, (used, used))
    return path


def test_what_was_used_longest_ago_is_dropped_and_links_count_once(use, cache):
    for name in ("one", "two", "one"):
        assert use(name).run(**{LIMIT: "30M"}).code == 0
    assert wheels_in(cache) == ["one", "two"]
    use("three").run(**{LIMIT: "30M"})
    assert wheels_in(cache) == ["one", "three"]
    ran = use("two").run(**{LIMIT: "30M"})
    assert (ran.code, "warning" in ran.stderr, wheels_in(cache)) == (0, False, ["three", "two"]), ran


def test_a_run_that_alone_needs_more_keeps_it_and_says_so_once(use, cache):
    record, other = plant(cache, "records", "a", size=100), plant(cache, "layers", "a")
    first = use("one").run(**{LIMIT: "5M"})
    assert re.search(r"alone needs 1\d MB of cache, which is over the limit of 5 MB", first.stderr), first
    assert (first.code, record.exists(), other.exists()) == (0, True, False)
    assert wheels_in(cache) == ["one"]
    unseen = plant(cache, "layers", "b")  # only measuring the whole cache would find it
    second = use("one").run(**{LIMIT: "5M"})
    assert ("limit" in second.stderr, unseen.exists()) == (False, True), second


def test_runs_that_overlap_drop_all_but_what_is_in_use(project, use, cache):
    started, go = project.home / "started", project.home / "go"
    wait = (
        f'touch "{started}"; until [ -e "{go}" ]; do sleep 0.1; done; test -s "$VIRTUAL_ENV"/lib/python3/*/one/one.so'
    )
    held = use("one", wait).start("run", *project.flags, "--out", project.home / "held")
    wait_for(started.exists)
    use("two").run()
    use("three").run(**{LIMIT: "15M"})
    assert wheels_in(cache) == ["one", "three"]
    go.touch()
    assert held.finish().code == 0
    use("three").run(**{LIMIT: "15M"})
    assert wheels_in(cache) == ["three"]


def test_what_a_killed_run_has_added_is_found(project, use, cache):
    started = project.home / "started"
    use("one").run(**{LIMIT: "15M"})
    killed = use("two", f'touch "{started}"; sleep 600').start("run", *project.flags, "--out", project.home / "killed")
    wait_for(started.exists)
    killed.finish(signal.SIGKILL)
    use("one").run(**{LIMIT: "15M"})
    assert (wheels_in(cache), os.listdir(cache / "claims")) == (["one"], ["gate"])


def test_records_go_last_and_files_of_others_stay(project, cache):
    old, new = plant(cache, "records", "a", 4 * MB, used=1), plant(cache, "records", "b", 4 * MB, used=2)
    others = [plant(cache, kind, "a", used=3) for kind in KINDS if kind != "records"]
    mine = cache / "wheels/mine"
    mine.write_bytes(b"x" * 10 * MB)
    project.spec()
    project.run(**{LIMIT: "8M"})
    assert [path for path in (old, new, mine, *others) if path.exists()] == [new, mine]
    project.cli("clean")
    assert not new.exists()


def test_a_run_renews_the_time_of_every_entry_that_it_uses(use, cache):
    use("one").run()
    entries = [path for kind in ("passes", "venvs", "wheels") for path in (cache / kind).iterdir()]
    for path in entries:
        os.utime(path, (1, 1))
    use("one").run("--reuse")
    use("one").run()
    assert use("one").cli("clean", "--older-than", "1h").code == 0
    assert [path for path in entries if not path.exists()] == []


def test_a_build_keeps_its_layers_and_drops_others(project, engine, registry, cache, use):
    def build(name):
        ran = use(name).cli("build", "--registry", f"{registry}/{project.home.name}", **{LIMIT: "5M"})
        assert (ran.code, "damaged" in ran.stderr) == (0, False), ran
        return {path.name for path in cache.glob("blobs/*")}

    one, two = build("one"), build("two")
    assert (bool(one - two), bool(one & two), wheels_in(cache)) == (True, True, ["two"])


def test_the_limit_can_be_turned_off_and_doctor_shows_it(project, cache):
    planted = plant(cache, "blobs", "a", 3 * MB)
    os.link(planted, cache / "blobs" / ("b" * 64))
    assert "it holds 3 MB, and its limit is 20.0 GB" in project.cli("doctor", *project.flags).stdout
    assert f"it holds 3 MB, and {LIMIT} is off" in project.cli("doctor", *project.flags, **{LIMIT: "off"}).stdout
    project.spec()
    assert (project.run(**{LIMIT: "off"}).code, planted.exists()) == (0, True)
    assert (project.run(**{LIMIT: "2M"}).code, planted.exists()) == (0, False)


@pytest.mark.parametrize("value", ["lots", "20", "0", "-1G"])
def test_a_bad_limit_is_refused(project, value):
    project.spec()
    ran = project.run(**{LIMIT: value})
    assert (ran.code, f'{LIMIT}: "{value}" is' in ran.stderr, 'write "off"' in ran.stderr) == (2, True, True), ran
