"""The page's table of texts, which stores each one once however many cells have it."""

from orchestrator.support.text import printable


class Texts:
    """Gives each text a number, by which the rest of the data refers to it. The empty text is 0."""

    def __init__(self) -> None:
        self._numbers = {"": 0}

    def __contains__(self, text: str) -> bool:
        return text in self._numbers

    def number(self, text: str) -> int:
        return self._numbers.setdefault(text, len(self._numbers))

    def cells(self, cells: int) -> int:
        """Stores a set of cells. It is in hexadecimal, since JavaScript's numbers have only 53 bits."""
        return self.number(f"{cells:x}" if cells else "")

    def as_json(self) -> list[str]:
        return list(map(printable, self._numbers))


class Allowance:
    """The room that one kind of text may take up in the page."""

    def __init__(self, texts: Texts, characters: int) -> None:
        self._texts, self._room = texts, characters
        self.has_refused = False

    def admits(self, *texts: str) -> bool:
        """Stores these texts if all of them fit. One that the page has already costs nothing."""
        size = sum(len(text) for text in texts if text not in self._texts)
        if size > self._room:
            self.has_refused = True
            return False
        self._room -= size
        for text in texts:
            self._texts.number(text)
        return True
