"""Reads YAML as the text that was typed, and remembers each key's line."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from orchestrator.errors import SpecError

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000  # after aliases are expanded
MAX_DEPTH = 50

Location = tuple[str | int, ...]

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass
class Document:
    """A YAML file whose scalars are the text typed, or None, and the problems found in it so far."""

    path: Path
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    typed: dict[Location, str] = field(default_factory=dict)  # what the scalars that are None looked like
    problems: list[tuple[int, str]] = field(default_factory=list)

    def line(self, location: Location) -> int:
        while location and location not in self.lines:
            location = location[:-1]
        return self.lines.get(location, 1)

    def describe(self, location: Location, message: str) -> str:
        """Returns a message prefixed with the file, the line and the key."""
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
        return f"{self.path}:{self.line(location)}: {key + ': ' if key else ''}{message}"

    def complain(self, location: Location, message: str) -> None:
        """Notes a problem, which `raise_problems` later reports with all the others."""
        self.problems.append((self.line(location), self.describe(location, message)))

    def raise_problems(self) -> None:
        if self.problems:
            raise SpecError(message for _, message in sorted(self.problems, key=lambda problem: problem[0]))


def decode(raw: bytes) -> str:
    """Decodes text as editors save it: UTF-8 or UTF-16, with or without a byte order mark."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if raw.startswith(mark):
            return raw.decode(encoding)
    if b"\0" in raw[:2]:
        return raw.decode("utf-16-be" if raw[0] == 0 else "utf-16-le")
    return raw.decode("utf-8-sig")


def read_document(path: Path) -> Document:
    text = _read_text(path)
    try:
        _refuse_deep_nesting(path, text)
        root = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise SpecError([_syntax_problem(path, text, error)]) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SpecError([f"{path}:{line}: control character U+{error.character:04X}. Remove it."]) from None
    document = Document(path)
    if root is not None:
        document.data = _Converter(document).convert(root, ())
    return document


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError([f"{path}: {error.strerror}. Write a spec there, or name another with -f FILE."]) from None
    if len(raw) > MAX_BYTES:
        raise SpecError([f"{path}:1: the spec is larger than the limit of 1 MiB. Is this the right file?"])
    try:
        return decode(raw)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise SpecError([f"{path}:{line}: this is neither UTF-8 nor UTF-16. Save the file as UTF-8."]) from None


def _refuse_deep_nesting(path: Path, text: str) -> None:
    """Measures the depth on the flat stream of events, before PyYAML's composer can recurse too far."""
    depth = 0
    for event in yaml.parse(text, Loader=yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise SpecError([f"{path}:{line}: nested deeper than the limit of {MAX_DEPTH}."])


def _syntax_problem(path: Path, text: str, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    number = mark.line if mark else 0
    line = [*text.split("\n"), ""][number]
    cause = f"not valid YAML: {', '.join(filter(None, [error.context, error.problem]))}."
    if "\t" in line:
        cause = "a tab. YAML takes spaces only; replace it."
    elif number and "\xa0" in text.split("\n")[number - 1] + line:
        cause = "a no-break space on this line or the one before, as from a web page. Replace it with a plain one."
    elif line.startswith("```"):
        cause = "a Markdown code fence. Remove it."
    elif "${{" in line:
        cause += " Inside [...] or {...}, put quotes around a ${{ reference }}."
    elif any(start in line for start in (": >", ": !", "[>", ", >", "- >", ": *")):
        cause += ' Put quotes around a value that starts with >, ! or *, as in ">=2.4".'
    return f"{path}:{number + 1}: {cause}"


def _pod_scalar(location: Location, text: str) -> str | int | bool:
    """Converts a number or a boolean in kubernetes.pod, which goes out unchanged. Some keys always take text."""
    always_text = {"labels", "annotations", "nodeSelector", "command", "args", "value", "values", "limits", "requests"}
    if always_text.intersection(location):
        return text
    if re.fullmatch(r"-?\d+", text):
        return int(text, 8 if re.fullmatch(r"0[0-7]+", text) else 10)
    return {"true": True, "yes": True, "false": False, "no": False}.get(text.lower(), text)


class _Converter:
    """Turns YAML nodes into plain data, noting each key's line and enforcing the limits on size."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.values = 0

    def convert(self, node: yaml.Node, location: Location) -> Any:
        self.document.lines.setdefault(location, node.start_mark.line + 1)
        self._count(location, len(location))
        if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
            self.document.complain(location, f"{node.tag} reads as a YAML tag. Put quotes around the value.")
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*location, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            result = {}
            for key, (line, value) in self._entries(node, location, len(location)).items():
                self.document.lines[(*location, key)] = line
                result[key] = self.convert(value, (*location, key))
            return result
        if node.tag.endswith(":null"):
            self.document.typed[location] = node.value
            return None
        self.values += len(node.value) // 100  # aliases of one long text multiply too
        if location[:2] == ("kubernetes", "pod") and node.tag.endswith((":int", ":bool")):
            return _pod_scalar(location, node.value)
        return node.value

    def _count(self, location: Location, depth: int) -> None:
        self.values += 1
        if self.values > MAX_VALUES:
            message = f"aliases expand to more than the limit of {MAX_VALUES:,} values."
        elif depth > MAX_DEPTH:
            message = f"nested deeper than the limit of {MAX_DEPTH}. Does an alias refer to itself?"
        else:
            return
        raise SpecError([self.document.describe(location[:2], message)])

    def _entries(self, node: yaml.MappingNode, location: Location, depth: int) -> dict[str, tuple[int, yaml.Node]]:
        """Returns a mapping's keys with their lines and values. Its own keys win over merged ones."""
        entries: dict[str, tuple[int, yaml.Node]] = {}
        own: dict[str, int] = {}
        for key, value in node.value:
            self._count(location, depth)
            line = key.start_mark.line + 1
            if key.tag.endswith(":merge"):
                for merged in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(merged, yaml.MappingNode):
                        self.document.complain(location, "<< merges mappings only.")
                        continue
                    for name, entry in self._entries(merged, location, depth + 1).items():
                        entries.setdefault(name, entry)
            elif not isinstance(key, yaml.ScalarNode):
                self.document.complain(location, "a key must be plain text. Put quotes around a ${{ reference }}.")
            elif key.value in own:
                self.document.lines[(*location, key.value)] = line
                self.document.complain((*location, key.value), f"duplicate key; the first is on line {own[key.value]}.")
            else:
                own[key.value] = line
                entries[key.value] = (line, value)
        return entries
