"""An evidence folder as one archive, and that archive as lines of a container's log."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO, Iterable, Iterator

from .evidence import Evidence

MAX_LOG_BUNDLE = 7_000_000  # as base64, this stays under the 10 MiB at which a kubelet rotates a log
MAX_UNPACKED_BYTES = 20 << 30
MAX_FILES = 200_000
MAX_EVIDENCE_FILE = 1 << 30  # for the files that the judge reads

_START, _END = b"mlmatrix-bundle ", b"mlmatrix-end"
_LINE_BYTES = 12_000  # each line costs about 40 bytes of the log


class BadBundle(Exception):
    pass


def _abridged(path: Path, limit: int) -> bytes:
    """A journal or a list of cases, with its long texts cut."""

    def cut(keys: dict[str, object]) -> dict[str, object]:
        return {
            key: str(value)[-limit:] if key in ("text", "output", "message") else value for key, value in keys.items()
        }

    lines = []
    for line in path.read_bytes().splitlines():
        try:
            lines.append(json.dumps(json.loads(line, object_hook=cut)).encode())
        except ValueError:
            lines.append(line)
    return b"\n".join(lines)


def pack(evidence: Evidence, log_bytes: int, text_bytes: int | None, *, with_files: bool) -> bytes:
    """`with_files` adds the artifacts and the suite's own reports, which the verdict does not need."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=6) as archive:
        contents = {evidence.log_parts[0]: evidence.log(log_bytes)}
        for path in (evidence.state_file, evidence.cases_file, evidence.earlier, *sorted(evidence.journals.glob("*"))):
            if path.is_file():
                has_texts = path in (evidence.cases_file, evidence.earlier) or path.suffix == ".jsonl"
                contents[path] = _abridged(path, text_bytes) if text_bytes and has_texts else path.read_bytes()
        for path, data in contents.items():
            member = tarfile.TarInfo(str(path.relative_to(evidence.folder)))
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        if with_files:
            add_files(evidence, archive)
    return buffer.getvalue()


def kept_files(evidence: Evidence) -> list[Path]:
    return sorted(path for folder in evidence.kept for path in folder.rglob("*") if path.is_file())


def add_files(evidence: Evidence, archive: tarfile.TarFile) -> None:
    for path in kept_files(evidence):
        archive.add(path, str(path.relative_to(evidence.folder)))


def unpack(stream: IO[bytes], folder: Path, *, strip: int = 0) -> None:
    """Writes an archive's plain files under `folder`. It comes from a cell, so nothing about it is trusted."""
    total = 0
    try:
        with tarfile.open(fileobj=stream, mode="r|*") as archive:
            for number, member in enumerate(archive):
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise BadBundle(f"it holds the path {member.name!r}, which leaves its folder")
                total += member.size
                parts = name.parts[strip:]
                too_large = member.size > MAX_EVIDENCE_FILE and parts[:1] != ("artifacts",)
                if too_large or total > MAX_UNPACKED_BYTES or number > MAX_FILES:
                    raise BadBundle(
                        f"it is beyond the limits of {MAX_UNPACKED_BYTES >> 30} GiB and {MAX_FILES:,} files"
                    )
                source = archive.extractfile(member) if member.isreg() and parts else None
                if source:
                    target = folder.joinpath(*parts)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("wb") as sink:
                        shutil.copyfileobj(source, sink)
    except (tarfile.TarError, EOFError, ValueError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        raise BadBundle(f"it is damaged ({error})") from None


def frame(data: bytes, *, held: bool) -> Iterator[bytes]:
    """`held` says that files were left out, and that the sender stays for them to be fetched."""
    yield (
        _START
        + json.dumps({"size": len(data), "sha256": hashlib.sha256(data).hexdigest(), "held": held}).encode()
        + b"\n"
    )
    for start in range(0, len(data), _LINE_BYTES):
        yield base64.b64encode(data[start : start + _LINE_BYTES]) + b"\n"
    yield _END + b"\n"


def unframe(lines: Iterable[bytes]) -> tuple[bytes, bool]:
    """The archive, and whether files are held. It reads no further than the bundle's last line."""
    header, data = None, bytearray()
    try:
        for line in lines:
            if header is None:
                header = json.loads(line[len(_START) :]) if line.startswith(_START) else None
            elif line.strip() == _END:
                if hashlib.sha256(data).hexdigest() != header["sha256"]:
                    raise BadBundle("it fails its checksum")
                return bytes(data), bool(header["held"])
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
