"""Find a GPU from what people type or paste."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from envsmith.errors import UsageError
from envsmith.model.target import Gpu, Release
from envsmith.util.yaml_convert import ENTRY_NAME, Key

# Brands come first, since cluster names run them into what follows.
_WORD = re.compile(r"nvidia|geforce|tesla|quadro|rtx|gtx|[a-z]+|\d+")
# What may stand around a chip's name, since it never changes the compute capability. The numbers
# are sizes of memory, and the profiles of MIG (3g.40gb) and of virtual GPUs (20C).
_VARIANT_WORDS = re.compile(
    r"((nvidia|geforce|tesla|quadro|grid|rtx|gtx|ti|super|laptop|embedded|gpu|generation|blackwell"
    r"|server|workstation|edition|(with )?max( ?q)?( design)?|hbm|sxm|pcie?|nvl|nvlink|sff|oem"
    r"|active|ac|lc|dc|pg|mig|me|v 2|\d{1,3}( (gi?b|[abcegq]))?) )*"
)
_OTHER_VENDOR = re.compile(r"(?i)\b(amd|radeon|instinct|mi\d{2,3}|intel|gaudi|apple|tpu|trainium)")
_SUGGESTIONS = 5


@dataclass(frozen=True)
class GpuModel:
    """A GPU in matrices/gpus.yaml, with its other names and the cloud instances that have it."""

    name: Annotated[str, ENTRY_NAME]
    capability: Release
    machine: Literal["x86_64", "aarch64"] = "x86_64"
    other_names: Annotated[tuple[str, ...], Key("names")] = ()
    instances: tuple[str, ...] = ()

    @property
    def gpu(self) -> Gpu:
        return Gpu(self.name, self.capability, self.machine)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.other_names)


@dataclass(frozen=True)
class GpuTable:
    """The GPUs that envsmith knows, found by name, cloud instance or compute capability."""

    models: tuple[GpuModel, ...]
    # For each capability, the first CUDA that knows it, where that matters.
    capabilities: Mapping[Release, Release | None]

    def find_all(self, names: Iterable[str]) -> tuple[Gpu, ...]:
        """Find the GPUs of one target, which must share a CPU architecture."""
        gpus = tuple(dict.fromkeys(map(self.find, names)))
        if len({gpu.machine for gpu in gpus}) > 1:
            hosts = ", ".join(f"{gpu.name} with {gpu.machine}" for gpu in gpus)
            message = f"these GPUs come with different CPU architectures: {hosts}"
            raise UsageError.because("bad-input", message, "Make a lock for each, with -o.")
        return gpus

    def find(self, text: str) -> Gpu:
        """A CPU architecture may follow the name, if it is not the usual one for that GPU."""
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
        for name in _possible_names(_words(text)):
            if name in by_key:
                return by_key[name]
        instance = text.strip().lower().removeprefix("ml.")
        for model in self.models:
            if any(fnmatchcase(instance, pattern.lower()) for pattern in model.instances):
                return model.gpu

        if _OTHER_VENDOR.search(text):
            message = f"{text!r} is not an NVIDIA GPU, and envsmith makes only CUDA environments"
            fix = "Use its maker's own builds of torch, or name an NVIDIA GPU."
            raise UsageError.because("unknown-gpu", message, fix)
        key = _key(text)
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


def _words(name: str) -> list[str]:
    # `nvidia-smi -L` prints "GPU 0: NVIDIA A10G (UUID: ...)".
    return _WORD.findall(re.sub(r"^\s*gpu \d+:|\(.*\)", "", name.lower()))


def _possible_names(words: Sequence[str]) -> list[str]:
    """Return each run of words that has only variant words around it, the longest first."""

    def are_variants(part: Sequence[str]) -> bool:
        return bool(_VARIANT_WORDS.fullmatch("".join(f"{word} " for word in part)))

    places = range(len(words) + 1)
    starts = [at for at in places if are_variants(words[:at])]
    ends = [at for at in places if are_variants(words[at:])]
    return sorted(("".join(words[a:b]) for a in starts for b in ends), key=len, reverse=True)


def _key(name: str) -> str:
    """People leave the brand out before a number, except where it alone tells two chips apart."""
    return re.sub(r"^(nvidia|geforce|tesla)*((rtx|gtx)(?=(a|pro)?\d))?", "", "".join(_words(name)))
