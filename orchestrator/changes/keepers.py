"""Finds the functions whose result may outlast a test, and the names through which a later test can get at it.

After functools.cache, jax.jit or a table that is filled on demand, a test depends on code that it never runs.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from orchestrator.changes.outline import MAIN, Function, Outline, Statement, short_name

_CACHING = re.compile(r"cache|memo|lazy|once", re.IGNORECASE)
_CALLED_BY_PYTEST = re.compile(r"test|pytest_|(set_?up|tear_?down)_?(class|module|method|function)?$", re.IGNORECASE)


def is_called_by_pytest(name: str, function: Function) -> bool:
    return bool(_CALLED_BY_PYTEST.match(short_name(name))) or "fixture" in function.decorators


class Keepers:
    def __init__(self, outlines: Mapping[str, Outline], outside_tests: Iterable[Function]) -> None:
        """`outside_tests` have run on import, or for a fixture that outlives a test."""
        self._outlines = outlines
        self._functions = [item for outline in outlines.values() for item in outline.functions.items()]
        self._statements = [
            statement for outline in outlines.values() for statement in outline.statements if statement.binds != [MAIN]
        ]
        self.global_names = {name for statement in self._statements for name in statement.binds}
        self._own_names = {
            name
            for statement in self._statements
            if statement.kind != "import" and not statement.scope
            for name in statement.binds
        }
        self._containers = {
            name for statement in self._statements if statement.is_container for name in statement.binds
        }
        self._holders = self._find_holders()
        self._caching = self._find_caching()
        codes: list[Statement | Function] = [*self._statements, *(function for _, function in self._functions)]
        self._given_to_caches = {name for code in codes if self._caching & set(code.calls) for name in code.values}
        self._made_to_last = self._find_lasting_calls(outside_tests)
        self.aliases = cache(self._aliases)

    def _find_holders(self) -> dict[str, set[str]]:
        """For each name, those that a module's top level gives a value which holds it, as in `fast = jit(step)`."""
        holders: dict[str, set[str]] = defaultdict(set)
        for outline in self._outlines.values():
            for statement in outline.statements:
                function = outline.functions.get(statement.defines)
                if statement.kind == "import":
                    holders[statement.calls[0]].update(statement.binds)
                elif statement.binds == [MAIN]:
                    continue
                elif function:
                    holders[statement.binds[0]].update(self._registries(function.decorators))
                else:
                    is_registration = statement.kind == "action" or statement.defines
                    registries = self._registries(statement.calls) if is_registration else set()
                    if statement.kind == "action":
                        registries |= self._own_names.intersection(statement.names)
                    for name in (*statement.names, *statement.binds):
                        holders[name].update(statement.binds, statement.scope.split(".")[:1], registries)
        return holders

    def _registries(self, calls: Iterable[str]) -> set[str]:
        """What the project's own decorators or functions of these names store into, and the objects among them."""
        found: set[str] = set()
        for called in self._own_names.intersection(calls):
            parts = [function for name, function in self._functions if name.partition(".")[0] == called]
            found.update(name for function in parts for name in function.writes)
            found.update([] if parts else [called])
        return found

    def _find_caching(self) -> set[str]:
        """The names of decorators such as lru_cache, and of the project's own that are made of them."""
        codes = [(statement.binds, statement.names) for statement in self._statements if not statement.defines]
        codes += [(statement.binds, statement.calls) for statement in self._statements if statement.kind == "import"]
        codes += [
            ([name.partition(".")[0]], function.names) for name, function in self._functions if not function.owner
        ]
        words = {name for _, names in codes for name in names}
        words.update(name for _, function in self._functions for name in (*function.decorators, *function.calls))
        caching = set(filter(_CACHING.search, words))
        caching.update(
            function.owner for name, function in self._functions if name.endswith(".__get__") and function.writes
        )
        return caching.union(*(binds for binds, names in codes if not {"cache", "lru_cache"}.isdisjoint(names)))

    def _find_lasting_calls(self, outside_tests: Iterable[Function]) -> set[str]:
        """The names that are called where their result may outlast a test. Some are classes."""
        storing = [function for _, function in self._functions if function.writes or self._is_cached(function)]
        calls = {name for statement in self._statements if not statement.defines for name in statement.calls}
        for function in (*outside_tests, *storing):
            calls.update(function.calls, [short_name(function.owner)] if "cls" in function.calls else [])
        for _ in range(2):  # through a factory or two
            made_by = [function for name, function in self._functions if short_name(name) in calls & self._own_names]
            calls.update(name for function in made_by if not function.owner for name in function.calls)
        return calls

    def _aliases(self, name: str) -> frozenset[str]:
        found, waiting = {name}, [name]
        while waiting:
            new = self._holders.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        return frozenset(found - {""})

    def _is_cached(self, function: Function) -> bool:
        return not self._caching.isdisjoint(function.decorators)

    def stores_into(self, function: Function) -> set[str]:
        """The names under which a function may leave something for a later test."""
        names = {*function.writes, *self._containers.intersection(function.values)}
        if function.own_writes and self.aliases(short_name(function.owner)) & self._made_to_last:
            names.update(function.own_writes)
            if {"self", "__dict__"}.intersection(function.own_writes):  # any use of such an object may read it
                names.add(short_name(function.owner))
        return names

    def may_be_behind_cache(self, name: str, function: Function, *, is_called_by_library: bool) -> bool:
        """A library that calls it may keep the result. functools.cache is written in C, so no stack shows that one."""
        if is_called_by_pytest(name, function) or {"contextmanager", "asynccontextmanager"} & {*function.decorators}:
            return False
        is_operator = short_name(name).startswith("__") and short_name(name) != "__call__"
        is_wrapped = self._is_cached(function) or short_name(name) in self._given_to_caches
        return is_wrapped or (is_called_by_library and not is_operator)

    def ways_to(self, path: str, name: str) -> set[str]:
        """The names that a test mentions if it gets this function's result without running it."""
        functions = self._outlines[path].functions
        while functions[name].outer in functions:
            name = functions[name].outer
        own = [] if short_name(name).startswith("__") else [short_name(name)]
        return {alias for word in (*own, short_name(functions[name].owner)) for alias in self.aliases(word)}
