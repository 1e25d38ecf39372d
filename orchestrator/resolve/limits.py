"""What narrows a resolution from outside the spec: the lists in [tool.uv], and the hashes in requirement files."""

from collections.abc import Iterable
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.resolve.lock import Lock, Package
from orchestrator.resolve.pyproject import Scoped, read_tool_uv
from orchestrator.resolve.requirements import canonical_requirement
from orchestrator.resolve.sources import read_toml
from orchestrator.resolve.workspaces import Project, name_in
from orchestrator.spec.model import Resolve
from orchestrator.spec.versions import parse_version
from orchestrator.support.files import digest_of
from orchestrator.support.text import without_logins


@dataclass(frozen=True)
class Hashes:
    """The files that one line allows for a package."""

    name: str
    allowed: tuple[str, ...]  # as in sha256:0123

    def allows(self, sha256: str) -> bool:
        return f"sha256:{sha256}" in self.allowed


@dataclass(frozen=True)
class Limits:
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    scoped_overrides: tuple[Scoped, ...] = ()
    scoped_excludes: tuple[Scoped, ...] = ()
    hashes: tuple[Hashes, ...] = ()
    need_hashes: tuple[str, ...] = ()  # requirements that must have hashes, as must all that they depend on

    @classmethod
    def of(cls, root: Project, options: Resolve) -> "Limits":
        """Reads the lists of a workspace's root, which alone count. The spec's override of a package wins."""
        file = root.folder / "uv.toml"
        tables = [root.uv, read_tool_uv(read_toml(file), file)]

        def listed(key: str) -> list[str | Scoped]:
            found = [item for table in tables for item in getattr(table, key.replace("-", "_"))]
            return [] if key in options.ignore_uv else found

        overrides, excludes = listed("override-dependencies"), listed("exclude-dependencies")
        taken = set(map(name_in, options.overrides))
        return cls(
            constraints=tuple(map(str, listed("constraint-dependencies"))),
            overrides=tuple(item for item in overrides if isinstance(item, str) and name_in(item) not in taken),
            excludes=tuple(name_in(item) for item in excludes if isinstance(item, str)),
            scoped_overrides=tuple(item for item in overrides if isinstance(item, Scoped)),
            scoped_excludes=tuple(item for item in excludes if isinstance(item, Scoped)),
        )

    @property
    def digest(self) -> str:
        lines = [self.constraints, self.overrides, self.excludes, self.need_hashes]
        return digest_of(
            [sorted({without_logins(canonical_requirement(line)) for line in listed}) for listed in lines],
            [[entry.model_dump() for entry in listed] for listed in (self.scoped_overrides, self.scoped_excludes)],
            [(hashes.name, hashes.allowed) for hashes in self.hashes],
        )

    def hashes_of(self, name: str) -> list[Hashes]:
        return [hashes for hashes in self.hashes if hashes.name == name]

    def allows_file(self, name: str, sha256: str) -> bool:
        return all(hashes.allows(sha256) for hashes in self.hashes_of(name))

    def are_kept_by(self, lock: Lock) -> bool:
        """Whether a lock that was made without these limits is plainly within them."""
        if lock.infeasible:
            return not (self.overrides or self.excludes or self.scoped_overrides or self.scoped_excludes)
        return not (self.scoped_overrides or self.scoped_excludes) and all(map(self._allows, lock.packages))

    def _allows(self, package: Package) -> bool:
        if package.name in self.excludes or (self.need_hashes and not self.hashes_of(package.name)):
            return False
        for line in map(Requirement, self.overrides):
            if canonicalize_name(line.name) == package.name and (line.marker or line.extras):
                return False
        lines = [Requirement(line) for line in (*self.constraints, *self.overrides) if name_in(line) == package.name]
        return self.allows_file(package.name, package.sha256) and all(
            not line.url and line.specifier.contains(package.version, prereleases=True) for line in lines
        )


def scoped_to(entries: Iterable[Scoped], name: str, version: str | None) -> list[str]:
    """The dependencies that are listed for one release. An entry with its version wins over one for all versions."""
    own = [entry for entry in entries if entry.package.name == name]
    release = parse_version(version or "")
    exact = [entry for entry in own if release and parse_version(entry.package.version or "") == release]
    chosen = exact or [entry for entry in own if not entry.package.version]
    return [line for entry in chosen for line in entry.dependencies]
