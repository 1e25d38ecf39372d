"""The kinds of thing that a test can depend on."""

import re
from typing import Literal, NamedTuple

Kind = Literal[
    "function",  # its body
    "module",  # what importing it does, beyond giving its names their values
    "tests",  # the top level of the module that the test is in
    "file",
    "folder",  # the names in it
    "package",
    # The rest stand for what cannot be traced. Their `name` says why.
    "definitions",  # the top level of any module
    "code",  # any Python file, and any package
    "build",  # any file that compiled or generated code may be made from
    "anything",  # any file but prose, and any package
]

_PROSE = re.compile(
    r"\.(md|rst)$|(^|/)(LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGELOG|CHANGES|README)[^/.]*(\.txt)?$|^\.(github|git)/"
)


class Dependency(NamedTuple):
    kind: Kind
    path: str = ""
    name: str = ""


def is_prose(path: str) -> bool:
    """Whether a file is taken to reach no test, unless one was seen to read it."""
    return bool(_PROSE.search(path)) and not path.endswith(".py")
