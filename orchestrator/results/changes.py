"""Which files differ from those that a run had."""

from collections.abc import Mapping

from orchestrator.support.text import first_few

ADVICE = "If the tests do not need such a file, as with a log, put it in .gitignore or outside the project."


def changed_files(before: Mapping[str, str] | None, now: Mapping[str, str]) -> str:
    """Describes how two sets of digests by path differ. The text is empty if they do not, or if `before` is None."""
    if before is None:
        return ""
    kinds = {
        "changed": [path for path in before.keys() & now.keys() if before[path] != now[path]],
        "added": now.keys() - before.keys(),
        "removed": before.keys() - now.keys(),
    }
    return "; ".join(f"{kind}: {first_few(sorted(paths), 10)}" for kind, paths in kinds.items() if paths)
