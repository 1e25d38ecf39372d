"""Plants one fault at a time in somebody's project."""

import ast
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_OPPOSITES = {
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Lt: ast.GtE,
    ast.GtE: ast.Lt,
    ast.Gt: ast.LtE,
    ast.LtE: ast.Gt,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Fault(NamedTuple):
    kind: str
    path: str
    line: int
    content: bytes  # of the whole file


def _other_value(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 1
    return 1 if value is None else f"X{value}" if isinstance(value, str) else None


def _in_values(nodes) -> Iterator[tuple[ast.AST, str]]:
    for node in (part for outer in nodes if outer for part in ast.walk(outer)):
        if isinstance(node, ast.Constant):
            yield node, repr(_other_value(node.value))


def _in_body(function) -> Iterator[tuple[ast.AST, str]]:
    for node in (part for statement in function.body for part in ast.walk(statement)):
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            opposite = _OPPOSITES[type(node.ops[0])]()
            yield node, f"({ast.unparse(ast.Compare(node.left, [opposite], node.comparators))})"
        elif isinstance(node, ast.If):
            yield node.test, f"(not ({ast.unparse(node.test)}))"
        elif isinstance(node, ast.Return | ast.Assign | ast.Yield) and node.value:
            yield node.value, "None"


def _sites(tree, is_test) -> Iterator[tuple[str, ast.AST, str]]:
    """Yields a kind, a node and its replacement. Tests themselves are left alone, and their fixtures are not."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef):
            values = [line.value for line in node.body if isinstance(line, ast.Assign | ast.AnnAssign) and line.value]
            yield from (("constant", *site) for site in _in_values(values))
            yield from (("constant", value, "None") for value in values)
        if isinstance(node, _FUNCTIONS) and is_test:
            is_fixture = "fixture" in "".join(map(ast.unparse, node.decorator_list)) or node.name.startswith("setUp")
            is_helper = node in tree.body and not node.name.startswith("test")
            yield from (("fixture", *site) for site in _in_body(node) if is_fixture or is_helper)
        elif isinstance(node, _FUNCTIONS):
            yield from (("function", *site) for site in _in_body(node))
            yield from (("default", *site) for site in _in_values([*node.args.defaults, *node.args.kw_defaults]))
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)) and not is_test:
            yield from (("decorator", decorator, "(lambda function: function)") for decorator in node.decorator_list)


def _replaced(source: bytes, node, text: str) -> bytes:
    lines = source.splitlines(keepends=True)
    start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
    end = sum(map(len, lines[: node.end_lineno - 1])) + node.end_col_offset
    return source[:start] + text.encode() + source[end:]


def _in_file(folder: Path, path: str) -> Iterator[tuple]:
    source = (folder / path).read_bytes()
    if not path.endswith(".py"):
        for number, content in enumerate((b"", source[: len(source) // 2], source.swapcase())):
            yield "data file", path, number, lambda content=content: content
        return
    for kind, node, text in _sites(ast.parse(source), is_test="test" in path):
        yield kind, path, node.lineno, lambda node=node, text=text: _replaced(source, node, text)


def faults_in(folder: Path, paths: list[str], count: int, seed: int) -> list[Fault]:
    """Takes each kind in turn, and within a kind any place at random, until there are enough."""
    by_kind = {}
    for site in (site for path in sorted(paths) for site in _in_file(folder, path)):
        by_kind.setdefault(site[0], []).append(site)
    for sites in by_kind.values():
        random.Random(seed).shuffle(sites)
    faults = []
    while len(faults) < count and any(by_kind.values()):
        for kind, path, line, content in (sites.pop() for sites in by_kind.values() if sites):
            if content() != (folder / path).read_bytes():
                faults.append(Fault(kind, path, line, content()))
    return faults[:count]
