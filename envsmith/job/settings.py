"""What a command and its files state, under one name for each setting."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from envsmith.errors import UsageError
from envsmith.util.parsing import parse_boolean
from envsmith.util.yaml_convert import convert
from envsmith.util.yaml_nodes import read_yaml

_UNSET = ("", "auto", "none", "null")
_LARGEST = 10**9


@dataclass(frozen=True)
class Setting:
    """A key and its values, as a flag, a variable or a config gives them."""

    key: str
    values: tuple[str, ...]
    # The file that it stands in, or the trainer whose default it is.
    file: Path | None = None
    default_of: str | None = None

    @property
    def is_on_command_line(self) -> bool:
        return not (self.file or self.default_of)

    def __str__(self) -> str:
        if self.default_of:
            return f"{self.key} in {self.default_of}'s defaults"
        if self.file:
            return f"{self.key} in {self.file}"
        return self.key if self.key.isupper() else f"--{self.key}"  # A variable, or a flag.


@dataclass(frozen=True)
class KnownKeys:
    """The contents of keys.yaml, whose comments describe each part."""

    sections: tuple[str, ...]
    settings: Mapping[str, frozenset[str]]
    irrelevant: str
    training_keys: str
    training_code: str
    harmless: frozenset[str]
    switches: frozenset[str]


@cache
def known_keys() -> KnownKeys:
    return convert(read_yaml(Path(__file__).with_name("keys.yaml"), trusted=True), KnownKeys)


@cache
def setting_of(key: str) -> str | None:
    key = _unsectioned(key)
    return next((name for name, keys in known_keys().settings.items() if key in keys), None)


def names_deepspeed_file(item: Setting) -> bool:
    return item.key.startswith(("deepspeed", "ds_", "ACCELERATE_DEEPSPEED"))


def _unsectioned(key: str) -> str:
    if key in ("backend.trainer.num_workers", "backend.num_workers"):
        return "num_workers_with_gpus"
    if key.startswith("fsdp_config."):
        return "fsdp_" + key.removeprefix("fsdp_config.").removeprefix("fsdp_")
    sections = (section for section in known_keys().sections if key.startswith(section))
    return key.removeprefix(next(sections, ""))


@dataclass
class JobSettings:
    """All that a job sets. The first value of a setting wins, so flags go in before files."""

    # Where the job is started.
    folder: Path = Path()
    items: list[Setting] = field(default_factory=list)
    not_understood: list[Setting] = field(default_factory=list)
    _by_setting: dict[str, list[Setting]] = field(default_factory=dict)

    @property
    def keys(self) -> set[str]:
        return {item.key for item in self.items}

    def add(self, settings: Iterable[Setting]) -> None:
        irrelevant = "".join(known_keys().irrelevant.split())
        for item in settings:
            self.items.append(item)
            if setting := setting_of(item.key):
                self._by_setting.setdefault(setting, []).append(item)
            elif any(item.values) and not re.search(irrelevant, _unsectioned(item.key)):
                self.not_understood.append(item)

    def all(self, setting: str) -> list[Setting]:
        stated = self._by_setting.get(setting, [])
        return [s for s in stated if s.values and s.values[0].lower() not in _UNSET]

    def located(self, name: str, named_in: Path | None) -> Path | None:
        """Find a path from the job's folder, as trainers do, or else from the file naming it."""
        folders = [self.folder, named_in.parent] if named_in else [self.folder]
        places = (folder / os.path.expanduser(name) for folder in folders)
        return next(filter(os.path.exists, places), None)

    def is_auto(self, setting: str) -> bool:
        return any(s.values == ("auto",) for s in self._by_setting.get(setting, []))

    def first(self, setting: str) -> Setting | None:
        return next(iter(self.all(setting)), None)

    def text(self, setting: str) -> str | None:
        item = self.first(setting)
        return item.values[0] if item else None

    def words(self, setting: str) -> list[str]:
        item = self.first(setting)
        return re.findall(r"[\w.*-]+", " ".join(item.values)) if item else []

    def switch(self, setting: str) -> bool | None:
        """Several keys may mean one thing, and any of them turns it on; but a flag beats a file."""
        stated = self.all(setting)
        # A script's own flag may share its name with a trainer's, and mean something else.
        on_line = [item for item in stated if item.is_on_command_line]
        flags = [flag for flag in on_line if parse_boolean(flag.values[0]) is not None]
        self.not_understood += [flag for flag in on_line if flag not in flags]
        elsewhere = [item for item in stated if not item.is_on_command_line]
        answers = [_is_on(item) for item in flags or elsewhere]
        return any(answers) if answers else None

    def number(self, setting: str) -> int | None:
        item = self.first(setting)
        return whole_number(item, item.values[0]) if item else None


def _is_on(item: Setting) -> bool:
    # axolotl has values such as `gradient_checkpointing: offload`.
    if item.values[0].lower() in ("offload", "offload_disk", "unsloth"):
        return True
    if (answer := parse_boolean(item.values[0])) is None:
        raise _bad(item, item.values[0], "true or false")
    return answer


def whole_number(item: Setting, text: str) -> int | None:
    """Return None for 0 and -1, by which trainers mean no limit."""
    try:
        number = float(text)
    except ValueError:
        raise _bad(item, text, "a whole number") from None
    if not number.is_integer() or abs(number) > _LARGEST:
        raise _bad(item, text, "a whole number")
    return int(number) if number > 0 else None


def _bad(item: Setting, text: str, expected: str) -> UsageError:
    message = f"{item} is {text[:60]!r}, which is not {expected}"
    return UsageError.because("bad-input", message, "Correct it, or fill in the variable.")
