"""Tells an impossible cell from a broken index, and says why in a sentence.

uv answers "No solution found" to a refused login and to a wrong address too, so that answer alone proves nothing.
"""

import re
from collections.abc import Iterable, Mapping

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from orchestrator.errors import CellError, MlmatrixError, UsageError
from orchestrator.resolve.listing import File, Listing
from orchestrator.resolve.request import PYTORCH_INDEX, Request
from orchestrator.resolve.sources import Index
from orchestrator.resolve.target import Target
from orchestrator.spec.builds import pytorch_packages
from orchestrator.spec.versions import parse_specifier
from orchestrator.support.text import without_logins

_NAME = r"[A-Za-z0-9][\w.-]*"
_RANGE = rf"({_NAME})(?:\[[^\]]*\])?(?:\{{[^}}]*\}})?((?:[<>=!~]=?[\w.*+!]+,?)*)"
_NO_WHEELS = re.compile(r"(?:all of: ((?:[\w.-]+[\[{<>=!~]\S* )+)|(\S+) )ha(?:s|ve) no usable wheels")
_NOT_FOUND = re.compile(rf"{_RANGE} was not found in the (?:package registry|cache|provided package locations)")
_NO_VERSIONS = re.compile(rf"there are no versions of {_RANGE}")
_NO_TRITON = re.compile(r"there is no version of ((?:pytorch-)?triton(?:-rocm)?)(?:\{[^}]*\})?==(\S*\w)")
_DEPENDS = re.compile(r"(the cell|\S+) depends? on (\S+(?: and \S+(?= (?:we|there) ))?)")
_REFUSED = re.compile(r"\b40[13] (Unauthorized|Forbidden)|authentication credentials|network was disabled")


class Infeasible(Exception):
    pass


class NotFound(CellError):
    """The sources answer, and have no release of a package."""


def _flat(text: str) -> str:
    return " ".join(text.split())


def uv_error(output: str) -> str:
    """uv's error and its causes on one line."""
    body = output[max(output.find("error:"), 0) :]
    body = re.sub(r'\n +File ".*(\n {4,}\S.*)*', "", body.partition("\nhint: This usually")[0])  # a build's frames
    text = _flat(re.sub(r"\n\s*(cause|Caused by):", ":", body).removeprefix("error:"))
    return text if len(text) <= 1500 else f"{text[:750]} [...] {text[-750:]}"


def index_error(output: str, request: Request) -> CellError:
    advice = "Check the index's address and login."
    if "Git operation" in output:
        advice = "Check the repository's address, the branch, tag or commit, and the login."
    template = request.preset_index
    if template and template.name == PYTORCH_INDEX and template.url.partition("{build}")[0] in output:
        key = f"accelerators.{request.torch_for}.index"
        advice = (
            f"This is PyTorch's own index. Set {key} to a mirror of it"
            f"{', or to null to take torch from the default index' if request.torch_for == 'cpu' else ''}."
        )
    return CellError("index", f"{uv_error(output).rstrip('.')}. {advice}")


def diagnose(output: str, request: Request, wanted: Mapping[str, str], listing: Listing) -> Infeasible | MlmatrixError:
    """Turns uv's failure into an infeasible cell or an error.

    `wanted` holds the specifier that was asked of each framework.
    """
    if "No solution found" not in output:
        return _other_failure(output, request)
    if _REFUSED.search(output):
        return index_error(output, request)

    reasoning = _flat(output.partition("No solution found")[2].partition("cause:")[2].partition("\nhint:")[0])
    reader = re.search(r"the current Python version \((\d+\.\d+)", reasoning)
    if reader and reader[1] != request.target.minor:
        advice = f"Install Python {request.target.minor} on this machine, as with `uv python install`."
        text = f"a package's source cannot be read with Python {reader[1]}: {_shortened(reasoning, output)}"
        return CellError("no-interpreter", f"{text} {advice}")
    if missing := _NOT_FOUND.search(reasoning):
        return _not_found(canonicalize_name(missing[1]), request)
    if triton := _NO_TRITON.search(reasoning):
        advice = "A nightly's Triton is on the index that has the nightly, so a mirror of that needs it too."
        return CellError("index", f"torch needs {triton[1]} {triton[2]}, which was not found. {advice}")
    try:
        return _explain(output, reasoning, request, wanted, listing)
    except CellError as error:  # uv may have logins that the listing lacks
        is_in_doubt = "missing an upload date" in output or _NO_VERSIONS.search(reasoning)
        return error if is_in_doubt else Infeasible(_shortened(reasoning, output))


def _other_failure(output: str, request: Request) -> MlmatrixError:
    """For a failure that is no conflict between requirements."""
    if re.search(r"Failed to build|[Bb]uilding source distributions? .* disabled", output):
        if "disabled" in output:
            return UsageError(f"{uv_error(output)} To allow the build, list the package under resolve.build.")
        return CellError("install", uv_error(output))
    if re.search(r"Failed to fetch|Failed to download|Failed to read|error sending request|Git operation", output):
        return index_error(output, request)
    if "conflicting URLs" in output:
        advice = "Give it the same address and ref everywhere, or choose one with resolve.overrides."
        return CellError("install", f"{uv_error(output).rstrip('.')}. {advice}")
    if re.search(r"Couldn't parse|Failed to parse", output):
        return UsageError(uv_error(output))
    return index_error(output, request)


def _places_of(name: str, request: Request) -> str:
    sources = request.sources.of(name)
    return ", ".join(without_logins(index.url) for index in (*sources.indexes, *map(Index, sources.find_links)))


def _not_found(name: str, request: Request) -> CellError:
    places = _places_of(name, request)
    key = (
        f"accelerators.{request.torch_for}.index"
        if name in pytorch_packages() and name in request.sources.pinned
        else "the index's address"
    )
    return NotFound("index", f"{name} was not found at {places or 'any source'}. Check the package's name and {key}.")


def _explain(
    output: str, reasoning: str, request: Request, wanted: Mapping[str, str], listing: Listing
) -> Infeasible | MlmatrixError:
    for found in _NO_VERSIONS.finditer(reasoning):
        if not listing.files(name := str(canonicalize_name(found[1])), request.sources):
            return _not_found(name, request)
    for undated in set(re.findall(r"`([^-`]+)-[^`]+` is missing an upload date", output)):
        name = canonicalize_name(undated)
        if name in reasoning and not any(file.uploaded for file in listing.files(name, request.sources)):
            advice = f"Set resolve.exclude-newer-package: {{{name}: false}}, or use an index that has them."
            return CellError(
                "index", f"the index gives no upload times for {name}, which exclude-newer needs. {advice}"
            )

    if request.release and not (release := Requirement(request.release)).url:
        if missing := _missing_release(release, request, listing):
            return missing
        wanted = {request.project_name: str(release.specifier), **wanted}
    for name, specifier in wanted.items():
        files = listing.files(name, request.sources)
        chosen = matching(files, specifier, request.cutoff(name))
        if files and not chosen:
            when = f" from before {str(request.cutoff(name))[:10]}" if matching(files, specifier, None) else ""
            return Infeasible(f"{name} has no release {specifier.removeprefix('==')}".strip() + f"{when}.")
        if name not in request.options.build and (reason := obstacle(name, chosen, request.target)):
            return reason
    return _explain_dependencies(output, reasoning, request, listing)


def _missing_release(release: Requirement, request: Request, listing: Listing) -> NotFound | None:
    """A rule's project that was never published is no conflict. As an infeasible cell it would let the run pass."""
    name = request.project_name
    files = listing.files(name, request.sources)
    if not files or matching(files, str(release.specifier), None):
        return None
    newest = [str(version) for version in sorted({file.version for file in files})[-5:]]
    return NotFound(
        "index",
        f"{name}{release.specifier} was not found at {_places_of(name, request)}. The newest there: "
        f"{', '.join(newest)}. Correct the rule's project, or exclude the cell.",
    )


def _explain_dependencies(output: str, reasoning: str, request: Request, listing: Listing) -> Infeasible | UsageError:
    buildable = []
    for name, specifiers in _without_usable_wheels(reasoning).items():
        files = listing.files(name, request.sources)
        chosen = [file for specifier in specifiers for file in matching(files, specifier, request.cutoff(name))]
        has_other_faults = re.search(
            rf"(?<![\w-]){re.escape(name)}(?![\w-])\S* (depends on|ha\w+ no wheels with)", reasoning
        )
        if chosen and not has_other_faults and not any(file.is_wheel for file in chosen):
            return _source_only(name, chosen)
        if any(not file.is_wheel for file in chosen):
            buildable.append(name)
    advice = f" To try the source, add to resolve.build: [{', '.join(buildable)}]." if buildable else ""
    return Infeasible(_shortened(reasoning, output) + advice)


def conflict_in(reasoning: str, name: str) -> str:
    """Reduces uv's reasoning on why there is no later release of a package to the bounds that it starts from."""
    own_probe = re.compile(rf"{re.escape(name)}(\[.*])?>")
    facts: dict[str, str] = {}
    without_markers = re.sub(r"\{.*?\}", "", reasoning)
    for subject, needs in _DEPENDS.findall(without_markers):
        bounds = [line.rstrip(".,") for line in needs.split(" and ") if re.search(r"[<>=]", line)]
        bounds = [line for line in bounds if not (subject == "the cell" and own_probe.match(line))]
        if bounds:
            facts.setdefault(re.split(r"[<>=!~\[]", subject)[0], f"{subject} needs {' and '.join(bounds)}")
    return f"{', and '.join(list(facts.values())[:3])}." if facts else ""


def matching(files: Iterable[File], specifier: str, cutoff: str | None) -> list[File]:
    allowed = parse_specifier(specifier) or SpecifierSet(prereleases=True)
    in_time = (file for file in files if not cutoff or (file.uploaded or "")[:19] <= cutoff[:19])
    chosen = [file for file in in_time if file.version in allowed]
    return [file for file in chosen if not file.version.is_prerelease] or chosen


def allows_python(requires_python: str, target: Target) -> bool:
    return target.full_python in (parse_specifier(requires_python) or SpecifierSet())


def _without_usable_wheels(reasoning: str) -> dict[str, list[str]]:
    ranges: dict[str, list[str]] = {}
    for several, one in _NO_WHEELS.findall(reasoning):
        for word in (several or one).split():
            if match := re.match(_RANGE, word):
                ranges.setdefault(canonicalize_name(match[1]), []).append(match[2])
    return ranges


def _release(name: str, files: list[File]) -> str:
    return f"{name} {max(file.version for file in files).public}"


def _source_only(name: str, files: list[File]) -> UsageError:
    return UsageError(
        f"{_release(name, files)} has no wheel for any platform. "
        f"To build it from source, list it under resolve.build: `resolve: {{build: [{name}]}}`."
    )


def obstacle(name: str, files: list[File], target: Target) -> Infeasible | UsageError | None:
    """Returns what keeps every one of these files from the target, if anything does."""
    wheels = [file for file in files if file.is_wheel]
    if not files or any(
        target.rank(file.name) is not None and allows_python(file.requires_python, target) for file in wheels
    ):
        return None
    if not wheels:
        return _source_only(name, files)
    newest = max(file.version for file in wheels)
    wheels = [file for file in wheels if file.version.public == newest.public]
    release = _release(name, wheels)
    if refusing := [file for file in wheels if target.rank(file.name) is not None]:
        return Infeasible(f"{release} needs Python {refusing[0].requires_python}.")
    versions = sorted(
        {
            int(tag.interpreter[3:])
            for file in wheels
            for tag in parse_wheel_filename(file.name)[3]
            if re.fullmatch(r"cp3\d+", tag.interpreter)
        }
    )
    if versions and int(target.minor[2:]) not in versions and not any("abi3" in file.name for file in wheels):
        is_run = len(versions) > 1 and versions == list(range(versions[0], versions[-1] + 1))
        pythons = f"3.{versions[0]} to 3.{versions[-1]}" if is_run else ", ".join(f"3.{minor}" for minor in versions)
        return Infeasible(f"{release} has wheels for Python {pythons} only.")
    return Infeasible(f"{release} has no wheel for Python {target.short_name} on {target.platform} ({target.system}).")


def _shortened(reasoning: str, output: str) -> str:
    text = re.sub(r",? we can conclude that your requirements are unsatisfiable", ", there is no solution", reasoning)
    text = text.replace("mlmatrix-cell", "the cell").replace("you require", "the cell requires").replace(".99)", ")")
    text = text if len(text) <= 900 else f"{text[:450]} [...] {text[-450:]}"
    hints = re.findall(r"^hint: (.*(?:`exclude-newer`|Python ABI tags|platforms).*)$", output, re.MULTILINE)
    return " ".join([text, *hints[:1]])
