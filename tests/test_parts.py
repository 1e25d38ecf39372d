"""`run --part` and `merge`."""

import json
import shutil
import signal
from collections import Counter
from contextlib import closing
from xml.etree import ElementTree

import pytest
from coverage import CoverageData
from hypothesis import given
from hypothesis import strategies as st

from helpers.ci import git
from helpers.index import wheel
from helpers.links import reporting
from helpers.project import HELD, PYTHON, TRIVIAL, Ran
from orchestrator.api import Matrix, UsageError, Warned
from orchestrator.results.folder import RunFolder
from orchestrator.spec.axes import host_defaults, values_of
from orchestrator.spec.cell import Cell
from orchestrator.spec.load import load_spec
from orchestrator.spec.parts import deal, parse_part, platform_of

HERE = f"{host_defaults()['os']}-{host_defaults()['arch']}"
on_linux = pytest.mark.skipif(HERE != "linux-x86_64", reason="its cells are for linux-x86_64")
A, B, C = (f"py{PYTHON}-{size}" for size in "abc")


def cell(name, **axes):
    return Cell(name, axes, {**host_defaults(), **values_of(axes)}, {})


@given(st.lists(st.sampled_from(["linux", "macos", "windows"]), max_size=30), st.integers(1, 7))
def test_each_cell_is_in_one_part_and_each_system_is_spread_evenly(systems, count):
    cells = [cell(f"c{number}", os=system) for number, system in enumerate(systems)]
    parts = deal([[cell] for cell in cells], count, {})
    assert parts.keys() == {each.id for each in cells}
    for group in (cells, *([each for each in cells if each.os == system] for system in set(systems))):
        sizes = Counter(parts[each.id] for each in group)
        sizes = [sizes[number] for number in range(1, count + 1)]
        assert (sum(sizes), max(sizes) - min(sizes) <= 1) == (len(group), True)


def test_a_long_cell_gets_a_part_to_itself():
    parts = deal([[cell(name)] for name in "abcd"], 2, {"a": 10, "b": 10, "c": 100, "d": 10})
    assert parts == {"c": 1, "a": 2, "b": 2, "d": 2}


@pytest.mark.parametrize(
    ("axes", "platform"),
    [
        ({}, "linux-x86_64"),
        ({"os": "ubuntu-24.04-arm"}, "linux-arm64"),
        ({"os": "macOS-latest"}, "macos-arm64"),
        ({"os": "macos-15-intel"}, "macos-x86_64"),
        ({"os": "macos", "arch": "x64"}, "macos-x86_64"),
        ({"os": "windows-2025"}, "windows-x86_64"),
    ],
)
def test_a_cells_platform_does_not_depend_on_the_machine(axes, platform):
    assert platform_of(cell("a", **axes)) == platform


@pytest.mark.parametrize("text", ["", "1", "0/2", "3/2", "1/0", "-1/2", "a/b", "1/2/3", "1.0/2", "1/1001", "/"])
def test_a_wrong_part_is_refused(text):
    with pytest.raises(UsageError, match="--part"):
        parse_part(text)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"part": "1/2", "failed": True}, "cannot be split"),
        ({"this_platform": True}, "Give --part too"),
        ({"part": (1, 2)}, "takes a string"),
        ({"split_junit": "30"}, "--split-junit.*less than a megabyte"),
    ],
)
def test_flags_that_do_not_fit_are_refused(tmp_path, keys, message):
    with pytest.raises(UsageError, match=message):
        Matrix(tmp_path / "matrix.yaml").run(**keys)


def write_spec(project, /, **keys):
    """Three cells. One fails while its name is in the file `broken` beside the project."""
    run = f'echo "in $SIZE"; echo $SIZE > made.txt; ! grep -qs $SIZE {project.home}/broken'
    suite = {"run": run, "junit": False, "artifacts": ["made.txt"], "env": {"SIZE": "${{ matrix.size }}"}}
    project.spec(**{"matrix": {"python": [PYTHON], "size": ["a", "b", "c"]}, "suites": {"unit": suite}, **keys})


def run_part(project, part, *flags, name=None, **env):
    out = project.home / (name or f"part-{part.replace('/', '-')}")
    ran = project.cli("run", *project.flags, "--part", part, "--out", out, *flags, **env)
    return Ran(ran.code, ran.stdout, ran.stderr, out)


def merge(project, *parts):
    return project.cli("merge", *(part.out for part in parts), "--out", project.out)


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def made(new_project):
    """The project, and both parts of a run. `2-failed` is the second once more, with a failure."""
    with closing(new_project()) as project:
        name, data = wheel("mylib", "1.0")
        project.write(name, data)
        write_spec(project, project=name)
        assert project.cli("lock", *project.flags).code == 0
        runs = {name: run_part(project, f"{name}/2", name=name) for name in "12"}
        (project.home / "broken").write_text("b")
        runs["2-failed"] = run_part(project, "2/2", name="2-failed")
        yield project, runs


@pytest.fixture
def parts(made, tmp_path):
    """Copies that a test may change."""
    return {name: shutil.copytree(ran.out, tmp_path / name) for name, ran in made[1].items()}


def statuses(result):
    return {each.id: each.status for each in result.cells}


def edit_json(path, change):
    keys = json.loads(path.read_text())
    change(keys)
    path.write_text(json.dumps(keys))


def test_a_part_says_that_it_is_one(made):
    first, second, failed = made[1].values()
    assert (list(first.cells), list(second.cells)) == ([A, C], [B])
    assert (first.code, second.code, failed.code) == (0, 0, 1)
    assert (first.results["partial"], first.results["part"]) == (True, "1/2")
    for text in (first.stdout, *((first.out / name).read_text() for name in ("summary.md", "report.html"))):
        assert "only part 1/2" in text


def test_the_merged_run_is_whole_and_qualifies_and_its_parts_stay_as_they_were(made, parts):
    project = made[0]
    (parts["2"] / ".mlmatrix-run").unlink()  # as in a CI artifact
    before = {name: contents(path) for name, path in parts.items()}
    ran = project.cli("merge", parts["2"], parts["1"], parts["2"], "--out", project.out)
    assert {name: contents(path) for name, path in parts.items()} == before
    for path in parts.values():
        shutil.rmtree(path)

    assert (ran.code, ran.results["partial"], list(ran.cells)) == (0, False, [A, B, C]), ran
    assert [(each["part"], each["cells"]) for each in ran.results["merged"]] == [("1/2", [A, C]), ("2/2", [B])]
    assert ran.printed("unit", B) == ["in b"]
    assert (ran.folder("unit", C) / "artifacts/made.txt").read_text() == "c\n"
    assert ElementTree.parse(project.out / "junit.xml").getroot().get("tests") == "3"
    assert json.loads((project.out / "durations.json").read_text())["tasks"].keys() == {A, B, C}
    assert Matrix().report(project.out).ok
    ran = project.cli("qualify", project.out)
    assert (ran.code, "qualified      mylib-1.0-py3-none-any.whl" in ran.stdout) == (0, True), ran


def test_the_cells_of_a_missing_part_are_not_run(parts, tmp_path):
    result = Matrix().merge(parts["1"], out=tmp_path / "out")
    assert (result.verdict, result.ok) == ("incomplete", False)
    assert statuses(result) == {A: "passed", B: "not-run", C: "passed"}
    assert "part 2/2 is missing" in result.cells[1].detail


@pytest.mark.parametrize("order", [("1", "2", "2-failed"), ("2-failed", "2", "1")])
def test_a_failure_in_any_run_of_a_part_counts(parts, tmp_path, order):
    result = Matrix().merge([parts[name] for name in order], out=tmp_path / "out")
    assert (result.verdict, statuses(result)[B]) == ("failed", "failed")
    assert "part 2/2 was run more than once" in result.cells[1].warnings[0]


def test_a_killed_part_has_no_verdict_until_another_run_fills_it_in(parts, tmp_path):
    for name in ("results.json", f"cells/{B}/suites/unit/result.json"):
        (parts["2-failed"] / name).unlink()
    result = Matrix().merge([parts["1"], parts["2-failed"]], out=tmp_path / "out")
    assert (result.verdict, statuses(result)[B]) == ("incomplete", "not-run")
    assert Matrix().merge(parts.values(), out=tmp_path / "out").verdict == "passed"


@pytest.mark.parametrize(
    "name",
    ["plan.json", "run.lock", f"cells/{B}/cell.json"]
    + [f"cells/{B}/suites/unit/{name}.json" for name in ("result", "tests", "order")],
)
@pytest.mark.parametrize("damage", ["removed", "cut"])
def test_a_damaged_part_is_refused_although_another_run_of_it_passed(parts, tmp_path, name, damage):
    path = parts["2-failed"] / name
    path.unlink() if damage == "removed" else path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(UsageError, match="2-failed"):
        Matrix().merge(parts.values(), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_part_with_the_results_of_another_run_is_refused(parts, tmp_path):
    shutil.copytree(parts["2"] / "cells", parts["2-failed"] / "cells", dirs_exist_ok=True)
    with pytest.raises(UsageError, match=r"holds .* of run"):
        Matrix().merge([parts["1"], parts["2-failed"]], out=tmp_path / "out")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda plan: plan["part"].update(count=3), "the number of parts"),
        (lambda plan: plan["part"]["inputs"].update({"the spec": "other"}), "the spec"),
        (lambda plan: plan["part"]["cells"][0].update(part=2), "which cells each part has"),
        (lambda plan: plan["part"]["cells"][0].update(id="../a"), "is damaged"),
        (lambda plan: plan["part"].update(number=1), "is damaged"),
        (lambda plan: plan.pop("part"), "was not run with --part"),
    ],
)
def test_parts_whose_plans_disagree_are_refused(parts, tmp_path, change, message):
    edit_json(parts["2"] / "plan.json", change)
    with pytest.raises(UsageError, match=message):
        Matrix().merge([parts["1"], parts["2"]], out=tmp_path / "out")


def test_parts_of_an_earlier_commit_get_a_warning(parts, tmp_path):
    git(tmp_path, "init")
    git(tmp_path, "commit", "--allow-empty", "--message", "First")
    (tmp_path / "matrix.yaml").touch()
    here = {"commit": git(tmp_path, "rev-parse", "HEAD").strip(), "file": "matrix.yaml"}
    here["sources"] = dict.fromkeys(("spec", "project"), str(tmp_path))
    for path in parts.values():
        edit_json(path / "plan.json", lambda plan: plan.update(here))
    for count in (0, 1):
        events = []
        Matrix().merge([parts["1"], parts["2"]], out=tmp_path / "out", progress=events.append)
        assert sum("the checkout is now at" in event.text for event in events if isinstance(event, Warned)) == count
        git(tmp_path, "commit", "--allow-empty", "--message", "Next")


def test_wrong_folders_are_refused(parts, tmp_path):
    both, out = [parts["1"], parts["2"]], tmp_path / "out"
    Matrix().merge(both, out=out)
    for folders, target, message in [
        ([], out, "nothing to merge"),
        (both, parts["1"], "would change"),
        (both, parts["1"] / "whole", "would change"),
        ([*both, out], tmp_path / "other", "is a merged run"),
        ([tmp_path], tmp_path.with_name("beside"), "folders in it do"),
        ([tmp_path / "none"], out, "holds no run"),
    ]:
        with pytest.raises(UsageError, match=message):
            Matrix().merge(folders, out=target)
    with RunFolder(parts["1"]).held(), pytest.raises(UsageError, match="another mlmatrix is using"):
        Matrix().merge(both, out=out)
    with pytest.raises(UsageError, match="is a merged run"):
        Matrix().run(resume=True, out=out)


@pytest.mark.slow
def test_an_idle_part_exits_0_and_passes_nothing(project, index):
    index.add("fw", "1.0.0")
    index.add("fw", "2.0.0", python=">=4")
    matrix = {"python": [PYTHON], "fw": ["1.0.0", "2.0.0"]}
    project.spec(matrix=matrix, frameworks=["fw"], resolve={"index": index.url})
    passed, infeasible, empty = (run_part(project, f"{number}/3") for number in (1, 2, 3))
    for ran in (infeasible, empty):
        assert (ran.code, ran.results["verdict"], "NOTHING TO JUDGE" in ran.stdout) == (0, "incomplete", True), ran
    assert project.cli("run", "--resume", "--out", empty.out).code == 0
    assert merge(project, infeasible, empty).code == 3
    assert merge(project, passed, infeasible, empty).code == 0

    nothing = [run_part(project, f"{number}/2", "--only", "fw=2.0.0") for number in (1, 2)]
    assert ([ran.code for ran in nothing], merge(project, *nothing).code) == ([0, 0], 1)


def test_a_part_does_not_qualify_even_if_the_others_have_only_optional_cells(project):
    write_spec(project, rules=[{"when": {"size": "b"}, "optional": True}])
    project.cli("lock", *project.flags)
    first, second = run_part(project, "1/2"), run_part(project, "2/2")
    assert merge(project, first).code == 3
    for folder, words in ((first.out, "is only part 1/2"), (project.out, "merged without all its parts")):
        ran = project.cli("qualify", folder)
        assert (ran.code, words in ran.stdout) == (1, True), ran
        assert project.cli("qualify", folder, second.out).code == 0


def test_parts_of_different_inputs_are_refused(project, index):
    index.add("dep", "1.0")
    keys = {"requirements": ["dep"], "resolve": {"index": index.url}, "vars": {"day": "1"}}
    write_spec(project, **keys)
    project.write("data.txt", "one")
    first = run_part(project, "1/2")

    def assert_refused(words, *flags, part="2/2"):
        ran = merge(project, first, run_part(project, part, *flags))
        assert (ran.code, words in ran.stderr, project.out.exists()) == (2, True, False), ran

    assert_refused("the number of parts", part="2/3")
    assert_refused("the selection", "--only", "size=a", "--only", "size=b")
    assert_refused("--var", "--var", "day=2")
    assert_refused("the arguments after --", "--", "-x")
    assert_refused("--upgrade", "--upgrade")
    project.write("data.txt", "two")
    assert_refused("changed: data.txt")
    project.write("data.txt", "one")
    added = project.write("test_more.py", "")
    assert_refused("added: test_more.py")
    added.unlink()
    write_spec(project, **keys, env={"A": "1"})
    assert_refused("the spec")
    write_spec(project, **keys)
    assert merge(project, first, run_part(project, "2/2")).code == 0
    shutil.rmtree(project.out)
    index.add("dep", "2.0")
    assert_refused("the packages that they resolved")
    project.cli("lock", *project.flags)
    assert_refused("the lock file")


@pytest.mark.slow
def test_parts_of_different_wheels_are_refused(project):
    def part_with(part, version, text):
        name, data = wheel("mylib", version, files={"mylib.py": text}, requires=["six; extra == 'gpu'"])
        (project.home / name).write_bytes(data)
        return run_part(project, part, "--project", project.home / name)

    write_spec(project)
    first = part_with("1/2", "1.0", "")
    for second in (lambda: part_with("2/2", "1.0", "x = 1"), lambda: part_with("2/2", "1.1", "")):
        assert "what is under test" in merge(project, first, second()).stderr
    assert "what is under test" in merge(project, first, run_part(project, "2/2")).stderr
    assert merge(project, first, part_with("2/2", "1.0", "")).code == 0
    with_extra = run_part(project, "2/2", "--project", project.home / "mylib-1.0-py3-none-any.whl[gpu]")
    assert "what is under test" in merge(project, first, with_extra).stderr

    write_spec(project, project=False)
    assert "what is under test" in merge(project, part_with("1/2", "1.0", ""), run_part(project, "2/2")).stderr

    matrix = {"python": [PYTHON], "size": ["1.0", "1.1"]}
    write_spec(project, matrix=matrix, project="../mylib-${{ matrix.size }}-py3-none-any.whl")
    assert merge(project, run_part(project, "1/2"), run_part(project, "2/2")).code == 0


@pytest.mark.slow
def test_the_parts_of_a_sample_are_that_sample(project, index):
    index.add("fw", "1.0.0", python=">=4")
    index.add("fw", "2.0.0", "3.0.0", "4.0.0")
    matrix = {"python": [PYTHON], "size": ["a", "b", "c"], "fw": ["1.0.0", "2.0.0", "3.0.0", "latest"]}
    write_spec(project, matrix=matrix, frameworks=["fw"], resolve={"index": index.url})
    for flags in (["--sample", "edges"], ["--only", "fw=<3"]):
        whole = project.run(*flags).results
        merged = merge(project, *(run_part(project, f"{number}/3", *flags) for number in (1, 2, 3))).results
        assert [(each["id"], each["status"]) for each in merged["cells"]] == [
            (each["id"], each["status"]) for each in whole["cells"]
        ]
        assert (merged["left_out"], merged["partial"], merged["verdict"]) == (whole["left_out"], True, "passed")


@pytest.mark.slow
def test_only_committed_durations_change_the_split(project):
    write_spec(project)
    durations = json.dumps({"tests": {}, "tasks": {A: {"unit": 1}, B: {"unit": 100}, C: {"unit": 1}}})
    project.write(".mlmatrix/matrix.durations.json", durations)
    assert list(run_part(project, "1/2").cells) == [A, C]
    project.write("matrix.durations.json", durations)
    assert list(run_part(project, "1/2").cells) == [B]


AS_A_MAC = """
from orchestrator.backends.local.executor import LocalExecutor
from orchestrator.cli.main import main
from orchestrator.environments.venvs.builder import VirtualEnvironments
from orchestrator.resolve.target import Target

LocalExecutor.offered = lambda self: {"os": "macos", "arch": "arm64"}
VirtualEnvironments.target_of = lambda self, settings: Target.assumed("macos", "arm64", settings.cell.python)
main()
"""


def run_on_a_mac(project):
    """The Mac is this machine with another name, so the proof fails its cell."""
    usual, project.command = project.command, [project.command[0], "-c", AS_A_MAC]
    try:
        return run_part(project, "1/1", "--this-platform", name="mac")
    finally:
        project.command = usual


@on_linux
def test_the_gate_judges_each_cell_as_one_of_its_own_platform(project):
    cells = [{"size": "m", "os": "macos-latest"}, {"size": "a"}, {"size": "b"}]
    rules = [{"when": {"os": "macos"}, "optional": True}]
    write_spec(project, matrix={"include": [{"python": PYTHON, **cell} for cell in cells]}, rules=rules)
    (project.home / "broken").write_text("b")
    assert project.cli("lock", *project.flags, "--platform", "macos-arm64").code == 0
    mac, linux = run_on_a_mac(project), run_part(project, "1/1", "--this-platform")
    assert merge(project, mac, linux).code == 1
    for folders in ([project.out], [mac.out, linux.out]):
        ran = project.cli("qualify", *folders)
        assert (ran.code, "size_b: suite unit failed" in ran.stdout) == (1, True), ran
    assert merge(project, mac).code == 3
    assert "size_b: not-run" in project.cli("qualify", project.out).stdout


@pytest.mark.parametrize("offered", [("linux", "x86_64"), ("macos", "arm64")])
def test_a_suite_for_another_platform_of_the_matrix_is_no_mistake(project, offered):
    def cells(include):
        suites = {"linux": {**TRIVIAL, "when": {"os": "linux"}}, "arm": {**TRIVIAL, "when": {"arch": "arm64"}}}
        project.spec(matrix={"include": [{"python": PYTHON}, *include]}, suites=suites)
        platform = dict(zip(("os", "arch"), offered, strict=True))
        return load_spec(project.path / "matrix.yaml", {}).cells(lambda _: [], lambda _: None, platform)

    assert len(cells([{"python": PYTHON, "os": "macos-latest"}])) == 2
    with pytest.raises(UsageError, match="this suite matches no cell"):
        cells([])


@on_linux
@pytest.mark.slow
def test_each_platform_runs_its_own_cells(project):
    include = [{"python": PYTHON, "size": size, "os": os} for size, os in (("m", "macos-latest"), ("w", "windows"))]
    matrix = {"python": [PYTHON], "size": ["a", "b"], "include": include}
    write_spec(project, matrix=matrix, rules=[{"when": {"os": "windows"}, "optional": True}])
    assert run_part(project, "1/1").code == 3
    linux = [run_part(project, f"{number}/2", "--this-platform") for number in (1, 2)]
    assert [(ran.code, list(ran.cells)) for ran in linux] == [(0, [A]), (0, [B])]
    ran = merge(project, *linux)
    assert (ran.code, list(ran.reasons.values())) == (3, ["passed", "passed", "no-platform", "no-platform"])
    assert "none of the parts was run on macos-arm64" in ran.stdout

    mac = run_on_a_mac(project)
    assert (mac.results["part"], mac.cell["axes"]["size"]) == ("1/1 on macos-arm64", "m")
    assert list(merge(project, mac, *linux).reasons.values()) == ["passed", "passed", mac.cell["reason"], "no-platform"]


@pytest.mark.slow
def test_an_interrupted_part_is_resumed_as_that_part(project, place):
    suites = {"unit": {**HELD, "when": {"size": "a"}}, "quick": TRIVIAL}
    project.spec(matrix={"python": [PYTHON], "size": ["a", "b"]}, suites=suites)
    started = project.start_run("--part", "1/2")
    started.wait_until_it_says("quick: passed")
    assert started.finish(signal.SIGINT).code == 130
    assert "cannot be resumed with 2/2" in project.run("--resume", "--part", "2/2").stderr
    first = project.start_run("--resume").release(place)
    assert (first.code, list(first.cells), first.results["part"]) == (0, [A], "1/2"), first
    assert Matrix().merge([first.out, run_part(project, "2/2").out], out=project.home / "whole").ok


@pytest.mark.slow
def test_shards_coverage_and_causes_come_together_from_other_checkouts(project, new_project):
    def write(checkout):
        suite = {"run": "pytest --cov=.", "shards": 2, "env": {"SIZE": "${{ matrix.size }}"}}
        write_spec(checkout, suites={"unit": suite}, requirements=["pytest", "pytest-cov"])
        checkout.write("lib.py", "def pick(size):\n    if size == 'a':\n        return 1\n    return size != 'b'\n")
        checkout.write(
            "test_it.py", "import lib, os\ndef test_a(): assert lib.pick(os.environ['SIZE'])\ndef test_b(): 1"
        )

    parts = []
    for number in (1, 2, 3):
        write(checkout := new_project())
        parts.append(run_part(checkout, f"{number}/3"))
        shutil.rmtree(checkout.path)
    write(project)
    before = [contents(part.out) for part in parts]
    ran = merge(project, *parts)
    assert [contents(part.out) for part in parts] == before
    assert (ran.code, "test_a fails where size" in ran.stdout, ran.cells[B]["counts"]["total"]) == (1, True, 2), ran
    data = CoverageData(str(project.out / ".coverage"))
    data.read()
    assert sorted(data.lines(str(project.path / "lib.py"))) == [1, 2, 3, 4]


def test_a_waiver_does_not_clear_the_failure_of_a_run_that_the_merge_does_not_show(project):
    broken = project.home / "broken"
    waiver = {"test": "test_it.py::test_x[one]", "reason": "known", "until": "2999-01-01"}
    project.spec(suites={"unit": {"run": "pytest"}}, requirements=["pytest"], gate={"waivers": [waiver]})
    project.write(
        "test_it.py",
        "import pytest\n@pytest.mark.parametrize('name', ['one', 'two'])\n"
        f"def test_x(name): assert name != open('{broken}').read()\n",
    )
    project.cli("lock", *project.flags)
    runs = []
    for name in ("two", "one"):
        broken.write_text(name)
        runs.append(run_part(project, "1/1", name=name))
    assert (merge(project, runs[1]).code, project.cli("qualify", project.out).code) == (1, 0)
    assert (merge(project, *runs).code, project.cli("qualify", project.out).code) == (1, 1)


def test_the_merged_run_has_the_lock_of_a_suite_with_its_own_requirements(project, index):
    index.add("dep", "1.0")
    suite = {"run": "python -c 'import dep'", "junit": False, "requirements": ["dep"]}
    write_spec(project, suites={"unit": suite}, env={"SIZE": "${{ matrix.size }}"}, resolve={"index": index.url})
    assert project.cli("lock", *project.flags).code == 0
    assert merge(project, run_part(project, "1/2"), run_part(project, "2/2")).code == 0
    assert (ran := project.cli("qualify", project.out)).code == 0, ran


@on_linux
@pytest.mark.slow
def test_a_reference_on_another_platform_waits_for_the_merge_and_artifacts_do_not_travel_there(project):
    matrix = {"python": [PYTHON], "os": ["linux", "macos"]}
    save = {**reporting("loss=1; touch model"), "artifacts": "model"}
    project.spec(matrix=matrix, suites={"save": save}, compare=[{"value": "loss", "against": {"os": "macos"}}])
    linux = run_part(project, "1/1", "--this-platform")
    assert (linux.code, linux.cell["reason"]) == (3, "no-reference"), linux
    assert "`mlmatrix merge` compares across platforms" in linux.stdout
    merged = merge(project, run_on_a_mac(project), linux)
    assert list(merged.reasons.values()) == ["no-reference", "mismatch"], "a wrong environment gives no reference"

    project.spec(matrix=matrix, suites={"save": save, "load": {**TRIVIAL, "needs": {"suite": "save", "across": "os"}}})
    ran = run_part(project, "1/1", "--this-platform")
    assert (ran.code, "cannot travel between platforms' parts" in ran.stderr) == (2, True), ran
