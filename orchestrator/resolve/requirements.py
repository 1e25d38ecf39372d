"""The lines under `requirements` and `constraints`, and the files and groups that they name."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from orchestrator.resolve.projects import is_installable, pyproject_of
from orchestrator.resolve.sources import expand_variables, local_path, location
from orchestrator.spec.document import decode
from orchestrator.support.text import suggestion, without_logins

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[=\s]*(.*)")
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_ALREADY_SO = ("--prefer-binary", "--only-binary", "--require-hashes")  # true of every mlmatrix install
_SOURCE_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")


class BadRequirement(Exception):
    pass


@dataclass
class Requirements:
    """What the lines add up to. `group_home` is the folder whose pyproject.toml has the dependency groups."""

    group_home: Path
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    locals: list[tuple[Path, tuple[str, ...]]] = field(default_factory=list)  # with their extras
    options: dict[str, list[str]] = field(default_factory=dict)
    typed_options: list[str] = field(default_factory=list)  # the same, free of this machine's paths and logins
    _open: list[Path] = field(default_factory=list)

    def add(self, line: str, folder: Path, *, constraint: bool = False) -> None:
        """`folder` is where the line's own relative paths start."""
        line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
        if option := _OPTION.fullmatch(line):
            self._option(_SHORT.get(option[1], option[1]), option[2].strip("'\""), folder, constraint)
        elif _is_path(line, folder) and not constraint:
            self.locals.append(parse_local(line, folder))
        elif line:
            requirement = _parse(line)
            if requirement.url and requirement.url.startswith("file:") and not constraint:
                self.add(f"{local_path(requirement.url)}[{','.join(requirement.extras)}]", folder)
            else:
                (self.constraints if constraint else self.requirements).append(str(requirement))

    def _option(self, name: str, value: str, folder: Path, constraint: bool) -> None:
        if name in ("--requirement", "--constraint"):
            self._file(folder / value, constraint or name == "--constraint")
        elif name == "--editable":
            self.add(value, folder)
        elif name == "--group":
            home, _, group = value.rpartition(":")
            self._group((folder / home).parent if home else self.group_home, group, (), constraint)
        elif name in (*_SOURCE_OPTIONS, "--no-index", "--pre", "--trusted-host"):
            first, *rest = shlex.split(value) or [""]
            if first.startswith("-"):
                first, rest = "", [first, *rest]
            self.options.setdefault(name, []).append(location(first, folder) if name in _SOURCE_OPTIONS else first)
            self.typed_options.append(f"{name} {without_logins(first)}")
            self.add(shlex.join(rest), folder)
        elif name not in _ALREADY_SO:
            advice = " To build a package from source, list it under resolve.build." if name == "--no-binary" else ""
            raise BadRequirement(f"the option {name} is not supported.{advice}")

    def _file(self, path: Path, constraint: bool) -> None:
        if path.resolve() in self._open:
            raise BadRequirement(f"{path} includes itself.")
        try:
            text = decode(path.read_bytes())
        except (OSError, UnicodeDecodeError) as error:
            raise BadRequirement(f"{path} cannot be read: {getattr(error, 'strerror', 'not UTF-8')}.") from None
        self._open.append(path.resolve())
        pending = ""
        for number, line in enumerate([*text.splitlines(), ""], 1):
            pending += line.removesuffix("\\")
            if not line.endswith("\\"):
                try:
                    self.add(pending, path.parent, constraint=constraint)
                except BadRequirement as error:
                    raise BadRequirement(f"{path.name}:{number}: {error}") from None
                pending = ""
        self._open.pop()

    def _group(self, home: Path, name: str, parents: tuple[str, ...], constraint: bool) -> None:
        groups = {
            str(canonicalize_name(key)): items for key, items in pyproject_of(home).get("dependency-groups", {}).items()
        }
        name = canonicalize_name(name)
        if name not in groups:
            raise BadRequirement(
                f'{home / "pyproject.toml"} has no dependency group "{name}".{suggestion(name, groups)}'
            )
        if name in parents:
            raise BadRequirement(f'the dependency group "{name}" includes itself.')
        for item in groups[name]:
            if isinstance(item, str):
                self.add(item, home, constraint=constraint)
            else:
                self._group(home, item.get("include-group", ""), (*parents, name), constraint)


def _parse(line: str) -> Requirement:
    expanded = expand_variables(line)
    if egg := re.fullmatch(r"([\w+]+://\S+?)[#&]egg=([^&\s]+)(?:&(\S+))?", expanded):
        expanded = f"{egg[2]} @ {egg[1]}" + (f"#{egg[3]}" if egg[3] else "")
    elif wheel := re.fullmatch(r"\w+://\S+/([^-/]+)-[^/]+\.whl(#\S+)?", expanded):
        expanded = f"{wheel[1]} @ {expanded}"
    try:
        return Requirement(expanded)
    except InvalidRequirement:
        raise BadRequirement(
            f'"{without_logins(line)}" is not a requirement. Write it as in numpy<2, NAME @ URL, ./folder or -r FILE.'
        ) from None


def _is_path(line: str, folder: Path) -> bool:
    path = line.partition("[")[0]
    if "://" in line or not path:
        return False
    return path.startswith((".", "/", "~")) or path.endswith(".whl") or ("/" in path and (folder / path).exists())


def parse_local(text: str, folder: Path) -> tuple[Path, tuple[str, ...]]:
    """The path and the extras in "folder[extra]" or "dist/name-*.whl"."""
    with_extras = re.fullmatch(r"(.*)\[([^\[\]/]*)\]", text.strip())
    name, extras = with_extras.groups() if with_extras else (text.strip(), "")
    path = folder / Path(name or ".").expanduser()
    found = sorted(path.parent.glob(path.name) if "*" in path.name else filter(Path.exists, [path]))
    if len(found) != 1:
        raise BadRequirement(
            f"{name} matches {len(found)} files, and must match one." if found else f"{path} does not exist."
        )
    if not (found[0].suffix == ".whl" if found[0].is_file() else is_installable(found[0])):
        raise BadRequirement(
            f"{path} is neither a wheel nor a folder with a setup.py or a [project] in pyproject.toml."
        )
    return found[0].resolve(), tuple(canonicalize_name(extra.strip()) for extra in extras.split(",") if extra.strip())
