"""Follows a change to the top level of a module, such as a constant or a default, to the code that uses it.

Only variables are resolved. As an attribute or in a string, a changed name reaches all code that has the same word.
"""

import sys
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher

from orchestrator.changes.dependencies import Dependency
from orchestrator.changes.outline import MAIN, Function, Outline, Statement, module_name, short_name
from orchestrator.changes.reading import ANY_MODULE, OWN_MODULE

_READ_BY_OTHERS = ("pytest_", "collect_ignore", "__getattr__", "__dir__", "__path__")
_RUN_A_SCRIPT = ("run_module", "run_path")
_RUN_DOCTESTS = ("testmod", "testfile", "run_docstring_examples", "DocTestFinder", "DocTestSuite", "DocFileSuite")


def changed_statements(before: Outline, after: Outline) -> list[Statement]:
    """Those that were removed, added or moved, in their old and their new form."""
    old, new = ([statement.digest for statement in outline.statements] for outline in (before, after))
    blocks = [] if old == new else SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [
        statement
        for kind, old_start, old_end, new_start, new_end in blocks
        if kind != "equal"
        for statement in (*before.statements[old_start:old_end], *after.statements[new_start:new_end])
    ]


class Names:
    """Each name, function and module that a change has reached has the reason for it."""

    def __init__(self, outlines: Mapping[str, Outline], test_files: set[str]) -> None:
        """`outlines` are today's, of the modules that the tests have loaded."""
        self._outlines, self._test_files = outlines, test_files
        self._imported = {name for outline in outlines.values() for name in outline.imports}
        self._modules = set(map(module_name, outlines))
        headers = [(path, line) for path, outline in outlines.items() for line in outline.statements if line.defines]
        self._subclasses = {(path, header.defines) for path, header in headers if header.kind in ("subclass", "call")}
        metaclasses = {header.defines for _, header in headers if {"type", "ABCMeta"}.intersection(header.values)}
        self._registers_subclasses = any(
            short_name(name) == "__init_subclass__" or function.owner in metaclasses
            for outline in outlines.values()
            for name, function in outline.functions.items()
            if function.writes
        )
        self._changed: dict[str, str] = {}
        self._bound: dict[tuple[str, str], str] = {}  # the same, with the module that each is a variable of
        self._with_stars = {
            path for path, outline in outlines.items() if any(line.binds == ["*"] for line in outline.statements)
        }
        self._as_values: dict[str, str] = {}  # these have changed only for code that looks inside them
        self._touched: dict[str, str] = {}  # the modules in which some name has another value
        self._classes: dict[tuple[str, str], str] = {}
        self.reached: dict[Dependency, str] = {}

    def change_name(self, name: str, reason: str) -> None:
        """Reaches all code that mentions this name, in any module."""
        self._changed.setdefault(name, reason)
        self._bound.update({(path, name): reason for path in self._outlines if (path, name) not in self._bound})

    def change_inside(self, name: str, reason: str) -> None:
        """Reaches the code that passes this name on, as to getattr, or that has it in a string."""
        self._as_values.setdefault(name, reason)

    def change_module(self, name: str, reason: str) -> None:
        """A module has come or gone, so an import of that name may now find another one, or none."""
        for path, outline in self._outlines.items():
            for statement in outline.statements:
                if statement.kind == "import" and name in (*statement.defines.split("."), *statement.calls):
                    self.reached.setdefault(Dependency("tests" if path in self._test_files else "module", path), reason)
        self.change_name(name, reason)
        self.change_inside(ANY_MODULE, reason)

    def remove(self, path: str, before: Outline, reason: str) -> None:
        """Whatever imports a removed module is reached by `change_module`. Others may rely on what it did."""
        if path not in self._test_files or any(statement.acts_on_import for statement in before.statements):
            self.reached[Dependency("module", path)] = reason

    def compare(self, path: str, before: Outline, after: Outline) -> None:
        loads = set(self._loads(before)) ^ set(self._loads(after))
        if loads and path not in self._test_files:
            self.reached[Dependency("module", path)] = f"{path} has changed its import of {min(loads)}"
        for statement in changed_statements(before, after):
            name = statement.defines if statement.kind != "import" else ""
            name = name or ".".join(filter(None, [statement.scope, *statement.binds[:1]])) or "its top level"
            self._apply(path, statement, f"{path}: {name} has changed", is_edited=True)
        for name, _ in before.docs.items() ^ after.docs.items():
            self._change_doc(path, name, after)

    def _loads(self, outline: Outline) -> Iterator[str]:
        """The modules that a module imports, which may do something when they load. The standard ones do not."""
        for statement in outline.statements:
            if statement.kind == "import" and statement.defines.partition(".")[0] not in sys.stdlib_module_names:
                yield statement.defines
                yield from self._modules.intersection(statement.calls)

    def _change_doc(self, path: str, name: str, outline: Outline) -> None:
        """A command's help has the docstrings of the functions that were registered with it."""
        reason = f"{path}: the docstring of {name or 'the module'} has changed"
        decorators = outline.functions[name].decorators if name in outline.functions else []
        for word in (short_name(name) or module_name(path), *decorators):
            self.change_inside(word, reason)
        for word in ("__doc__", "getdoc", *_RUN_DOCTESTS):
            self.change_name(word, reason)

    def _apply(self, path: str, statement: Statement, reason: str, *, is_edited: bool) -> None:
        """`is_edited` is false for a statement that only uses something that has changed."""
        is_in_tests = path in self._test_files
        if statement.binds == [MAIN]:
            for name in () if is_in_tests else _RUN_A_SCRIPT:
                self.change_name(name, reason)
            return
        if statement.defines and statement.kind != "import":
            self.reached.setdefault(Dependency("function", path, statement.defines), reason)
            self._classes.setdefault((path, statement.defines), reason)
        if is_in_tests and self._is_a_test(path, statement):
            return
        if is_in_tests and (is_edited or statement.kind != "import"):
            self.reached.setdefault(Dependency("tests", path), reason)
        if self._has_effect(path, statement, is_edited=is_edited):
            self.reached.setdefault(Dependency("module", path), reason)
        scopes = statement.scope.split(".") if statement.scope else []
        members = [name for name in statement.binds if not (scopes and name.startswith("__"))]
        for name in (*scopes, *members):
            self._changed.setdefault(name, reason)
            self._bound.setdefault((path, name), reason)
        if scopes:
            self._classes.setdefault((path, statement.scope), reason)
        if statement.kind == "subclass" or (path, statement.scope) in self._subclasses:
            self._change_subclass(path, reason)
        self._touch(path, reason)

    def _change_subclass(self, path: str, reason: str) -> None:
        """Code can find a class through its base, with no word of its name."""
        self.change_name("__subclasses__", reason)
        if self._registers_subclasses and path not in self._test_files:
            self.reached.setdefault(Dependency("module", path), reason)

    def _touch(self, path: str, reason: str) -> None:
        self._touched.setdefault(path, reason)
        self.change_inside(module_name(path), reason)
        self.change_inside(ANY_MODULE, reason)
        for name in _RUN_DOCTESTS:
            self.change_name(name, reason)

    def _is_a_test(self, path: str, statement: Statement) -> bool:
        """Whether it defines a test function. That may have been removed."""
        is_class = any(other.scope == statement.defines for other in self._outlines[path].statements)
        is_function = statement.kind != "import" and not is_class and "fixture" not in statement.names
        return is_function and short_name(statement.defines).startswith("test")

    def _has_effect(self, path: str, statement: Statement, *, is_edited: bool) -> bool:
        """Whether it can reach tests that never mention its names."""
        is_star = statement.binds == ["*"] and is_edited
        if statement.kind == "action" or is_star or any(name.startswith(_READ_BY_OTHERS) for name in statement.binds):
            return not statement.scope or path not in self._test_files
        if path in self._test_files:
            return False
        name = module_name(path)
        is_loaded_by_others = name == "conftest" or (name not in self._imported and not path.endswith("__init__.py"))
        if is_loaded_by_others:  # as a plugin or as settings, whose names a library looks up
            return is_edited or statement.kind != "import"
        return statement.kind == "call" or (statement.kind == "subclass" and is_edited)

    def spread(self) -> None:
        """Takes in each statement that uses a changed name, until no more do."""
        waiting = [(path, statement) for path, outline in self._outlines.items() for statement in outline.statements]
        size = 0
        while size < len(self._changed) + len(self._bound) + len(self._as_values):
            size = len(self._changed) + len(self._bound) + len(self._as_values)
            waiting = [(path, statement) for path, statement in waiting if not self._spread_to(path, statement)]

    def _spread_to(self, path: str, statement: Statement) -> bool:
        reason = self._reason_for_mentions(path, statement)
        if statement.kind == "import":
            taken, bound = statement.calls[0], statement.binds[0]
            reason = reason or (self._imported_change(statement.defines, taken) if taken in self._changed else None)
            if inside := self._as_values.get(taken):
                self.change_inside(module_name(path) if bound == "*" else bound, inside)
        if reason:
            self._apply(path, statement, reason, is_edited=False)
        return bool(reason)

    def _imported_change(self, module: str, name: str) -> str | None:
        """Why a name that is taken from this module has changed. Some modules have names that no statement binds."""
        last = module.rpartition(".")[2]
        sources = [path for path in self._outlines if (module_name(path) == last if last else path.endswith("_.py"))]
        is_generated = not sources and (name.startswith("_") or last.startswith("_"))
        if is_generated or any(p in self._with_stars or "__getattr__" in self._outlines[p].functions for p in sources):
            return self._changed[name]
        return next(filter(None, (self._bound.get((path, name)) for path in sources)), None)

    def _reason_for_mentions(self, path: str, code: Function | Statement) -> str | None:
        if OWN_MODULE in code.values and path in self._touched:
            return self._touched[path]
        for name in filter(self._changed.__contains__, code.names):
            is_own = name in code.variables and path not in self._with_stars
            if reason := self._bound.get((path, name)) if is_own else self._changed[name]:
                return reason
        return next((self._as_values[name] for name in code.values if name in self._as_values), None)

    def reason_for(self, dependency: Dependency) -> str | None:
        """Why a module, or a function whose body is the same, may now do something else."""
        if reason := self.reached.get(dependency):
            return reason
        _, path, name = dependency
        function = self._outlines.get(path, Outline()).functions.get(name)
        if function is None:
            return None
        return self._classes.get((path, function.owner)) or self._reason_for_mentions(path, function)
