"""Smoke reports that are written, not run, since no GPU is at hand."""

import json
import secrets
from pathlib import Path

from envsmith.model.lockfile import read_lock
from envsmith.smoke.planning import shipped_checks

NEEDS_A_GPU = ("driver", "cublas", "triton-run", "bitsandbytes", "deepspeed", "nccl")


def report(image, gpu=None, *, skipped=(), **changes):
    """The flags that pass one."""
    skipped = {"flash-attn", *skipped, *(() if gpu else NEEDS_A_GPU)}
    checks = [
        {
            "name": c.name,
            "status": "skipped" if c.name in skipped else "passed",
            "reason": "",
            "seconds": 1,
        }
        for c in shipped_checks()
        if not c.optional
    ]
    gpus = [{"name": gpu[0], "capability": gpu[1], "driver": "550.54.15"}] if gpu else []
    document = {
        "schema": 1,
        "findings": [],
        "level": "gpu" if gpu else "cpu",
        "gpus": gpus,
        "checks": checks,
        **{key: image[key] for key in ("digest", "image_id")},
        "lock_digest": read_lock(Path("pylock.toml")).digest,
    }
    path = Path(f"{secrets.token_hex(4)}.json")
    path.write_text(json.dumps(document | changes))
    return ["--report", path]
