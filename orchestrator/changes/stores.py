"""Finds what a function leaves behind: the results that it stores beyond its own variables."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.changes.reading import MUTATORS, Definition, Reading, last_name

_CONTAINERS = ("dict", "list", "set", "OrderedDict", "deque", "WeakKeyDictionary", "WeakValueDictionary", "local")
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
    """A store counts if its value was computed, or if the function also tests it, as in `if not ready`."""
    stores = Stores()
    if any(map(is_container, (*node.args.defaults, *node.args.kw_defaults))):
        stores.names.add(node.name)
    if not (reading.targets or reading.declared):
        return stores
    parts = list(_own_nodes(node))
    assignments = [pair for part in parts for pair in _assignments(part)]
    arguments = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)} - {"self", "cls"}
    variables = {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    variables = (variables | arguments) - reading.declared
    given, computed = _made_from(arguments, assignments), _made_from({_CALL}, assignments)
    tested = {last_name(inner) for part in parts if isinstance(part, ast.If) for inner in ast.walk(part.test)}
    counters = {part.target for part in parts if isinstance(part, ast.AugAssign)}  # they spare no later test any work
    for target, sources in assignments:
        name, root = last_name(target), _root(target)
        is_own = root == "self"
        if (
            root in variables
            or target in counters
            or not name
            or (is_own and node.name in ("__init__", "__post_init__"))
        ):
            continue
        if sources & (given | computed) or name in tested:
            (stores.own_names if is_own else stores.names).add(name)
            stores.has_arguments |= bool(sources & given)
    return stores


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
            targets, values = [ast.Attribute(owner, "__dict__")], [value]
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
