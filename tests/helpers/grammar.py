"""Seeded pytest projects, drawn from a grammar of outcomes, fixture scopes, mocks, parameters, layouts and plugins."""

import random
import re
from dataclasses import dataclass, field
from textwrap import dedent, indent

# Each plugin's requirement, and the name that `-p` loads it by.
PLUGINS = {
    "pytest-asyncio": "asyncio",
    "pytest-dependency": "dependency",
    "pyfakefs": "fakefs",
    "pytest-forked": "pytest_forked",
    "pytest-mock": "pytest_mock",
    "pytest-order": "pytest_order",
    "pytest-rerunfailures": "rerunfailures",
    "pytest-retry": "pytest-retry",
    "pytest-timeout": "timeout",
    "pytest-xdist": "xdist",
}
REQUIREMENTS = ["pytest>=9", "freezegun", "sybil", *PLUGINS]

HEAD = """\
import builtins, ctypes, json, os, pathlib, subprocess, sys, time, unittest, warnings
from unittest import mock
import pytest
HERE = pathlib.Path(__file__).parent
"""

# A test's decorator and its body.
GOOD = [
    ("", "pass"),
    ("", "print('noise \\x00 é'); print('more', file=sys.stderr)"),
    ("", "warnings.warn('old')"),
    ("", "pytest.skip('not here')"),
    ("", "pytest.xfail('known')"),
    ("", "pytest.importorskip('absent')"),
    ("@pytest.mark.skipif(True, reason='never')", "assert False"),
    ("@pytest.mark.xfail", "assert False"),
    ("@pytest.mark.xfail", "pass"),
    ("@pytest.mark.xfail(run=False)", "os._exit(0)"),
    *[("", "assert 1 + 1 == 2")] * 8,
]
BAD = [
    ("", "assert 1 == 2"),
    ("", "raise OSError('broken \\x1b é')"),
    ("", "sys.exit(0)"),
    ("", "pytest.fail('no', pytrace=False)"),
    ("@pytest.mark.xfail(strict=True)", "pass"),
    ("@pytest.mark.xfail(raises=KeyError)", "assert False"),
]
XFAIL = re.compile(r"mark\.xfail(\(.*?\))?")
ENDINGS = ["os._exit(0)", "ctypes.string_at(0)", "pytest.exit('enough', returncode=0)"]

# A fixture that a test asks for, its first line, and the plugin that this needs.
MOCKS = [
    ("monkeypatch", "monkeypatch.setattr(os, 'getpid', lambda: 42)", None),
    ("monkeypatch", "monkeypatch.setattr(os, 'write', None)", None),
    ("monkeypatch", "monkeypatch.setattr(os, 'listdir', lambda path: [])", None),
    ("monkeypatch", "monkeypatch.setattr(json, 'dumps', lambda *a, **k: 1 / 0)", None),
    ("monkeypatch", "monkeypatch.setattr(json.JSONEncoder, 'encode', lambda *a: 'x')", None),
    ("monkeypatch", "monkeypatch.setattr(time, 'time_ns', lambda: 1 / 0)", None),
    ("monkeypatch", "monkeypatch.setattr(time, 'time', lambda: 0)", None),
    ("monkeypatch", "monkeypatch.chdir('/')", None),
    ("monkeypatch", "[monkeypatch.delenv(name) for name in list(os.environ) if 'PYTEST_CUR' not in name]", None),
    ("mocker", "mocker.patch('builtins.open', mock.mock_open())", "pytest-mock"),
    ("mocker", "mocker.patch('json.dumps'); mocker.patch('os.open')", "pytest-mock"),
    ("fs", "fs.create_file('/data/x')", "pyfakefs"),
    ("request", "t = __import__('freezegun').freeze_time('2001-01-01'); t.start(); request.addfinalizer(t.stop)", None),
    ("", "mock.patch('json.loads').start()", None),  # these three are never undone
    ("", "mock.patch('os.listdir', return_value=[]).start()", None),
    ("", "os.chdir('/')", None),
]

# What follows the parameter's name in `parametrize`, and a condition that fails for some value.
PARAMETERS = [
    ("range(3)", "value != 1"),
    ("{'a', 'b', 'c', 'd'}", "value != 'c'"),
    ("{(name, 1) for name in 'abcde'}", "value[0] != 'b'"),
    ("[(int,), (str,), (dict,)]", "value[0] is not str"),
    ("[str(HERE / 'one.json'), str(HERE / 'two.json')]", "'two' not in value"),
    ("['a::b', 'c[d]', 'é', '', 'x/y', 'same', 'same']", "value != 'é'"),
    ("[1, pytest.param(2, marks=pytest.mark.skip), pytest.param(3, marks=pytest.mark.xfail)]", "value == 2"),
    ("[]", "False"),
]

# Where the package is, and where the tests are.
LAYOUTS = [(None, "."), (None, "tests"), (None, "tests"), (".", "tests"), ("src", "tests"), ("lib", "lib/pkg/tests")]
LAYOUTS += [(".", "pkg/tests"), (None, "tests/unit")]
COMMANDS = ["pytest", "pytest", "python -m pytest", "PYTHONPATH=. pytest", "PYTEST_PLUGINS=pytester pytest"]


@dataclass
class Generated:
    seed: int
    files: dict = field(default_factory=dict)
    command: str = "pytest"
    package: str | None = None  # the folder that holds pkg/
    distribution: str = "load"  # the --dist under which xdist keeps its tests' needs
    flaky: list = field(default_factory=list)  # the names of the tests that fail only the first time
    has_wide_teardown_error: bool = False  # which pytest blames on whichever test comes last
    may_stop: bool = False  # before it has run all its tests


def generate(seed):
    return _Generator(seed).project


class _Generator:
    def __init__(self, seed):
        self.random, self.project = random.Random(seed), Generated(seed)
        self.plugins, self.fixtures, self.conftest, self.count = set(), [], [HEAD], 0
        self.badness = self.random.choice([0, 0, 0.05, 0.15, 0.3])  # many projects pass, or nearly do
        self.repeater = self.random.choice(["pytest-rerunfailures", "pytest-retry", "pytest-forked"])
        self.project.package, self.tests = self.random.choice(LAYOUTS)
        for _ in range(self.random.randint(0, 3)):
            self.fixture()
        for number in range(self.random.randint(1, 3)):
            self.module(number)
        self.lay_out()

    def name(self):
        self.count += 1
        return f"{self.count:02}"

    def is_bad(self):
        return self.random.random() < self.badness

    def lay_out(self):
        project, package = self.project, self.project.package
        files = {"conftest.py": "\n".join(self.conftest), "data/one.json": "1", "data/two.json": "2"}
        if "pkg" in self.tests or (self.tests == "tests" and self.random.random() < 0.5):
            files["__init__.py"] = ""
        project.files.update({f"{self.tests}/{name}": text for name, text in files.items()})
        if project.has_wide_teardown_error:  # an xfail mark on the test that happens to come last would excuse it
            project.files = {name: XFAIL.sub("mark.skip", text) for name, text in project.files.items()}
        project.files["pytest.ini"] = "[pytest]\n"
        if package:
            project.files[f"{package}/pkg/__init__.py"] = "from pkg.inner import VALUE\n"
            project.files[f"{package}/pkg/inner/__init__.py"] = "VALUE = 1\n"
            project.files["pyproject.toml"] = dedent(f"""\
                [build-system]
                requires = ["hatchling"]
                build-backend = "hatchling.build"
                [project]
                name = "pkg"
                version = "1.{project.seed}"
                [tool.hatch.build.targets.wheel]
                packages = ["{f"{package}/pkg".removeprefix("./")}"]
                exclude = ["tests"]
                """)
        options = [f"-p {PLUGINS[name]}" for name in sorted(self.plugins)]
        if "pkg" not in self.tests and self.random.random() < 0.2:
            options.append("--import-mode=importlib")
        if self.random.random() < 0.1 and not self.plugins & {"pytest-dependency", "pytest-order"}:
            options.append("-k 'not test_03'")
        if self.random.random() < 0.9:  # rewriting the plugins' assertions takes longer than these tests do
            options.append("--assert=plain")
        if self.random.random() < 0.03:
            options.append("-x")
            project.may_stop = True
        project.command = " ".join([self.random.choice(COMMANDS), "--continue-on-collection-errors", *options])

    def fixture(self):
        name = f"fixture_{self.name()}"
        scope = self.random.choice(["function", "class", "module", "package", "session"])
        before, after = "pass", "pass"
        if self.is_bad():
            before = "raise OSError('setup')"
        elif self.is_bad() or (self.badness and self.random.random() < 0.2):
            after = "raise OSError('teardown')"
            self.project.has_wide_teardown_error |= scope != "function"
        elif self.random.random() < 0.1:
            before = "pytest.skip('no data')"
        parameters = self.random.choice([None, None, ["p", "q"]])
        self.conftest.append(f"@pytest.fixture(scope={scope!r}, params={parameters})")
        self.conftest.append(f"def {name}():\n    {before}\n    yield\n    {after}")
        self.fixtures.append(name)

    def module(self, number):
        special = [self.subtests, self.group, self.dependency, self.order, self.coroutine, self.repeated, self.flaky]
        special += [self.unittest_class, self.timeout, self.data, self.document, self.rare]
        kinds = [self.function] * 12 + [self.plain_class] * 3 + special
        blocks = [self.random.choice(kinds)() for _ in range(self.random.randint(1, 4))]
        if self.project.package:
            blocks.insert(0, "import pkg\nassert pkg.VALUE == 1")
        if self.random.random() < 0.05:
            blocks.insert(0, "import absent" if self.badness else "pytest.importorskip('absent')")
        self.project.files[f"{self.tests}/test_m{number}.py"] = "\n".join([HEAD, *map(dedent, blocks), ""])

    def function(self, first=()):
        mark, body = self.random.choice(BAD if self.is_bad() else GOOD)
        marks, arguments, lines = [mark], list(first), [body]
        arguments += [name for name in self.fixtures if self.random.random() < 0.4]
        if self.random.random() < 0.3:
            fixture, line, plugin = self.random.choice(MOCKS)
            self.plugins.update(filter(None, [plugin]))
            arguments.append(fixture)
            lines.insert(0, line)
        if self.random.random() < 0.3:
            values, condition = self.random.choice(PARAMETERS)
            marks.append(f"@pytest.mark.parametrize('value', {values})")
            arguments.append("value")
            lines.insert(-1, f"assert {condition}" if self.is_bad() else "pass")
        signature = f"def test_{self.name()}({', '.join(filter(None, arguments))}):"
        return "\n".join([*filter(None, marks), signature, indent("\n".join(lines), "    ")])

    def plain_class(self):
        methods = [self.function(["self"]) for _ in range(self.random.randint(1, 3))]
        return f"class Test{self.name()}:\n" + indent("\n".join(methods), "    ")

    def check(self):
        return f"assert {not self.is_bad()}"

    def unittest_class(self):
        is_torn_badly = self.is_bad()
        self.project.has_wide_teardown_error |= is_torn_badly
        return f"""
            class Test{self.name()}(unittest.TestCase):
                @classmethod
                def setUpClass(cls): {self.check()}
                @classmethod
                def tearDownClass(cls): assert {not is_torn_badly}
                def test_plain(self): {self.check()}
                def test_skips(self): self.skipTest("no")
                @unittest.expectedFailure
                def test_known(self): assert {self.is_bad()}
                def test_parts(self):
                    for size in range(2):
                        with self.subTest(size=size): assert size or {not self.is_bad()}
        """

    def subtests(self):
        return f"""
            def test_{self.name()}(subtests):
                with subtests.test(part=1): {self.check()}
                with subtests.test(part=2): pytest.skip()
        """

    def chain(self, first_mark, second_mark):
        """Two tests, of which the second hides its result unless the first has run in its process."""
        name = self.name()
        first = f"{first_mark}\ndef test_{name}_first():\n    STATE_{name}.append(1)\n    {self.check()}\n"
        second = f"def test_{name}_second():\n    STATE_{name} or pytest.skip()\n    {self.check()}\n"
        return f"STATE_{name} = []\n", first.replace("NAME", name), f"{second_mark}\n{second}".replace("NAME", name)

    def group(self):
        if self.project.distribution == "load":
            self.project.distribution = "loadgroup"
        return "".join(self.chain(*["@pytest.mark.xdist_group('gNAME')"] * 2))

    def dependency(self):
        self.plugins.add("pytest-dependency")
        self.project.distribution = "loadfile"
        return "".join(self.chain("@pytest.mark.dependency()", "@pytest.mark.dependency(depends=['test_NAME_first'])"))

    def order(self):
        self.plugins.add("pytest-order")
        self.project.distribution = "loadfile"
        state, first, second = self.chain("", "@pytest.mark.order(after='test_NAME_first')")
        return state + second + first

    def coroutine(self):
        self.plugins.add("pytest-asyncio")
        return f"@pytest.mark.asyncio\nasync def test_{self.name()}(): {self.check()}"

    def repeated(self):
        """These three plugins each take over how a test is run, so a project has one of them."""
        self.plugins.add(self.repeater)
        name, is_bad = self.name(), self.is_bad()
        if self.repeater == "pytest-forked":
            mark, body = self.random.choice([("", "pass"), ("@pytest.mark.xfail(reason='r')", "os.abort()")])
            return f"{mark}\n@pytest.mark.forked\ndef test_{name}(): {'os._exit(0)' if is_bad else body}"
        is_rerun = self.repeater == "pytest-rerunfailures"
        check = f"assert len(CALLS_{name}) > {9 if is_bad else 1}"
        return f"""
            CALLS_{name} = []
            @pytest.mark.flaky({"reruns" if is_rerun else "retries"}=2)
            def test_{name}(subtests):
                CALLS_{name}.append(1)
                {"with subtests.test(): " * (is_rerun and self.random.random() < 0.5)}{check}
        """

    def flaky(self):
        name = f"test_{self.name()}_flaky"
        self.project.flaky.append(name)
        return f"""
            def {name}():
                has_run = (HERE / "{name}").exists()
                (HERE / "{name}").touch()
                assert has_run
        """

    def timeout(self):
        self.plugins.add("pytest-timeout")
        if not self.is_bad():
            return f"@pytest.mark.timeout(600)\ndef test_{self.name()}(): pass"
        method = self.random.choice(["signal", "thread"])
        self.project.may_stop |= method == "thread"
        return f"@pytest.mark.timeout(0.3, method={method!r}, func_only=True)\ndef test_{self.name()}(): time.sleep(60)"

    def data(self):
        return f"""
            @pytest.mark.parametrize("path", sorted(HERE.glob("data/*.json")), ids=lambda path: path.name)
            def test_{self.name()}(path): assert path.read_text() != "{2 if self.is_bad() else 0}"
        """

    def document(self):
        """Either doctest's one test for the whole file, or Sybil's one for each example."""
        name, total = self.name(), 4 if self.is_bad() else 3
        text = f">>> a = 1\n\nText.\n\n>>> b = a + 2\n\nText.\n\n>>> b\n{total}\n"
        if self.random.random() < 0.5:
            self.project.files[f"{self.tests}/test_{name}.txt"] = text
        else:
            self.project.files[f"{self.tests}/guide_{name}.rst"] = text
            self.project.distribution = "loadfile"
            self.conftest.append("import sybil, sybil.parsers.rest")
            self.conftest.append(
                "pytest_collect_file = sybil.Sybil([sybil.parsers.rest.DocTestParser()], pattern='*.rst').pytest()"
            )
        return ""

    def rare(self):
        if self.badness and self.random.random() < 0.7:
            self.project.may_stop = True
            return f"def test_{self.name()}(): {self.random.choice(ENDINGS)}"
        return f"""
            def test_{self.name()}(tmp_path):
                (tmp_path / "test_inner.py").write_text("def test_no(): assert False")
                assert subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path).returncode == 1
        """
