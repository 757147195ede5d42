"""Which packages an error is about, from its words and its traceback."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from packaging.utils import canonicalize_name

from envsmith.explain.log_lines import EXCEPTION, LogLine
from envsmith.model.error_patterns import log_facts

_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\]+(?:\S*?\.egg[/\\]+)?(\w+)")
_EXTENSION = re.compile(r"(\w+)\.(?:cpython-[\w-]+|abi3)\.so")
# As pip, uv, the compiler and torch's JIT name it.
_BUILDING = re.compile(
    r"Failed to (?:download and )?build .?([A-Za-z][\w-]*)|/pip-(?:install|wheel)-\w+/([\w-]+)_\w+/"
    r"|Building wheel for ([\w-]+)|-packages/(\w+)/\S*\.(?:cu|cpp):|torch_extensions/\S*/(\w+)\.so"
    r"|/(cuda_utils|__triton_launcher)\.c\b"
)
_MODULE = re.compile(r"(?:from|module|named)\s*'([\w.]+)'")
_SUBJECT = re.compile(
    r"'(\w+)' object has no|type object '(\w+)'|(\w+)\.\w+\(\) (?:got|missing|takes)"
)
# An attribute that one of these lacks is a bug in some code, not a version mismatch.
_PLAIN_TYPE = re.compile(
    r"'(NoneType|str|bytes|int|float|bool|list|tuple|dict|set|Tensor"
    r"|Namespace|numpy\.\w+|\w*DataParallel|Dataset(Dict)?|DataFrame|BatchEncoding|\w*OrderedDict)'"
    r"\s*object"
)
_CALLABLE = re.compile(r"'(function|method|generator)'\s*object")
# These only pass a call or an import on.
_BYSTANDERS = re.compile(
    r"^<string>|importlib|torch/(nn/modules/module|_ops|utils/_contextlib|amp/autocast_mode)\.py"
    r"|utils/(import_utils|deprecation|_deprecation|_validators)\.py|ctypes/|/pip/|/setuptools/"
)
_ONCE_STANDARD = ("pkg_resources", "distutils")
_MOST_PACKAGES = 4


def packages_in(message: str, before: Sequence[LogLine]) -> tuple[str, ...]:
    """Return the packages that the message names, and then the one whose code was running."""
    modules = [*_INSTALLED.findall(message), *_named(message)]
    modules += [name for name in _EXTENSION.findall(message) if name in log_facts().distributions]
    modules += _being_built(message, before)
    running = (module for module in map(_module_of, _frames(before)) if module)
    modules += islice((module for module in running if module not in modules), 1)
    distributions = log_facts().distributions
    names = (canonicalize_name(distributions.get(m, m)) for m in modules if m != "nvidia")
    return tuple(dict.fromkeys(names))[:_MOST_PACKAGES]


def is_between_packages(message: str, before: Sequence[LogLine]) -> bool:
    """Tell whether a missing name or argument comes from versions, not from the user's code."""
    innermost = next(_frames(before), "")
    if _PLAIN_TYPE.search(message):
        return False
    if _CALLABLE.search(message):
        # An override whose arguments have moved gets the wrong one from its base class's package.
        callers = set(map(_module_of, islice(_frames(before), 2)))
        return len(callers) == 2 and None not in callers
    if absent := re.search(r"No\s*module\s*named\s*'?(\w+)(\.?)", message):
        # A whole package has only to be installed, and one that lacks a part of itself is damaged.
        is_own = absent[1] in (_module_of(innermost), innermost.rpartition("/")[2])
        is_part = absent[2] and absent[1] in log_facts().libraries
        return not is_own and bool(is_part or absent[1] in _ONCE_STANDARD)
    if ".forward()" in message and not any(_known(message)):
        return False  # A trainer calls the user's own model.
    if "object has no" in message and _module_of(innermost) not in log_facts().libraries:
        return any(_known(message))
    if "required positional" in message and not _module_of(innermost):
        return False
    return bool(_module_of(innermost) or _INSTALLED.search(message)) or any(_known(message))


def _being_built(message: str, before: Sequence[LogLine]) -> list[str]:
    for text in (message, *(line.text for line in before)):
        if match := _BUILDING.search(text):
            return [next(filter(None, match.groups()))]
    return []


def _named(message: str) -> Iterator[str]:
    yield from _known(message)
    prose = re.sub(r"\S*/\S*", "", message).lower().replace("flash-attn", "flash_attn")
    words = {log_facts().distributions.get(word, word) for word in re.findall(r"\w+", prose)}
    yield from (name for name in log_facts().libraries if {name, name.replace("_", "-")} & words)
    yield from re.findall(r"\blib(bitsandbytes)_", message)


def _known(message: str) -> Iterator[str]:
    modules = (name.partition(".")[0] for name in _MODULE.findall(message))
    yield from (name for name in modules if name in log_facts().libraries)
    for subject in filter(None, (name for names in _SUBJECT.findall(message) for name in names)):
        yield from (of for of, names in log_facts().names.items() if re.fullmatch(names, subject))


def _frames(before: Sequence[LogLine]) -> Iterator[str]:
    """Yield the files of the traceback that ends here, innermost first."""
    for line in before:
        if line.text.lstrip().startswith("Traceback") or EXCEPTION.match(line.text):
            return
        if line.frame and not _BYSTANDERS.search(line.frame.replace("\\", "/")):
            yield line.frame


def _module_of(path: str) -> str | None:
    if match := _INSTALLED.search(path):
        return match[1]
    # A checkout, or a path that was shortened. Many projects have a folder named datasets.
    folders = (part for part in re.split(r"[/\\]", path)[:-1] if part != "datasets")
    return next((folder for folder in folders if folder in log_facts().libraries), None)
