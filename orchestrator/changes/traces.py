"""Turns what a task has recorded into the dependencies of its tests."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from orchestrator.changes.dependencies import Dependency
from orchestrator.changes.inheritance import LIBRARY, Inheritance, Step
from orchestrator.changes.outline import TOP_LEVEL
from orchestrator.changes.record import Dependencies
from orchestrator.changes.tree import Tree
from orchestrator.runner.records.trace import Span, Surroundings, Trace
from orchestrator.support.files import file_digest, read_json

_CODE = re.compile(r"\.py$|__pycache__/")
_VERSION_FILE = re.compile(r"(^|/)_*version_*\.pyi?$")  # the build writes it, and the version is compared by itself
_BUILT = "compiled or generated code"
_ITEMS = {
    "hidden": Dependency("definitions", name="a test whose own code was not found"),
    "doctest": Dependency("definitions", name="the names that a doctest uses"),
    "other": Dependency("anything", name="a test that is no Python function"),
}


@dataclass
class Traced:
    """What the tasks of one suite have recorded."""

    dependencies: Dependencies
    shared: int = 0
    tests: dict[str, int] = field(default_factory=dict)
    copied: list[str] = field(default_factory=list)
    processes: int = 0
    collects_any_file: bool = False
    is_indivisible: bool = False

    def add(self, folder: Path, tree: Tree) -> None:
        """Adds one task's folder. Raises ValueError, LookupError or TypeError if that is damaged."""
        surroundings: Surroundings = read_json(folder / "surroundings.json")
        traces: list[Trace] = [read_json(path) for path in sorted(folder.glob("pytest-*.json"))]
        task = _Task(surroundings, traces, tree, self.dependencies)
        self.copied = task.copied
        self.shared |= self.dependencies.bits(task.outside_pytest())
        for trace in traces:
            self.processes += 1
            self.collects_any_file |= trace["collects_any_file"]
            self.is_indivisible |= trace["is_indivisible"]
            for span, bits in zip(trace["spans"], task.resolve(trace), strict=True):
                if span["kind"] == "session":
                    self.shared |= bits
                elif span["kind"] == "test":
                    self.tests[span["test"]] = self.tests.get(span["test"], 0) | bits
        self.shared |= self.dependencies.bits(task.unreadable)


class _Task:
    def __init__(self, surroundings: Surroundings, traces: list[Trace], tree: Tree, dependencies: Dependencies) -> None:
        self._surroundings, self._tree, self._dependencies = surroundings, tree, dependencies
        self._built = self._find_built(surroundings["installed"])
        self.copied = sorted(surroundings["installed"].keys() - self._built)
        spans = [span for trace in traces for span in trace["spans"]]
        self._read_by_python = {path for span in spans for _, path in span["reads"]}
        self._test_files = {span["file"] for span in spans}
        self.unreadable: set[Dependency] = set()
        self._function = cache(self._function_at)

    def _find_built(self, installed: dict[str, str]) -> set[str]:
        """The files of the project's wheel that are no copies of their sources, or that have a compiled twin."""
        files = self._tree.files
        built = {path for path, sha256 in installed.items() if path not in files or sha256 != file_digest(files[path])}
        twins = {re.sub(r"(\.[^./]+)?\.so$", ".py", path) for path in built}
        return built | (twins & installed.keys())

    def outside_pytest(self) -> Iterator[Dependency]:
        """Yields what all tests depend on apart from their sessions: the setup, the services, and the build."""
        opened = self._surroundings["opened"].get("", [])
        if not self._surroundings["is_watched"]:
            yield Dependency("anything", name="the files that are opened, which this system does not tell")
        if any(map(_CODE.search, opened)):
            yield Dependency("code", name="the project's code outside pytest")
        if not all(map(_VERSION_FILE.search, self._built)):
            yield from (Dependency("build", name=_BUILT), Dependency("definitions", name=_BUILT))
        yield from (Dependency("file", path) for path in self._built)
        yield from (self._opened(path) for path in opened if path != "./")  # Python lists that to import from it

    def _opened(self, path: str) -> Dependency:
        return Dependency("folder", path.rstrip("/")) if path.endswith("/") else Dependency("file", path)

    def _function_at(self, path: str, line: int, name: str) -> int:
        if not (path.endswith(".py") and path in self._tree.files):  # a template, or a file that something has made
            return self._dependencies.number(Dependency("file", path))
        outline = self._tree.outline(path)
        if outline is None:
            reason = f"{path}, whose syntax is newer than mlmatrix's own Python"
            self.unreadable.add(Dependency("code", name=reason))
        function = outline.function_at(line, name) if outline else TOP_LEVEL
        if function == TOP_LEVEL:
            return self._dependencies.number(Dependency("module", path))
        return self._dependencies.number(Dependency("function", path, function))

    def resolve(self, trace: Trace) -> list[int]:
        """Returns the bits of each span's dependencies."""
        numbers = [*(self._function(*function) for function in trace["functions"]), LIBRARY]  # which is -1 in a trace
        calls = [(numbers[caller], numbers[function]) for caller, function in trace["calls"]]
        steps = []
        for number, span in enumerate(trace["spans"]):
            step = Step(span["kind"] == "test", links={calls[call] for call in span["calls"]}, follows=span["follows"])
            self._add_files(step, span, numbers.__getitem__)
            self._add_opened(step, span, self._surroundings["opened"].get(f"{trace['name']}.{number}", []))
            step.lasting.update(numbers[function] for function in span["compiled"])
            step.uses = {used for _, used in step.links if used != LIBRARY} | step.unplaced | step.lasting
            step.uses.update(map(self._dependencies.number, self._of_item(span)))
            steps.append(step)
        paths = {path for kind, path, _ in self._dependencies.all if kind in ("module", "function")}
        outlines = {path: outline for path in paths if (outline := self._tree.outline(path))}
        return Inheritance(steps, self._dependencies, outlines).resolve()

    def _of_item(self, span: Span) -> Iterator[Dependency]:
        if span["file"]:
            is_function = span["item"] in ("function", "hidden")
            yield Dependency("tests" if is_function and span["file"].endswith(".py") else "file", span["file"])
        if span["item"] in _ITEMS:
            yield _ITEMS[span["item"]]

    def _add_files(self, step: Step, span: Span, function: Callable[[int], int]) -> None:
        number = self._dependencies.number
        for reader, path in span["reads"]:
            if reader != LIBRARY or not self._is_compared_otherwise(span, path):
                step.links.add((function(reader), number(Dependency("file", path))))
        step.links.update((function(reader), number(Dependency("folder", path))) for reader, path in span["listings"])
        lasting = [path for path in span["lasting_reads"] if not self._is_compared_otherwise(span, path)]
        step.lasting.update(number(Dependency("file", path)) for path in lasting)
        step.lasting.update(number(Dependency("package", name=name)) for name in span["packages"])
        if span["untraced"]:
            step.unplaced.add(number(Dependency("code", name=span["untraced"])))

    def _is_compared_otherwise(self, span: Span, path: str) -> bool:
        """Whether pytest has read it for its settings, or to collect the tests in it."""
        return span["kind"] == "session" and (posixpath.basename(path) == "pyproject.toml" or path in self._test_files)

    def _add_opened(self, step: Step, span: Span, paths: list[str]) -> None:
        """Adds the files that the kernel saw opened, and that the span's Python did not."""
        known = {path for _, path in span["reads"]}
        for path in paths:
            if path in known or _CODE.search(path) or (path.endswith("/") and not span["untraced"]):
                continue
            is_native = path not in self._read_by_python and not span["untraced"]  # a library may keep what it has read
            (step.lasting if is_native else step.unplaced).add(self._dependencies.number(self._opened(path)))
