"""Writes a first spec, from the project's metadata or from a workflow."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.environments.packages.contents import Contents
from orchestrator.errors import UsageError
from orchestrator.pipeline.results import InitResult
from orchestrator.resolve.projects import Metadata, is_installable, lower_bound, pyproject_of, read_metadata
from orchestrator.resolve.sources import user_sources
from orchestrator.spec.axes import SPECIAL, axis_name, system_of
from orchestrator.spec.document import Document, read_document
from orchestrator.spec.fields import as_list
from orchestrator.spec.load import check_spec
from orchestrator.spec.references import references_in
from orchestrator.spec.versions import Wanted, parse_specifier
from orchestrator.support.cache import Cache
from orchestrator.support.files import write_text
from orchestrator.support.text import suggestion

# The packages that become axes, those that matter most first.
_FRAMEWORKS = (
    *("torch", "tensorflow", "jax", "mxnet", "keras", "lightning", "pytorch-lightning", "transformers", "ray"),
    *("xgboost", "lightgbm", "scikit-learn", "numpy", "pandas", "scipy"),
)
_MAX_AXES = 2
_TEST_NAMES = ("test", "tests", "testing", "dev")
_ALIASES = {"pytorch": "torch", "tf": "tensorflow", "sklearn": "scikit-learn", "np": "numpy"}


def init(file: Path, workflow: Path | None, job: str | None) -> InitResult:
    if file.exists():
        raise UsageError(f"{file} exists. Remove it, or name another with -f FILE.")
    if job and not workflow:
        raise UsageError("--job names a job of the workflow in --from. Give that too.")
    folder = file.absolute().parent.resolve()
    project = _metadata(file, folder)
    tools = _test_tools(folder, project)
    extra = tools.get("project", "")[2:-1]
    needs = [Requirement(line) for line in (project.requires if project else ())]
    needs = [need for need in needs if "extra" not in str(need.marker) or f'extra == "{extra}"' in str(need.marker)]
    if workflow:
        axes = _from_workflow(workflow, job, needs)
    elif project:
        axes = _from_metadata(project, needs)
    else:
        raise UsageError(f"{folder} holds no Python package. Run this in the project's folder, or use --from.")
    data = {**axes, **tools, "suites": {"unit": {"run": _command(folder)}}}

    cells = check_spec(Document(workflow or file, data)).cells(lambda _: [], lambda _: None, {})
    write_text(file, "".join(f"{line}\n" for line in _yaml(data)))
    return InitResult(file, len(cells))


def _metadata(file: Path, folder: Path) -> Metadata | None:
    if not is_installable(folder):
        return None
    spec = check_spec(Document(file, {"matrix": {"python": "3"}, "suites": {"unit": {"run": "true"}}}))
    with closing(Contents(spec, Cache())) as contents:
        return read_metadata(folder, contents.describe, user_sources([folder]))


def _from_metadata(project: Metadata, needs: list[Requirement]) -> dict[str, Any]:
    """Every Python from the lowest claimed to the highest claimed, or to this one where only the lowest is."""
    claimed = [int(minor[2:]) for minor in project.claimed_pythons] or [sys.version_info.minor]
    highest = max(claimed) if len(claimed) > 1 else max(*claimed, sys.version_info.minor)
    allowed = parse_specifier(project.requires_python)
    pythons = [f"3.{minor}" for minor in range(max(min(claimed), 7), max(highest, 7) + 1)]
    matrix: dict[str, Any] = {
        "python": [minor for minor in pythons if not allowed or f"{minor}.99" in allowed or minor in allowed]
    }
    found = [need for need in needs if canonicalize_name(need.name) in _FRAMEWORKS]
    found = [need for need in found if "extra" not in str(need.marker)] or found  # what only the tests need comes last
    frameworks = sorted({str(canonicalize_name(need.name)) for need in found}, key=_FRAMEWORKS.index)[:_MAX_AXES]
    for name in frameworks:
        has_floor = any(lower_bound(need.specifier) for need in needs if canonicalize_name(need.name) == name)
        matrix[name] = ["oldest", "latest"] if has_floor else ["latest"]
    return {"matrix": matrix, **({"frameworks": frameworks} if frameworks else {})}


def _from_workflow(path: Path, name: str | None, needs: list[Requirement]) -> dict[str, Any]:
    """The matrix as it is. An axis that names a package is a framework, and any other becomes a variable."""
    job = _job(path, name)
    matrix = job["strategy"]["matrix"]
    if not isinstance(matrix, dict) or "${{" in json.dumps(matrix):
        raise UsageError(f"{path}: this matrix is computed by an expression. Write its values out in a copy.")
    values: dict[str, list[Any]] = {}
    for entry in (matrix, *as_list(matrix.get("include"))):
        for axis, value in entry.items():
            if axis not in ("include", "exclude"):
                values.setdefault(axis, []).extend(as_list(value))
    known = {*_FRAMEWORKS, *(canonicalize_name(need.name) for need in needs)}
    stems = {axis: canonicalize_name(re.sub(r"[-_]?ver(sion)?$", "", axis, flags=re.IGNORECASE)) for axis in values}
    packages = {axis: _ALIASES.get(stem, stem) for axis, stem in stems.items()}
    frameworks = {
        axis: package for axis, package in packages.items() if package in known and all(map(_is_version, values[axis]))
    }

    usable = (
        item
        for item in (job.get("env") or {}).items()
        if all(re.fullmatch(r"matrix\.[\w.-]+", name) for name in references_in(item[1]))
    )
    env = dict(usable)
    for axis in values:
        if axis_name(axis) not in SPECIAL and axis not in frameworks and f"matrix.{axis}" not in references_in(env):
            env[re.sub(r"\W", "_", axis).upper()] = f"${{{{ matrix.{axis} }}}}"
    labels = [label for axis in values if axis_name(axis) == "os" for label in values[axis] if isinstance(label, str)]
    others = sorted({system_of(label.lower()) for label in labels} - {"linux"})
    rules = [{"when": {"os": others}, "optional": "true"}] if others else []
    return {
        key: value
        for key, value in {"matrix": matrix, "frameworks": frameworks, "env": env, "rules": rules}.items()
        if value
    }


def _job(path: Path, name: str | None) -> dict[str, Any]:
    if not path.is_file():
        raise UsageError(f"--from {path}: there is no such file. Name a workflow, as in .github/workflows/test.yml.")
    data = read_document(path).data
    jobs = data.get("jobs") if isinstance(data, dict) else None
    found = {
        key: job
        for key, job in (jobs if isinstance(jobs, dict) else {}).items()
        if isinstance(job, dict) and isinstance(job.get("strategy"), dict) and job["strategy"].get("matrix")
    }
    if not found:
        raise UsageError(f"{path} has no job with a strategy.matrix. Name another workflow.")
    if name and name not in found:
        raise UsageError(f"--job {name}: {path} has no such job with a matrix.{suggestion(name, found)}")
    testing = [key for key, job in found.items() if re.search("test|tox|nox", key + json.dumps(job.get("steps")))]
    if not name and len(found) > 1 and len(testing) != 1:
        raise UsageError(f"{path} has several jobs with a matrix. Choose with --job: {', '.join(found)}.")
    return found[name or (testing or list(found))[0]]


def _is_version(value: object) -> bool:
    try:
        return bool(value == "" or Wanted.parse(value))
    except ValueError:
        return False


def _test_tools(folder: Path, project: Metadata | None) -> dict[str, Any]:
    groups = pyproject_of(folder).get("dependency-groups", {})
    for name in _TEST_NAMES:
        files = [
            f"requirements-{name}.txt",
            f"requirements_{name}.txt",
            f"{name}-requirements.txt",
            f"requirements/{name}.txt",
            f"{name}/requirements.txt",
        ]
        if project and name in project.extras:
            return {"project": f".[{name}]", "requirements": ["pytest"]}
        if name in groups:
            return {"requirements": ["pytest", f"--group {name}"]}
        if found := next((file for file in files if (folder / file).is_file()), None):
            return {"requirements": ["pytest", f"-r {found}"]}
    return {"requirements": ["pytest"]}


def _command(folder: Path) -> str:
    configuration = "".join(
        path.read_text("utf-8", "replace")
        for name in ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini")
        if (path := folder / name).is_file()
    )
    tests = next(
        (name for name in ("tests", "test") if (folder / name).is_dir() and "testpaths" not in configuration), ""
    )
    return f"pytest {tests}".strip()


def _yaml(data: dict[str, Any], indent: str = "") -> Iterator[str]:
    """As people write it. A dumper would put quotes around 3.10, which a spec does not need."""
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield from (f"{indent}{_flow(key)}:", *_yaml(value, indent + "  "))
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            yield from (f"{indent}{_flow(key)}:", *(f"{indent}  - {_flow(item)}" for item in value))
        else:
            yield f"{indent}{_flow(key)}: {_flow(value)}"


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    is_plain = (
        isinstance(value, str) and re.fullmatch(r"(-*\w[\w./+-]*)( [\w./+-]+)*", value) and value.lower() != "null"
    )
    return value if is_plain else json.dumps(value, ensure_ascii=False)
