"""Find a GPU from what people type or paste."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from envsmith.errors import UsageError
from envsmith.target import Gpu, Release

# Words that tell variants of one chip apart, and so never change the compute capability.
_VARIANT_WORDS = re.compile(
    r"\b(nvidia|geforce|tesla|rtx(?= ?a?\d)|rtx(?= ?pro)|\d+ ?gb?|hbm\w*|sxm\d?|pcie?|nvl"
    r"|ac|super|d|laptop|gpu|generation|blackwell|server|workstation|edition|max q)"
    r"(\b|(?<=rtx))"
)
_OTHER_MAKER = re.compile(r"(?i)\b(amd|radeon|instinct|mi\d{2,3}|intel|gaudi|apple|tpu|trainium)")
_SUGGESTIONS = 4


@dataclass(frozen=True)
class GpuModel:
    gpu: Gpu
    names: tuple[str, ...]
    instances: tuple[str, ...]


@dataclass(frozen=True)
class GpuTable:
    models: tuple[GpuModel, ...]
    # For each capability, the first CUDA that knows it, where that matters.
    capabilities: Mapping[Release, Release | None]

    def find_all(self, names: Iterable[str]) -> tuple[Gpu, ...]:
        """The GPUs of one target."""
        gpus = tuple(dict.fromkeys(map(self.find, names)))
        if len({gpu.machine for gpu in gpus}) > 1:
            hosts = ", ".join(f"{gpu.name} with {gpu.machine}" for gpu in gpus)
            message = f"these GPUs come with different processors: {hosts}"
            raise UsageError.because("bad-input", message, "Make a lock for each, with -o.")
        return gpus

    def find(self, text: str) -> Gpu:
        """A processor may follow, for a GPU in another host than its usual one."""
        match = re.fullmatch(r"(?i)(.+?)[ ,/-]+(aarch64|arm64|x86_64)\s*", text)
        if match is None:
            return self._find(text)
        return replace(self._find(match[1]), machine=match[2].lower().replace("arm64", "aarch64"))

    def _find(self, text: str) -> Gpu:
        capability = _as_capability(text)
        if capability and capability in self.capabilities:
            return Gpu(f"sm_{capability.major}{capability.minor}", capability)
        if capability is not None:
            known = ", ".join(map(str, self.capabilities))
            message = f"no GPU that envsmith knows has compute capability {capability}"
            raise UsageError.because("unknown-gpu", message, f"Use one of {known}.")

        by_key = {_key(name): model.gpu for model in self.models for name in model.names}
        key = _key(text)
        for spelling in (key, key.removesuffix("ti")):
            if spelling in by_key:
                return by_key[spelling]
        instance = text.strip().lower().removeprefix("ml.")
        for model in self.models:
            if any(fnmatchcase(instance, pattern.lower()) for pattern in model.instances):
                return model.gpu

        if _OTHER_MAKER.search(text):
            message = f"{text!r} is not an NVIDIA GPU, and envsmith makes only CUDA environments"
            fix = "Use its maker's own builds of torch, or name an NVIDIA GPU."
            raise UsageError.because("unknown-gpu", message, fix)
        near = [name for name in by_key if len(key) > 2 and key in name]
        near += difflib.get_close_matches(key, by_key, n=_SUGGESTIONS, cutoff=0.5)
        names = list(dict.fromkeys(by_key[name].name for name in near))[:_SUGGESTIONS]
        message = f"{text!r} does not name a GPU that envsmith knows"
        if names:
            message += f"; the nearest names are {', '.join(names)}"
        raise UsageError.because("unknown-gpu", message, evidence=names)


def _as_capability(text: str) -> Release | None:
    match = re.fullmatch(
        r"(?:sm|compute)[_-]?([0-9]{1,2})([0-9])[af]?|([0-9]{1,2})\.([0-9])", text.strip().lower()
    )
    return Release(*(int(part) for part in match.groups() if part)) if match else None


def _key(name: str) -> str:
    # `nvidia-smi -L` prints "GPU 0: NVIDIA A10G (UUID: ...)".
    name = re.sub(r"^\s*gpu \d+:|\(.*\)", "", name.lower())
    words = re.sub(r"[^a-z0-9]+", " ", name)
    return _VARIANT_WORDS.sub("", words).replace(" ", "")
