"""Makes the outline of a Python file."""

import ast
import threading
import warnings
from collections.abc import Sequence

from orchestrator.changes.outline import MAIN, TOP_LEVEL, Function, Kind, Outline, Statement
from orchestrator.changes.reading import Definition, Reading, body_of, last_name
from orchestrator.changes.stores import is_container, stores_of
from orchestrator.support.files import digest_of

# Calls and decorators that are known to do no more than give a value. Any other may register something.
_PURE = {
    *("dict", "list", "set", "defaultdict", "OrderedDict", "deque", "WeakKeyDictionary", "WeakValueDictionary"),
    *(
        "frozenset",
        "tuple",
        "str",
        "bytes",
        "int",
        "float",
        "bool",
        "object",
        "range",
        "len",
        "min",
        "max",
        "sum",
        "zip",
    ),
    *("sorted", "enumerate", "isinstance", "hasattr", "getattr", "join", "format", "split", "items", "keys", "values"),
    *("compile", "escape", "getLogger", "get", "getenv", "version", "Version", "parse", "Path", "dirname", "partial"),
    *("TypeVar", "ParamSpec", "NewType", "namedtuple", "field", "auto", "Lock", "RLock", "array", "dtype", "sqrt"),
    *("property", "setter", "getter", "deleter", "staticmethod", "classmethod", "abstractmethod", "overload", "final"),
    *("override", "wraps", "contextmanager", "dataclass", "total_ordering", "cache", "lru_cache", "cached_property"),
    "jit",
}
_PARSING = threading.Lock()  # the filters of warnings belong to the whole process


def parsed(source: bytes, minor: int | None = None) -> ast.Module | None:
    """Returns the syntax tree, or None unless the source compiles. `minor` holds it to the syntax of Python 3.minor."""
    with _PARSING, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            tree = ast.parse(source, feature_version=(3, minor) if minor else None)
            if minor:
                compile(tree, "", "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
    return tree


def outline_of(source: bytes) -> Outline | None:
    tree = parsed(source)
    try:
        return _Outliner(tree).outline if tree else None
    except RecursionError:
        return None


class _Outliner:
    def __init__(self, tree: ast.Module) -> None:
        self.outline = Outline()
        self._note_doc(TOP_LEVEL, tree)
        self._block(body_of(tree), "", ())
        self.outline.imports[:] = sorted(set(self.outline.imports))

    def _note_doc(self, name: str, node: ast.Module | ast.ClassDef | Definition) -> None:
        if (doc := ast.get_docstring(node, clean=False)) is not None:
            self.outline.docs[name] = digest_of(self.outline.docs.get(name), doc)[:16]

    def _block(self, body: Sequence[ast.stmt], scope: str, conditions: tuple[ast.AST, ...]) -> None:
        """`conditions` decide whether these statements run, and so are a part of each."""
        for node in body:
            match node:
                case ast.If(test, _, otherwise) if last_name(test) == "TYPE_CHECKING":
                    self._block(otherwise, scope, conditions)
                case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), then, otherwise):
                    self._add(script := Reading(then), "action", [MAIN], scope)
                    self._functions_in(script, scope, outer="")
                    self._block(otherwise, scope, conditions)
                case ast.If(test, then, otherwise):
                    self._block(then, scope, (*conditions, test))
                    self._block(otherwise, scope, (*conditions, ast.UnaryOp(ast.Not(), test)))
                case ast.Try(tried, handlers, otherwise, last):
                    caught = [handler.type or ast.Constant(None) for handler in handlers]
                    self._block(tried, scope, (*conditions, *caught))
                    for number, later in enumerate([*(handler.body for handler in handlers), otherwise, last]):
                        self._block(later, scope, (*conditions, ast.Constant(number), *caught, *tried))
                case _:
                    self._statement(node, scope, conditions)

    def _statement(self, node: ast.stmt, scope: str, conditions: tuple[ast.AST, ...]) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._definition(node, scope, conditions)
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                for alias in aliases:
                    self._import(node, alias, scope, conditions)
            case ast.Assign([ast.Name("__all__")], ast.List(items) | ast.Tuple(items)) if all(
                isinstance(item, ast.Constant) for item in items
            ):
                for name in sorted(str(ast.literal_eval(item)) for item in items):
                    self._add(Reading([*conditions, ast.Constant(f"export {name}")]), "name", [name], scope)
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                self._plain(node, scope, conditions)

    def _plain(self, node: ast.stmt, scope: str, conditions: tuple[ast.AST, ...]) -> None:
        own = Reading([node])
        is_assignment = isinstance(node, ast.Assign | ast.AnnAssign) and not own.targets
        kind: Kind = "name" if is_assignment else "action"
        binds = sorted({*own.locals, *map(last_name, own.targets)})
        is_empty = is_assignment and is_container(getattr(node, "value", None))
        self._add(Reading([*conditions, node]) if conditions else own, kind, binds, scope, is_empty=is_empty)
        self._functions_in(own, scope, outer="")

    def _import(self, node: ast.stmt, alias: ast.alias, scope: str, conditions: tuple[ast.AST, ...]) -> None:
        source = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else ""
        module, reading = source or alias.name, Reading(conditions)
        reading.add_text(f"{source} {alias.name} {alias.asname}")
        self.outline.imports.extend([*module.split("."), alias.name])
        taken = module.rpartition(".")[2] if alias.name == "*" else alias.name.rpartition(".")[2]
        bound = alias.asname or alias.name.partition(".")[0]
        names, values = reading.mentions()
        kind: Kind = "action" if source == "__future__" else "import"
        self.outline.statements.append(
            Statement(reading.digest, kind, [bound], scope, module, sorted(names), sorted(values), [], [taken], False)
        )

    def _definition(self, node: Definition | ast.ClassDef, scope: str, conditions: tuple[ast.AST, ...]) -> None:
        name, reading = f"{scope}.{node.name}".lstrip("."), Reading(conditions)
        reading.add_definition(node)
        reading.calls.update(map(last_name, node.decorator_list))
        self._note_doc(name, node)
        if isinstance(node, ast.ClassDef):
            kind: Kind = "call" if node.keywords else "subclass" if node.bases else "name"
            self._add(reading, kind, [node.name], scope, defines=name)
            self._block(body_of(node), name, ())
        else:
            reading.add_text(str(self._function(node, name, owner=scope, outer="").yields))
            self._add(reading, "name", [node.name], scope, defines=name)

    def _add(
        self, reading: Reading, kind: Kind, binds: list[str], scope: str, defines: str = "", is_empty: bool = False
    ) -> None:
        reading.locals.clear()  # they are global here
        reading.add_text(scope)
        names, values, variables, calls = map(sorted, (*reading.mentions(), reading.own_globals(), reading.calls))
        kind = "call" if kind != "action" and reading.calls - _PURE else kind
        self.outline.imports.extend(reading.imports)
        self.outline.statements.append(
            Statement(reading.digest, kind, binds, scope, defines, names, values, variables, calls, is_empty)
        )

    def _functions_in(self, reading: Reading, scope: str, *, outer: str) -> None:
        for node in reading.nested:
            self._function(node, f"{scope}.{node.name}".lstrip("."), owner="", outer=outer)

    def _function(self, node: Definition, name: str, *, owner: str, outer: str) -> Reading:
        reading = Reading(body_of(node))
        reading.locals.update(argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg))
        names, values = reading.mentions()
        stores = stores_of(node, reading)
        first = min(part.lineno for part in (node, *node.decorator_list))
        function = Function(
            digest=reading.digest,
            places=[[first, node.body[0].lineno, node.end_lineno or first]],
            owner=owner,
            outer=outer,
            decorators=sorted(Reading(node.decorator_list).mentions()[0]),
            names=sorted(names),
            values=sorted(values),
            variables=sorted(reading.own_globals()),
            calls=sorted(reading.calls),
            reaches=sorted(reading.reaches()),
            writes=sorted(stores.names),
            own_writes=sorted(stores.own_names),
            stores_arguments=stores.has_arguments,
        )
        earlier = self.outline.functions.get(name)
        self.outline.functions[name] = _joined(earlier, function) if earlier else function
        self.outline.imports.extend(reading.imports)
        self._functions_in(reading, name, outer=name)
        return reading


def _joined(first: Function, second: Function) -> Function:
    lists = {name: sorted({*getattr(first, name), *getattr(second, name)}) for name in Function._fields[4:-1]}
    lists["variables"] = [name for name in first.variables if name in second.variables]
    digest = digest_of(first.digest, second.digest)[:16]
    return Function(
        digest,
        first.places + second.places,
        first.owner,
        first.outer,
        **lists,
        stores_arguments=first.stores_arguments or second.stores_arguments,
    )
