"""Finds what a function leaves behind: the results that it stores beyond its own variables."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.changes.reading import MUTATORS, Definition, Reading, last_name

_CONTAINERS = ("dict", "list", "set", "OrderedDict", "deque", "WeakKeyDictionary", "WeakValueDictionary", "local")
_CONSTRUCTORS = ("__init__", "__post_init__")
_MISSING = re.compile("(Key|Attribute|Lookup|Name)Error")
_CALL = "<call>"  # among the sources of a value


@dataclass
class Stores:
    names: set[str] = field(default_factory=set)  # globals, and attributes of classes or modules
    own_names: set[str] = field(default_factory=set)  # attributes of `self`
    has_arguments: bool = False  # whether it stores what its caller has made


def is_container(value: ast.expr | None) -> bool:
    """Whether it is an empty dict, list or the like, which is there to be filled."""
    match value:
        case ast.Dict([]) | ast.List([]):
            return True
        case ast.Call(function, arguments):
            return last_name(function) == "defaultdict" or (last_name(function) in _CONTAINERS and not arguments)
    return False


def stores_of(node: Definition, reading: Reading) -> Stores:
    stores = Stores()
    if any(map(is_container, (*node.args.defaults, *node.args.kw_defaults))):
        stores.names.add(node.name)
    if reading.targets or reading.declared or reading.has_conditions:
        _Body(node, reading).add_to(stores)
    return stores


class _Body:
    def __init__(self, node: Definition, reading: Reading) -> None:
        self._name = node.name
        self._parts = parts = list(_own_nodes(node))
        self._assignments = [pair for part in parts for pair in _assignments(part)]
        arguments = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)} - {"self", "cls"}
        assigned = {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
        self._variables = (assigned | arguments) - reading.declared
        self._given, self._computed = _made_from(arguments, self._assignments), _made_from({_CALL}, self._assignments)
        self._tested = {last_name(inner) for part in parts for test in _tests_in(part) for inner in ast.walk(test)}
        self._counters = {part.target for part in parts if isinstance(part, ast.AugAssign)}  # they save nobody work
        self._values = dict(filter(None, map(_variable_and_value, parts)))

    def add_to(self, stores: Stores) -> None:
        """A store counts if its value was computed, or if the function also tests it, as in `if not ready`."""
        for target, sources in self._assignments:
            name, root = last_name(target), _root(target)
            if target in self._counters or not name or (root == "self" and self._name in _CONSTRUCTORS):
                continue
            if root in self._variables:
                stores.names.update([self._name] if self._fills_gap(target, sources) else [])
            elif sources & (self._given | self._computed) or name in self._tested:
                (stores.own_names if root == "self" else stores.names).add(name)
                stores.has_arguments |= bool(sources & self._given)
        statements = (part.value for part in self._parts if isinstance(part, ast.Expr))
        for argument in (argument for call in statements if isinstance(call, ast.Call) for argument in call.args):
            is_place = isinstance(argument, ast.Name | ast.Attribute) and _root(argument) not in self._variables
            # As in `if key not in TABLE: fill(TABLE)`.
            if is_place and last_name(argument) in self._asked_for and self._name not in _CONSTRUCTORS:
                (stores.own_names if _root(argument) == "self" else stores.names).add(last_name(argument))

    @cached_property
    def _asked_for(self) -> set[str]:
        """The names that are tested for lacking something."""
        tests = (inner for part in self._parts for test in _tests_in(part) for inner in ast.walk(test))
        names = set()
        for test in tests:
            match test:
                case ast.Compare(_, [ast.NotIn()], [place]) | ast.UnaryOp(ast.Not(), place):
                    names.add("" if isinstance(place, ast.Call) else last_name(place))
        return names

    def _fills_gap(self, target: ast.expr, sources: set[str]) -> bool:
        """An argument or an alias may hold anything. A store into it counts if it fills a gap that was looked for."""
        value = self._values.get(_root(target))
        is_fresh = is_container(value) or isinstance(value, ast.List | ast.Dict | ast.Set | ast.ListComp | ast.DictComp)
        is_assigned = isinstance(target, ast.Subscript | ast.Attribute) and isinstance(target.ctx, ast.Store)
        was_missing = is_assigned and (last_name(target) in self._tested or self._name == "__get__")
        return not is_fresh and (was_missing or target in self._defaulted) and bool(sources & self._computed)

    @cached_property
    def _defaulted(self) -> set[ast.expr]:
        methods = (part for part in self._parts if isinstance(part, ast.Attribute))
        return {method.value for method in methods if method.attr == "setdefault"}


def _variable_and_value(node: ast.AST) -> tuple[str, ast.expr] | None:
    match node:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return name, value
    return None


def _tests_in(node: ast.AST) -> list[ast.AST]:
    """The parts of a statement that may find a value missing."""
    match node:
        case ast.If(test) | ast.IfExp(test):
            return [test]
        case ast.Try(body, handlers) if any(
            _MISSING.search(ast.dump(handler.type or ast.Pass())) for handler in handlers
        ):
            return list(body)
        case ast.Call(ast.Attribute(owner, "get")):
            return [owner]
        case ast.Call(ast.Name("hasattr" | "getattr"), [_, ast.Constant(str(name)), *_]):
            return [ast.Name(name)]
    return []


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, Definition):
            yield child
            yield from _own_nodes(child)


def _assignments(node: ast.AST) -> Iterator[tuple[ast.expr, set[str]]]:
    """Yields each place that a node fills, with the variables that go into its value."""
    targets: list[ast.expr]
    values: list[ast.expr]
    match node:
        case ast.Assign(targets, value):
            values = [value]
        case (
            ast.AugAssign(target, _, value)
            | ast.AnnAssign(target, _, ast.expr() as value)
            | ast.NamedExpr(target, value)
            | ast.For(target, value)
            | ast.comprehension(target, value)
            | ast.withitem(value, ast.expr() as target)
        ):
            targets, values = [target], [value]
        case ast.Call(ast.Attribute(owner, name), values) if name in MUTATORS:
            targets, values = [owner], [*values, *(keyword.value for keyword in node.keywords)]
        case ast.Call(ast.Name("setattr"), [owner, _, value]):
            targets, values = [ast.Attribute(owner, "__dict__", ast.Store())], [value]
        case _:
            return
    inside = [part for value in values for part in ast.walk(value)]
    sources = {part.id for part in inside if isinstance(part, ast.Name)}
    sources.update(_CALL for part in inside if isinstance(part, ast.Call))
    for target in targets:
        yield from ((place, sources) for place in (target.elts if isinstance(target, ast.Tuple) else [target]))


def _made_from(sources: set[str], assignments: list[tuple[ast.expr, set[str]]]) -> set[str]:
    """Returns the sources, and the variables that they go into."""
    found, size = set(sources), -1
    while size < len(found):
        size = len(found)
        found.update(_root(target) for target, used in assignments if used & found)
        found -= {"self", "cls"}
    return found


def _root(target: ast.expr) -> str:
    """The `a` of `a.b[c]`. An object's class has no name of its own."""
    match target:
        case ast.Name(name):
            return name
        case ast.Attribute(_, "__class__") | ast.Call(ast.Name("type")):
            return "cls"
        case ast.Attribute(inner) | ast.Subscript(inner) | ast.Call(inner) | ast.Starred(inner):
            return _root(inner)
    return ""
