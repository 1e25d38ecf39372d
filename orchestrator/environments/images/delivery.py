"""Gets an image to where it will run, and sends only what is lacking there."""

import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from operator import eq

from orchestrator.environments.engine import Engine, EngineError
from orchestrator.environments.entries import Entry, tar_chunks
from orchestrator.environments.images.bases import Base, Bases
from orchestrator.environments.images.layers import GZIP_LAYER, Layer
from orchestrator.environments.images.names import ImageName
from orchestrator.environments.images.registry import DOCKER_MANIFEST, OCI_MANIFEST, Repository, sha256_of


@dataclass(frozen=True)
class Image:
    base: Base
    layers: tuple[Layer, ...]  # those above the base
    config: bytes


class ToRegistry:
    """Pushes images to a registry. All of a spec's images share one repository, and so their blobs."""

    def __init__(self, name: ImageName, bases: Bases, pool: Executor) -> None:
        self.bases, self.pool = bases, pool
        self.repository = Repository(name, push=True)

    def deliver(self, tag: str, make: Callable[[], Image]) -> str:
        """Pushes the image, and returns its name by digest. Nothing is made where the registry has this tag."""
        found = self.repository.manifest(tag)
        return f"{self.repository.name.name}@{found[0] if found else self._push(tag, make())}"

    def _push(self, tag: str, image: Image) -> str:
        base, ensure = image.base, self.repository.ensure_blob
        below = self.bases.layers_of(base)
        uploads = [
            self.pool.submit(ensure, layer.digest, partial(self.bases.blob, base, layer), base.origin)
            for layer in below
        ]
        uploads += [
            self.pool.submit(ensure, layer.digest, partial(self.bases.layers.blob, layer.digest))
            for layer in image.layers
        ]
        ensure(sha256_of(image.config), lambda: image.config)
        for upload in uploads:
            upload.result()
        return self.repository.put_manifest(tag, _manifest(image.config, [*below, *image.layers]))


def _manifest(config: bytes, layers: Sequence[Layer]) -> dict[str, object]:
    """Returns the image's manifest.

    It has Docker's format, which every registry takes, unless the base has layers that only OCI's can name.
    """
    is_oci = any(layer.media_type != GZIP_LAYER for layer in layers)
    renamed = {GZIP_LAYER: "application/vnd.oci.image.layer.v1.tar+gzip"} if is_oci else {}
    config_type = (
        "application/vnd.oci.image.config.v1+json" if is_oci else "application/vnd.docker.container.image.v1+json"
    )
    return {
        "schemaVersion": 2,
        "mediaType": OCI_MANIFEST if is_oci else DOCKER_MANIFEST,
        "config": {"mediaType": config_type, "size": len(config), "digest": sha256_of(config)},
        "layers": [
            {"mediaType": renamed.get(layer.media_type, layer.media_type), "size": layer.size, "digest": layer.digest}
            for layer in layers
        ],
    }


class ToEngine:
    """Loads images into the engine, as mlmatrix/NAME:TAG."""

    def __init__(self, name: str, bases: Bases) -> None:
        self.name, self.bases = name, bases
        self._loading = threading.Lock()  # one at a time, so that each can build on the layers of the last
        self._chains: dict[str, Sequence[str]] = {}  # the layers of the engine's images, by their ids

    def deliver(self, tag: str, make: Callable[[], Image]) -> str:
        engine = self.bases.needed_engine("building without --registry")
        name = f"mlmatrix/{self.name}:{tag}"
        if engine.inspect(name) is None:
            image = make()
            with self._loading:
                self._load(engine, name, image)
        return name

    def _load(self, engine: Engine, name: str, image: Image) -> None:
        """Loads the image, with as few layers as the engine needs.

        The classic image store reads no layer whose whole chain it has. The containerd store needs them all.
        """
        chain = [*image.base.diff_ids, *(layer.diff_id for layer in image.layers)]
        above = len(image.base.diff_ids)
        if image.base.engine_id and "containerd" not in str(engine.info.get("DriverStatus")):
            present = max(above, self._longest_prefix(engine, chain))
            try:
                return self._send(engine, name, image, chain, image.layers[present - above :])
            except EngineError:  # as when an image was removed meanwhile
                pass
        below = self.bases.layers_of(image.base)
        for layer in below:
            self.bases.blob(image.base, layer)
        return self._send(engine, name, image, chain, [*below, *image.layers])

    def _longest_prefix(self, engine: Engine, chain: list[str]) -> int:
        longest = 0
        for image in engine.images():
            image_id = image["Id"]
            if image_id not in self._chains:
                self._chains[image_id] = (engine.inspect(image_id) or {}).get("RootFS", {}).get("Layers", [])
            are_same = map(eq, chain, self._chains[image_id])
            longest = max(longest, sum(takewhile(bool, are_same)))
        return longest

    def _send(self, engine: Engine, name: str, image: Image, chain: list[str], layers: Sequence[Layer]) -> None:
        def file(diff_id: str) -> str:
            return f"{diff_id.partition(':')[2]}.tar"

        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": list(map(file, chain))}]
        entries = [Entry("manifest.json", json.dumps(manifest).encode()), Entry("config.json", image.config)]
        engine.load(
            tar_chunks(entries + [Entry(file(layer.diff_id), self.bases.layers.blob(layer.digest)) for layer in layers])
        )
