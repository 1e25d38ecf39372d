"""A Python file as `run --changed` compares it: its functions, and the statements that run when it is imported."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

# name: it only gives a name a value. call: it also calls something, which may register that value.
# action: it is there for its effect. subclass: it defines a class, which its bases may register.
Kind = Literal["import", "name", "subclass", "call", "action"]

TOP_LEVEL = ""  # in place of a function's name
MAIN = "__main__"  # what the block under `if __name__ == "__main__"` binds


class Function(NamedTuple):
    """Definitions with the same qualified name, such as a property's getter and setter, are one function."""

    digest: str  # of its body, without its docstring and without the bodies of the functions in it
    places: list[list[int]]  # of each definition: its first line, that of its body, and its last
    owner: str  # the class that it is a method of
    outer: str  # the function that it is defined in
    decorators: list[str]  # the names in them
    names: list[str]  # all that it mentions
    values: list[str]  # those that it passes on, rather than calls or asks for an attribute
    variables: list[str]  # those that can only be its own module's
    calls: list[str]
    reaches: list[str]  # those that can be a module's functions: its globals, and their attributes
    writes: list[str]  # what it stores into beyond its own variables: globals, and attributes of classes or modules
    own_writes: list[str]  # the attributes of `self` that it stores into
    stores_arguments: bool


class Statement(NamedTuple):
    """A statement of a module or of one of its classes. A definition counts without its body."""

    digest: str
    kind: Kind
    binds: list[str]
    scope: str  # the qualified name of the class that it is in
    defines: str  # that of its function or class, or the module that it imports from
    names: list[str]
    values: list[str]
    variables: list[str]
    calls: list[str]  # for an import, the one name that it takes
    is_container: bool  # its value is an empty dict, list or the like, which is there to be filled

    @property
    def acts_on_import(self) -> bool:
        return self.kind == "action" and self.binds != [MAIN]


@dataclass(frozen=True)
class Outline:
    functions: dict[str, Function] = field(default_factory=dict)  # by qualified name
    statements: list[Statement] = field(default_factory=list)
    docs: dict[str, str] = field(default_factory=dict)  # a digest of each docstring, by its owner's qualified name
    imports: list[str] = field(default_factory=list)  # the parts of all dotted names that it imports

    @classmethod
    def from_json(cls, keys: dict[str, Any]) -> "Outline":
        functions = {name: Function(*fields) for name, fields in keys["functions"].items()}
        return cls(functions, [Statement(*fields) for fields in keys["statements"]], keys["docs"], keys["imports"])

    def function_at(self, line: int, name: str) -> str:
        """The function that a code object belongs to. A lambda or a class body belongs to what it stands in."""
        found, size = TOP_LEVEL, float("inf")
        for qualified, function in self.functions.items():
            for first, body, last in function.places:
                if first <= line <= body and short_name(qualified) == name:
                    return qualified
                if body <= line <= last and last - first < size and name != "<module>":
                    found, size = qualified, last - first
        return found


def short_name(qualified: str) -> str:
    return qualified.rpartition(".")[2]


def module_name(path: str) -> str:
    """The last part of the name under which a file is imported."""
    return path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
