"""Runs `lock` on many situations at once, each of them a cell."""

import re

import yaml


def lock_cases(project, index, cases, /, *flags, **keys):
    """`cases` has each cell's rule by its name, which the spec knows as matrix.case."""
    project.spec(
        matrix={"case": list(cases)},
        rules=[{"when": {"case": name}, **rule} for name, rule in cases.items()],
        **{**keys, "resolve": {"index": index.url, **keys.get("resolve", {})}},
    )
    return project.cli("lock", "--backend", "local", *flags, UV_HTTP_RETRIES="0")


def locked(project):
    """Each cell's versions by name, or the reason why it has none."""
    (entries,) = yaml.safe_load((project.path / "matrix.lock").read_text())["platforms"].values()
    return {
        cell: entry.get("infeasible") or dict(line.split()[0].split("==") for line in entry.get("packages", []))
        for entry in entries
        for cell in entry["cells"]
    }


def locked_cases(project):
    """Each case's packages, as in "a1 b2"."""
    return {
        _case(cell): found if isinstance(found, str) else " ".join(map("".join, sorted(found.items())))
        for cell, found in locked(project).items()
    }


def said_of_cases(ran):
    """What `lock` said of each case."""
    lines = re.findall(r"^([\w-]+): (.*)", ran.stdout + ran.stderr, re.MULTILINE)
    return {_case(cell): text for cell, text in lines}


def _case(cell):
    return re.sub(r"-[0-9a-f]{8}$", "", cell).replace("_", "-")
