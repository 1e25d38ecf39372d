"""Wording helpers, and making text from outside safe to show."""

import difflib
import re
from collections.abc import Iterable, Sequence

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
_URL_QUERY = re.compile(r"(https?://[^\s?`]+)\?[^\s`)]+")


def printable(text: str) -> str:
    """Drops colour codes and spells out what a terminal would obey or XML cannot hold."""
    if text.isprintable():
        return text
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def without_logins(text: str) -> str:
    """Removes user names, passwords and signed queries from the URLs in a text."""
    return _URL_QUERY.sub(r"\1", _URL_LOGIN.sub("", text))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown word."""
    known = sorted(set(choices))
    close = difflib.get_close_matches(word.lower().replace("_", "-"), known, n=1)
    if close:
        return f' Did you mean "{close[0]}"?'
    return f" Known: {', '.join(known[:30])}." if known else ""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def first_few(items: Sequence[str], most: int = 3) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def last_lines(text: str, count: int = 15) -> str:
    return "\n".join([line for line in text.splitlines() if line.strip()][-count:])
