"""Makes sure that a resolution rests on sound files: no broken download, and the hashes that the user gave."""

import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from packaging.utils import canonicalize_name

from orchestrator.errors import CellError
from orchestrator.resolve import uv
from orchestrator.resolve.downloads import downloaded, has_hash
from orchestrator.resolve.limits import Hashes, Limits
from orchestrator.resolve.listing import File, Listing
from orchestrator.resolve.lock import Package
from orchestrator.resolve.request import Request
from orchestrator.resolve.sources import Index, Sources
from orchestrator.spec.versions import parse_version
from orchestrator.support.text import first_few

_UNREADABLE = r"(?:has (?:an )?(?:invalid|inconsistent) (?:metadata|package format)|could not be fetched)"
_FETCHED = re.compile(rf"^\s*WARN `?([\w.-]+)(?:==([^\s`]+)| @ [^\s`]+)`? ({_UNREADABLE}.*)", re.MULTILINE)
_PASSED_OVER = re.compile(rf"^\s*WARN ([\w.-]+) {_UNREADABLE}", re.MULTILINE)


def compile_checked(
    request: Request, listing: Listing, flags: Sequence[str], preferences: Mapping[str, str] | None = None
) -> list[Package]:
    """Resolves with uv, and raises if a broken download had a part in it."""
    return uv.compile_packages(request, preferences or {}, flags, lambda log: _check_downloads(log, request, listing))


def _check_downloads(log: str, request: Request, listing: Listing) -> None:
    """Raises if uv passed over a release whose download was broken. uv goes on as if there were no such release."""
    passed_over = set(_PASSED_OVER.findall(log))
    for name, version, cause in _FETCHED.findall(log):
        if (name in passed_over or not version) and not _is_broken_release(name, version, request, listing):
            release = f"{name} {version}".strip()
            advice = f" If the release itself is broken, add {name}!={version} to constraints." if version else ""
            raise CellError(
                "index",
                f"the download of {release} is broken: it {cause.rstrip('.')}. "
                f"Check the index and any proxy before it.{advice}",
            )


def _is_broken_release(name: str, version: str, request: Request, listing: Listing) -> bool:
    """Whether the wheel arrives whole and is still unreadable, as some old releases on PyPI are."""
    files = listing.files(canonicalize_name(name), request.sources) if version else []
    wheels = [file for file in files if file.version == parse_version(version) and file.is_wheel]
    ranked = [(rank, file) for file in wheels if (rank := request.target.rank(file.name)) is not None]
    return bool(ranked) and _is_unreadable_itself(min(ranked, key=lambda pair: pair[0])[1], request)


def _is_unreadable_itself(file: File, request: Request) -> bool:
    with downloaded(file.name, file.url, file.index, request.sources) as path:
        if not (zipfile.is_zipfile(path) and has_hash(path, [f"sha256:{file.sha256}"])):
            return False
        sources = Sources(find_links=(path.parent.as_uri(),), no_index=True)
        alone = Request(request.target, sources, (f"{file.package}=={file.version}",))
        logs: list[str] = []
        with suppress(uv.UvFailed):
            uv.compile_packages(alone, {}, on_log=logs.append)
    return bool(re.search(_UNREADABLE, logs[0]))


def check_hashes(packages: Iterable[Package], request: Request, listing: Listing) -> None:
    """Raises unless each file has a hash that its requirement and its constraint allow."""
    for package in packages:
        for hashes in request.limits.hashes_of(package.name):
            if not (hashes.allows(package.sha256) or _has_other_hash(package, hashes, request, listing)):
                file = f"commit {package.sha256}" if package.file == "git" else package.file
                raise CellError(
                    "install",
                    f"{file} does not have a hash that --hash allows for {package.name}. It has "
                    f"sha256:{package.sha256}. If you trust that file, add its hash to the requirement.",
                )


def _has_other_hash(package: Package, hashes: Hashes, request: Request, listing: Listing) -> bool:
    """Whether the file has an allowed hash other than SHA-256.

    A lock knows SHA-256 only, so a hash of another kind is checked on the file.
    """
    others = [text for text in hashes.allowed if not text.startswith("sha256:")]
    if not others or package.file == "git":
        return False
    if package.url:
        places = [(package.url, Index(package.url))]
    else:
        files = listing.files(package.name, request.sources)
        places = [(file.url, file.index) for file in files if file.name == package.file]
    for url, index in places:
        with downloaded(package.file, url, index, request.sources) as path:
            if has_hash(path, [f"sha256:{package.sha256}"]):
                return has_hash(path, others)
    advice = "Check the index and any proxy before it."
    raise CellError("index", f"the download of {package.file} does not have the hash that the index gives. {advice}")


def check_all_hashed(names: Iterable[str], limits: Limits) -> None:
    if missing := sorted(name for name in names if not limits.hashes_of(name)):
        raise CellError(
            "install",
            f"--require-hashes is set, but there is no hash for {first_few(missing, 10)}. "
            "Write the file with `uv pip compile --generate-hashes`.",
        )
