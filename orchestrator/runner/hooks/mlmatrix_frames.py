"""The part of the pytest plugin that finds the lines of the user's own files that a failure went through.

It reads the exception itself, so the answer is the same with any --tb. It calls no function that a test can mock.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generator, Iterator

import pytest

if TYPE_CHECKING:
    from ..records.settings import PluginSettings

_MAX_CAUSES = 10  # a chain of exceptions can be a cycle


class Frames:
    """Gives each failed report an attribute `mlmatrix_frames`, which xdist carries from its workers."""

    def __init__(self, settings: PluginSettings) -> None:
        self.root, self.sources = settings["root"], settings["sources"]
        self.replaced = tuple(f"{package}/" for package in settings["replaced"])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        outcome = yield
        report = None if outcome.excinfo else outcome.get_result()
        if report and report.failed:
            frames = self._of_doctest(report) or self.of_error(call.excinfo.value if call.excinfo else None)
            report.mlmatrix_frames = frames or self._own([(_path_of(item), (item.location[1] or 0) + 1)])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        outcome = yield
        report = None if outcome.excinfo else outcome.get_result()
        excinfo = getattr(getattr(report, "call", None), "excinfo", None)
        if report and report.failed and excinfo:
            report.mlmatrix_frames = self.of_error(excinfo.value)

    def of_error(self, error: BaseException | None) -> list[list[Any]]:
        """The outermost and the innermost of the user's frames. pytest wraps some errors, so their causes count too."""
        for _ in range(_MAX_CAUSES):
            if error is None:
                break
            frames = self._own(list(_frames_of(error)))
            if frames:
                return [frames[0], frames[-1]]
            error = error.__cause__ or error.__context__
        return []

    def _of_doctest(self, report: Any) -> list[list[Any]]:
        examples = getattr(report.longrepr, "reprlocation_lines", [])[:1]
        return self._own([(str(place.path), place.lineno) for place, _ in examples])

    def _own(self, frames: list[tuple[str, int | None]]) -> list[list[Any]]:
        """Those of the frames that are in the user's files, each as a path from the working directory and a line."""
        files = [(self._source_of(path), line) for path, line in frames]
        return [[file, line] for file, line in files if file and line]

    def _source_of(self, path: str) -> str | None:
        """The user's file behind a path. An installed one may also be in an environment that tox or nox has made."""
        _, is_installed, inner = path.rpartition("/site-packages/")
        if any(path.startswith(package) and "test" not in path[len(package) :] for package in self.replaced):
            return None
        if not is_installed:
            return path[len(self.root) + 1 :] if path.startswith(f"{self.root}/") else None
        top, slash, rest = inner.partition("/")
        return self.sources[top] + slash + rest if top in self.sources else None


def _path_of(item: Any) -> str:
    return str(item.reportinfo()[0])


def _frames_of(error: BaseException) -> Iterator[tuple[str, int | None]]:
    """Each frame's file and line, outermost first, without the helpers that hide themselves from pytest."""
    entry = error.__traceback__
    while entry:
        code = entry.tb_frame.f_code
        if "__tracebackhide__" not in code.co_varnames:
            yield code.co_filename, entry.tb_lineno
        entry = entry.tb_next
    if isinstance(error, SyntaxError) and isinstance(error.filename, str):
        yield error.filename, error.lineno
