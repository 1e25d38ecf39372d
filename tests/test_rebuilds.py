"""After an edit: what is built and compiled again, and that no cell gets a stale binary."""

import shutil
import subprocess
import sys
import uuid
from typing import NamedTuple

import pytest

from helpers.builds import PYPROJECT, SHOW_FILES, commit, write_project
from helpers.project import ROOT, TRIVIAL

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc, on Linux")

# The wheel has a program that prints a number, a stamp that is new in each build, and the count of its compilations.
# Those are counted by their calls of the assembler, which works in a container too.
BACKEND = """
import glob, os, runpy, shutil, subprocess, sysconfig, uuid, zipfile

def build_wheel(out, *_):
    with open("generated.h", "w") as header:
        header.write("#define GENERATED %d" % runpy.run_path("generator.py")["N"])
    os.mkdir("counting")
    with open("counting/as", "w") as script:
        script.write(f'#!/bin/sh\\necho >>compiled\\nexec {shutil.which("as")} "$@"')
    os.chmod("counting/as", 0o755)
    os.environ["PATH"] = os.path.abspath("counting") + os.pathsep + os.environ["PATH"]
    flags = ["-g", "-Ifirst", "-Isecond", *os.environ.get("CFLAGS", "").split()]
    for source in glob.glob("*.c"):
        subprocess.run(["gcc", *flags, "-c", source, "-o", source + ".o"], check=True)
    subprocess.run(["gcc", *sorted(glob.glob("*.o")), "-o", "program"], check=True)
    tag = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
    with zipfile.ZipFile(os.path.join(out, f"mine-1-{tag}.whl"), "w") as wheel:
        add = lambda path, content: wheel.writestr(zipfile.ZipInfo(path), content)
        add("mine/program", open("program", "rb").read())
        add("mine/__init__.py", open("module.py").read())
        add("mine/stamp", f"{uuid.uuid4()}\\n{os.path.getsize('compiled') if os.path.exists('compiled') else 0}\\n")
        add("mine-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: mine\\nVersion: 1\\n")
        add("mine-1.dist-info/WHEEL", f"Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: {tag}\\n")
        add("mine-1.dist-info/RECORD", "")
    return f"mine-1-{tag}.whl"
"""
MAIN = """
#include <stdio.h>
#include "generated.h"
#include "number.h"
#ifndef FLAG
#define FLAG 0
#endif
int main(void) {
    printf("%d\\n", GENERATED + NUMBER + FLAG +
#include "docs/table.rst"
    );
}
"""
SHOW = (
    'M="$VIRTUAL_ENV/lib/python3/site-packages/mine"; cp "$M/program" "$HOME/program"; chmod +x "$HOME/program"; '
    '"$HOME/program"; cat "$M/__init__.py"; echo; cat "$M/stamp"'
)


def counting_compiler(folder):
    """Writes a gcc that logs each real compilation, and returns a function that takes the log's count."""
    log = folder / "log"
    folder.mkdir()
    log.touch()
    script = f'#!/bin/sh\ncase " $* " in *" -c "*) echo >>"{log}";; esac\nexec {shutil.which("gcc")} "$@"\n'
    (folder / "gcc").write_text(script)
    (folder / "gcc").chmod(0o755)

    def take():
        count = len(log.read_text())
        log.write_text("")
        return count

    return take


@pytest.fixture
def extension(project):
    files = {"pyproject.toml": PYPROJECT, "packer.py": BACKEND, "main.c": MAIN, "other.c": "int other;\n"}
    files |= {"generator.py": "N = 0", "second/number.h": "#define NUMBER 0\n", "docs/table.rst": "0\n"}
    files |= {"module.py": "N = 1", "docs/index.rst": "Old", "tests/test_it.py": "# old"}
    files["unique"] = str(uuid.uuid4())  # the tests share a cache
    for name, content in files.items():
        project.write(name, content)
    project.spec(suites={"unit": {**TRIVIAL, "run": SHOW}})


class Shown(NamedTuple):
    number: str
    module: str
    stamp: str
    compilations: str


def shown(project, **env):
    ran = project.run(**env)
    assert ran.code == 0, ran
    return Shown(*ran.printed("unit"))


@pytest.mark.parametrize("backend", ["local", pytest.param("docker", marks=pytest.mark.slow)], indirect=True)
def test_an_edit_to_docs_tests_or_a_module_compiles_nothing(project, place, extension):
    first = shown(project)
    assert first.compilations == "2"
    project.write("docs/index.rst", "Newer")
    project.write("tests/test_it.py", "# newer")
    assert shown(project) == first
    project.write("module.py", "N = 2")
    edited = shown(project)
    assert (edited.number, edited.module, edited.compilations) == ("0", "N = 2", "0")
    project.write("docs/table.rst", "7\n")
    edited = shown(project)
    assert (edited.number, edited.compilations) == ("7", "1")


def test_every_edit_that_reaches_the_compiler_reaches_the_cell(project, extension):
    assert shown(project).number == "0"
    for name, content, expected in [
        ("second/number.h", "#define NUMBER 1\n", 1),
        ("generator.py", "N = 10", 11),
        ("first/number.h", "#define NUMBER 2\n", 12),
    ]:
        project.write(name, content)
        assert shown(project).number == str(expected)
    (project.path / "first/number.h").unlink()
    project.write("docs/index.rst", "So that no earlier build has these very files")
    assert shown(project).number == "11"
    assert shown(project, CFLAGS="-DFLAG=100").number == "111"


def stamped(project, first="", **keys):
    """A pure project whose build logs each of its calls. Returns a function that runs it and counts those."""
    log = project.home / "builds"
    first = f"open({str(log)!r}, 'a').write('x'); {first}"
    write_project(project, first=first, **{"reads": [], "files": {"docs/a.rst": "1", "mine.py": "1"}, **keys})
    project.spec()

    def builds(*command):
        log.write_text("")
        ran = project.cli(*command) if command else project.run()
        assert ran.code == 0, ran
        return len(log.read_text())

    return builds


@pytest.mark.parametrize(
    "reader",
    [
        "subprocess.run(['cat', 'docs/a.rst'])",
        "os.link('docs/a.rst', '../linked'); open('../linked').close()",
        "os.rename('docs', 'moved'); open('moved/a.rst').close()",
        "subprocess.run(['git', 'rev-parse', 'HEAD'])",
    ],
)
def test_a_file_counts_however_the_build_gets_at_it(project, reader):
    builds = stamped(project, reader)
    commit(project.path)
    project.write("docs/a.rst", "2")
    builds()
    project.write("docs/a.rst", "3")
    assert builds() == 1


def test_a_build_folder_outside_the_copy_does_not_go_stale(project):
    outside = str(project.home / "made")
    is_current = f"os.path.exists({outside!r}) and os.path.getmtime({outside!r}) >= os.path.getmtime('mine.py')"
    write_project(project, reads=[outside], first=f"{is_current} or subprocess.run(['cp', 'mine.py', {outside!r}])")
    project.spec(suites={"unit": {**TRIVIAL, "run": SHOW_FILES}})
    for content in ("N = 1", "N = 2"):
        project.write("mine.py", content)
        assert project.run().printed("unit") == [f"made {content}"]


def test_the_names_of_unread_files_count(project):
    builds = stamped(project)
    builds()
    project.write("docs/b.rst", "new")
    assert builds() == 1
    project.write("docs/b.rst", "")
    assert builds() == 1


def test_dynamic_metadata_is_built_again_only_for_a_file_that_it_read(project):
    builds = stamped(project, reads=["mine.py"])
    project.write("pyproject.toml", PYPROJECT + 'dynamic = ["dependencies"]\n')
    assert builds("lock") == 1
    project.write("docs/a.rst", "2")
    assert builds("lock") == 0
    project.write("mine.py", "2")
    assert builds("lock") == 1


def test_a_damaged_object_is_named_and_compiled_again(project, extension):
    project.env["MLMATRIX_CACHE_DIR"] = str(project.home / "cache")
    shown(project)
    one, other = (project.home / "cache").glob("objects/*/*")
    one.write_bytes(other.read_bytes())
    project.write("module.py", "N = 2")
    ran = project.run()
    assert (Shown(*ran.printed("unit")).compilations, "is damaged" in ran.stderr) == ("2", True), ran


class Compiler:
    """The stand-in on its own, as one build after another calls it."""

    def __init__(self, folder):
        self.folder, self.compiled = folder, counting_compiler(folder / "bin")
        (folder / "objects").mkdir()

    def __call__(self, *flags, **files):
        for name, content in files.items():
            (self.folder / name.replace("_", ".")).write_text(content)
        tool = ROOT / "orchestrator/runner/tools/mlmatrix_compiler.py"
        command = [sys.executable, tool, "objects", "objects", "none", "bin/gcc", *flags, "-c", "a.c", "-o", "a.o"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("flags", "source"),
    [
        ([], r'__asm__(".inc" "bin \"data.txt\"");'),
        ([], r'__asm__(".include \"" "data.txt" "\"");'),
        (["--coverage"], "int a;"),
        (["-fstack-usage"], "int a;"),
        (["-Wa,data.txt"], "int a;"),
        (["@data.txt"], "int a;"),
        (["-MD"], "int a;"),
    ],
)
def test_a_call_with_hidden_inputs_or_outputs_is_always_compiled(tmp_path, flags, source):
    compiler = Compiler(tmp_path)
    assert [compiler(*flags, a_c=source, data_txt="\n").returncode for _ in range(2)] == [0, 0]
    assert compiler.compiled() == 2


def test_a_call_with_a_precompiled_header_is_always_compiled(tmp_path):
    compiler = Compiler(tmp_path)
    (tmp_path / "a.h").write_text("int a;")
    subprocess.run(["gcc", "a.h"], cwd=tmp_path, check=True)
    assert [compiler(a_c='#include "a.h"').returncode for _ in range(2)] == [0, 0]
    assert compiler.compiled() == 2


def test_a_kept_object_comes_with_its_warnings_and_its_list_of_dependencies(tmp_path):
    compiler, flags = Compiler(tmp_path), ["-Wall", "-MD", "-MQ", "a.o", "-MF", "a.d"]

    def outcome():
        warnings = compiler(*flags, a_c='#include "a.h"\n', a_h="static int unused;").stderr
        outputs = [(tmp_path / name).read_bytes() for name in ("a.o", "a.d")]
        for name in ("a.o", "a.d"):
            (tmp_path / name).unlink()
        return warnings, outputs

    first = outcome()
    assert (outcome(), compiler.compiled(), "unused" in first[0]) == (first, 1, True)


def test_a_comment_counts_since_it_can_decide_an_error(tmp_path):
    compiler, flag = Compiler(tmp_path), "-Werror=implicit-fallthrough"
    source = "int f(int a) { switch (a) { case 1: a++; /* %s */ case 2: a++; } return a; }"
    assert [compiler(flag, a_c=source % words).returncode for words in ("fall through", "some comment")] == [0, 1]
