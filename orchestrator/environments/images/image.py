"""An image that is ready to be sent."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.environments.images.bases import Base
from orchestrator.environments.images.layers import Layer

_CREATED = "2000-01-01T00:00:00Z"  # fixed, so that the same contents give the same image


@dataclass(frozen=True)
class Image:
    base: Base
    layers: tuple[Layer, ...]  # those above the base
    config: bytes

    def with_layer(self, layer: Layer, contents: str) -> "Image":
        document = json.loads(self.config)
        document["rootfs"]["diff_ids"].append(layer.diff_id)
        document["history"].append(_history_entry(contents))
        return Image(self.base, (*self.layers, layer), json.dumps(document, sort_keys=True).encode())


def _history_entry(contents: str) -> dict[str, str]:
    return {"created": _CREATED, "created_by": f"mlmatrix: {contents}"}


def image_config(architecture: str, process: Mapping[str, Any], layers: Sequence[tuple[str, str]]) -> bytes:
    """Returns an image's configuration. Each of the `layers` is a diff id, and a few words on what it holds.

    Quay refuses an image unless its history has an entry for each layer.
    """
    document = {
        "architecture": architecture,
        "os": "linux",
        "created": _CREATED,
        "config": process,
        "rootfs": {"type": "layers", "diff_ids": [diff_id for diff_id, _ in layers]},
        "history": [_history_entry(contents) for _, contents in layers],
    }
    return json.dumps(document, sort_keys=True).encode()
