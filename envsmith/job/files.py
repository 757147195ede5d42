"""The jobs in a file: a config, a Python script or a shell script."""

from __future__ import annotations

import ast
import os
from dataclasses import replace
from pathlib import Path

from envsmith.errors import UsageError
from envsmith.job.gather import GatheredJob, gather
from envsmith.job.launch import Launch, parse_launches
from envsmith.job.scripts import read_script
from envsmith.util.files import read_edited

_FIX = "Name a trainer's YAML or JSON config, a Python script, or a shell script that starts one."


def jobs_in(path: Path) -> list[GatheredJob]:
    text, suffix = read_edited(path), path.suffix.lower()
    if suffix in (".yaml", ".yml", ".json", ".hjson"):
        return [gather(Launch(), None, [path])]
    if suffix == ".py":
        if (script := read_script(path, Path())) is None:
            message = f"{path} cannot be read as Python{_syntax_error_in(path)}"
            raise UsageError.because("bad-input", message, "Correct it, or name another file.")
        return [gather(Launch(path.name, script=path), script, ())]
    try:
        launches, _ = parse_launches([text], inherits=False)
    except UsageError as error:
        raise UsageError.because("bad-input", f"{path}: {error}", _FIX) from error
    if not launches:
        raise UsageError.because("bad-input", f"{path} starts no Python or trainer", _FIX)
    return [_launched(launch, path) for launch in launches]


def _syntax_error_in(path: Path) -> str:
    try:
        ast.parse(path.read_bytes())
    except SyntaxError as error:
        return f": line {error.lineno}: {error.msg}"
    except (ValueError, RecursionError, MemoryError):
        pass
    return ""


def _launched(launch: Launch, path: Path) -> GatheredJob:
    """What is not found from the current folder is looked for beside the shell script."""
    code = launch.script
    if code and not os.path.exists(code) and os.path.exists(path.parent / code):
        code = path.parent / code
    settings = tuple(replace(item, file=path) for item in launch.settings)
    script = read_script(code, launch.folder) if code else None
    return gather(replace(launch, script=code, settings=settings), script, ())
