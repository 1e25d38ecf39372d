"""Hides the values of secrets, also in the forms that programs tend to print them in."""

from __future__ import annotations

import base64
import html
import json
import os
from typing import Any, Iterable
from urllib.parse import quote

HIDDEN = "***"


class Mask:
    def __init__(self, names: Iterable[str]) -> None:
        forms: set[str] = set()
        for name in names:
            value = os.environ.get(name, "").strip()
            raw = os.fsencode(value)
            forms.update([value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(raw, safe="")])
            forms.update([html.escape(value, quote=False), html.escape(value, quote=False).replace('"', "&quot;")])
            forms.update(
                part for part in (base64.b64encode(raw).decode(), *value.splitlines()) if len(part.strip()) >= 8
            )
        self._texts = sorted(filter(None, forms), key=len, reverse=True)
        self._bytes = [os.fsencode(text) for text in self._texts]

    def value(self, value: Any) -> Any:
        """A copy of text, or of lists and mappings of text."""
        if isinstance(value, str):
            for text in self._texts:
                value = value.replace(text, HIDDEN)
        elif isinstance(value, (list, tuple)):
            return [self.value(item) for item in value]
        elif isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        return value

    def data(self, data: bytes) -> bytes:
        for form in self._bytes:
            data = data.replace(form, HIDDEN.encode())
        return data

    def stream(self, data: bytes) -> tuple[bytes, bytes]:
        """What is safe to pass on, and the end that may be the start of a secret and must wait for more."""
        data = self.data(data)
        for size in range(min(len(data), len(self._bytes[0]) - 1) if self._bytes else 0, 0, -1):
            if any(form.startswith(data[-size:]) for form in self._bytes):
                return data[:-size], data[-size:]
        return data, b""
