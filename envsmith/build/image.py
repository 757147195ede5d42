"""Assemble an image: the base, a virtual environment's skeleton, and the wheels."""

from __future__ import annotations

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from envsmith.build.placement import INTERPRETER, PREFIX, place_wheel
from envsmith.build.splice import File, Files, SplicedLayer, Symlink
from envsmith.build.venv import DEFAULT_VARIABLES
from envsmith.build.wheels import Wheel
from envsmith.errors import UsageError
from envsmith.files import write_json
from envsmith.lockfile import DEFAULT_LOCK, Lock, format_lock
from envsmith.oci.image import BaseImage, Image, canonical_json
from envsmith.oci.layers import Layer, LayerDigests
from envsmith.progress import Progress
from envsmith.sources.cache import Cache, cache_key
from envsmith.target import Release

LOCK_IN_IMAGE = PREFIX / DEFAULT_LOCK.name
# Raise this whenever the same inputs would give other bytes: cached digests depend on it.
_LAYER_FORMAT = 1
_OWN_LAYER_FROM = 32 << 20
_MOST_OWN_LAYERS = 40


def assemble_image(
    lock: Lock,
    wheels: list[Wheel],
    base: BaseImage,
    base_python: str,
    cache: Cache,
    progress: Progress,
) -> Image:
    python = lock.target.python
    groups = _group(wheels)
    ours: list[Layer] = [
        SplicedLayer(
            cache_key(_LAYER_FORMAT, python, [wheel.sha256 for wheel in group]),
            partial(_place_all, group, python),
        )
        for group in groups
    ]
    skeleton_key = cache_key(_LAYER_FORMAT, lock.digest, base_python)
    ours.append(SplicedLayer(skeleton_key, partial(_skeleton, lock, base_python)))
    layers = [*base.layers, *ours]

    progress.step(f"Hashing {len(layers)} layers")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        try:
            digests = list(pool.map(partial(_digests, cache), layers))
        finally:
            pool.shutdown(cancel_futures=True)
    diff_ids = [layer.diff_id for layer in digests]
    if diff_ids[: len(base.layers)] != base.config["rootfs"]["diff_ids"]:
        message = "the base's layers do not match its configuration"
        raise UsageError.because("base-unsuitable", message, "Fetch the base again.")
    steps = [" ".join(wheel.path.name.split("-")[0] for wheel in group) for group in groups]
    config = _config(lock, base, diff_ids, [*steps, "the environment and its lock"])
    return Image(canonical_json(config), tuple(zip(layers, digests, strict=True)))


def _group(wheels: list[Wheel]) -> list[list[Wheel]]:
    """A layer for each large wheel and one for the rest. CUDA's libraries change least."""
    by_size = sorted(wheels, key=lambda wheel: -wheel.path.stat().st_size)[:_MOST_OWN_LAYERS]
    large = [wheel for wheel in by_size if wheel.path.stat().st_size >= _OWN_LAYER_FROM]
    large.sort(key=lambda wheel: (not wheel.path.name.startswith("nvidia"), wheel.path.name))
    rest = [wheel for wheel in wheels if wheel not in large]
    return [[wheel] for wheel in large] + ([rest] if rest else [])


def _place_all(wheels: list[Wheel], python: Release) -> Files:
    return {
        path: file for wheel in wheels for path, file in place_wheel(wheel.path, python).items()
    }


def _skeleton(lock: Lock, base_python: str) -> Files:
    settings = f"home = {PurePosixPath(base_python).parent}\ninclude-system-site-packages = false\n"
    return {
        PREFIX / "pyvenv.cfg": File(settings.encode()),
        INTERPRETER: Symlink(base_python),
        INTERPRETER.with_name("python3"): Symlink(INTERPRETER.name),
        INTERPRETER.with_name(f"python{lock.target.python}"): Symlink(INTERPRETER.name),
        LOCK_IN_IMAGE: File(format_lock(lock).encode()),
    }


def _digests(cache: Cache, layer: Layer) -> LayerDigests:
    with cache.exclusive("layers", cache_key(layer.key)) as path:
        if path.exists():
            return LayerDigests(**json.loads(path.read_bytes()))
        digests = LayerDigests.of(layer)
        write_json(path, asdict(digests))
        return digests


def _config(lock: Lock, base: BaseImage, diff_ids: list[str], steps: list[str]) -> dict[str, Any]:
    inherited = base.environment
    # GKE mounts the driver under /usr/local/nvidia. The NVIDIA_ names wake the container toolkit.
    library_paths = {
        name: ":".join(filter(None, [inherited.get(name), "/usr/local/nvidia/lib64"]))
        for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH")
    }
    environment = {
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        **DEFAULT_VARIABLES,
        **inherited,
        "PATH": f"{INTERPRETER.parent}:{inherited['PATH']}:/usr/local/nvidia/bin",
        **library_paths,
        "VIRTUAL_ENV": str(PREFIX),
    }
    settings = base.config.get("config") or {}
    labels = {"org.opencontainers.image.base.digest": base.digest, "envsmith.lock": lock.digest}
    # A history must account for every layer or for none.
    history = base.config.get("history") or [{} for _ in base.layers]
    return {
        "architecture": base.config["architecture"],
        "os": "linux",
        "created": "2000-01-01T00:00:00Z",
        "config": {
            **{
                key: settings[key]
                for key in ("User", "WorkingDir", "Entrypoint")
                if settings.get(key)
            },
            "Cmd": ["python"],
            "Env": [f"{name}={value}" for name, value in environment.items()],
            "Labels": {**(settings.get("Labels") or {}), **labels},
        },
        "rootfs": {"type": "layers", "diff_ids": diff_ids},
        "history": [*history, *({"created_by": f"envsmith: {step}"} for step in steps)],
    }
