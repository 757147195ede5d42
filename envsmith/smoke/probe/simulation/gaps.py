"""What the simulation replaced, and which errors are its own and no package's."""

from __future__ import annotations

import copyreg
import functools
import os
import re
import traceback
from typing import Any, Callable, Iterator

# What code says when it gets past the simulation, to the driver or to a kernel.
_NEEDS_HARDWARE = re.compile(
    r"no NVIDIA driver|CUDA (driver )?error|CUDA driver version is insufficient|\bNVML"
    r"|no CUDA-capable device|No CUDA GPUs are available|lib(cuda|nvidia-ml)\.so|cannot find -lcuda"
    r"|access accelerator device|device type for generator|NVIDIA driver library|num_gpus=0"
    r"|must be (on|a) (CUDA|GPU)|is_cuda\(\)|unknown parameter type|is not resizable"
    r"|HigherOrderOperator|Gloo process group|ProcessGroupGloo",
    re.IGNORECASE,
)
_NO_CPU_KERNEL = re.compile(r"Could not run '(\S+)' with arguments from the '\w*CPU' backend")
_replacements: dict[str, None] = {}
_gaps: list[str] = []
# An error that is raised by code in one of these is no package's.
own_folders = [os.path.dirname(__file__)]


class NotSimulatedError(RuntimeError):
    """The code asked for something that only a real GPU can do."""


class KernelError(RuntimeError):
    """A replaced kernel refuses what the real one refuses."""


class _Disguised(type):
    """An error class with a builtin's name, which pickle therefore cannot find by that name."""

    builtin: type


@functools.lru_cache(maxsize=None)
def _disguised_as(kind: type) -> _Disguised:
    bases = (KernelError,) if kind is RuntimeError else (kind, KernelError)
    return _Disguised(kind.__name__, bases, {"__module__": "builtins", "builtin": kind})


# A data loader waits for ever for a worker that cannot send its error.
copyreg.pickle(_Disguised, lambda disguised: (_disguised_as, (disguised.builtin,)))


def as_torch_raises(kind: type, message: str) -> Exception:
    """Make a KernelError that reads, in a traceback, as torch's own error would."""
    error: Exception = _disguised_as(kind)(message)
    return error


def not_simulated(what: str) -> NotSimulatedError:
    """The gap is also remembered, since a package may catch the error and fail later."""
    _gaps.append(f"{what} is not simulated")
    return NotSimulatedError(_gaps[-1])


def note_replacement(sentence: str) -> None:
    _replacements[sentence] = None


def replacements() -> list[str]:
    """Return a sentence for each fake that this process has used."""
    return list(_replacements)


def has_replaced_kernels() -> bool:
    """Whether more than the device was simulated, so that results may differ from a GPU's."""
    return len(_replacements) > 1


def pass_on(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Make a call on a package's behalf: an error from it is not the simulation's."""
    return function(*arguments, **options)


def gap_behind(error: BaseException) -> str | None:
    """Say what the simulation lacks, if the error might not happen on a real GPU."""
    for link in _chain(error):
        summary = f"{type(link).__name__}: {next(iter(str(link).splitlines()), '')}"
        if isinstance(link, NotSimulatedError):
            return str(link)
        if isinstance(link, KernelError):
            return None
        if operator := _NO_CPU_KERNEL.search(str(link)):
            return f"the kernel {operator[1]} is not simulated"
        if _NEEDS_HARDWARE.search(f"{type(link).__name__}: {link}"):
            return f"it goes past the simulation to the driver or a kernel ({summary})"
        if isinstance(link, RecursionError) or _was_raised_here(link):
            return f"the simulation broke ({summary})"
    # No gap takes a module away.
    return _gaps[0] if _gaps and not isinstance(error, ModuleNotFoundError) else None


def gaps_met() -> list[str]:
    """Return each gap so far, including those that a package caught and worked around."""
    return list(dict.fromkeys(_gaps))


def forget_gaps() -> None:
    """Call this before work that does not depend on what came earlier."""
    _gaps.clear()


def remember_gap_behind(error: BaseException) -> None:
    _gaps.extend(filter(None, [gap_behind(error)]))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _was_raised_here(error: BaseException) -> bool:
    frames = traceback.extract_tb(error.__traceback__)
    is_ours = bool(frames) and os.path.dirname(frames[-1].filename) in own_folders
    # A wrapper's call of the real function fails there, if the job's arguments are wrong.
    return (
        is_ours and frames[-1].name != pass_on.__name__ and "real(" not in (frames[-1].line or "")
    )
