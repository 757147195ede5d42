"""Turn exceptions and dead processes into problems that name the packages involved."""

from __future__ import annotations

import gc
import json
import os
import re
import signal
import sys
import traceback
from dataclasses import asdict, replace
from pathlib import Path
from types import FunctionType
from typing import Any, Callable

from . import simulation
from .installed import Package, RecordedFile, owner_of, site_relative
from .outcome import CheckFailedError, Problem
from .plan import Plan

_LIBRARY_PATH = re.compile(r"(/[^\s:'\"]+\.so(?:\.\d+)*): ")
_MODULE_LACKS = re.compile(r"module '([\w.]+)' has no attribute")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_TRACEBACK_LINES = 30
# A longer message would push the frames out.
_MESSAGE_LINES = 15
_LOG_LINES = 30
_PLUMBING = re.compile(
    r' *File "(<frozen importlib|[^"]*(probe/(simulation/|jobs.py|steps.py)|dryrun/inside/))'
)
# These only pass a call on, so torch is no party to what goes wrong on either side of them.
_PASSES_CALLS_ON = re.compile(
    r"/torch/(nn/modules/module|utils/_contextlib|utils/checkpoint|amp/autocast_mode|_compile"
    r"|_dynamo/eval_frame|autograd/function)\.py$"
)
_CANNOT_IMPORT = re.compile(r"cannot import name '(\w+)'")
_BAD_CALL = re.compile(r"([\w.<>]+)\(\) (?:got |takes |missing )")
_OBJECT_LACKS = re.compile(r"(?:type object )?'(\w+)' (?:object )?has no attribute")
# What a check prints, in its own folder.
LOG = "log"


def gap_or_problem(error: BaseException, plan: Plan) -> Problem:
    """On a simulated GPU, no package is blamed for what may be the simulation's doing."""
    problem = problem_from_exception(error)
    if not plan.simulated:
        return problem
    gap = simulation.gap_behind(error)
    if problem.cause == "wrong-result" and simulation.has_replaced_kernels():
        gap = f"{problem.message}, but the numbers came from simulated kernels"
    return not_simulated(gap, problem) if gap else problem


def not_simulated(why: str, problem: Problem) -> Problem:
    return replace(problem, message=why, cause="not-simulated", packages=[], severity="note")


def problem_from_exception(error: BaseException) -> Problem:
    # Lazy importers wrap the real failure in a vaguer one.
    while error.__cause__ is not None and not isinstance(error, CheckFailedError):
        error = error.__cause__
    if isinstance(error, CheckFailedError):
        return error.problem
    error = _hidden_by_import(error) or error
    first_line = _COLOURS.sub("", next(iter(str(error).strip().splitlines()), ""))
    entries = traceback.format_exception(type(error), error, error.__traceback__)
    kept = (entry for entry in entries if not _PLUMBING.match(entry))
    lines = [line for entry in kept for line in entry.splitlines()[:_MESSAGE_LINES]]
    paths = [frame.filename for frame in reversed(traceback.extract_tb(error.__traceback__))]
    paths[1:] = [path for path in paths[1:] if not _PASSES_CALLS_ON.search(path)]
    library = _LIBRARY_PATH.search(str(error))
    if library:
        paths.insert(0, library[1])
    elif supplier := _file_lacking_a_name(error) or _file_refusing_a_use(error):
        paths.insert(1, supplier)
    owners = dict.fromkeys(filter(None, map(owner_of, paths)))
    return Problem(
        f"{type(error).__name__}: {first_line}",
        packages=list(owners)[:2],
        file=site_relative(library[1]) if library else None,
        evidence=lines[-_TRACEBACK_LINES:],
    )


def _hidden_by_import(error: BaseException) -> AttributeError | None:
    """Find an AttributeError in a lazy module, which Python reports as a name that is missing."""
    if isinstance(error, ImportError) and (missing := _CANNOT_IMPORT.match(str(error))):
        try:
            getattr(sys.modules.get(str(error.name)), missing[1])
        except Exception as hidden:
            if isinstance(hidden, AttributeError) and missing[1] not in str(hidden):
                return hidden
    return None


def _file_lacking_a_name(error: BaseException) -> str | None:
    """Find the module that lacks an imported name, which has no frame in the traceback."""
    if isinstance(error, ModuleNotFoundError):
        return getattr(sys.modules.get(str(error.name).rpartition(".")[0]), "__file__", None)
    if isinstance(error, ImportError):
        return error.path
    named = _MODULE_LACKS.match(str(error)) if isinstance(error, AttributeError) else None
    return getattr(sys.modules.get(named[1]), "__file__", None) if named else None


def _file_refusing_a_use(error: BaseException) -> str | None:
    """Find the function that refused its arguments, or the class that lacks an attribute.

    The message has only its name. If several packages have that name, none is chosen.
    """
    files: list[Any] = []
    gc.unfreeze()  # What is frozen is not listed.
    if isinstance(error, TypeError) and (call := _BAD_CALL.match(str(error))):
        functions = (found for found in gc.get_objects() if type(found) is FunctionType)
        files = [f.__code__.co_filename for f in functions if f.__qualname__ == call[1]]
    elif isinstance(error, AttributeError) and (use := _OBJECT_LACKS.match(str(error))):
        classes = (found for found in gc.get_objects() if issubclass(type(found), type))
        modules = (sys.modules.get(c.__module__) for c in classes if c.__name__ == use[1])
        files = [getattr(module, "__file__", None) for module in modules]
    by_owner = {owner_of(file): file for file in files if file and owner_of(file)}
    return next(iter(by_owner.values())) if len(by_owner) == 1 else None


def end_of_log(log: Path) -> list[str]:
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - 65536))
        lines = stream.read().decode(errors="replace").splitlines()
    # From Python 3.14 a crash also prints the C stack, which would push the Python frames out.
    kept = [line for line in lines if line.strip() and not line.startswith("  Binary file ")]
    return [line[:500] for line in kept[-_LOG_LINES:]]


def exit_status(waited: int) -> int:
    """Convert waitpid's status to subprocess's, where a signal is negative."""
    return -os.WTERMSIG(waited) if os.WIFSIGNALED(waited) else os.WEXITSTATUS(waited)


def describe_exit(status: int) -> str:
    """Say how a process ended, given its status as subprocess reports it."""
    if status >= 0:
        return f"exited with status {status} before giving a result"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"


def in_fork(
    load: Callable[[], list[Problem]],
    package: Package,
    file: RecordedFile | None,
    *,
    is_simulated: bool = False,
) -> list[Problem]:
    """Load in a copy of this process, so that a crash is named and spoils no other library."""
    subject = file.name if file else package.name
    sys.stderr.write(f"loading {subject}\n")
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            problems = load()
        except (Exception, SystemExit) as error:
            problems = [problem_from_exception(error)]
        with os.fdopen(writer, "w") as pipe:
            json.dump([list(map(asdict, problems)), simulation.replacements()], pipe)
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        answer = pipe.read()
    _, status = os.waitpid(child, 0)
    if not answer:
        message = f"the process loading {subject} {describe_exit(exit_status(status))}"
        death = Problem(message, None, [package.name], file.name if file else None)
        return [not_simulated(message, death) if is_simulated else death]
    found, replaced = json.loads(answer)
    for sentence in replaced:
        simulation.note_replacement(sentence)
    problems = [Problem(**fields) for fields in found]
    return [replace(problem, packages=problem.packages or [package.name]) for problem in problems]
