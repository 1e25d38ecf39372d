"""An evidence folder as one archive, and that archive as lines of a container's log."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import shutil
import tarfile
import tempfile
from pathlib import Path, PurePosixPath
from typing import IO, Any, Iterable, Iterator, NamedTuple, Sequence

from .folder import Evidence

MAX_LOG_BUNDLE = 7_000_000  # as base64, this stays under the 10 MiB at which a kubelet rotates a log
MAX_ARTIFACT_BYTES = 20 << 30
MAX_ARTIFACTS = 200_000
MAX_UNPACKED_BYTES = MAX_ARTIFACT_BYTES + (10 << 30)  # with the results, reports and logs
MAX_FILES = MAX_ARTIFACTS + 100_000
MAX_PARSED_BYTES = 2 << 30  # for a file that the judge reads into memory whole

# What a bundle can leave in its pod, in the words of the message that says so.
FILES, OUTPUT, TEXTS, RESULTS = "artifacts", "middle parts of the output", "full texts of the failures", "results"

_START, _END = b"mlmatrix-bundle ", b"mlmatrix-end"
_LINE_BYTES = 12_000  # each line costs about 40 bytes of the log
_TEXT_KEYS = ("text", "output", "message")
_LONGEST_ABRIDGED_LINE = 32 << 20  # a longer one is more than the results container can parse in its memory


class BadBundle(Exception):
    """The evidence that came back is damaged, unsafe or too large."""


class TooLarge(Exception):
    """The archive does not fit into a log."""


class Budget(NamedTuple):
    """What goes into a bundle. None is no limit."""

    with_files: bool = True  # the artifacts and the suite's own reports, which the verdict does not need
    log_bytes: int | None = None
    text_length: int | None = None  # of each text of a test
    with_results: bool = True


class _Capped(io.BytesIO):
    """A buffer that raises TooLarge beyond a log's size. It does so only once, since gzip writes again on closing."""

    def write(self, data: Any) -> int:
        before = self.tell()
        size = super().write(data)
        if before <= MAX_LOG_BUNDLE < self.tell():
            raise TooLarge
        return size


def _abridged_line(line: bytes, limit: int) -> bytes:
    """Keeps only the last `limit` characters of each text in a line of JSON."""

    def cut(keys: dict[str, object]) -> dict[str, object]:
        texts = {key: keys.get(key) for key in _TEXT_KEYS}
        return {**keys, **{key: text[-limit:] for key, text in texts.items() if isinstance(text, str)}}

    if not any(f'"{key}"'.encode() in line for key in _TEXT_KEYS):
        return line
    try:
        return json.dumps(json.loads(line, object_hook=cut)).encode() + b"\n" * line.endswith(b"\n")
    except ValueError:
        return line


def _add_abridged(archive: tarfile.TarFile, path: Path, name: str, limit: int) -> None:
    """Adds a journal or a list of cases, with its long texts cut."""
    with path.open("rb") as source, tempfile.TemporaryFile(dir=path.parent) as abridged:
        for line in iter(lambda: source.readline(_LONGEST_ABRIDGED_LINE), b""):
            if len(line) == _LONGEST_ABRIDGED_LINE:
                raise TooLarge
            abridged.write(_abridged_line(line, limit))
        _add_written(archive, name, abridged)


def _add_written(archive: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size = content.seek(0, io.SEEK_END)
    content.seek(0)
    archive.addfile(member, content)


def add_evidence(evidence: Evidence, archive: tarfile.TarFile, budget: Budget) -> None:
    """Adds what the budget allows. No file is read into memory whole, since the results container has little."""
    results = [evidence.state_file, evidence.cases_file, evidence.earlier, *sorted(evidence.journals.glob("*"))]
    paths = [
        *(results if budget.with_results else ()),
        *(evidence.log_parts if budget.log_bytes is None else ()),
        *(kept_files(evidence) if budget.with_files else ()),
    ]
    for path in filter(Path.is_file, paths):
        name = str(path.relative_to(evidence.folder))
        if budget.text_length and (path in (evidence.cases_file, evidence.earlier) or path.suffix == ".jsonl"):
            _add_abridged(archive, path, name, budget.text_length)
        else:
            archive.add(path, name)
    if budget.log_bytes is not None:
        _add_written(archive, evidence.log_parts[0].name, io.BytesIO(evidence.log(budget.log_bytes)))


def pack(evidence: Evidence, budget: Budget) -> bytes:
    """Makes a compressed archive of the evidence. Raises TooLarge as soon as it is beyond what a log holds."""
    buffer = _Capped()
    # Pax headers would add a block with its own time to each file.
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=6, format=tarfile.GNU_FORMAT) as archive:
        add_evidence(evidence, archive, budget)
    return buffer.getvalue()


def kept_files(evidence: Evidence) -> list[Path]:
    return sorted(path for folder in evidence.kept for path in folder.rglob("*") if path.is_file())


def excess_of_artifacts(sizes: Sequence[int]) -> str | None:
    """Why artifacts of these sizes are more than a task may bring back, if they are."""
    if len(sizes) > MAX_ARTIFACTS:
        return f"{len(sizes):,} files are beyond the limit of {MAX_ARTIFACTS:,}"
    if sum(sizes) > MAX_ARTIFACT_BYTES:
        return f"{sum(sizes):,} bytes are beyond the limit of {MAX_ARTIFACT_BYTES >> 30} GiB"
    return None


def unpack(stream: IO[bytes], folder: Path, *, strip: int = 0) -> None:
    """Writes an archive's plain files under `folder`. It comes from a cell, so nothing about it is trusted."""
    total = files = 0
    try:
        with tarfile.open(fileobj=stream, mode="r|*") as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise BadBundle(f"it holds the path {member.name!r}, which leaves its folder")
                total += member.size
                files += not member.isdir()
                parts = name.parts[strip:]
                if member.size > MAX_ARTIFACT_BYTES or total > MAX_UNPACKED_BYTES or files > MAX_FILES:
                    raise BadBundle(
                        f"it is beyond the limits of {MAX_ARTIFACT_BYTES >> 30} GiB and {MAX_ARTIFACTS:,} files"
                    )
                if member.size > MAX_PARSED_BYTES and len(parts) == 1:
                    raise BadBundle(f"its {parts[0]} is beyond the limit of {MAX_PARSED_BYTES >> 30} GiB")
                source = archive.extractfile(member) if member.isreg() and parts else None
                if source:
                    target = folder.joinpath(*parts)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("wb") as sink:
                        shutil.copyfileobj(source, sink)
    except (tarfile.TarError, EOFError, ValueError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        raise BadBundle(f"it is damaged ({error})") from None


def frame(data: bytes, held: Sequence[str]) -> Iterator[bytes]:
    """Turns an archive into lines of a log. `held` names what was left out of it, and stays in the pod."""
    header = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest(), "held": list(held)}
    yield _START + json.dumps(header).encode() + b"\n"
    for start in range(0, len(data), _LINE_BYTES):
        yield base64.b64encode(data[start : start + _LINE_BYTES]) + b"\n"
    yield _END + b"\n"


def unframe(lines: Iterable[bytes]) -> tuple[bytes, list[str]]:
    """Finds the archive in a log, and the names of what stayed in the pod. It stops at the bundle's last line."""
    header, data = None, bytearray()
    try:
        for line in lines:
            if header is None:
                header = json.loads(line[len(_START) :]) if line.startswith(_START) else None
            elif line.strip() == _END:
                if hashlib.sha256(data).hexdigest() != header["sha256"]:
                    raise BadBundle("it fails its checksum")
                held = header["held"] or []
                return bytes(data), [FILES] if held is True else list(map(str, held))  # True: an older runner
            else:
                data += base64.b64decode(line)
                if len(data) > MAX_LOG_BUNDLE:
                    raise BadBundle("it is larger than a bundle can be")
    except (ValueError, KeyError, TypeError) as error:
        raise BadBundle(f"it is damaged ({error})") from None
    raise BadBundle("it is cut short" if header else "there is none in the log")


def receive(pieces: Iterable[bytes], sink: IO[bytes]) -> None:
    """Writes the archive that `send.stream` sends, and stops reading at its checksum."""
    pending, digest = b"", hashlib.sha256()
    for piece in pieces:
        pending += piece
        while b"\n" in pending[:100]:
            header, _, rest = pending.partition(b"\n")
            if header == b"0 " + digest.hexdigest().encode():
                return
            if not header.isdigit() or int(header) > 1 << 20 or sink.tell() > MAX_UNPACKED_BYTES:
                raise BadBundle("it fails its checksum, or is too large")
            if len(rest) < int(header):
                break
            digest.update(rest[: int(header)])
            sink.write(rest[: int(header)])
            pending = rest[int(header) :]
        if len(pending) > 16 << 20:
            break
    raise BadBundle("it is cut short")
