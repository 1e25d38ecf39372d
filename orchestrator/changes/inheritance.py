"""Gives each test the dependencies of what earlier tests in its process have left for it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from orchestrator.changes.dependencies import Dependency
from orchestrator.changes.keepers import Keepers, is_called_by_pytest
from orchestrator.changes.outline import Function, Outline, short_name
from orchestrator.changes.record import Dependencies, bits_of

LIBRARY = -1  # in place of a dependency's number, as a caller or a function


@dataclass
class Step:
    """A span of a trace, with the numbers of its dependencies."""

    is_test: bool
    uses: set[int] = field(default_factory=set)
    links: set[tuple[int, int]] = field(
        default_factory=set
    )  # a function, and one that it called or a file that it read
    unplaced: set[int] = field(default_factory=set)  # the uses for which any of its functions may be the cause
    lasting: set[int] = field(default_factory=set)  # those that all later tests have too
    follows: Sequence[int] = ()  # the steps whose results it took


def _by_names(functions: Mapping[str, set[int]], names: Iterable[str]) -> Iterator[int]:
    return (number for name in names for number in functions.get(name, ()))


class Inheritance:
    def __init__(self, steps: Sequence[Step], dependencies: Dependencies, outlines: Mapping[str, Outline]) -> None:
        """The first step is the session's, which all tests depend on anyway."""
        self._steps, self._dependencies, self._outlines = steps, dependencies, outlines
        self._functions: dict[int, Function] = {
            number: outlines[path].functions[name]
            for number, (kind, path, name) in enumerate(dependencies.all)
            if kind == "function" and path in outlines and name in outlines[path].functions
        }
        outside_tests = {number for step in steps if not step.is_test for number in step.uses & self._functions.keys()}
        self._keepers = Keepers(outlines, map(self._functions.__getitem__, outside_tests))
        self._filling_modules = {number for number, function in self._functions.items() if "globals" in function.writes}
        self._mentions = {number: self._mentions_of(number) for number in self._functions}
        self._mentioning: dict[str, int] = defaultdict(int)  # the bits of the functions that mention each name
        self._named: dict[str, set[int]] = defaultdict(set)  # functions, and constructors by their class
        self._methods: dict[str, set[int]] = defaultdict(set)
        self._nested: dict[int | None, set[int]] = defaultdict(set)
        self._outer = cache(self._outer_of)
        for number in self._functions:
            self._index(number)
            for name in self._mentions[number]:
                self._mentioning[name] |= 1 << number
        self._keys, self._callees = cache(self._keys_of), cache(self._callees_of)
        self._kept: dict[int, int] = defaultdict(int)  # what was left, by the bits of the functions that can get at it

    def _index(self, number: int) -> None:
        name, owner = short_name(self._dependencies.all[number].name), self._functions[number].owner
        if self._functions[number].outer:
            self._nested[self._outer(number)].add(number)
        elif not owner or name in ("__init__", "__post_init__"):
            self._named[short_name(owner) or name].add(number)
        else:
            self._methods[name].add(number)

    def _mentions_of(self, number: int) -> set[str]:
        function, name = self._functions[number], self._dependencies.all[number].name
        parameters = function.decorators if is_called_by_pytest(name, function) else []
        return {*function.names, *parameters, short_name(function.owner)} - {""}

    def resolve(self) -> list[int]:
        """Returns the bits of all dependencies of each step."""
        own = [bits_of(step.uses) for step in self._steps]
        whole, lasting, known = list(own), 0, set()
        for number, step in list(enumerate(self._steps))[1:]:
            lasting |= bits_of(step.lasting) | self._imported_by(step)
            whole[number] = self._with_kept(own[number] | lasting | self._followed(number, whole))
            if (shape := (own[number], hash(frozenset(step.links)))) not in known:  # many tests differ only in values
                known.add(shape)
                self._keep(step)
        return whole

    def _followed(self, number: int, whole: list[int]) -> int:
        """A fixture that a test sets up begins after that test, and so is not resolved yet."""
        bits, seen, waiting = 0, {0, number}, list(self._steps[number].follows)
        while waiting:
            if (other := waiting.pop()) not in seen:
                seen.add(other)
                bits |= whole[other]
                waiting += self._steps[other].follows if other > number else []
        return bits

    def _with_kept(self, bits: int) -> int:
        before = 0
        while bits != before:
            before = bits
            for takers, left in self._kept.items():
                if takers & bits:
                    bits |= left
        return bits

    def _imported_by(self, step: Step) -> int:
        """All that went into the modules that a test was the first to import, or whose globals it has filled."""
        modules = [number for number in step.uses - self._functions.keys() if self._is_module(number)]
        modules += step.uses & self._filling_modules
        return self._below(modules, step, self._links_of(step)) if modules else 0

    def _is_module(self, number: int) -> bool:
        return self._dependencies.all[number].kind == "module"

    def _keep(self, step: Step) -> None:
        links = self._links_of(step)
        keepers: dict[int, list[int]] = defaultdict(list)
        for number in step.uses & self._functions.keys():
            is_fresh = self._outer(number) in step.uses
            if takers := self._keys(number, number in links[LIBRARY], is_fresh):
                keepers[takers].append(number)
                if self._functions[number].stores_arguments:
                    callers = (caller for caller in links if caller != LIBRARY and number in links[caller])
                    keepers[takers] += [caller for caller in callers if not self._is_entry(caller)]
        for takers, numbers in keepers.items():
            self._kept[takers] |= self._with_kept(self._below(numbers, step, links))

    def _outer_of(self, number: int) -> int | None:
        _, path, _ = self._dependencies.all[number]
        outer = self._functions[number].outer
        return self._dependencies.find(Dependency("function", path, outer)) if outer else None

    def _keys_of(self, number: int, is_called_by_library: bool, is_fresh: bool) -> int:
        """The bits of the functions through which a later test can get this function's result.

        A nested function `is_fresh` where this very test has made it, so that no cache of a library knew it before.
        """
        (_, path, name), function = self._dependencies.all[number], self._functions[number]
        keys = {alias for word in self._keepers.stores_into(function) for alias in self._keepers.aliases(word)}
        if is_fresh:  # the variables of the function around it end with the test too
            keys -= set(function.writes) - self._keepers.global_names
        takers = 1 << number if keys else 0
        is_cached = self._keepers.may_be_behind_cache(name, function, is_called_by_library=is_called_by_library)
        if is_cached and not is_fresh:
            keys |= self._keepers.ways_to(path, name)
        for key in keys:
            takers |= self._mentioning.get(key, 0)
        return takers

    def _links_of(self, step: Step) -> dict[int, set[int]]:
        links: dict[int, set[int]] = defaultdict(set)
        for caller, used in step.links:
            links[caller].add(used)
        return links

    def _callees_of(self, number: int) -> frozenset[int]:
        """The functions that it may have called, by their names. Only the first call of each is on record."""
        if number not in self._functions:
            return frozenset(_by_names(self._named, self._top_level_names(number)))
        function = self._functions[number]
        called = [*_by_names(self._named, function.reaches), *_by_names(self._methods, function.names)]
        return frozenset([*called, *self._nested.get(number, ())])

    def _top_level_names(self, number: int) -> Iterator[str]:
        if number != LIBRARY and self._is_module(number):
            outline = self._outlines.get(self._dependencies.all[number].path, Outline())
            yield from (name for statement in outline.statements for name in statement.calls)

    def _below(self, roots: Iterable[int], step: Step, links: Mapping[int, set[int]]) -> int:
        """All that these functions have led to in one step."""
        found, waiting = set(roots), list(roots)
        while waiting:
            number = waiting.pop()
            new = (links.get(number, set()) | (self._callees(number) & step.uses)) - found
            if number == LIBRARY:
                new = {other for other in new if not self._is_entry(other)}
            found |= new
            waiting += new
        return bits_of((found | step.unplaced) - {LIBRARY})

    def _is_entry(self, number: int) -> bool:
        function = self._functions.get(number)
        return function is not None and is_called_by_pytest(self._dependencies.all[number].name, function)
