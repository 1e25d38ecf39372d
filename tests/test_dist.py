"""An sdist, or a folder of wheels and sdists, as the project."""

import hashlib
import io
import json
import shutil
import sys
import tarfile
import zipfile

import pytest

from helpers.index import sdist, wheel
from helpers.links import releases, reporting
from helpers.project import HELD, PYTHON, TRIVIAL
from orchestrator.environments.packages.downloads import install_file
from orchestrator.environments.packages.sdists import unpack_project
from orchestrator.errors import CellError, UsageError
from orchestrator.resolve.dist import parse_project, read_dist
from orchestrator.resolve.request import Requests
from orchestrator.resolve.requirements import BadRequirement
from orchestrator.resolve.target import Target
from orchestrator.spec.load import load_spec

OWN_TAG = f"py{PYTHON.replace('.', '')}-none-any"
WINDOWS = "cp312-cp312-win_amd64"
SDIST = "mylib-1.0.tar.gz"
BOOKWORM = Target("linux", "x86_64", "glibc 2.36", "3.12.7")

# A build back end that needs no index. It packs the modules of mylib, and takes the version from a file if it can.
PACKER = """
import glob, os, zipfile

def build_wheel(out, *_):
    version = open("VERSION").read() if os.path.exists("VERSION") else "1.0"
    name, info = f"mylib-{version}-py3-none-any.whl", f"mylib-{version}.dist-info"
    with zipfile.ZipFile(os.path.join(out, name), "w") as wheel:
        for path in glob.glob("mylib/*.py"):
            wheel.write(path)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: mylib\\nVersion: {version}\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""
BUILD = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "packer"\nbackend-path = ["."]\n'
    '[project]\nname = "mylib"\ndynamic = ["version"]\n',
    "packer.py": PACKER,
}
SHOW = {"unit": {**TRIVIAL, "run": "python -c 'import mylib; print(mylib.origin)'"}}


def a_wheel(tag, origin=None, **keys):
    return wheel("mylib", "1.0", tag=tag, files={"mylib/__init__.py": f"origin = {origin or tag!r}"}, **keys)


def an_sdist(**files):
    return sdist("mylib", "1.0", {**BUILD, "mylib/__init__.py": "origin = 'sdist'", **files})


def fill(folder, *files):
    folder.mkdir(exist_ok=True)
    for name, content in files:
        (folder / name).write_bytes(content)
    return folder


def sdist_with(name, kind, link="", then=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("mylib-1.0/setup.py"))
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, link
        archive.addfile(member)
        for later in then:
            archive.addfile(tarfile.TarInfo(later))
    return SDIST, buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def evidence(folder):
    return json.loads((folder / "qualification.json").read_text())


def subjects(folder):
    return [subject["name"] for subject in json.loads((folder / "statement.json").read_text())["subject"]]


def states(folder):
    return {file["name"]: (file["cells"], file["qualified"]) for file in evidence(folder)["files"]}


@pytest.mark.parametrize(
    ("system", "python", "chosen"),
    [
        ("glibc 2.36", "3.12.7", "cp312-cp312-manylinux_2_28_x86_64.whl"),
        ("glibc 2.26", "3.12.7", "cp312-cp312-manylinux2014_x86_64.whl"),
        ("musl", "3.12.7", "cp312-cp312-musllinux_1_2_x86_64.whl"),
        ("glibc 2.36", "3.13.1", "cp311-abi3-manylinux_2_34_x86_64.whl"),
        ("glibc 2.31", "3.13.1", "cp39-abi3-manylinux2014_x86_64.whl"),
        ("glibc 2.36", "3.10.2", "cp39-abi3-manylinux2014_x86_64.whl"),
        ("glibc 2.36", "3.8.20", ".tar.gz"),
        ("musl", "3.13.1", ".tar.gz"),
    ],
)
def test_a_cell_gets_the_file_that_pip_would_install(tmp_path, system, python, chosen):
    platforms = ["manylinux_2_28_x86_64", "manylinux2014_x86_64", "manylinux_2_39_x86_64", "musllinux_1_2_x86_64"]
    tags = [f"cp312-cp312-{platform}" for platform in (*platforms, "manylinux_2_28_aarch64", "win_amd64")]
    tags += ["cp39-abi3-manylinux2014_x86_64", "cp311-abi3-manylinux_2_34_x86_64", "cp313-cp313t-manylinux1_x86_64"]
    dist = read_dist(fill(tmp_path, an_sdist(), *map(a_wheel, tags)))
    assert dist.file_for(Target("linux", "x86_64", system, python)).name.endswith(chosen)


def test_the_highest_build_number_wins_and_a_wheel_for_another_python_is_passed_over(tmp_path):
    builds = [(f"mylib-1.0-{number}-py3-none-any.whl", a_wheel("py3-none-any")[1]) for number in (2, 10, 9)]
    dist = read_dist(fill(tmp_path, *builds, a_wheel("cp312-none-any", python=">=3.12.8")))
    assert dist.file_for(BOOKWORM).name == "mylib-1.0-10-py3-none-any.whl"


def test_a_cell_that_no_file_fits_fails_unless_the_release_rules_out_its_python(tmp_path):
    dist = read_dist(fill(tmp_path, a_wheel("cp312-cp312-manylinux_2_39_x86_64", python=">=3.12")))
    with pytest.raises(
        CellError, match=r"fits Python 3.12 on linux-x86_64 \(glibc 2.36\)(.|\n)*manylinux_2_39"
    ) as raised:
        dist.check_fit(BOOKWORM)
    assert raised.value.reason == "install"
    assert dist.check_fit(Target("linux", "x86_64", "glibc 2.36", "3.11.2")) is None  # the resolver says why


@pytest.mark.parametrize(("glibc", "tag"), [("2.26", "manylinux_2_24"), ("2.41", "manylinux_2_41")])
def test_a_wheel_that_fits_the_image_installs_although_uv_has_no_name_for_its_glibc(tmp_path, glibc, tag):
    name, content = a_wheel(f"cp311-abi3-{tag}_x86_64")
    file, target = fill(tmp_path / "dist", (name, content)) / name, Target("linux", "x86_64", f"glibc {glibc}", "3.12")
    install_file("mylib", file, hashlib.sha256(content).hexdigest(), target, tmp_path / "prefix")
    assert [tag in module.read_text() for module in tmp_path.glob("prefix/**/mylib/__init__.py")] == [True]


def test_the_build_of_an_sdist_gets_its_links_as_links(tmp_path):
    fill(tmp_path, sdist_with("mylib-1.0/loop", tarfile.SYMTYPE, ".", ["mylib-1.0/a.egg-info/SOURCES.txt"]))
    source = unpack_project(tmp_path / SDIST, "", fill(tmp_path / "scratch"))
    assert {entry.path: entry.link for entry in source.entries} == {
        "setup.py": "",
        "loop": ".",
        "a.egg-info/SOURCES.txt": "",
    }


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


REFUSED = {
    "two versions": (wheel("mylib", "0.9"), "more than one version: mylib 0.9 (mylib-0.9-py3-none-any.whl); mylib 1.0"),
    "a stale sdist": (sdist("mylib", "1.0rc1", BUILD), "more than one version"),
    "two projects": (wheel("other", "1.0"), "more than one project"),
    "a short wheel": ((a_wheel(WINDOWS)[0], a_wheel(WINDOWS)[1][:-30]), "is not a valid wheel"),
    "a wheel's name": (("mylib.whl", a_wheel(WINDOWS)[1]), "is not named as a wheel must be"),
    "a renamed wheel": ((a_wheel(WINDOWS)[0], wheel("mylib", "0.9")[1]), "holds mylib 0.9, which is not what its name"),
    "a bad dependency": (a_wheel(WINDOWS, requires=["numpy >= >1"]), "a dependency is not valid"),
    "an unsafe wheel": (wheel("mylib", "1.0", tag=WINDOWS, files={"../x": ""}), "../x would be written outside"),
    "a short sdist": ((SDIST, an_sdist()[1][:200]), "cannot be read"),
    "an sdist's checksum": ((SDIST, flipped(an_sdist()[1], -6)), "cannot be read (CRC check failed"),
    "an empty sdist": ((SDIST, b""), "cannot be read"),
    "a page for an sdist": ((SDIST, b"<html>Not found</html>"), "cannot be read"),
    "a renamed sdist": ((SDIST, sdist("mylib", "0.9", BUILD)[1]), "holds mylib 0.9"),
    "no build": (sdist("mylib", "1.0", {}), "has no pyproject.toml and no setup.py"),
    "a path upwards": (sdist_with("mylib-1.0/../../x", tarfile.REGTYPE), "would be written outside"),
    "an absolute path": (sdist_with("/x", tarfile.REGTYPE), "would be written outside"),
    "a link upwards": (sdist_with("mylib-1.0/x", tarfile.SYMTYPE, "../../x"), "leads out of it"),
    "a hard link": (sdist_with("mylib-1.0/x", tarfile.LNKTYPE, "/x"), "leads out of it"),
    "through a link": (sdist_with("mylib-1.0/x", tarfile.SYMTYPE, ".", ["mylib-1.0/x/y"]), "through a link"),
    "a pipe": (sdist_with("mylib-1.0/x", tarfile.FIFOTYPE), "a device or a pipe"),
    "an unsafe zip": (("mylib-1.0.zip", zipped({"setup.py": "", "../x": ""})), "would be written outside"),
}


@pytest.mark.parametrize(("file", "words"), REFUSED.values(), ids=REFUSED)
def test_a_stale_damaged_or_unsafe_file_is_refused_although_no_cell_would_get_it(tmp_path, file, words):
    with pytest.raises(UsageError) as raised:
        read_dist(fill(tmp_path, a_wheel("py3-none-any"), file))
    assert words in str(raised.value)
    assert file[0] in str(raised.value)


def test_a_glob_chooses_one_release_and_other_files_are_only_named(tmp_path):
    dist = fill(tmp_path / "dist", a_wheel(WINDOWS), an_sdist(), ("docs.zip", b""), (".gitignore", b"*"))
    fill(dist / "mac", a_wheel("cp312-cp312-macosx_11_0_arm64"))
    found = read_dist(dist)
    assert [path.name for path in found.paths] == [a_wheel(WINDOWS)[0], SDIST]
    assert list(found.names.values())[2:] == ["docs.zip", "mac/mylib-1.0-cp312-cp312-macosx_11_0_arm64.whl"]
    fill(dist, wheel("mylib", "0.9"))
    path, extras = parse_project("dist/mylib-1.0*[Test, gpu]", tmp_path)
    assert (read_dist(path).paths, extras) == (found.paths, ("test", "gpu"))


def test_a_package_that_holds_a_wheel_is_still_a_package_and_an_empty_folder_is_nothing(tmp_path):
    assert read_dist(fill(tmp_path, a_wheel(WINDOWS), ("setup.py", b""))) is None
    fill(tmp_path / "dist")
    with pytest.raises(BadRequirement, match="has no wheel or sdist directly in it"):
        parse_project("dist", tmp_path)


@pytest.mark.parametrize(("flag", "extra"), [("dist", "pytest"), ("dist[gpu]", "cupy")])
def test_each_cell_has_the_requirements_of_its_own_wheel_with_the_extras_of_the_spec(project, flag, extra):
    extras = ["pytest; extra == 'test'", "cupy; extra == 'gpu'"]
    old, new = (a_wheel(tag, requires=[own, *extras]) for tag, own in (("py3-none-any", "a"), ("py312-none-any", "b")))
    fill(project.path / "dist", old, new)
    project.spec(project=".[test]")
    spec = load_spec(project.path / "matrix.yaml")
    (cell,) = spec.cells(None, None, {})
    requests = Requests(spec, None, lambda minor: None, str(project.path / flag))
    made = [requests.make(spec.settle(cell), Target.assumed("linux", "x86_64", minor)) for minor in ("3.11", "3.12")]
    assert [request.requirements for request in made] == [("a", extra), ("b", extra)]
    assert f"{old[0]} and {new[0]} differ in their requirements" in made[0].dist.warnings[0]


@pytest.fixture
def release(project):
    """A source folder with its lock, and a dist/ that git does not ignore."""
    for name, content in BUILD.items():
        project.write(name, content)
    project.spec(suites=SHOW)
    assert project.cli("lock", *project.flags).code == 0
    return fill(project.path / "dist", a_wheel(OWN_TAG), a_wheel("py3-none-any"), a_wheel(WINDOWS), an_sdist())


def test_a_whole_dist_is_qualified_and_what_no_cell_tested_is_named_and_not_qualified(project, release):
    own, out, cell = a_wheel(OWN_TAG)[0], project.out, f"py{PYTHON}"
    ran = project.run("--locked", "--project", "dist")
    assert (ran.code, ran.printed("unit"), ran.cell["artifact"]["name"]) == (0, [OWN_TAG], own), ran
    assert "no cell of this run tests 3 files" in ran.stderr

    fill(release, a_wheel("cp312-cp312-macosx_11_0_arm64"))
    ran = project.cli("qualify", out)
    assert (ran.code, "QUALIFIED: 1 of 5 files" in ran.stdout, f"NOT TESTED     {SDIST}" in ran.stdout) == (
        0,
        True,
        True,
    )
    assert states(out) == {path.name: ([], False) for path in release.iterdir()} | {own: ([cell], True)}
    assert {file["name"]: file["sha256"] for file in evidence(out)["files"]} == {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in release.iterdir()
    }
    assert subjects(out) == [own]

    fill(release, a_wheel(OWN_TAG, "built again"))
    ran = project.cli("qualify", out)
    assert (ran.code, f"changed: dist/{own}" in ran.stdout, states(out)[own]) == (1, True, ([], False)), ran


def test_a_cell_that_no_wheel_fits_builds_the_sdist_and_fails_without_one(project):
    dist = fill(project.path / "dist", a_wheel(WINDOWS), an_sdist())
    project.spec(project="dist", suites=SHOW)
    ran = project.run()
    assert (ran.code, ran.printed("unit")) == (0, ["sdist"]), ran
    assert f"so {SDIST} is built" in ran.cell["warnings"][0]
    (dist / SDIST).unlink()
    ran = project.run()
    assert (ran.code, ran.cell["reason"], ran.cell["artifact"]) == (1, "install", None)
    assert f"The wheels are for {WINDOWS}" in ran.cell["detail"]


@pytest.mark.slow
def test_a_cell_with_no_file_is_infeasible_only_where_the_lock_or_the_release_says_so(project, index):
    index.add("windows-only", "1.0", tag=WINDOWS)
    dist = fill(project.path / "dist", a_wheel(WINDOWS, requires=["windows-only"]))
    project.spec(project="dist", resolve={"index": index.url})
    assert project.run().cell["reason"] == "install"
    assert project.cli("lock", *project.flags).code == 0
    assert project.run().cell["status"] == "infeasible"
    (project.path / "matrix.lock").unlink()
    fill(dist, a_wheel(WINDOWS, python=">=4"))
    assert project.run().cell["detail"] == "mylib needs Python >=4."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("packed", "words"),
    [
        (["mylib/__init__.py"], f"the wheel built from {SDIST} lacks what its source has: mylib/extra.py"),
        ([], f"the wheel built from {SDIST} lacks what its source has: mylib/__init__.py"),
        (["mylib/__init__.py", "mylib/extra.py", "VERSION"], f"{SDIST} builds mylib 0.0, and not mylib 1.0"),
    ],
    ids=["a module", "the whole package", "the version"],
)
def test_an_sdist_that_lacks_something_is_a_packaging_fault(project, packed, words):
    source = {**BUILD, "mylib/__init__.py": "origin = 1", "mylib/extra.py": "", "VERSION": "0.0"}
    for name, content in source.items():
        project.write(name, content)
    project.write(*sdist("mylib", "1.0", {name: source[name] for name in (*BUILD, *packed)}))
    project.spec(suites=SHOW)
    ran = project.run("--project", SDIST)
    assert (ran.code, ran.cell["reason"]) == (1, "install"), ran
    assert f"packaging fault: {words}" in ran.cell["detail"]


@pytest.mark.slow
def test_a_mistake_in_an_sdist_is_shown_at_the_users_own_file(project):
    file = project.write(*sdist("mylib", "1.0", {"pyproject.toml": "[project"}))
    project.spec(project=SDIST)
    ran = project.run()
    assert (ran.code, ran.stderr.startswith(f"{file}/pyproject.toml: not valid TOML")) == (2, True), ran


def test_a_run_does_not_qualify_once_its_cell_would_get_another_file(project, release):
    assert project.run("--locked", "--project", "dist").code == 0
    for gone, today in ((OWN_TAG, "would now give it mylib-1.0-py3-none-any.whl"), ("py3-none-any", SDIST)):
        (release / a_wheel(gone)[0]).unlink()
        ran = project.cli("qualify", project.out)
        assert (ran.code, today in ran.stdout) == (1, True), ran
    (release / SDIST).unlink()
    ran = project.cli("qualify", project.out)
    assert (ran.code, "dist now has no file for it" in ran.stdout) == (1, True), ran
    assert states(project.out) == {a_wheel(WINDOWS)[0]: ([], False)}


def test_a_file_that_passed_in_no_cell_is_not_qualified_although_its_cell_is_optional(project):
    fill(project.path / "dist", a_wheel(OWN_TAG), an_sdist(**{"mylib/__init__.py": "1 / 0"}))
    keys = {"matrix": {"file": ["whl", "gz"]}, "project": "dist/*.${{ matrix.file }}", "suites": SHOW}
    project.spec(**keys, rules=[{"when": {"file": "gz"}, "optional": True}])
    assert (
        project.cli("lock", *project.flags).code == project.run().code == project.cli("qualify", project.out).code == 0
    )
    assert subjects(project.out) == [a_wheel(OWN_TAG)[0]]
    assert states(project.out)[SDIST] == (["gz"], False)


def test_the_gate_can_require_files_and_a_run_of_the_sdist_covers_only_that(project, release):
    project.spec(suites=SHOW, gate={"require-files": ["*.tar.gz", f"*-{OWN_TAG}.whl"]})
    wheels = project.run("--locked", "--project", "dist").out
    ran = project.cli("qualify", wheels)
    assert (ran.code, f"require-files: no cell that the gate checks has tested {SDIST}" in ran.stdout) == (1, True), ran

    project.out = source = project.home / "sdist"
    assert project.run("--locked", "--project", f"dist/{SDIST}").printed("unit") == ["sdist"]
    assert project.cli("qualify", wheels, source).code == 0
    assert subjects(wheels) == [a_wheel(OWN_TAG)[0], SDIST]
    ran = project.cli("qualify", source, "--project", "dist")
    assert (ran.code, "was not in the run" in ran.stdout) == (1, True), ran
    ran = project.cli("qualify", source)
    assert (ran.code, f"no file under test matches *-{OWN_TAG}.whl" in ran.stdout) == (1, True), ran

    fill(release, an_sdist(**{"mylib/__init__.py": "1 / 0"}))
    ran = project.cli("qualify", wheels, source)
    assert (ran.code, f"with {SDIST}: the artifact has changed" in ran.stdout) == (1, True), ran
    assert project.run("--locked", "--project", f"dist/{SDIST}").code == 1
    project.spec(suites=SHOW)
    ran = project.cli("qualify", wheels, source)
    assert (ran.code, f"with {SDIST}: py{PYTHON}: suite unit failed" in ran.stdout) == (1, True), ran


@pytest.mark.slow
def test_a_run_of_the_sdist_must_have_had_todays_comparisons_and_pairs(project):
    fill(project.path / "dist", a_wheel(OWN_TAG), an_sdist())
    save = {**reporting("loss=1; touch model"), "artifacts": "model"}
    suites = {"save": save, "load": {**TRIVIAL, "needs": {"suite": "save", "across": "release"}}}
    source = project.home / "sdist"

    def spec(values, rtol):
        releases(project, values, suites, compare=[{"value": "loss", "rtol": rtol, "against": {"release": "1"}}])
        assert project.cli("lock", *project.flags, "--project", "dist").code == 0
        assert project.run("--locked", "--project", "dist").code == 0

    spec("12", "0.5")
    assert project.cli("run", *project.flags, "--locked", "--project", f"dist/{SDIST}", "--out", source).code == 0
    assert project.cli("qualify", project.out, source).code == 0
    spec("12", "0.1")
    ran = project.cli("qualify", project.out, source)
    assert (ran.code, f"with {SDIST}: `compare` has changed for suite save" in ran.stdout) == (1, True), ran
    spec("123", "0.5")
    ran = project.cli("qualify", project.out, source)
    assert (ran.code, f"with {SDIST}: suite load did not run on the artifacts of" in ran.stdout) == (1, True), ran


@pytest.mark.slow
def test_parts_of_a_dist_and_of_its_sdist_qualify_together_and_are_not_merged_together(project, release):
    suite = {**SHOW["unit"], "env": {"SIZE": "${{ matrix.size }}"}}
    matrix, gate = {"python": [PYTHON], "size": ["a", "b"]}, {"require-files": [SDIST]}
    project.spec(matrix=matrix, suites={"unit": suite}, gate=gate)
    assert project.cli("lock", *project.flags).code == 0
    for name, typed in {"dist": "dist", "sdist": f"dist/{SDIST}"}.items():
        for number in "12":
            flags = ["--locked", f"--project={typed}", f"--part={number}/2", f"--out=../{name}-{number}"]
            assert project.cli("run", *project.flags, *flags).code == 0
        assert project.cli("merge", f"../{name}-1", f"../{name}-2", f"--out=../{name}").code == 0

    assert project.cli("qualify", "../dist", "../sdist").code == 0
    assert "is only part 1/2" in project.cli("qualify", "../dist", "../sdist-1").stdout
    ran = project.cli("merge", "../dist-1", "../sdist-2", "--out", project.out)
    assert (ran.code, "what is under test" in ran.stderr) == (2, True), ran


@pytest.mark.slow
def test_a_wheel_with_other_requirements_than_the_source_is_refused_by_the_sources_lock(project, release):
    fill(release, a_wheel(OWN_TAG, requires=["six"]))
    ran = project.run("--locked", "--project", "dist")
    assert (ran.code, "--project has other requirements than the source" in ran.stderr) == (2, True), ran


@pytest.mark.slow
def test_reuse_resume_and_failed_go_by_the_cells_own_file(project, release):
    first = project.run("--project", "dist").results["run"]
    fill(release, a_wheel(WINDOWS, "built again"))
    assert project.run("--project", "dist", "--reuse").suite("unit")["reused_from"] == first
    assert project.run("--resume").code == 0

    fill(release, wheel("mylib", "1.0", tag=OWN_TAG))  # it has no `origin`
    ran = project.run("--resume")
    assert (ran.code, f"changed: dist/{a_wheel(OWN_TAG)[0]}" in ran.stderr) == (2, True), ran
    assert project.run("--project", "dist", "--reuse").code == 1
    fill(release, a_wheel(OWN_TAG, "mended"))
    assert project.run("--failed").printed("unit") == ["mended"]
    ran = project.cli(
        "shell", f"py{PYTHON}", *project.flags, "--project", "dist", "--", "sh", "-c", SHOW["unit"]["run"]
    )
    assert (ran.code, ran.stdout) == (0, "mended\n"), ran


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "file"), [("local", "wheel"), ("docker", "sdist")])
def test_files_that_go_during_a_run_reach_no_cell(project, place, file):
    dist = fill(project.path / "dist", a_wheel(OWN_TAG, "wheel") if file == "wheel" else a_wheel(WINDOWS), an_sdist())
    suite = {**HELD, "run": f"{HELD['run']}; {SHOW['unit']['run']}"}
    project.spec(matrix={"python": PYTHON, "n": [1, 2, 3]}, env={"N": "${{ matrix.n }}"}, suites={"unit": suite})
    started = project.start_run("--project", "dist", "--jobs", "1")
    started.wait_until_it_says("3 cells on")
    shutil.rmtree(dist)
    ran = started.release(place)
    assert [ran.printed("unit", cell) for cell in ran.cells] == [["holding", file]] * 3, ran


@pytest.mark.slow
def test_the_qualify_session_takes_a_dist(project, release):
    project.write("noxfile.py", "from orchestrator.nox import add_sessions\nadd_sessions()")
    project.command = [sys.executable, "-m", "nox", "-s"]
    ran = project.cli("qualify", "--", *project.flags, "--project", "dist")
    assert (ran.code, "QUALIFIED: 1 of 4 files" in ran.stdout) == (0, True), ran
