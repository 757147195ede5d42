"""The files of an image that come from no wheel."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from importlib.resources import files as package_files
from typing import Any

from envsmith.build.image.base import Base
from envsmith.build.image.placement import INTERPRETER, PREFIX, site_packages
from envsmith.build.image.wheel_layers import File, Files, Folder, Symlink
from envsmith.build.venv import hub_kernel_guard
from envsmith.model.file_names import DEFAULT_LOCK
from envsmith.model.lock import Lock
from envsmith.model.lockfile import format_lock
from envsmith.oci.image import canonical_json
from envsmith.oci.layers import digest_of
from envsmith.oci.rootfs import WHITEOUT

LOCK_IN_IMAGE = f"{PREFIX}/{DEFAULT_LOCK.name}"
CACHE_VOLUME = "/var/cache/envsmith"
_HOOK = package_files("envsmith.build.inside").joinpath("caches.py").read_text("utf-8")
_ACTIVATE = f"""\
export VIRTUAL_ENV={PREFIX}
case "$PATH" in {PREFIX}/bin:*) ;; *) export PATH="{PREFIX}/bin:$PATH" ;; esac
"""
# The stamp tells a process which image it runs in. No file can hold its own image's id, so the
# stamp hashes everything but the last layer, which follows from the lock and the base, or from the
# user's code, whose digest is among the labels.
STAMP_IN_IMAGE = f"{PREFIX}/image-stamp.json"


def deletions(base: Base) -> Files:
    """List what is deleted from the base: driver libraries, and an earlier environment of ours."""
    unwanted = [*base.facts.driver_libraries, *(base.facts.venvs & {PREFIX})]
    return {
        posixpath.join(folder, WHITEOUT + name): File(b"")
        for folder, name in map(posixpath.split, unwanted)
    }


def support_files(lock: Lock) -> dict[str, str]:
    """List the files that an image adds to a plain virtual environment."""
    site = site_packages(lock.target.python)
    return {
        LOCK_IN_IMAGE: format_lock(lock),
        f"{site}/_envsmith_caches.py": _HOOK,
        f"{site}/_envsmith_caches.pth": "import _envsmith_caches; _envsmith_caches.redirect()\n",
        **{f"{site}/{name}": text for name, text in hub_kernel_guard(lock).items()},
        # A login shell, as over ssh, starts again from the distribution's PATH.
        "/etc/profile.d/envsmith.sh": _ACTIVATE,
    }


def skeleton(lock: Lock, base: Base) -> Files:
    settings = f"home = {posixpath.dirname(base.python)}\ninclude-system-site-packages = false\n"
    texts = {
        f"{PREFIX}/pyvenv.cfg": settings,
        f"{PREFIX}/bin/activate": _ACTIVATE,
        **support_files(lock),
    }
    return {
        **{path: File(text.encode()) for path, text in texts.items()},
        INTERPRETER: Symlink(base.python),
        f"{INTERPRETER}3": Symlink("python"),
        f"{INTERPRETER}{lock.target.python}": Symlink("python"),
        f"{PREFIX}/lib64": Symlink("lib"),
        CACHE_VOLUME: Folder(0o1777),
    }


def stamp_of(settings: Mapping[str, Any], earlier_diff_ids: Sequence[str]) -> str:
    """`settings` is the "config" object of the image's configuration."""
    return digest_of(canonical_json({"config": settings, "diff_ids": list(earlier_diff_ids)}))


def stamp_file(settings: Mapping[str, Any], earlier_diff_ids: Sequence[str], base: Base) -> bytes:
    """Include what the smoke test needs to notice that a container has been changed."""
    return canonical_json(
        {
            "stamp": stamp_of(settings, earlier_diff_ids),
            "variables": dict(entry.split("=", 1) for entry in settings["Env"]),
            "dpkg_status": base.facts.dpkg_status,
        }
    )
