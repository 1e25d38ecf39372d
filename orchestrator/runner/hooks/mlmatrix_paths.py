"""Tells the project's files from all others, whether they are in the working directory or installed."""

from __future__ import annotations

import os


class ProjectPaths:
    def __init__(self, roots: dict[str, str]) -> None:
        """`roots` has each folder or file of the project, with its path from the working directory's root."""
        self._roots = sorted(roots.items(), key=lambda root: -len(root[0]))
        self._resolve = os.path.realpath  # held, since tests replace it
        self._of_code: dict[str, str | None] = {}

    def of(self, absolute: str) -> str | None:
        """The path of a file or a folder within the project, or None where it is not the project's."""
        for root, place in self._roots:
            if absolute == root:
                return place
            if absolute.startswith(f"{root}/"):
                rest = absolute[len(root) + 1 :]
                return rest if place == "." else f"{place}/{rest}"
        return None

    def of_code(self, filename: str) -> str | None:
        """The same for the file name of a code object, which may be relative, a link or a name such as <string>."""
        try:
            return self._of_code[filename]
        except KeyError:
            path = None if filename.startswith("<") else self.of(self._resolve(filename))
            return self._of_code.setdefault(filename, path)
