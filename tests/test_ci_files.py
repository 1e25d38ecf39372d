"""`init --ci`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from packaging.requirements import InvalidRequirement, Requirement
from uv import find_uv_bin

from helpers.ci import GitHub, GitLab, git
from helpers.index import Index
from helpers.project import PYTHON, ROOT, TRIVIAL
from orchestrator.api import Matrix, UsageError, Warned
from orchestrator.pipeline.ci import files as ci_files
from orchestrator.pipeline.ci.source import given_source, source_in

SOURCE = "git+https://example.com/mlmatrix@1234"
WORKFLOWS = [f".github/workflows/mlmatrix{suffix}.yml" for suffix in ("", "-nightly", "-release")]
PACKAGE = '[project]\nname = "mylib"\nversion = "1"\n'
MIXED = {
    "matrix": {"os": ["ubuntu-latest", "macos-latest", "windows-latest"], "python": ["3.11", "3.12"]},
    "backend": "docker",
    "profiles": {"pr": {"only": {"os": "linux"}}, "night": {}, "release": {"skip": {"os": "windows"}}},
    "gate": {"profile": "release"},
    "secrets": ["HF_TOKEN", "OTHER?"],
}


@pytest.fixture
def init(project, monkeypatch):
    """Runs `init --ci` in the project as a copy of mlmatrix from a folder would, and returns the files and warnings."""
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("MLMATRIX_CACHE_DIR", project.env["MLMATRIX_CACHE_DIR"])
    monkeypatch.setattr(ci_files, "installed_source", lambda: None)

    def call(kind, source=SOURCE, file="matrix.yaml", **keys):
        events = []
        result = Matrix(file).init(ci=kind, source=source, progress=events.append, **keys)
        warnings = [event.text for event in events if isinstance(event, Warned)]
        return {str(path): path.read_text() for path in result.ci_files}, warnings

    return call


def commands(text):
    lines = (re.sub(r"^if .*?; then (?=mlmatrix upgrade)", "", line.strip(" -'")) for line in text.splitlines())
    return [line for line in lines if line.startswith("mlmatrix ")]


@pytest.mark.parametrize(("kind", "key"), [("github", "submodules"), ("gitlab", "GIT_SUBMODULE_STRATEGY")])
def test_the_jobs_fetch_submodules(project, init, kind, key):
    project.spec()
    project.write(".gitmodules", "")
    assert f"    {key}: recursive\n" in "".join(init(kind)[0].values())


@pytest.mark.parametrize("kind", ["github", "gitlab"])
def test_a_profile_is_used_only_if_the_spec_has_it(project, init, kind):
    project.spec()
    files, warnings = init(kind)
    runs = [line for line in commands("".join(files.values())) if " run " in line]
    assert (len(runs), "--profile" in "".join(files.values()), warnings) == (3, False, [])
    assert [line.split()[1] for line in runs] == ["run", "upgrade", "run"]

    for name in files:
        Path(name).unlink()
    project.spec(**MIXED)
    runs = [line for line in commands("".join(init(kind)[0].values())) if " run " in line]
    assert [line.split()[2:4] for line in runs] == [["--profile", name] for name in ("pr", "night", "release")]
    assert ["--this-platform" in line for line in runs] == [False, True, True]
    assert ["--changed" in line for line in runs] == [True, False, False]


def test_each_platform_gets_its_runners_and_the_rest_a_warning(project, init):
    project.spec(**MIXED)
    project.write("matrix.lock", "format: 1\nplatforms: {linux-x86_64: [{cells: [a], input: b}]}\n")
    files, warnings = init("github")
    parts = yaml.safe_load(files[WORKFLOWS[1]])["jobs"]["part"]["strategy"]["matrix"]["include"]
    assert [(part["runner"], part["part"]) for part in parts] == [
        (runner, part) for runner in ("ubuntu-latest", "macos-latest") for part in ("1/2", "2/2")
    ]
    windows, lock, secret = warnings
    assert ("windows-x86_64" in windows, "lock --platform macos-arm64" in lock, "HF_TOKEN?" in secret) == (True,) * 3
    assert "macos-arm64" in init("gitlab")[1][0]


def test_github_needs_nothing_that_a_fork_lacks_and_its_verdict_is_never_skipped(project, init):
    project.spec()
    files, _ = init("github")
    assert files[".github/mlmatrix-source.txt"].splitlines()[1:] == [SOURCE]
    for name in WORKFLOWS:
        assert not any(word in files[name] for word in ("vars.", "secrets.", "pull_request_target", ": write"))
        jobs = list(yaml.safe_load(files[name])["jobs"].values())
        assert [job["steps"][0]["with"]["fetch-depth"] for job in jobs] == [0] * len(jobs)
        assert [job["strategy"]["fail-fast"] for job in jobs if "strategy" in job] == [False]
        if name == WORKFLOWS[1]:  # each part of an upgrade gives its own verdict
            assert [("if" in job, "continue-on-error" in files[name]) for job in jobs] == [(False, False)]
        else:
            assert jobs[-1]["if"] == "always()"


def test_gitlab_keeps_exit_code_3_and_gets_an_engine_only_where_cells_need_one(project, init):
    project.spec()
    jobs = yaml.safe_load(init("gitlab")[0][".gitlab-ci.yml"])
    assert jobs[".mlmatrix"]["variables"]["FF_USE_NEW_BASH_EVAL_STRATEGY"] == "true"
    assert (jobs[".mlmatrix-part"]["retry"]["exit_codes"], "services" in jobs[".mlmatrix-part"]) == ([3], False)
    Path(".gitlab-ci.yml").unlink()
    project.spec(image={"apt": ["libgl1"]})
    assert yaml.safe_load(init("gitlab")[0][".gitlab-ci.yml"])[".mlmatrix-part"]["services"] == ["docker:dind"]


@pytest.mark.parametrize(
    ("keys", "is_local", "warned"),
    [
        ({}, True, ""),
        ({"image": {"base": "example.com/python"}}, False, ""),
        ({"image": {"apt": ["libgl1"]}}, False, "Give py3.13t an image.base"),
        ({"backend": "docker"}, False, "Give py3.13t an image.base"),
        ({"matrix": {"python": ["3.12", "pypy3.10"]}}, False, "does not support the Python of"),
    ],
)
def test_a_python_that_the_runners_engine_lacks_runs_without_it_or_gets_a_warning(
    project, init, keys, is_local, warned
):
    project.spec(**{"matrix": {"python": ["3.12", "3.13t"]}, **keys})
    files, warnings = init("github")
    assert [files[name].count("MLMATRIX_BACKEND: local") for name in WORKFLOWS] == [is_local, is_local, 2 * is_local]
    assert [warned in warning for warning in warnings] == ([True] if warned else [])


@pytest.mark.parametrize(
    ("typed", "is_warned"), [("dist[test]", True), ("dist/*.whl", True), ("vendor/*.whl", False), (False, False)]
)
def test_a_project_that_a_fresh_clone_lacks_gets_a_warning(project, init, typed, is_warned):
    project.write("vendor/mylib-1-py3-none-any.whl", "")
    git(project.path, "init")
    git(project.path, "add", "vendor")
    project.spec(project=typed)
    assert ["is not in git" in warning for warning in init("gitlab")[1]] == ([True] if is_warned else [])


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"todo": ["Pin numpy."]}, "todo: Pin numpy"), ({"matrix": {"size": ["a", "b"]}}, "nothing uses this axis")],
)
def test_a_spec_that_every_job_would_refuse_gets_no_files(project, init, keys, words):
    project.spec(**keys)
    with pytest.raises(UsageError, match=words):
        init("github")
    assert not Path(".github").exists()


def test_an_import_that_leaves_a_todo_says_how_to_get_the_files(project, init):
    steps = [{"uses": "someone/unknown@v1"}, {"run": "pytest"}]
    job = {"runs-on": "ubuntu-latest", "strategy": {"matrix": {"python": [PYTHON]}}, "steps": steps}
    project.write("old.yml", yaml.safe_dump({"on": "push", "jobs": {"test": job}}))
    with pytest.raises(UsageError, match=r"(?s)todo: .*matrix.yaml is written.*`mlmatrix init --ci gitlab --source"):
        init("gitlab", from_="old.yml")
    assert sorted(os.listdir()) == ["matrix.yaml", "old.yml"]


@pytest.mark.parametrize("kind", ["github", "gitlab"])
def test_where_every_part_is_refused_the_last_job_fails_and_points_to_them(project, init, kind):
    """The runner has this mlmatrix, and a pip that installs nothing."""
    project.spec()
    project.write("matrix.lock", "format: 1\nplatforms: {linux-x86_64: [{cells: [a], input: b}]}\n")
    git(project.path, "init")
    init(kind)
    commit(project)
    (tools := project.home / "bin").mkdir()
    for name, script in {"python": "", "mlmatrix": f'{shlex.join(map(str, project.command))} "$@"'}.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    env = {**project.env, "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "MLMATRIX_BACKEND": "local"}
    if kind == "github":
        service = GitHub(project.path, project.home / "run", env).run("mlmatrix.yml")
    else:
        service = GitLab(project.path, project.home / "run", env).run("mlmatrix-part", "mlmatrix-verdict")
    part, verdict = service.jobs.values()
    assert (part.code, "is out of date" in part.output) == (2, True), service
    assert (verdict.code, "No part has results" in verdict.output) == (1, True), service


@pytest.mark.parametrize("kind", ["github", "gitlab"])
def test_nothing_is_overwritten(project, init, kind):
    project.spec()
    spec, (first, *others) = Path("matrix.yaml").read_text(), init(kind)[0]
    for name in others:
        Path(name).unlink()
    Path(first).write_text(edited := Path(first).read_text() + "# edited\n")
    with pytest.raises(UsageError, match=f"remove {first}"):
        init(kind)
    with pytest.raises(UsageError, match=r"matrix\.yaml exists"):
        init(kind, from_="tox.ini")
    assert (Path(first).read_text(), Path("matrix.yaml").read_text()) == (edited, spec)
    assert not any(map(os.path.exists, others))


def test_an_existing_gitlab_pipeline_is_told_what_to_include(project, init):
    project.spec()
    project.write(".gitlab-ci.yml", "lint: {script: ruff check}\n")
    files, (warning,) = init("gitlab")
    assert (list(files), Path(".gitlab-ci.yml").read_text()) == (
        [".gitlab/mlmatrix.yml"],
        "lint: {script: ruff check}\n",
    )
    assert warning.endswith("include:\n    - local: .gitlab/mlmatrix.yml")
    assert all(name.lstrip(".").startswith("mlmatrix") for name in yaml.safe_load(files[".gitlab/mlmatrix.yml"]))


def test_a_second_spec_in_a_folder_gets_files_of_its_own_at_the_root(project, init):
    git(project.path, "init")
    project.spec()
    init("github")
    project.write("libs/my core/matrix.yaml", Path("matrix.yaml").read_text())
    project.write("libs/my core/pyproject.toml", PACKAGE)
    files, warnings = init("github", source=None, file="libs/my core/matrix.yaml")
    assert (list(files), warnings) == ([name.replace("mlmatrix", "mlmatrix-libs-my-core") for name in WORKFLOWS], [])
    release = list(files.values())[2]
    assert "mlmatrix qualify --file 'libs/my core/matrix.yaml' .mlmatrix/results" in release
    assert "uv build --out-dir dist 'libs/my core'" in release


@pytest.mark.parametrize("kind", ["github", "gitlab"])
def test_without_a_source_one_line_is_left_to_fill_in(project, init, kind):
    project.spec()
    files, (warning,) = init(kind, source=None)
    name, number = warning.split()[2].rstrip(",").split(":")
    line = files[name].splitlines()[int(number) - 1]
    assert ("FILL IN" in line, "".join(files.values()).count("FILL IN")) == (True, 1)
    with pytest.raises(InvalidRequirement):
        Requirement(line)


@pytest.mark.parametrize(
    "source",
    [
        *("", "mlmatrix", "mlmatrix==1.0", "-e .", ".", "missing.whl", "https://example.com/a\n--index-url=b"),
        *("git+https://token@example.com/a", "git+ssh://me:secret@example.com/a", "https://example.com/${{x}}"),
    ],
)
def test_a_source_that_is_a_name_or_has_a_login_is_refused_before_anything_is_written(project, init, source):
    project.write("pyproject.toml", PACKAGE)
    with pytest.raises(UsageError, match="--source"):
        init("github", source=source)
    assert os.listdir() == ["pyproject.toml"]


def test_other_wrong_flags_are_refused(init):
    with pytest.raises(UsageError, match='Did you mean "github"'):
        init("githib")
    with pytest.raises(UsageError, match="Give --ci"):
        init(None)


def test_a_source_is_a_url_or_a_file_in_the_repository(tmp_path):
    (tmp_path / "mlmatrix-1-py3-none-any.whl").touch()
    assert given_source(f"{tmp_path}/mlmatrix-1-py3-none-any.whl", tmp_path) == "./mlmatrix-1-py3-none-any.whl"
    for url in (SOURCE, "git+ssh://git@example.com/a@v1", "git+https://ci:${TOKEN}@example.com/a"):
        assert given_source(url, tmp_path) == given_source(f"mlmatrix @ {url}", tmp_path) == url


@pytest.mark.parametrize(
    ("record", "source"),
    [
        ({"url": "https://h/m", "vcs_info": {"vcs": "git", "commit_id": "ab"}}, "git+https://h/m@ab"),
        (
            {"url": "ssh://git@h/m", "vcs_info": {"vcs": "git", "commit_id": "ab"}, "subdirectory": "s"},
            "git+ssh://git@h/m@ab#subdirectory=s",
        ),
        ({"url": "https://h/m.whl", "archive_info": {"hashes": {"sha256": "cd"}}}, "https://h/m.whl#sha256=cd"),
        ({"url": "https://h/m.whl?signature=1", "archive_info": {}}, None),
        ({"url": "https://me:secret@h/m.whl", "archive_info": {}}, None),
        ({"url": "file:///m", "dir_info": {"editable": True}}, None),
        ({"url": "file:///m", "vcs_info": {"vcs": "git", "commit_id": "ab"}}, None),
        ([], None),
    ],
)
def test_the_source_of_this_copy(record, source):
    assert source_in(json.dumps(record)) == source


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "checker"),
    [("github", ["actionlint"]), ("gitlab", ["check-jsonschema", "--builtin-schema", "vendor.gitlab-ci"])],
)
@pytest.mark.parametrize(
    "keys",
    [{}, MIXED, {"backend": "kubernetes"}, {"matrix": {"python": "3.13t"}}],
    ids=["plain", "mixed", "cluster", "nogil"],
)
@pytest.mark.parametrize(("folder", "source"), [(".", SOURCE), ("it's: here", None)])
def test_the_services_own_rules_accept_the_files(project, init, kind, checker, keys, folder, source):
    if not shutil.which(checker[0]):
        pytest.skip(f"{checker[0]} is not on PATH")
    git(project.path, "init")
    project.write(
        f"{folder}/matrix.yaml", yaml.safe_dump({"matrix": {"python": PYTHON}, "suites": {"unit": TRIVIAL}, **keys})
    )
    project.write(f"{folder}/pyproject.toml", PACKAGE)
    names = [name for name in init(kind, source, f"{folder}/matrix.yaml")[0] if name.endswith(".yml")]
    ran = subprocess.run([*checker, *names], capture_output=True, text=True, check=False)
    assert (ran.returncode, bool(names)) == (0, True), ran.stdout + ran.stderr


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    """The folder of a runner's Python, with pip. Its mlmatrix was installed from a URL, which is served meanwhile."""
    home, uv = tmp_path_factory.mktemp("runner"), find_uv_bin()
    subprocess.run([uv, "build", "--wheel", "--out-dir", home, ROOT], check=True)
    (wheel,) = home.glob("*.whl")
    with closing(Index()) as server:
        server.add_file("mlmatrix", wheel.name, wheel.read_bytes())
        subprocess.run([uv, "venv", "--seed", "--python", sys.executable, home / "venv"], check=True)
        url = server.url.replace("/simple", f"/files/{wheel.name}")
        subprocess.run([uv, "pip", "install", "--compile-bytecode", "--python", home / "venv", url], check=True)
        yield home / "venv/bin"


def commit(project, *tags):
    git(project.path, "add", "--all")
    git(project.path, "commit", "--allow-empty", "--message", "Change")
    for tag in tags:
        git(project.path, "tag", "--annotate", "--message", tag, tag)


@pytest.fixture
def tagged(project, runner, index):
    """A repository whose version comes from a tag on an earlier commit. Its test fails with dep 2.0."""
    del project.env["PIP_CONFIG_FILE"]
    project.env.pop("PYTHONPATH", None)
    project.env["PATH"], project.command = f"{runner}{os.pathsep}{os.environ['PATH']}", [runner / "mlmatrix"]
    project.write(
        "pyproject.toml",
        '[build-system]\nrequires = ["setuptools", "setuptools-scm"]\nbuild-backend = "setuptools.build_meta"\n'
        '[project]\nname = "mylib"\ndynamic = ["version"]\n[tool.setuptools_scm]\n',
    )
    project.write("src/mylib.py", "")
    project.write(
        "tests/test_it.py",
        """
        import dep, importlib.metadata, pathlib
        def test_version():
            pathlib.Path("at 10:30.log").touch()
            assert importlib.metadata.version("mylib").startswith("7.")
        def test_dep():
            assert dep.__version__ == "1.0"
        """,
    )
    index.add("dep", "1.0")
    project.spec(
        matrix={"python": [PYTHON], "size": ["a", "b"]},
        requirements=["pytest", "dep"],
        resolve={"indexes": {"own": {"url": index.url, "packages": "dep"}}},
        suites={"unit": {"run": "pytest", "env": {"SIZE": "${{ matrix.size }}"}, "artifacts": ["*.log"]}},
    )
    git(project.path, "init")
    commit(project, "v7.0")
    return project


def results_of(job, name="results.json"):
    return json.loads((job.folder / ".mlmatrix/results" / name).read_text())


@pytest.mark.slow
def test_githubs_steps_run_in_fresh_clones(tagged, index):
    def run(file, **keys):
        home = tagged.home / f"run-{len(list(tagged.home.glob('run-*')))}"
        return GitHub(tagged.path, home, tagged.env).run(Path(file).name, **keys)

    ran = tagged.cli("init", "--ci", "github")
    assert (ran.code, "warning" in ran.stderr) == (0, False), ran
    commit(tagged)
    service = run(WORKFLOWS[0])
    assert service.codes == {"linux-x86_64-1": 0, "linux-x86_64-2": 0, "verdict": 0}, service
    assert "PASSED: 2 cells" in Path(f"{service.jobs['verdict'].folder}.md").read_text()
    counts = results_of(run(WORKFLOWS[0]).jobs["verdict"])["cells"][0]["counts"]
    assert (counts["total"], counts["unaffected"]) == (0, 2)
    tagged.env["GITHUB_EVENT_NAME"] = "push"
    assert not results_of(run(WORKFLOWS[0]).jobs["verdict"])["partial"]
    assert run(WORKFLOWS[0], lost=["linux-x86_64-2"]).codes == {"linux-x86_64-1": 0, "verdict": 3}

    commit(tagged, "v7.1")
    service = run(WORKFLOWS[2])
    assert service.codes == {"build": 0, "linux-x86_64-1": 0, "linux-x86_64-2": 0, "qualify": 0}, service
    answer = results_of(service.jobs["qualify"], "qualification.json")
    assert (answer["qualified"], answer["artifacts"][0]["name"]) == (True, "mylib-7.1-py3-none-any.whl")

    assert tagged.cli("lock").code == 0
    commit(tagged)
    index.add("dep", "2.0")
    assert run(WORKFLOWS[0]).codes["verdict"] == 0
    service = run(WORKFLOWS[1])
    assert service.codes == {"linux-x86_64-1": 1, "linux-x86_64-2": 1}, service
    assert Path(f"{service.jobs['linux-x86_64-1'].folder}.md").read_text().startswith("## dep 2.0 breaks")

    assert tagged.cli("lock", "--upgrade").code == 0
    commit(tagged, "v7.2")
    service = run(WORKFLOWS[2])
    assert service.codes == {"build": 0, "linux-x86_64-1": 0, "linux-x86_64-2": 0, "qualify": 1}
    assert Path(f"{service.jobs['qualify'].folder}.md").read_text().startswith("## NOT QUALIFIED")


@pytest.mark.slow
def test_gitlabs_steps_run_in_fresh_clones(tagged, index):
    def run(*jobs):
        home = tagged.home / f"run-{len(list(tagged.home.glob('run-*')))}"
        return GitLab(tagged.path, home, tagged.env).run(*(f"mlmatrix-{job}" for job in jobs))

    assert tagged.cli("init", "--ci", "gitlab").code == 0
    commit(tagged)
    service = run("part", "verdict")
    assert list(service.codes.values()) == [0, 0, 0], service
    assert (service.jobs["mlmatrix-verdict"].folder / ".mlmatrix/results/junit-split/001.xml").exists()

    assert tagged.cli("lock").code == 0
    commit(tagged, "v7.1")
    index.add("dep", "2.0")
    service = run("release-build", "release-part", "qualify")
    assert list(service.codes.values()) == [0, 0, 0, 0], service
    assert results_of(service.jobs["mlmatrix-qualify"], "qualification.json")["qualified"]
    service = run("nightly-part")
    assert list(service.codes.values()) == [1, 1], service
    assert all("dep 2.0 breaks" in job.output for job in service.jobs.values()), service


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["github", "gitlab"])
def test_a_source_that_is_not_filled_in_stops_the_job_and_says_so(tagged, init, kind):
    init(kind, source=None)
    commit(tagged)
    if kind == "github":
        service, words = GitHub(tagged.path, tagged.home / "run", tagged.env).run("mlmatrix.yml"), "FILL IN THIS LINE"
    else:
        service, words = GitLab(tagged.path, tagged.home / "run", tagged.env).run("mlmatrix-part"), "is not filled in"
    assert all(job.code and words in job.output for job in service.jobs.values()), service
