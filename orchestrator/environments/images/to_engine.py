"""Loads an image into an engine, and sends only the layers that it lacks."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import eq
from pathlib import Path

from orchestrator.environments.engine import Engine, EngineError
from orchestrator.environments.engine_advice import speaks_of_full_disk
from orchestrator.environments.entries import tar_chunks
from orchestrator.environments.images import archives, uses
from orchestrator.environments.images.bases import Base, Bases
from orchestrator.environments.images.exports import plain_tar, stored_layers
from orchestrator.environments.images.image import Image
from orchestrator.environments.images.layers import Layer
from orchestrator.errors import CellError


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
            if engine.inspect(name) is None:
                raise CellError("image", f"the engine took {name} without an error, but does not have it. See its log.")
        uses.record(self.bases.layers.cache, name)
        return name

    def remove(self, name: str) -> None:
        """One that cannot be removed now stays for `clean`."""
        with self._loading, suppress(EngineError):  # a load may be counting on its layers
            self.bases.needed_engine("this image").remove_image(name)

    def _load(self, engine: Engine, name: str, image: Image) -> None:
        """Leaves out what the engine should have. If it does not, as after a prune, all is sent."""
        send = self._send_layout if engine.traits.has_containerd_store else self._send_archive
        if present := self._present(engine, image):
            try:
                return send(engine, name, image, present)
            except EngineError as error:
                if speaks_of_full_disk(str(error)):
                    raise
        return send(engine, name, image, set())

    def _present(self, engine: Engine, image: Image) -> set[str]:
        """Returns the diff ids of the image's layers that need not be sent.

        The classic store uses a layer again only above the same layers. The others use it anywhere.
        """
        chain = _diff_ids(image)
        others = [*self._own_chains(engine), image.base.diff_ids if image.base.engine_id else ()]
        if engine.traits.has_containerd_store or engine.traits.is_podman:
            return set(chain) & set().union(*others)
        shared = max(sum(takewhile(bool, map(eq, chain, other))) for other in others)
        return set(chain[:shared]) - set(chain[shared:])

    def _own_chains(self, engine: Engine) -> list[Sequence[str]]:
        ids = [image["Id"] for image in engine.images()]
        for image_id in set(ids) - self._chains.keys():
            self._chains[image_id] = (engine.inspect(image_id) or {}).get("RootFS", {}).get("Layers") or []
        return [self._chains[image_id] for image_id in ids]

    def _send_archive(self, engine: Engine, name: str, image: Image, present: set[str]) -> None:
        base = image.base
        below = () if present.issuperset(base.diff_ids) else self.bases.layers_of(base)
        blobs = {layer.diff_id: self._without_zstd(base, layer) for layer in below if layer.diff_id not in present}
        blobs |= {
            layer.diff_id: self.bases.layers.blob(layer.digest)
            for layer in image.layers
            if layer.diff_id not in present
        }
        engine.load(tar_chunks(archives.docker_archive(name, image.config, _diff_ids(image), blobs)))

    def _without_zstd(self, base: Base, layer: Layer) -> Path:
        """Returns the blob of a layer of the base, in a form that Docker reads before version 23 too."""
        blob, layers = self.bases.blob(base, layer), self.bases.layers
        if not layer.media_type.endswith("zstd"):
            return blob
        with blob.open("rb") as stream:
            return layers.blob(layers.layer(layer.diff_id, lambda: plain_tar(stream, layer.diff_id)).digest)

    def _send_layout(self, engine: Engine, name: str, image: Image, present: set[str]) -> None:
        """Names the image only once it is unpacked. The containerd store also takes one that it cannot unpack."""
        base, layers = image.base, self.bases.layers
        if base.engine_id and present:
            below: Sequence[Layer] = stored_layers(engine, layers, base.engine_id, base.diff_ids)
        else:
            below = self.bases.layers_of(base)
        blobs = {layer.digest: self.bases.blob(base, layer) for layer in below if layer.diff_id not in present}
        blobs |= {layer.digest: layers.blob(layer.digest) for layer in image.layers if layer.diff_id not in present}
        image_id, entries = archives.oci_layout(image.config, [*below, *image.layers], blobs)
        is_new = engine.inspect(image_id) is None  # another spec may have the same image under its own name
        try:
            engine.load(tar_chunks(entries))
            engine.unpack(image_id)
            engine.tag(image_id, name)
        except EngineError:
            if is_new:
                with suppress(EngineError):
                    engine.remove_image(image_id)
            raise


def _diff_ids(image: Image) -> list[str]:
    return [*image.base.diff_ids, *(layer.diff_id for layer in image.layers)]
