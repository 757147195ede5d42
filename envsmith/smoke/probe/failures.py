"""Turn exceptions and dead processes into problems that name the packages involved."""

from __future__ import annotations

import re
import signal
import sys
import traceback

from .installed import owner_of, site_relative
from .outcome import CheckFailedError, Problem

_LIBRARY_PATH = re.compile(r"(/[^\s:'\"]+\.so(?:\.\d+)*): ")
_MODULE_LACKS = re.compile(r"module '([\w.]+)' has no attribute")
_TRACEBACK_LINES = 30


def problem_from_exception(error: BaseException) -> Problem:
    if isinstance(error, CheckFailedError):
        return error.problem
    # Lazy importers wrap the real failure in a vaguer one.
    while error.__cause__ is not None:
        error = error.__cause__
    first_line = next(iter(str(error).strip().splitlines()), "")
    lines = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    paths = [frame.filename for frame in reversed(traceback.extract_tb(error.__traceback__))]
    library = _LIBRARY_PATH.search(str(error))
    if library:
        paths.insert(0, library[1])
    elif supplier := _file_lacking_a_name(error):
        paths.insert(1, supplier)
    owners = dict.fromkeys(filter(None, map(owner_of, paths)))
    return Problem(
        f"{type(error).__name__}: {first_line}",
        packages=list(owners)[:2],
        file=site_relative(library[1]) if library else None,
        evidence=lines.splitlines()[-_TRACEBACK_LINES:],
    )


def _file_lacking_a_name(error: BaseException) -> str | None:
    """That module has no frame in the traceback."""
    if isinstance(error, ImportError):
        return error.path
    named = _MODULE_LACKS.match(str(error)) if isinstance(error, AttributeError) else None
    return getattr(sys.modules.get(named[1]), "__file__", None) if named else None


def describe_exit(status: int) -> str:
    """Say how a process ended, given its status as subprocess reports it."""
    if status >= 0:
        return f"exited with status {status} before giving a result"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"
