"""The process that runs one check."""

from __future__ import annotations

import faulthandler
import importlib
import os
import resource
import socket
import sys
from pathlib import Path
from typing import Any

from .failures import problem_from_exception
from .outcome import Outcome, failed
from .plan import CHECKS, Plan


def work(plan: Plan, name: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    # Shortly before the supervisor gives up, say where the check is stuck.
    faulthandler.dump_traceback_later(plan.time_limit * 0.95)
    sys.addaudithook(_refuse_network)
    result = Path(f"{name}.json").absolute()
    result.write_text(_outcome_of(plan, name).to_json())
    # Interpreter shutdown can hang on a library's threads, and proves nothing.
    os._exit(0)


def _outcome_of(plan: Plan, name: str) -> Outcome:
    module, function = next(c for c in CHECKS if c.name == name).entry_point.split(":")
    try:
        check = getattr(importlib.import_module(f".{module}", __package__), function)
        outcome: Outcome = check(plan)
    except (Exception, SystemExit) as error:
        return failed(problem_from_exception(error))
    return outcome


def _refuse_network(event: str, arguments: tuple[Any, ...]) -> None:
    """Keep Python code offline in a virtual environment, where no container does it for us."""
    if event != "socket.connect":
        return
    connection, address = arguments
    is_internet = connection.family in (socket.AF_INET, socket.AF_INET6)
    if is_internet and address[0] not in ("127.0.0.1", "::1", "localhost"):
        raise OSError(f"smoke checks run offline, but one connected to {address[0]}")
