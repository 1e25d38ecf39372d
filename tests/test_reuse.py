"""--reuse runs a task again when anything that reaches it has changed."""

import hashlib
import json
import shutil
import subprocess
import sys

import pytest

from helpers.project import ROOT, TRIVIAL


@pytest.fixture(autouse=True)
def own_key_and_passes(project):
    project.write("unique", str(project.home))
    project.env["XDG_STATE_HOME"] = str(project.home / "state")


def is_reused(project, **env):
    ran = project.run("--reuse", **env)
    assert ran.code == 0, ran
    return bool(ran.suite("unit")["reused_from"])


def test_variables_secrets_and_mounts_count_and_no_secret_can_be_guessed_from_the_cache(project):
    (data := project.home / "data").mkdir()
    (project.home / "blob").write_text("1")
    (data / "set").symlink_to("../blob")
    project.env.update(MLMATRIX_CACHE_DIR=str(project.home / "cache"), TOKEN="1234", TZ="UTC")
    project.spec(secrets="TOKEN", mounts={"data": {"host": str(data)}})
    assert project.run().code == 0
    assert is_reused(project, UNRELATED="x")
    for name, value in {"TZ": "Asia/Tokyo", "TOKEN": "4321"}.items():
        project.env[name] = value
        assert not is_reused(project), name
    (project.home / "blob").write_text("2")
    assert not is_reused(project)

    stored = b"".join(path.read_bytes() for path in (project.home / "cache/passes").rglob("*") if path.is_file())
    assert hashlib.sha256(b"4321").hexdigest().encode() not in stored
    assert (project.home / "state/mlmatrix/reuse.key").stat().st_mode & 0o077 == 0
    assert not is_reused(project, XDG_STATE_HOME=str(project.home / "other-user"))


def test_a_change_to_the_runner_counts(project):
    copy = shutil.copytree(ROOT / "orchestrator", project.home / "copy/orchestrator")
    project.env["PYTHONPATH"] = str(copy.parent)
    project.spec()
    assert [is_reused(project), is_reused(project)] == [False, True]
    with (copy / "runner/execution/attempt.py").open("a") as file:
        file.write("# changed\n")
    assert not is_reused(project)


@pytest.mark.slow
def test_an_interpreters_files_count_and_so_do_its_editable_sources(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.home / "env"], check=True)
    (site,) = project.home.glob("env/lib/python*/site-packages")
    (source := project.home / "source").mkdir()
    (info := site / "lib-1.dist-info").mkdir()
    (info / "direct_url.json").write_text(json.dumps({"url": source.as_uri(), "dir_info": {"editable": True}}))
    (site / "tool.py").write_text("x = 1")
    project.spec(interpreter=str(project.home / "env"), suites={"unit": {**TRIVIAL, "run": "python -c 'import tool'"}})
    assert [is_reused(project), is_reused(project)] == [False, True]
    for path in (site / "tool.py", source / "lib.py"):
        path.write_text("x = 2")
        assert not is_reused(project), path


def test_a_damaged_entry_is_a_miss_and_is_replaced(project):
    project.env["MLMATRIX_CACHE_DIR"] = str(project.home / "cache")
    damage = {
        "tests": lambda entry: (entry / "files/tests.json").write_text("[]"),
        "log": lambda entry: (entry / "files/output.log").unlink(),
        "result": lambda entry: (entry / "result.json").write_text("{"),
        "file": lambda entry: (shutil.rmtree(entry), entry.write_text("")),
        "intact": lambda entry: None,
    }
    project.spec(suites=dict.fromkeys(damage, TRIVIAL))
    assert project.run().code == 0
    for entry in (project.home / "cache/passes").iterdir():
        damage[json.loads((entry / "result.json").read_text())["suite"]](entry)
    for expected in (["intact"], list(damage)):
        ran = project.run("--reuse")
        assert (ran.code, [name for name in damage if ran.suite(name)["reused_from"]]) == (0, expected), ran


def test_a_service_image_that_has_moved_under_its_tag_counts(project, engine):
    api, name = engine.client.api, f"service-{project.home.name}"
    service = {"image": f"{name}:1", "run": "python -m http.server 8123", "port": 8123}
    project.spec(suites={"unit": {**TRIVIAL, "services": {"web": service}}})
    try:
        api.tag("python:3.11-slim", name, "1")
        assert [is_reused(project), is_reused(project)] == [False, True]
        api.tag("python:3.12-slim", name, "1")
        assert not is_reused(project)
    finally:
        api.remove_image(f"{name}:1")


@pytest.mark.slow
def test_on_a_cluster_what_cannot_be_seen_is_not_reused(project, cluster):
    project.spec()
    assert [is_reused(project), is_reused(project)] == [False, True]
    settings = {"name": "tests", "envFrom": [{"configMapRef": {"name": "settings", "optional": True}}]}
    project.spec(kubernetes={"pod": {"containers": [settings]}})
    assert project.run().code == 0
    ran = project.run("--reuse")
    assert (ran.code, ran.suite("unit")["reused_from"]) == (0, None)
    assert "suite unit is not reused: kubernetes.pod has a configMapRef" in ran.stderr
