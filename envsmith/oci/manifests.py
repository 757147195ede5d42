"""From a manifest or a multi-platform index to an image, wherever the blobs are kept."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from envsmith.oci.image import ARCHITECTURES, BaseImage
from envsmith.oci.layers import StoredLayer, digest_of

Descriptor = dict[str, Any]


def read_image(
    digest: str,
    machine: str,
    manifest_at: Callable[[str], bytes],
    blob_at: Callable[[Descriptor], Path],
) -> BaseImage:
    """No layer is asked for until it is opened."""
    manifest = _parsed(manifest_at(digest), digest)
    while "manifests" in manifest:
        fitting = for_machine(manifest["manifests"], machine)
        if not fitting:
            raise ValueError(f"it has no image for linux/{ARCHITECTURES[machine]}")
        # Of amd64, amd64/v2 and amd64/v3, the plainest runs everywhere.
        chosen = min(fitting, key=lambda entry: entry.get("platform", {}).get("variant", ""))
        manifest = _parsed(manifest_at(chosen["digest"]), chosen["digest"])
    config = _parsed(blob_at(manifest["config"]).read_bytes(), manifest["config"]["digest"])
    if len(config["rootfs"]["diff_ids"]) != len(manifest["layers"]):
        raise ValueError("its manifest and its configuration list different layers")

    def opened(layer: Descriptor) -> BinaryIO:
        return blob_at(layer).open("rb")

    layers = [StoredLayer(hex_of(d["digest"]), partial(opened, d)) for d in manifest["layers"]]
    return BaseImage(digest, config, tuple(layers))


def for_machine(entries: list[Descriptor], machine: str) -> list[Descriptor]:
    wanted = {"os": "linux", "architecture": ARCHITECTURES[machine]}
    return [e for e in entries if wanted.items() <= (wanted | e.get("platform", {})).items()]


def hex_of(digest: str) -> str:
    """Safe to use in a path."""
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
        raise ValueError(f"{digest!r} is not a sha256 digest")
    return digest.removeprefix("sha256:")


def _parsed(data: bytes, digest: str) -> Any:
    if digest_of(data) != digest:
        raise ValueError(f"blob {digest} does not match its digest")
    return json.loads(data)
