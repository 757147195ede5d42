"""The commands of a launch line, taken apart."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envsmith.job.scripts import module_file
from envsmith.job.settings import Setting, known_keys, setting_of
from envsmith.job.shell import ShellCommand, assignments, commands_of
from envsmith.job.trainers import Trainer, known_trainers

_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
    "deepspeed.launcher.runner": "deepspeed",
}
_PYTHON = re.compile(r"python[\d.]*")
_FLAG = re.compile(r"--?[A-Za-z]")
_UNFILLED = re.compile(r"\"?(\$[\w{(@*]|`)")
_SHORT = {"i": "include", "c": "config"}


@dataclass(frozen=True)
class Launch:
    """One command that runs Python: its launcher, its script or trainer, and its flags."""

    # Its script, module or program.
    name: str = ""
    launcher: str | None = None
    script: Path | None = None
    trainer: Trainer | None = None
    folder: Path = Path()
    settings: tuple[Setting, ...] = ()
    unchecked: tuple[str, ...] = ()


def parse_launches(
    arguments: Sequence[str], *, inherits: bool = True
) -> tuple[list[Launch], list[str]]:
    """Return the commands that run Python, and notes on the others.

    If `inherits`, they get this process's variables.
    """
    # Which GPUs this shell sees says nothing of the job's machine.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if inherits and name.isupper() and setting_of(name) not in (None, "device_list")
    }
    launches, unchecked = [], []
    for command in commands_of(arguments, inherited):
        words = command.words
        start = next((i for i in range(len(words)) if _starts_the_job(words, i)), None)
        program = next(word for word in words if word == words[-1] or not assignments([word]))
        if program in known_keys().harmless:
            continue
        if program == "cd":
            unchecked.append(f"`{' '.join(words)}`, since that folder is not here")
        elif start is None or "install" in words[:start] or "pip" in words[: start + 3]:
            unchecked.append(
                f"the command `{program}`, which is not a launcher that envsmith reads"
            )
        else:
            launches.append(_launch(command, start))
    if unchecked and not launches:
        unchecked[-1] += "; give the torchrun, accelerate, deepspeed or python line itself"
    return launches, unchecked


def _launch(command: ShellCommand, start: int) -> Launch:
    # Before it stand variables, and wrappers such as srun, nohup and env.
    variables = {**command.variables, **assignments(command.words[:start])}
    program, *words = command.words[start:]
    program = program if program.endswith(".py") else Path(program).name
    if _PYTHON.fullmatch(program):
        while words and _FLAG.match(words[0]) and words[0] != "-c":
            words = words[2:] if words[0] in ("-W", "-X") else words[1:]
        if words[:1] == ["-c"]:
            words = ["python -c"]
        program, *words = words or [program]
        program = _MODULES.get(program, program)
    launcher = program if program in _LAUNCHERS else None
    own: list[Setting] = []
    if launcher:
        own, words = _launcher_flags(words[1:] if words[:1] == ["launch"] else words)
        program, *words = words or [launcher]
    unchecked = []
    if launcher == "accelerate" and variables.pop("ACCELERATE_MIXED_PRECISION", ""):
        unchecked.append("ACCELERATE_MIXED_PRECISION, which `accelerate launch` overrides")
    trainer, script = _trainer_or_script(program, command.folder)
    if not (trainer or script):
        unchecked.append(
            f"the code of `{program}`, which was not found; it may set more than its flags"
        )
    flags, unread = _script_flags(words)
    # A trainer's first word is its subcommand.
    if unread := [word for word in unread if not (trainer and word.isalpha())]:
        unchecked.append(f"these arguments of {program}: {' '.join(unread)[:200]}")
    from_variables = [Setting(name.upper(), (value,)) for name, value in variables.items()]
    settings = (*flags, *own, *from_variables)
    return Launch(program, launcher, script, trainer, command.folder, settings, tuple(unchecked))


def _trainer_or_script(program: str, folder: Path) -> tuple[Trainer | None, Path | None]:
    script = folder / os.path.expanduser(program) if program.endswith(".py") else None
    if script and os.path.exists(script):
        return None, script
    # A script that is not here may be a trainer's own, such as swift/cli/sft.py.
    trainer = _trainer_named(re.split("/" if script else "[.-]", program)[0])
    return trainer, None if trainer else script or module_file(program, folder, "__main__.py")


def _trainer_named(name: str) -> Trainer | None:
    return next((t for t in known_trainers().values() if name in (t.name, *t.commands)), None)


def _starts_the_job(words: Sequence[str], index: int) -> bool:
    word = words[index]
    name = Path(word).name.removesuffix("-cli")
    is_known = name in _LAUNCHERS or _trainer_named(name) or _PYTHON.fullmatch(name)
    # As the last word of another command it is a folder or an environment: `conda activate trl`.
    is_operand = 0 < index == len(words) - 1
    return "=" not in word and (word.endswith(".py") or bool(is_known and not is_operand))


def _key(word: str) -> str:
    key = word.lstrip("-+").partition("=")[0].replace("-", "_")
    return _SHORT.get(key, key)


def _launcher_flags(words: list[str]) -> tuple[list[Setting], list[str]]:
    """Return the launcher's own flags, and the words from the script on."""
    stated, index = [], 0
    while index < len(words) and _FLAG.match(word := words[index]):
        index += 1
        if "=" in word:
            value = word.partition("=")[2]
        elif (
            _key(word) in known_keys().switches
            or index == len(words)
            or words[index].endswith(".py")
            or _FLAG.match(words[index])
        ):
            value = "true"
        else:
            value, index = words[index], index + 1
        stated.append(Setting("module" if word == "-m" else _key(word), (value,)))
    return stated, words[index:]


def _script_flags(words: list[str]) -> tuple[list[Setting], list[str]]:
    """Return the script's flags, and the arguments that could not be understood."""
    groups: list[tuple[str, list[str]]] = []
    positional, unread = [], list(filter(_UNFILLED.match, words))
    for word in words:
        if _FLAG.match(word) or re.fullmatch(r"\+*[\w.]+=.*", word):
            groups.append((_key(word), word.split("=", 1)[1:]))
        elif groups:
            groups[-1][1].append(word)
        elif word.lower().endswith((".yaml", ".yml", ".json")):
            positional.append(Setting("config", (word,)))
        elif word not in unread:
            unread.append(word)
    # As with argparse, the last of two equal flags wins.
    last = {key: tuple(values) or ("true",) for key, values in groups}
    flags = [
        Setting(key[3:], ("false",))
        if key.startswith("no_") and values == ("true",)
        else Setting(key, values)
        for key, values in last.items()
    ]
    return flags + positional, unread
