"""Read and write OCI image layouts."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from envsmith.errors import UsageError
from envsmith.files import atomic_file, is_occupied, write_json
from envsmith.oci.image import (
    ARCHITECTURES,
    INDEX_TYPES,
    MANIFEST_TYPE,
    BaseImage,
    Image,
    descriptor,
)
from envsmith.oci.layers import StoredLayer, digest_of

LAYOUT_PREFIX = "oci:"
_NAME = "org.opencontainers.image.ref.name"


def read_layout(reference: str, machine: str) -> BaseImage:
    """The image in `oci:DIR` or `oci:DIR:TAG`."""
    location, _, tag = reference.removeprefix(LAYOUT_PREFIX).partition(":")
    folder = Path(location)
    try:
        entries = json.loads((folder / "index.json").read_bytes())["manifests"]
        entries = [e for e in entries if not tag or e.get("annotations", {}).get(_NAME) == tag]
        if len(entries) > 1 or (entries and entries[0]["mediaType"] not in INDEX_TYPES):
            entries = _for_machine(entries, machine)
        if len(entries) != 1:
            raise ValueError(f"it holds {len(entries)} matching images, not one")
        manifest = _read_json(folder, entries[0]["digest"])
        if "manifests" in manifest:
            manifest = _read_json(folder, _for_machine(manifest["manifests"], machine)[0]["digest"])
        layers = tuple(
            StoredLayer(layer["digest"], partial(_open, _blob(folder, layer["digest"])))
            for layer in manifest["layers"]
        )
        return BaseImage(
            entries[0]["digest"], _read_json(folder, manifest["config"]["digest"]), layers
        )
    except (OSError, ValueError, LookupError, TypeError) as error:
        fix = "Write one with `skopeo copy docker://IMAGE oci:DIR:TAG`, and name it as oci:DIR:TAG."
        message = f"{reference} is not a usable OCI layout: {error}"
        raise UsageError.because("base-unavailable", message, fix) from error


def refuse_foreign_folder(folder: Path) -> None:
    if is_occupied(folder) and not (folder / "oci-layout").exists():
        message = f"{folder} exists, and is not an OCI layout"
        raise UsageError.because("would-overwrite", message, "Name a new or empty folder.")


def write_layout(image: Image, folder: Path, tag: str, advance: Callable[[int], None]) -> None:
    """Add the image to a layout, beside any images that have other tags."""

    def write_blob(digest: str, chunks: Iterable[bytes]) -> None:
        if not _blob(folder, digest).exists():
            with atomic_file(_blob(folder, digest)) as file:
                file.writelines(chunks)

    write_json(folder / "oci-layout", {"imageLayoutVersion": "1.0.0"})
    for layer, digests in image.layers:
        write_blob(digests.digest, layer.gzip())
        advance(digests.tar_size)
    write_blob(image.image_id, [image.config])
    write_blob(image.digest, [image.manifest])
    index = folder / "index.json"
    entries = json.loads(index.read_bytes())["manifests"] if index.exists() else []
    others = [entry for entry in entries if entry.get("annotations", {}).get(_NAME) != tag]
    ours = descriptor(MANIFEST_TYPE, image.digest, len(image.manifest))
    ours["annotations"] = {_NAME: tag}
    write_json(index, {"schemaVersion": 2, "manifests": [*others, ours]})


def _for_machine(entries: list[dict[str, Any]], machine: str) -> list[dict[str, Any]]:
    wanted = ARCHITECTURES[machine]
    return [e for e in entries if e.get("platform", {}).get("architecture", wanted) == wanted]


def _blob(folder: Path, digest: str) -> Path:
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
        raise ValueError(f"{digest!r} is not a sha256 digest")
    return folder.joinpath("blobs", *digest.split(":"))


def _open(path: Path) -> BinaryIO:
    return path.open("rb")


def _read_json(folder: Path, digest: str) -> Any:
    data = _blob(folder, digest).read_bytes()
    if digest_of(data) != digest:
        raise ValueError(f"blob {digest} does not match its digest")
    return json.loads(data)
