"""What the indexes offer of a package. uv resolves; this is for release lists, for explanations and for sdists."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from orchestrator.errors import CellError
from orchestrator.resolve.sources import Index, Sources, local_path
from orchestrator.support.once import Once
from orchestrator.support.operation import check_stop, interruptible
from orchestrator.support.text import without_logins

_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.01"


@dataclass(frozen=True)
class File:
    package: str
    version: Version
    name: str
    url: str
    index: Index
    requires_python: str
    yanked: bool
    uploaded: str | None
    sha256: str  # empty where the index gives none

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith(".whl")


class Listing:
    def __init__(self) -> None:
        self._once = Once()

    def files(self, package: str, sources: Sources) -> list[File]:
        sources = sources.of(package)
        found: list[File] = []
        for index in sources.indexes:
            if not found or sources.best_match:
                found += self._page(f"{index.url.rstrip('/')}/{package}/", index, sources)
        return [file for file in found if file.package == package] + self.linked(package, sources)

    def linked(self, package: str, sources: Sources) -> list[File]:
        pages = (self._page(link, Index(link), sources) for link in sources.find_links)
        return [file for page in pages for file in page if file.package == package]

    def _page(self, url: str, index: Index, sources: Sources) -> list[File]:
        return self._once(
            url, lambda: interruptible(lambda: list(_files_in(_entries(url, index, sources), url, index)))
        )


def download(url: str, index: Index, sources: Sources, target: Path) -> None:
    with target.open("wb") as sink:
        if url.startswith("file:"):
            sink.write(local_path(url).read_bytes())
            return
        with _get(url, index, sources) as response:
            response.raise_for_status()
            for chunk in response.raw.stream(1 << 20, decode_content=False):
                check_stop()
                sink.write(chunk)


def _login_for(url: str, index: Index) -> tuple[str, str] | None:
    """Returns the index's login, unless the URL leads to another server."""
    home, wanted = urlsplit(index.url), urlsplit(url)
    if (home.scheme, home.hostname, home.port) != (wanted.scheme, wanted.hostname, wanted.port):
        return None
    prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', (index.name or '').upper())}_"
    user = unquote(home.username or "") or os.environ.get(prefix + "USERNAME", "")
    password = unquote(home.password or "") or os.environ.get(prefix + "PASSWORD", "")
    return (user, password) if user or password else None


def _is_trusted_host(url: str, sources: Sources) -> bool:
    parts, trusted = urlsplit(url), set(sources.transport.get("allow-insecure-host", []))
    return parts.hostname in trusted or f"{parts.hostname}:{parts.port}" in trusted


@contextmanager
def _get(url: str, index: Index, sources: Sources) -> Iterator[Any]:
    import requests
    import urllib3

    from orchestrator.resolve.insecure import TrustedHostAdapter

    variables = {**sources.certificates, **os.environ}
    try:
        if sources.transport.get("offline") or os.environ.get("UV_OFFLINE", "").lower() in ("1", "true"):
            raise requests.ConnectionError("uv is set to work offline")
        with requests.Session() as session:
            session.mount("https://", TrustedHostAdapter())
            with session.get(
                url,
                headers={"Accept": _ACCEPT},
                auth=_login_for(url, index),
                verify=False if _is_trusted_host(url, sources) else variables.get("SSL_CERT_FILE") or True,
                cert=variables.get("SSL_CLIENT_CERT"),
                timeout=(10, 60),
                stream=True,
            ) as response:
                yield response
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        cause = f"it answered {error.response.status_code}" if isinstance(error, requests.HTTPError) else str(error)
        raise CellError(
            "index", without_logins(f"cannot read {url}: {cause}. Check the address and the login.")
        ) from None


def _entries(url: str, index: Index, sources: Sources) -> list[dict[str, Any]]:
    if url.startswith("file:"):
        path = local_path(url)
        page = path / "index.html" if path.is_dir() else path
        if page.is_file() and (url.endswith("/") or page == path):  # an index's page, or a find-links file
            return _Links(page.read_text("utf-8", "replace")).entries
        return [{"url": child.as_uri()} for child in path.glob("*")]
    with _get(url, index, sources) as response:
        if response.status_code == 404:
            return []
        response.raise_for_status()
        if "json" not in response.headers.get("Content-Type", ""):
            return _Links(response.text).entries
        try:
            return list(json.loads(response.content)["files"])
        except (ValueError, LookupError, TypeError):
            raise CellError(
                "index", without_logins(f"{url} is not a page of a package index. Check the address.")
            ) from None


class _Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.entries: list[dict[str, Any]] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        keys = {key.removeprefix("data-"): value for key, value in attrs}
        if tag == "a" and keys.get("href"):
            self.entries.append({**keys, "url": keys["href"], "yanked": "yanked" in keys})


def _files_in(entries: Iterable[dict[str, Any]], page: str, index: Index) -> Iterator[File]:
    for entry in entries:
        url = urljoin(page, entry["url"])
        name = entry.get("filename") or unquote(urlsplit(url).path.rpartition("/")[2])
        try:
            package, version = (parse_wheel_filename(name) if name.endswith(".whl") else parse_sdist_filename(name))[:2]
        except ValueError:
            continue  # an egg or an installer
        python, yanked = entry.get("requires-python") or "", bool(entry.get("yanked"))
        sha256 = (entry.get("hashes") or {}).get("sha256") or url.partition("#sha256=")[2]
        uploaded = entry.get("upload-time")
        yield File(canonicalize_name(package), version, name, url, index, python, yanked, uploaded, sha256)
