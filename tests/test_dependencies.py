"""Which tests each kind of change reaches."""

import shutil

import pytest

from helpers.changes import NO_TASK, PYTHONS, Edited
from helpers.repositories import git
from orchestrator.runner.hooks.mlmatrix_unaffected import pack, unpack

SUITE = {"run": "python -m pytest"}

DEFINITIONS = {
    "lib/__init__.py": "from lib.limits import TOTAL as LIMIT\n",
    "lib/limits.py": """
        BASE = 1
        TOTAL = BASE + 1
        def table():
            return [1]
        TABLE = table()
    """,
    "lib/core.py": """
        import lib
        HANDLERS = {}

        def limited():
            return lib.LIMIT

        def scaled(x, factor=2):
            "Scales."
            return x * factor

        def unused():
            return 1

        def register(function):
            HANDLERS[function.__name__] = function

        class Base:
            size = 1
            def visit(self, kind):
                return getattr(self, f"on_{kind}", int)()

        class Child(Base):
            pass
    """,
    "conftest.py": """
        import pytest
        @pytest.fixture
        def number():
            return 1
    """,
    "test_core.py": """
        import pytest
        from lib import core, limits

        def test_limited(): assert core.limited()
        def test_scaled(): assert core.scaled(1)
        def test_visit(): assert not core.Child().visit("a")
        def test_by_name(): assert getattr(limits, "BA" + "SE".upper())
        def test_doc(): assert core.scaled.__doc__
        def test_fixture(number): assert number
        @pytest.mark.parametrize("x", [pytest.param(1, id="")])
        def test_parameter(x): assert x
    """,
}


@pytest.mark.parametrize("python", PYTHONS)
def test_a_definition_reaches_the_tests_that_use_it(project, python):
    edited = Edited(project, DEFINITIONS, python, SUITE)
    everything = edited.run()
    assert edited.after("lib/core.py", "return 1", "return 2  # never run") is NO_TASK
    assert edited.after("lib/core.py", "    return x * factor", "\n    # moved\n    return (x * factor)") is NO_TASK
    assert edited.after("lib/limits.py", "BASE = 1", "BASE = 2") == {"limited", "by_name"}
    assert edited.after("lib/core.py", "import lib\n", "import lib\nimport os as pytest\n") == set()
    assert edited.after("lib/core.py", "factor=2", "factor=3") == {"scaled", "doc"}
    assert edited.after("lib/core.py", "Scales.", "Multiplies.") == {"doc"}
    assert edited.after("lib/core.py", "    size = 1", "    def on_a(self): return 0") == {"visit"}
    assert edited.after("conftest.py", "return 1", "return 2") == {"fixture"}
    assert edited.after("test_core.py", "param(1", "param(2") == {"parameter[]"}
    assert edited.after("lib/limits.py", "return [1]", "return [2]") == everything
    assert edited.after("lib/core.py", "class Base", "@register\ndef new(): pass\nclass Base") == everything
    edited.after("lib/core.py", "return 2", "nonlocal x", code=1)


CACHES = {
    "lib.py": """
        import functools, os, tempfile, threading
        _TABLE = {}

        def a(): return "a"
        def b(): return "b"
        def c(): return "c"
        def d(): return "d"
        def e(): return "e"
        def f(): return "f"
        def g(): return "g"
        def h(): return "h"

        @functools.lru_cache(None)
        def cached(): return a()

        def plain(): return b()
        wrapped = functools.lru_cache(None)(plain)

        def by_hand(key):
            if key not in _TABLE:
                _TABLE[key] = c()
            return _TABLE[key]

        class Model:
            _weights = None
            def weights(self):
                if self._weights is None:
                    self._weights = d()
                return self._weights

        def on_disk():
            path = os.path.join(tempfile.gettempdir(), "kept")
            if not os.path.exists(path):
                with open(path, "w") as file:
                    file.write(f())
            with open(path) as file:
                return file.read()

        def in_thread():
            thread = threading.Thread(target=h)
            thread.start()
            thread.join()
    """,
    "late.py": "import lib\nVALUE = lib.g()\n",
    "test_it.py": """
        import pytest, lib

        @pytest.fixture(scope="session")
        def model(): return lib.e() and lib.Model()

        def test_cached_1(): lib.cached()
        def test_cached_2(): lib.cached()
        def test_wrapped_1(): lib.wrapped()
        def test_wrapped_2(): lib.wrapped()
        def test_table_1(): lib.by_hand(1)
        def test_table_2(): lib.by_hand(1)
        def test_model_1(model): model.weights()
        def test_model_2(request): request.getfixturevalue("model").weights()
        def test_disk_1(): lib.on_disk()
        def test_disk_2(): lib.on_disk()
        def test_thread(): lib.in_thread()
        def test_late_1(): import late
        def test_late_2(): import late
    """,
}


@pytest.mark.parametrize("python", PYTHONS)
def test_a_test_depends_on_what_a_cache_has_kept_for_it(project, python):
    edited = Edited(project, CACHES, python, SUITE)
    edited.run()
    kinds = {"a": "cached", "b": "wrapped", "c": "table", "d": "model", "e": "model", "f": "disk", "g": "late"}
    for letter, kind in kinds.items():
        assert edited.after("lib.py", f'"{letter}"', f'"{letter}2"') == {f"{kind}_1", f"{kind}_2"}, letter
    assert edited.after("lib.py", '"h"', '"h2"') == {"thread"}


FILLED_ON_DEMAND = {
    "alias": "class R: items = {1: 1}\ndef get():\n items = R.items\n if 2 not in items: items[2] = build()",
    "argument": "T = {1: 1}\ndef fill(t): t[2] = build()\ndef get():\n if 2 not in T: fill(T)\n return T[2]",
    "helper": "class M: state = {1: 1}\ndef warm(m):\n if 2 not in m.state: m.state[2] = build()\ndef get(): warm(M)",
    "descriptor": (
        "class reify:\n def __init__(self, f): self.f = f\n def __get__(self, o, c): o.__dict__['size'] = self.f(o)\n"
        "class S:\n @reify\n def size(self): return build()\nSETTINGS = S()\ndef get(): return SETTINGS.size"
    ),
    "missing": "class T(dict):\n def __missing__(self, n): self[n] = build()\nTABLE = T()\ndef get(): return TABLE[1]",
    "context": "import contextvars\nV = contextvars.ContextVar('v')\ndef get():\n if not V.get(0): V.set(build())",
    "closure": (
        "def keep(f):\n seen = {}\n def wrapper():\n  try: return seen[0]\n  except KeyError: seen[0] = f()\n"
        " return wrapper\n@keep\ndef get(): return build()"
    ),
    "lazy": (
        "def __getattr__(name):\n if name != 'X': raise AttributeError\n globals()[name] = build()\n"
        "def get(): __import__('lazy').X"
    ),
}


def test_each_way_of_filling_something_on_demand_is_a_cache(project):
    files = {f"{kind}.py": f"def build(): return 1\n{text}\n" for kind, text in FILLED_ON_DEMAND.items()}
    tests = [f"def test_{kind}_{number}(): {kind}.get()" for kind in FILLED_ON_DEMAND for number in (1, 2)]
    files["test_it.py"] = "\n".join([f"import {', '.join(FILLED_ON_DEMAND)}", "def test_other(): pass", *tests])
    edited = Edited(project, files, "3.12", SUITE)
    everything = edited.run()
    for kind in FILLED_ON_DEMAND:
        edited.edit(f"{kind}.py", "build(): return 1", "build(): return 2")
    assert edited.run() == everything - {"other"}


INDIRECT = {
    "a.bin": "a",
    "lib.py": '''
        def one():
            """
            >>> one()
            1
            """
            return 1

        class Base:
            pass

        class Child(Base):
            rate = 1

        if __name__ == "__main__":
            print(1)
    ''',
    "test_gone.py": "import lib\ndef test_gone(): pass\n",
    "test_it.py": """
        import doctest, os, pytest, runpy, lib

        def test_subclasses(): assert type("B", (), {}).__subclasses__() == []
        def test_doctests(): assert not doctest.testmod(lib).failed
        def test_script(): runpy.run_module("lib", run_name="__main__")
        def test_size(): assert os.path.getsize("a" + ".bin")
        def test_other(): pass
    """,
}


def test_what_is_used_without_being_named_or_opened_is_followed(project):
    edited = Edited(project, INDIRECT, "3.12", SUITE)
    everything = edited.run()
    assert edited.after("lib.py", "rate = 1", "rate = 2") == {"subclasses", "doctests", "script"}
    assert "doctests" in edited.after("lib.py", "    1\n", "    1\n    >>> 2\n    2\n")
    assert edited.after("lib.py", "print(1)", "print(2)") == {"script"}
    assert edited.after_writing("a.bin", "aa") == {"size"}
    (project.path / "test_gone.py").unlink()
    assert edited.run() == set()
    fixture = "@pytest.fixture(autouse=True)\ndef test_env(): pass\ndef test_other"
    assert edited.after("test_it.py", "def test_other", fixture) == everything - {"gone"}


@pytest.mark.parametrize("python", PYTHONS[:2])
def test_a_function_counts_as_run_where_its_source_is_translated(project, python):
    test = """
        import inspect, linecache, lib
        def test_plain(): linecache.getlines(lib.__file__), lib.one()
        def test_translated(): assert "1" in inspect.getsource(lib.one)
    """
    edited = Edited(project, {"lib.py": "def one(): return 1\n", "test_it.py": test}, python, SUITE)
    edited.run()
    assert edited.after("lib.py", "1", "2", code=1) == {"plain", "translated"}


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_the_source_of_an_extension_reaches_every_test_even_if_the_wheel_has_it(project):
    files = {
        "setup.py": """
            from setuptools import Extension, setup
            modules = [Extension("lib.fast", ["lib/fast.c"])]
            setup(name="lib", packages=["lib"], package_data={"lib": ["*.c"]}, ext_modules=modules)
        """,
        "lib/__init__.py": "",
        "lib/fast.c": "int answer(void) { return 1; }\n",
        "tests/test_it.py": """
            import ctypes, importlib.util
            def test_it(): assert ctypes.CDLL(importlib.util.find_spec("lib.fast").origin).answer() == 1
        """,
    }
    edited = Edited(project, files)
    edited.run()
    assert edited.after_writing("guide.rst", "words") is NO_TASK
    assert edited.after("lib/fast.c", "1", "2", code=1) == {"it"}


JITTED = {
    "lib.py": """
        import jax

        def scale(x): return 2 * x
        def shift(x): return x + 1

        @jax.jit
        def step(x): return scale(x)

        def make():
            def inner(x): return shift(x)
            return jax.jit(inner)
    """,
    "test_it.py": """
        import pytest, lib

        @pytest.fixture(scope="module")
        def made(): return lib.make()

        def test_step_1(): lib.step(1)
        def test_step_2(): assert lib.step(2) == 4
        def test_made_1(made): made(1)
        def test_made_2(made): assert made(2) == 3
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("python", PYTHONS[:2])
def test_a_test_depends_on_what_jax_has_traced_for_an_earlier_one(project, python):
    edited = Edited(project, JITTED, python, SUITE, requirements=["pytest", "jax"])
    edited.run()
    assert edited.after("lib.py", "x + 1", "1 + x") == {"made_1", "made_2"}
    assert edited.after("lib.py", "2 * x", "3 * x", code=1) == {"step_1", "step_2"}


OUTSIDE = {
    "a.txt": "a",
    "b.txt": "b",
    "setup.txt": "s",
    "cases/1.txt": "1",
    "tool.py": "print(1)\n",
    "pyproject.toml": "[tool.ruff]\nline-length = 80\n[tool.pytest.ini_options]\nxfail_strict = false\n",
    "test_it.py": """
        import glob, os, pathlib, subprocess, sys

        def test_a(): assert open("a.txt").read()
        def test_b(): assert pathlib.Path("b.txt").read_text()
        def test_folder(): assert glob.glob("cases/*")
        def test_absent(): assert not os.path.exists("switch.on")
        def test_child(): subprocess.run([sys.executable, "tool.py"], check=True)
        def test_package(): import six
    """,
}


@pytest.mark.parametrize("python", PYTHONS)
def test_files_folders_children_and_packages_reach_the_tests_that_use_them(project, python):
    keys = {"project": False, "requirements": ["pytest", "six==1.15.0"]}
    edited = Edited(project, OUTSIDE, python, {**SUITE, "setup": "cat setup.txt"}, **keys)
    everything = edited.run()
    assert edited.after_writing("a.txt", "aa") == {"a"}
    assert edited.after_writing("b.txt", "bb") == {"b"}
    assert edited.after_writing("cases/2.txt", "2") == {"folder", "absent"}
    assert edited.after_writing("tool.py", "print(2)\n") == {"child"}
    assert edited.after("pyproject.toml", "80", "100") == set()
    edited.keys["requirements"] = ["pytest", "six==1.16.0"]
    edited.define(**SUITE, setup="cat setup.txt")
    assert edited.run() == {"child", "package"}
    assert "six has moved from 1.15.0 to 1.16.0" in edited.ran.stdout
    assert edited.after("pyproject.toml", "false", "true") == everything
    assert edited.after_writing("setup.txt", "t") == everything
    assert edited.after_writing("switch.on", "", code=1) == {"absent"}


def test_a_new_tag_reaches_the_tests_that_use_the_version(project):
    files = {
        "pyproject.toml": """
            [build-system]
            requires = ["setuptools", "setuptools-scm"]
            build-backend = "setuptools.build_meta"
            [project]
            name = "lib"
            dynamic = ["version"]
            [tool.setuptools_scm]
            version_file = "src/lib/_version.py"
        """,
        "src/lib/__init__.py": "from lib._version import __version__\n",
        "test_it.py": """
            import importlib.metadata, lib
            def test_other(): pass
            def test_name(): assert lib.__version__
            def test_metadata(): assert importlib.metadata.version("lib")
        """,
    }
    edited = Edited(project, files)
    for command in ("init", "add --all", "commit --message First", "tag v1"):
        git(project.path, *command.split())
    edited.run()
    for command in ("commit --allow-empty --message Second", "tag v2"):
        git(project.path, *command.split())
    assert edited.run() == {"name", "metadata"}


def test_code_that_runs_before_pytest_reaches_every_test(project):
    files = {
        "lib.py": "def make(): return '1'\n",
        "test_it.py": "import lib\ndef test_a(): assert open('made').read() == '1\\n'\ndef test_b(): pass\n",
    }
    edited = Edited(project, files, suite={"run": "python -c 'import lib; print(lib.make())' > made; python -m pytest"})
    edited.run()
    assert edited.after("lib.py", "'1'", "'2'", code=1) == {"a", "b"}


def test_doctests_follow_their_own_text_and_the_names_in_it(project):
    files = {
        "lib.py": "N = 1\n",
        "README.rst": ">>> import lib\n>>> lib.N\n1\n",
        "test_it.py": "import lib\ndef test_a(): pass\n",
    }
    edited = Edited(project, files, suite={"run": "python -m pytest --doctest-glob=*.rst"})
    edited.run()
    assert edited.after("lib.py", "1", "2", code=1) == {"README.rst"}
    assert edited.after("README.rst", "1", "2") == {"README.rst"}


def test_a_suite_too_large_to_list_is_packed_by_file():
    unaffected = {f"test_{file}.py::test_{number}": True for file in range(50) for number in range(100)}
    del unaffected["test_0.py::test_0"]
    packed = pack(unaffected, ["test_0.py::test_0"], 2000)
    assert len(packed) <= 2000
    assert unpack(packed, [*unaffected, "test_0.py::test_0"]) == unaffected
    assert not any(test.startswith("test_1.py") for test in unpack(packed, [*unaffected, "test_1.py::test_new"]))
