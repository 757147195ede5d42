"""Keep the `kernels` package from downloading code that the lock does not cover.

USE_HUB_KERNELS=NO alone stops neither transformers' fallback for flash attention nor a call of
get_kernel, and HF_HUB_OFFLINE would stop models and data too. So the Hub's download functions
refuse that one caller. A .pth file imports this as Python starts.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from typing import Any, Callable

_SWITCH = "USE_HUB_KERNELS"
# The first is asked before any download, so a network error does not hide the refusal.
_GUARDED = ("list_repo_refs", "snapshot_download", "hf_hub_download")


def _guarded(download: Callable[..., Any], hub: Any) -> Callable[..., Any]:
    @functools.wraps(download)
    def guarded(*arguments: Any, **options: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        is_allowed = os.environ.get(_SWITCH, "").upper() in ("1", "ON", "YES", "TRUE")
        is_from_cache = options.get("local_files_only") or hub.constants.HF_HUB_OFFLINE
        if not caller.startswith("kernels.") or is_allowed or is_from_cache:
            return download(*arguments, **options)
        name = options.get("repo_id") or next(each for each in arguments if isinstance(each, str))
        # Callers take this class to mean that there is no such kernel, and fall back if they can.
        raise FileNotFoundError(
            f"the Hub kernel {name} is not in the lock, so envsmith did not download it. "
            f"Pin it with LOCAL_KERNELS={name}=FOLDER, or allow downloads with {_SWITCH}=YES"
        )

    return guarded


class _Watcher:
    """Finds no module. It waits until `kernels` imports a part of itself."""

    has_seen_it = False

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if self.has_seen_it or not name.startswith("kernels."):
            return
        self.has_seen_it = True
        hub: Any = importlib.import_module("huggingface_hub")
        for owner in (hub, hub.HfApi):
            for function in _GUARDED:
                setattr(owner, function, _guarded(getattr(owner, function), hub))


def guard() -> None:
    os.environ.setdefault(_SWITCH, "NO")
    sys.meta_path.insert(0, _Watcher())
