"""The stamp by which a process can tell which image it runs in.

An image's id covers its own layers, so no file in it can hold that id. The stamp covers all else,
and lies in the last layer, which holds only what follows from the lock and the base.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from envsmith.build.image.base import Base
from envsmith.build.image.placement import PREFIX
from envsmith.oci.image import canonical_json
from envsmith.oci.layers import digest_of

STAMP_IN_IMAGE = f"{PREFIX}/image-stamp.json"


def stamp_of(settings: Mapping[str, Any], earlier_diff_ids: Sequence[str]) -> str:
    """`settings` is the "config" object of the image's configuration."""
    return digest_of(canonical_json({"config": settings, "diff_ids": list(earlier_diff_ids)}))


def stamp_file(settings: Mapping[str, Any], earlier_diff_ids: Sequence[str], base: Base) -> bytes:
    """With what the probe needs to tell that a container is no longer just that image."""
    return canonical_json(
        {
            "stamp": stamp_of(settings, earlier_diff_ids),
            "variables": dict(entry.split("=", 1) for entry in settings["Env"]),
            "dpkg_status": base.facts.dpkg_status,
        }
    )
