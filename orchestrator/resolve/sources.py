"""Where packages come from: the spec's indexes, or else the user's uv or pip configuration."""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from uv import find_uv_bin

from orchestrator.errors import MlmatrixError, UsageError
from orchestrator.resolve.pyproject import Tools, checked, read_tool_uv
from orchestrator.support import processes

# The uv settings that say how to reach an index. Those that would change a resolution are not carried over.
_TRANSPORT_KEYS = (
    *("native-tls", "system-certs", "allow-insecure-host", "keyring-provider", "offline"),
    *("cache-dir", "http-proxy", "https-proxy", "no-proxy"),
)


@cache
def public_index() -> str:
    """Returns uv's built-in default index. No setting changes it, so one answer serves the whole process."""
    command = ["pip", "compile", os.devnull, "--no-config", "--offline", "--no-header", "--emit-index-url"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    output = processes.run([find_uv_bin(), *command, "--no-cache", f"--python={sys.executable}"], env=env)
    if found := re.search(r"^--index-url (\S+?)/?$", output.stdout, re.MULTILINE):
        return found[1]
    raise MlmatrixError(f"uv does not run here: {output.stderr.strip()}\nInstall mlmatrix again.")


@dataclass(frozen=True)
class Index:
    url: str
    name: str | None = None  # uv looks for its login in UV_INDEX_<NAME>_USERNAME and _PASSWORD
    is_flat: bool = False  # one list of files, as for find-links


@dataclass(frozen=True)
class Sources:
    default: Index | None = None  # None: the public index
    extras: tuple[Index, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    best_match: bool = False  # pip's rule: the best version on any index. uv's: the first index with the name
    pinned: Mapping[str, Index] = field(default_factory=dict)  # packages that come from one index only
    transport: Mapping[str, Any] = field(default_factory=dict)
    certificates: Mapping[str, str] = field(default_factory=dict)  # pip's, as the variables that uv reads

    @property
    def is_mirror(self) -> bool:
        return self.no_index or (self.default is not None and self.default.url.rstrip("/") != public_index())

    @property
    def indexes(self) -> tuple[Index, ...]:
        return () if self.no_index else (*self.extras, self.default or Index(public_index()))

    def of(self, package: str) -> "Sources":
        """The sources that one package may come from."""
        if package not in self.pinned:
            return replace(self, pinned={})
        index, own = self.pinned[package], Sources(transport=self.transport, certificates=self.certificates)
        return replace(own, find_links=(index.url,), no_index=True) if index.is_flat else replace(own, default=index)


def location(text: str, folder: Path) -> str:
    """A URL, from a URL or a path in which ${NAME} stands for an environment variable."""
    text = expand_variables(text)
    return text if "://" in text else (folder / Path(text).expanduser()).resolve().as_uri()


def expand_variables(text: str) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise UsageError(f"an index or a requirement needs the environment variable {match[1]}, which is not set.")
        return os.environ[match[1]]

    return re.sub(r"\$\{([A-Z0-9_]+)\}", value, text)


def user_sources(folders: Iterable[Path]) -> Sources:
    """Reads the user's indexes from uv's configuration, or if that names none from pip's, which uv ignores."""
    configurations = [(_uv_variables(), Path.cwd()), *_uv_files(folders)]
    transport = {key: keys[key] for keys, _ in reversed(configurations) for key in _TRANSPORT_KEYS if key in keys}
    sources = _uv_sources(configurations)
    if not (sources.default or sources.extras or sources.find_links or sources.no_index or sources.pinned):
        sources = _pip_sources()
    return replace(sources, transport={**sources.transport, **transport})


def _uv_variables() -> dict[str, Any]:
    def entry(text: str, **keys: Any) -> dict[str, Any]:
        named = re.fullmatch(r"([\w.-]+)=(.+)", text)
        return {"name": named[1], "url": named[2], **keys} if named else {"url": text, **keys}

    get = os.environ.get
    indexes = [entry(text) for text in f"{get('UV_INDEX', '')} {get('UV_EXTRA_INDEX_URL', '')}".split()]
    if default := get("UV_DEFAULT_INDEX") or get("UV_INDEX_URL"):
        indexes.append(entry(default, default=True))
    links = [link for link in get("UV_FIND_LINKS", "").split(",") if link]
    return {"index": indexes, "find-links": links, "index-strategy": get("UV_INDEX_STRATEGY")}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None


def _uv_files(folders: Iterable[Path]) -> Iterator[tuple[dict[str, Any], Path]]:
    """Each of uv's configuration files with its folder, the one that wins first."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        found = [(read_toml(Path(named)), Path(named).parent)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes"):
        found = []
    else:
        found = list({place: (keys, place) for keys, place in map(_nearest_uv_file, folders)}.values())
        homes = [_config_home(), *_config_dirs(), Path("/etc")]
        found += [(read_toml(home / "uv/uv.toml"), home / "uv") for home in homes]
    for keys, place in found:
        yield {**keys, **keys.get("pip", {})}, place


def _nearest_uv_file(folder: Path) -> tuple[dict[str, Any], Path]:
    for place in (folder, *folder.parents):
        file = place / "uv.toml"
        if not (keys := read_toml(file)):
            file = place / "pyproject.toml"
            tools = checked(Tools, read_toml(file).get("tool"), file, ("tool",))
            keys = tools.uv
        if keys:
            read_tool_uv({"index": keys.get("index", [])}, file)
            return keys, place
    return {}, folder


def _uv_sources(configurations: Iterable[tuple[dict[str, Any], Path]]) -> Sources:
    defaults: list[Index] = []
    extras: list[Index] = []
    links: list[str] = []
    no_index = best_match = False
    for keys, place in configurations:
        entries = [*keys.get("index", []), *({"url": url} for url in keys.get("extra-index-url", []))]
        if keys.get("index-url"):
            entries.append({"url": keys["index-url"], "default": True})
        for entry in (entry for entry in entries if not entry.get("explicit")):
            index = Index(location(entry["url"], place), entry.get("name"))
            if entry.get("format") == "flat":
                links.append(index.url)
            else:
                (defaults if entry.get("default") else extras).append(index)
        links += [location(link, place) for link in keys.get("find-links", [])]
        no_index = no_index or bool(keys.get("no-index"))
        best_match = best_match or str(keys.get("index-strategy")).startswith("unsafe")
    return Sources(next(iter(defaults), None), tuple(extras), tuple(links), no_index, best_match)


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _config_dirs() -> list[Path]:
    return [Path(path) for path in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]


def _pip_settings() -> dict[str, str]:
    named = os.environ.get("PIP_CONFIG_FILE")
    paths = [*(folder / "pip/pip.conf" for folder in _config_dirs()), Path("/etc/pip.conf")]
    paths += [Path(root, "Library/Application Support/pip/pip.conf") for root in ("/", Path.home())]
    paths += [Path.home() / ".pip/pip.conf", _config_home() / "pip/pip.conf", Path(sys.prefix, "pip.conf")]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([] if named == os.devnull else [*paths, *filter(None, [named])], encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise UsageError(f"pip's configuration cannot be read: {str(error).splitlines()[0]}") from None
    items = [item for section in ("global", "install") if section in parser for item in parser[section].items()]
    items += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {key.lower().replace("_", "-"): value for key, value in items}


def _pip_sources() -> Sources:
    settings = _pip_settings()

    def locations(key: str) -> list[str]:
        urls = (location(text, Path.cwd()) for text in settings.get(key, "").split())
        return [url for url in urls if not url.startswith("file:") or local_path(url).exists()]  # as pip does

    files = {"SSL_CERT_FILE": settings.get("cert"), "SSL_CLIENT_CERT": settings.get("client-cert")}
    return Sources(
        default=Index(location(settings["index-url"], Path.cwd())) if settings.get("index-url") else None,
        extras=tuple(map(Index, locations("extra-index-url"))),
        find_links=tuple(locations("find-links")),
        no_index=settings.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        best_match=bool(locations("extra-index-url")),
        transport={"allow-insecure-host": settings["trusted-host"].split()} if "trusted-host" in settings else {},
        certificates={name: path for name, path in files.items() if path},
    )


def local_path(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))
