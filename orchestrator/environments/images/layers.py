"""Layers: compressed once, kept in the cache by their digest, and shared by every image that needs them."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from isal import isal_zlib

from orchestrator.support.cache import Cache
from orchestrator.support.files import digest_of
from orchestrator.support.once import Once

T = TypeVar("T")

MAX_LAYERS = 120  # engines stop at 125
BUCKETS = 16
GZIP_LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"
_GZIP_CONTAINER = 31
_BATCH_BYTES = 1 << 20


@dataclass(frozen=True)
class Layer:
    digest: str  # of the compressed blob
    diff_id: str  # of the tar archive in it
    size: int
    media_type: str = GZIP_LAYER


class Layers:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._once = Once()

    def blob(self, digest: str) -> Path:
        return self.cache.named("blobs", digest.partition(":")[2])

    def has(self, digest: str) -> bool:
        """Whether the cache holds this blob whole. A damaged one is removed."""
        path = self.blob(digest)
        with self.cache.exclusive(f"{path.name}-check"):
            if not os.path.lexists(path):
                return False
            if path.is_file() and self.cache.file_digest(path) == path.name:
                return True
            self.cache.discard(path)
            return False

    def _entry(self, key: str) -> Path:
        return self.cache.entry("layers", digest_of(key))

    def remember(self, key: str, contents: dict[str, str], scripts: list[str]) -> None:
        """Records under one key which layers a lock gives, and the scripts in them.

        `contents` has the key of each layer, with a few words on what it holds.
        """
        self.cache.write_record(self._entry(key), {"layers": list(contents.items()), "scripts": scripts})

    def recall(self, key: str) -> tuple[list[tuple[Layer, str]], list[str]] | None:
        """Returns what `remember` stored, with each layer in place of its key, if the cache still has all of it."""
        record = self.cache.read_record(self._entry(key))
        if record is None:
            return None
        layers = []
        for layer_key, contents in record["layers"]:
            layer = self._once(("known", layer_key), partial(self.known, layer_key))
            if layer is None:
                return None
            layers.append((layer, contents))
        return layers, record["scripts"]

    def known(self, key: str) -> Layer | None:
        record = self.cache.read_record(self._entry(key))
        return Layer(**record) if record and self.has(record["digest"]) else None

    def layer(self, key: str, tar: Callable[[], Iterable[bytes]]) -> Layer:
        """Returns the layer whose content `key` stands for. `tar` is called only where the cache lacks it."""
        return self._once(key, lambda: self._known_or_made(key, tar))

    def _known_or_made(self, key: str, tar: Callable[[], Iterable[bytes]]) -> Layer:
        with self.cache.exclusive(digest_of(key)):
            layer = self.known(key)
            if layer is None:
                layer = self._compress(tar())
                self.cache.write_record(self._entry(key), asdict(layer))
            return layer

    def _compress(self, chunks: Iterable[bytes]) -> Layer:
        plain, packed = hashlib.sha256(), hashlib.sha256()
        compressor = isal_zlib.compressobj(2, wbits=_GZIP_CONTAINER)
        with self.cache.scratch() as scratch:
            with (scratch / "blob").open("wb") as blob:

                def emit(data: bytes) -> None:
                    packed.update(data)
                    blob.write(data)

                batch = bytearray()
                for chunk in chunks:
                    batch += chunk
                    if len(batch) >= _BATCH_BYTES:
                        plain.update(batch)
                        emit(compressor.compress(batch))
                        batch.clear()
                plain.update(batch)
                emit(compressor.compress(batch) + compressor.flush())
                layer = Layer(f"sha256:{packed.hexdigest()}", f"sha256:{plain.hexdigest()}", blob.tell())
            if not self.has(layer.digest):
                (scratch / "blob").replace(self.blob(layer.digest))
                self.cache.record_digest(self.blob(layer.digest), packed.hexdigest())
        return layer


def arrange(items: Sequence[T], describe: Callable[[T], tuple[str, int]], room: int) -> list[list[T]]:
    """Groups wheels, each a (name, size), into at most `room` groups, in the order of their layers.

    Where there are too many wheels, the small ones go into buckets by name, and a new version of one changes that
    bucket alone.
    """
    ordered = sorted(items, key=lambda item: _rank(*describe(item)))
    if len(ordered) <= room:
        return [[item] for item in ordered]
    count = max(1, min(BUCKETS, room // 2))
    threshold = 1 << 18
    while sum(describe(item)[1] >= threshold for item in ordered) > room - count:
        threshold *= 2
    buckets: dict[int, list[T]] = {}
    for item in sorted(ordered, key=describe):
        name, size = describe(item)
        if size < threshold:
            buckets.setdefault(int(digest_of(name), 16) % count, []).append(item)
    return [[item] for item in ordered if describe(item)[1] >= threshold] + [buckets[key] for key in sorted(buckets)]


def _rank(name: str, size: int) -> tuple[bool, int, str]:
    """Nodes share unpacked layers only along a common prefix, so the large wheels lead.

    NVIDIA's libraries come before all, since they are gigabytes that several releases of a framework have in common.
    """
    return not name.startswith("nvidia-"), -size, name
