"""Folders that are full or read-only. Each is named with the next step, and none costs a cell its verdict."""

import subprocess
from contextlib import ExitStack

import pytest

from helpers.project import TRIVIAL

# Root without these rights is held to permissions like any other user.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"]


@pytest.fixture
def mount():
    def small_disk(path, options):
        path.mkdir(exist_ok=True)
        if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], capture_output=True).returncode:
            pytest.skip("cannot mount a small file system")
        stack.callback(subprocess.run, ["umount", "--lazy", path], check=True)
        return path

    with ExitStack() as stack:
        yield small_disk


def assert_named(ran, *words):
    assert (ran.code, [word for word in words if word not in ran.stderr]) == (3, []), ran
    assert not any(word in ran.stdout + ran.stderr for word in (": failed", "infeasible", "Traceback")), ran


@pytest.mark.parametrize(
    "command",
    [
        "head -c 9000000 /dev/zero >$TMPDIR/big || (rm $TMPDIR/big; false)",
        "head -c 9000000 /dev/zero 2>/dev/null >big || true",
    ],
    ids=["tidies-up", "ignores-it"],
)
def test_a_temporary_folder_that_fills_up_under_a_task_gives_no_verdict(project, mount, command):
    disk = mount(project.home / "tmp", "size=4m")
    project.spec(suites={"unit": {**TRIVIAL, "run": command}})
    ran = project.run(TMPDIR=str(disk))
    assert_named(ran, f"the temporary folder, {disk}, is full", "TMPDIR", "--resume")
    assert (ran.results["verdict"], list(disk.glob("mlmatrix-*"))) == ("incomplete", [])


@pytest.mark.slow
def test_a_temporary_folder_that_is_full_or_too_small_for_the_files_is_named_and_the_run_resumes(project, mount):
    disk = mount(project.home / "tmp", "size=1m")
    project.spec()
    project.write("data", bytes(2 << 20))
    assert_named(project.run(TMPDIR=str(disk)), f"the temporary folder, {disk}, is full")
    (disk / "other").write_bytes(bytes(1 << 20))
    assert_named(project.cli("lock", TMPDIR=str(disk)), f"the temporary folder, {disk}, is full")
    assert project.run("--resume").code == 0


def test_a_test_that_fakes_a_full_disk_has_simply_failed(project):
    project.spec(suites={"unit": {**TRIVIAL, "run": "echo 1 >/dev/full"}})
    ran = project.run()
    assert (ran.code, "No space left on device" in ran.log("unit")) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["mounted", "forbidden"])
def test_each_folder_of_a_read_only_home_is_named_in_turn(project, index, mount, kind):
    home = mount(project.home / "home", "ro" if kind == "mounted" else "mode=555")
    own = mount(project.path / ".mlmatrix", "ro" if kind == "mounted" else "mode=555")
    index.add("tool", "1")
    project.spec(requirements="tool", resolve={"index": index.url})
    for name in ("MLMATRIX_CACHE_DIR", "UV_CACHE_DIR", "XDG_CACHE_HOME"):
        project.env.pop(name, None)
    project.env["HOME"] = str(home)

    def run(*flags):
        return project.cli("run", *project.flags, *flags, prefix=AS_A_USER)

    assert_named(run(), f"the run's folder, {own}/runs/", "cannot be written", "--out")
    assert_named(run("--out", home / "out"), f"the run's folder, {home}/out, cannot be written")
    out = ("--out", project.out)
    assert_named(run(*out), f"the cache folder, {home}/.cache/mlmatrix, cannot be written", "MLMATRIX_CACHE_DIR")
    project.env["MLMATRIX_CACHE_DIR"] = str(project.home / "cache")
    assert_named(run(*out), f"uv's cache, {home}/.cache/uv, cannot be written", "UV_CACHE_DIR")
    project.env["UV_CACHE_DIR"] = str(project.home / "uv")
    ran = run(*out)
    assert (ran.code, "warning: .mlmatrix cannot be written" in ran.stderr) == (0, True), ran
    assert_named(run("--failed"), "--failed: .mlmatrix cannot be written")
