"""Makes a .git folder for a copy of a checkout: its commit, branch, tags and index, and none of its logins or hooks."""

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.environments.entries import Entry, folders_of, under, write_folder
from orchestrator.environments.sources.selection import git, variables_for_git
from orchestrator.errors import UsageError
from orchestrator.support import processes
from orchestrator.support.files import digest_of

_SUBMODULE = "160000"
_KEPT_SETTINGS = r"^(core\.(autocrlf|eol|filemode)|remote\..*\.url)$"
_LOGIN = re.compile(r"(?<=://)[^/]*@|\?.*")


@dataclass(frozen=True)
class Checkout:
    """The state of a git checkout at one moment."""

    top: Path
    commit: str  # empty before the first one
    branch: str  # its whole name, or empty where HEAD is detached
    tags: str  # those in the commit's history, as lines of packed-refs
    index: tuple[str, ...]  # as `git ls-files --stage` prints it
    status: dict[str, str]  # the two letters of `git status`, for each tracked file that differs from the commit

    @classmethod
    def around(cls, folder: Path) -> "Checkout | None":
        """Returns the checkout that holds this folder."""
        top = Path((git(folder, "rev-parse", "--show-toplevel") or "").removesuffix("\n"))
        if not folder.is_relative_to(top):
            return None
        status = _items(git(top, "status", "--porcelain", "-z", "--untracked-files=no", "--no-renames"))
        return cls(
            top,
            commit=(git(top, "rev-parse", "--quiet", "--verify", "HEAD") or "").strip(),
            branch=(git(top, "symbolic-ref", "--quiet", "HEAD") or "").strip(),
            tags=git(top, "for-each-ref", "--merged=HEAD", "--format=%(objectname) %(refname)", "refs/tags") or "",
            index=tuple(_items(git(top, "ls-files", "--stage", "-z"))),
            status={line[3:]: line[:2] for line in status},
        )

    @property
    def tracked(self) -> list[str]:
        return [line.partition("\t")[2] for line in self.index]

    @property
    def digest(self) -> str:
        """A digest of what a build can ask git: the commit, its names, the tracked files and whether any changed."""
        return digest_of(self.commit, self.branch, self.tags, self.tracked, bool(self.status))

    def entries(self, files: Sequence[Entry], scratch: Path, *, for_tests: bool, standalone: bool) -> list[Entry]:
        """Makes the .git folders that go with `files`, its submodules' too.

        Unless `standalone`, they borrow its objects.
        """
        present = {entry.path for entry in files} | folders_of(files)
        entries = list(self._plain_files())
        write_folder(entries, scratch / ".git", link=False)
        self._write_index(scratch, present, for_tests=for_tests)
        entries.append(Entry("index", (scratch / ".git/index").read_bytes()))
        if standalone:
            entries += self._pack(scratch)
        else:
            entries.append(Entry("objects/info/alternates", bytes(self._git_path("objects"))))
        entries = under(".git", entries)
        for path in (line.partition("\t")[2] for line in self.index if line.startswith(_SUBMODULE)):
            inner = Checkout.around(self.top / path) if path in present else None
            if inner and inner.top == self.top / path:
                inside = [replace(f, path=f.path[len(path) + 1 :]) for f in files if f.path.startswith(f"{path}/")]
                entries += under(
                    path, inner.entries(inside, scratch / path, for_tests=for_tests, standalone=standalone)
                )
        return entries

    def _git_path(self, name: str) -> Path:
        """Where git keeps a file, which for a linked worktree is in another folder."""
        return self.top / (git(self.top, "rev-parse", "--git-path", name) or "").removesuffix("\n")

    def _plain_files(self) -> Iterator[Entry]:
        yield from map(Entry, ("refs/heads", "refs/tags", "objects/pack"))
        yield Entry("HEAD", _bytes(f"ref: {self.branch}\n" if self.branch else f"{self.commit}\n"))
        if self.branch and self.commit:
            yield Entry(self.branch, _bytes(f"{self.commit}\n"))
        yield Entry("packed-refs", _bytes(self.tags))
        yield Entry("config", _bytes(self._configuration()))
        for name in ("shallow", "info/exclude"):
            if (path := self._git_path(name)).is_file():
                yield Entry(name, path.read_bytes())

    def _configuration(self) -> str:
        is_sha256 = (git(self.top, "rev-parse", "--show-object-format") or "").strip() == "sha256"
        lines = [f"[core] repositoryformatversion = {int(is_sha256)}", "[submodule] active = ."]
        lines += ["[extensions] objectformat = sha256"] if is_sha256 else []
        for setting in _items(git(self.top, "config", "--local", "-z", "--get-regexp", _KEPT_SETTINGS)):
            key, _, value = setting.partition("\n")
            section, _, name = key.rpartition(".")
            remote = section.removeprefix("remote.")
            header = "core" if section == "core" else f"remote {_quoted(remote)}"
            lines.append(f"[{header}] {name} = {_quoted(_LOGIN.sub('', value))}")
        return "\n".join([*lines, ""])

    def _write_index(self, scratch: Path, present: Collection[str], *, for_tests: bool) -> None:
        """Writes git's index, without file times.

        Files that the copy lacks are marked, so that they do not show as deleted.

        A build's git takes the checkout's word for all files, so that it finds the tree as clean or dirty as it is.
        """
        _git_with_input(scratch, ["read-tree", "--empty"], "")
        _git_with_input(scratch, ["update-index", "--index-version=2", "-z", "--index-info"], _joined(self.index))
        merged = [path for line, path in zip(self.index, self.tracked, strict=True) if " 0\t" in line]
        unedited = {path for path in merged if self.status.get(path, "  ")[1] == " "}
        if for_tests:
            absent = [path for path in merged if path not in present and self.status.get(path, "  ")[1] != "D"]
        else:
            absent = sorted(unedited.difference(present))
            marked = _joined(sorted(unedited.intersection(present)))
            _git_with_input(scratch, ["update-index", "--assume-unchanged", "-z", "--stdin"], marked)
        _git_with_input(scratch, ["update-index", "--skip-worktree", "-z", "--stdin"], _joined(absent))

    def _pack(self, scratch: Path) -> list[Entry]:
        """Packs the commit's history and the staged files.

        The pack's digest is of those, however git has stored them today.
        """
        staged = [line.split()[1] for line in self.index if not line.startswith(_SUBMODULE)]
        wanted = sorted({self.commit, *(line.split()[0] for line in self.tags.splitlines()), *staged} - {""})
        command = [
            "pack-objects",
            "--quiet",
            "--revs",
            "--threads=1",
            "--delta-base-offset",
            "--missing=allow-promisor",
        ]
        lines = "".join(f"{name}\n" for name in wanted)
        base = scratch / ".git/objects/pack/pack"
        name = _git_with_input(self.top, [*command, str(base)], lines).strip()
        return [
            Entry(f"objects/pack/pack-history.{kind}", Path(f"{base}-{name}.{kind}"), sha256=digest_of(wanted))
            for kind in ("pack", "idx")
        ]


def checkout_for_tests(folder: Path, files: Sequence[Entry], scratch: Path) -> list[Entry]:
    """Returns what `files.include: [.git]` adds to the working directory."""
    checkout = Checkout.around(folder)
    if checkout is None or checkout.top != folder:
        advice = f"Move the spec to {checkout.top}" if checkout else "Run this in a checkout, with git installed"
        raise UsageError(f"files.include: {folder} is not the top of a git checkout. {advice}, or remove .git.")
    return checkout.entries(files, scratch, for_tests=True, standalone=True)


def _git_with_input(folder: Path, arguments: list[str], text: str) -> str:
    """Runs git with `text` as its input, and with none of the user's settings that would add to an index."""
    plain = ("core.splitIndex", "core.fsmonitor", "core.untrackedCache", "core.ignoreStat", "index.skipHash")
    command = ["git", "-C", str(folder), *(word for key in plain for word in ("-c", f"{key}=false")), *arguments]
    with tempfile.TemporaryFile() as file:
        file.write(_bytes(text))
        file.seek(0)
        result = processes.run(command, env=variables_for_git(), stdin=file)
    if result.returncode:
        raise UsageError(f"git cannot copy the checkout: {result.stderr.strip()}\nCheck it with `git fsck`.")
    return result.stdout


def _items(output: str | None) -> list[str]:
    return list(filter(None, (output or "").split("\0")))


def _joined(items: Sequence[str]) -> str:
    return "".join(f"{item}\0" for item in items)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
