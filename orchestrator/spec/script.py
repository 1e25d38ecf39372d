"""References in shell scripts.

A value never becomes part of the script's text. It travels in an environment variable, and the reference becomes an
expansion of that variable, quoted to suit the place where it stands. So the script is scanned for its quoting.
"""

import re
from dataclasses import dataclass, field

from orchestrator.spec.references import REFERENCE, Scope

_HERE_DOCUMENT = re.compile(r"<<(-?)[ \t]*(\\?)(['\"]?)([\w.-]+)\3")
_CLOSERS = {"'": "'", "$'": "'", '"': '"', "`": "`", "(": ")", "$(": ")", "((": "))", "$((": "))", "#": "\n"}
_IN_CODE = ("$((", "((", "$(", "(", "$'", "'", '"', "`", "#")
_OPENERS = {"'": (), "$'": (), "#": (), '"': ("$((", "$(", "`"), "<<": ("$((", "$(", "`")}


@dataclass
class Script:
    text: str = ""
    variables: dict[str, str] = field(default_factory=dict)


def compile_script(source: str, scope: Scope, prefix: str) -> Script:
    """Replaces a script's references with variables. Raises ValueError where a value cannot be passed safely."""
    script = Script()
    script.text = _Scanner(source, scope, prefix, script.variables, "").scan() if "${{" in source else source
    return script


class _Scanner:
    """Copies a script while tracking which quotes and brackets are open, and replaces each reference."""

    def __init__(self, source: str, scope: Scope, prefix: str, variables: dict[str, str], context: str) -> None:
        self.source, self.scope, self.prefix, self.variables = source, scope, prefix, variables
        self.position = 0
        self.open = [context]
        self.awaited: list[re.Match[str]] = []  # here-documents whose text starts on the next line

    def scan(self) -> str:
        pieces = []
        while self.position < len(self.source):
            pieces.append(self._next())
        return "".join(pieces)

    def _take(self, length: int) -> str:
        self.position += length
        return self.source[self.position - length : self.position]

    def _at(self, text: str) -> bool:
        return self.source.startswith(text, self.position)

    def _next(self) -> str:
        context = self.open[-1]
        in_code = context not in _OPENERS
        if in_code and (words := self._wholly_quoted()) is not None:
            return words
        if reference := REFERENCE.match(self.source, self.position):
            self.position = reference.end()
            return self._expansion(reference[1], context)
        if self._at("\\") and context not in ("'", "#"):
            if REFERENCE.match(self.source, self.position + 1):  # as in a\${{ x }}: keep it from escaping our quote
                return self._take(1) * 2
            return self._take(2)
        if context in _CLOSERS and self._at(_CLOSERS[context]):
            self.open.pop()
            return "" if context == "#" else self._take(len(_CLOSERS[context]))
        if in_code and "((" not in context and (text := self._here_documents()):
            return text
        for opener in _OPENERS.get(context, _IN_CODE):
            if self._at(opener) and (opener != "#" or self.source[self.position - 1 : self.position] in " \t\n;&|("):
                self.open.append(opener)
                return self._take(len(opener))
        return self._take(1)

    def _wholly_quoted(self) -> str | None:
        """Expands a reference that fills its quotes. Like "$@", an empty "${{ args }}" gives no word at all."""
        quote = self.source[self.position]
        reference = REFERENCE.match(self.source, self.position + 1) if quote in "'\"" else None
        if reference and self.source.startswith(quote, reference.end()):
            self.position = reference.end() + 1
            return self._expansion(reference[1], self.open[-1])
        return None

    def _expansion(self, name: str, context: str) -> str:
        value = self.scope.value(name)
        words = [value] if isinstance(value, str) else value
        if context == "#":
            return ""
        if "((" in context:  # the shell evaluates what a variable holds there
            if not re.fullmatch(r"-?\d+", " ".join(words)):
                raise ValueError(f'{name} is "{" ".join(words)}", but $((...)) takes whole numbers only.')
            return words[0]
        expansions = []
        for word in words:
            variable = f"{self.prefix}{len(self.variables) + 1}"
            self.variables[variable] = word
            expansions.append(f"${{{variable}}}")
        if context == "<<":
            return " ".join(expansions)
        quoted = " ".join(f'"{expansion}"' for expansion in expansions)
        return {"'": f"'{quoted}'", "$'": f"'{quoted}$'", '"': '" "'.join(expansions)}.get(context, quoted)

    def _here_documents(self) -> str:
        if self._at("<<<"):
            return self._take(3)
        if start := _HERE_DOCUMENT.match(self.source, self.position):
            self.awaited.append(start)
            return self._take(len(start[0]))
        if not (self._at("\n") and self.awaited):
            return ""
        text = self._take(1)
        while self.awaited:
            text += self._here_document(self.awaited.pop(0))
        return text

    def _here_document(self, start: re.Match[str]) -> str:
        indented, escaped, quote, word = start.groups()
        end = re.compile(("^\t*" if indented else "^") + re.escape(word) + "$\n?", re.MULTILINE)
        found = end.search(self.source, self.position)
        body = self._take((found.start() if found else len(self.source)) - self.position)
        if escaped or quote:  # nothing is expanded in it, so values are written in
            body = self.scope.fill_text(body)
            if end.search(body):
                raise ValueError(f"a value holds the line {word}, which would end the here-document.")
        else:
            body = _Scanner(body, self.scope, self.prefix, self.variables, "<<").scan()
        return body + self._take(len(found[0]) if found else 0)
