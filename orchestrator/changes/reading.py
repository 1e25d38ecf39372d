"""Reads one piece of Python's syntax tree: what it says, and the names that it uses."""

import ast
import hashlib
import re
from collections.abc import Iterable

Definition = ast.FunctionDef | ast.AsyncFunctionDef

OWN_MODULE, ANY_MODULE = "<own module>", "<any module>"  # stand for names that are only known when the code runs
F_STRING = "<f-string>"

_REFLECTION = {
    **dict.fromkeys(("globals", "eval", "exec"), OWN_MODULE),
    **dict.fromkeys(("import_module", "__import__", "f_globals", "__globals__"), ANY_MODULE),
}
MUTATORS = frozenset(
    ("append", "appendleft", "add", "update", "setdefault", "extend", "insert", "put", "set", "__setitem__")
)
_WORD = re.compile(r"[^\W\d]\w*")
_LONGEST_NAME = 200  # of a string that may name something


def body_of(node: ast.Module | ast.ClassDef | Definition) -> list[ast.stmt]:
    """The statements without the docstring."""
    return node.body if ast.get_docstring(node, clean=False) is None else node.body[1:]


def header_of(node: Definition | ast.ClassDef) -> list[ast.AST]:
    """All of a definition that is evaluated where it stands, apart from its decorators."""
    parameters = getattr(node, "type_params", [])
    if isinstance(node, ast.ClassDef):
        return [*node.bases, *node.keywords, *parameters]
    return [node.args, *filter(None, [node.returns]), *parameters]


def last_name(node: ast.AST) -> str:
    """The `c` of `a.b.c`, `a.b.c(x)` or `a.b.c[x]`."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Call(inner) | ast.Subscript(inner):
            return last_name(inner)
    return ""


class Reading:
    """The bodies of nested functions are left out, and so are comments and the layout."""

    def __init__(self, nodes: Iterable[ast.AST] = ()) -> None:
        self.nested: list[Definition] = []
        self.calls: set[str] = set()
        self.imports: set[str] = set()  # the last part of each module's name, and what is taken from it
        self.targets: list[ast.expr] = []  # all that is assigned to or filled, apart from plain names
        self.locals: set[str] = set()
        self.declared: set[str] = set()  # by `global` or `nonlocal`
        self.yields = self.has_conditions = False
        self._variables: dict[str, bool] = {}  # each with whether it is used as a value
        self._others: dict[str, bool] = {}  # attributes, and the words of strings
        self._attributes: set[tuple[str, str]] = set()  # each with the variable that it is reached from
        self._strings: list[str] = []
        self._tokens: list[str] = []
        self._inner_scopes = 0
        for node in nodes:
            self.add(node)

    @property
    def digest(self) -> str:
        return hashlib.sha256(" ".join(self._tokens).encode(errors="replace")).hexdigest()[:16]

    def mentions(self) -> tuple[set[str], set[str]]:
        """Returns all names, and those that are used as values: neither called nor asked for an attribute."""
        own = self.locals - self.declared
        found = [*(item for item in self._variables.items() if item[0] not in own), *self._others.items()]
        reflection = {_REFLECTION[name] for name, _ in found if name in _REFLECTION}
        if {"sys", "modules"} <= {name for name, _ in found}:
            reflection.add(ANY_MODULE)
        found += [(name, True) for name in reflection]
        if OWN_MODULE in reflection:  # a string may be code
            found += [(word, True) for text in self._strings for word in _WORD.findall(text)]
        return {name for name, _ in found}, {name for name, is_value in found if is_value}

    def own_globals(self) -> set[str]:
        """Returns the names that it mentions only as variables, and that therefore belong to its own module."""
        if not _REFLECTION.keys().isdisjoint(self._variables):
            return set()
        return self._variables.keys() - (self.locals - self.declared) - self._others.keys()

    def reaches(self) -> set[str]:
        """Returns the globals that it mentions, and their attributes."""
        variables = self._variables.keys() - (self.locals - self.declared)
        return variables | self.imports | {name for root, name in self._attributes if root in variables}

    def add_text(self, text: str) -> None:
        self._tokens.append(text)

    def add_definition(self, node: Definition | ast.ClassDef) -> None:
        """Adds a definition without its body."""
        self._tokens += [type(node).__name__, node.name]
        for decorator in node.decorator_list:
            self.add(decorator, is_value=False)
        self._tokens.append(":")
        self._inner_scopes += 1
        for part in header_of(node):
            self.add(part)
        self._inner_scopes -= 1

    def add(self, node: ast.AST, *, is_value: bool = True) -> None:
        self._tokens.append(type(node).__name__)
        match node:
            case ast.Name(name, context):
                self._add_variable(name, context, is_value)
            case ast.Constant(value):
                self._add_constant(value)
            case ast.Attribute(owner, name, context):
                self._tokens.append(name)
                self._note(self._others, name, is_value)
                self.targets += [node] if type(context) is not ast.Load else []
                self.add(owner, is_value=name.startswith("__"))
                while type(owner) is ast.Attribute:
                    owner = owner.value
                self._attributes.add((owner.id if type(owner) is ast.Name else "", name))
            case ast.Call():
                self._add_call(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.nested.append(node)
                self.locals.update([] if self._inner_scopes else [node.name])
                self.add_definition(node)
                self._tokens.append(repr(ast.get_docstring(node, clean=False)))
            case ast.ClassDef() | ast.Lambda() | ast.comprehension():
                self._inner_scopes += 1
                self._add_fields(node)
                self._inner_scopes -= 1
            case _:
                self._note_special(node)
                self._add_fields(node)

    def _add_fields(self, node: ast.AST) -> None:
        for field in node._fields:
            value = getattr(node, field, None)
            for item in value if type(value) is list else [value]:
                if isinstance(item, ast.AST):
                    self.add(item)
                else:
                    self._tokens.append(repr(item))
            self._tokens.append(";")

    def _note_special(self, node: ast.AST) -> None:
        match node:
            case ast.Subscript(owner, _, ast.Store() | ast.Del()):
                self.targets.append(owner)
            case ast.Global(names) | ast.Nonlocal(names):
                self.declared.update(names)
            case ast.alias(name) | ast.ImportFrom(str(name)):
                self.imports.update(name.split("."))
                for part in name.split("."):
                    self._note(self._others, part, type(node) is ast.alias)
            case ast.Yield() | ast.YieldFrom():
                self.yields = True
            case ast.NotIn() | ast.Not():
                self.has_conditions = True
            case ast.JoinedStr():
                self._note(self._others, F_STRING, False)
            case ast.MatchClass(kwd_attrs=names):
                self._others.update(dict.fromkeys(names, True))

    def _add_variable(self, name: str, context: ast.expr_context, is_value: bool) -> None:
        self._tokens.append(name)
        if type(context) is ast.Store and not self._inner_scopes:
            self.locals.add(name)
        if type(context) is not ast.Store or name in self.declared:
            self._note(self._variables, name, is_value)

    def _add_constant(self, value: object) -> None:
        self._tokens.append(hex(value) if type(value) is int else repr(value))  # repr refuses a very long number
        if type(value) is str:
            self._strings.append(value)
            if len(value) <= _LONGEST_NAME and " " not in value:
                self._others.update(dict.fromkeys([*_WORD.findall(value), value.rpartition("/")[2]], True))

    def _add_call(self, node: ast.Call) -> None:
        name = last_name(node.func)
        self.calls.add(name)
        if name in MUTATORS and isinstance(node.func, ast.Attribute):
            self.targets.append(node.func.value)
        if name == "setattr" and node.args:
            self.targets.append(ast.Attribute(node.args[0], "__dict__"))
        self.add(node.func, is_value=False)
        for argument in (*node.args, *node.keywords):
            self.add(argument)
        self._tokens.append(")")

    @staticmethod
    def _note(names: dict[str, bool], name: str, is_value: bool) -> None:
        names[name] = is_value or names.get(name, False)
