"""Gather all that one command states: its flags, its configs and its script."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envsmith.job.configs import read_config
from envsmith.job.launch import Launch
from envsmith.job.scripts import Script
from envsmith.job.settings import JobSettings, Setting, names_deepspeed_file
from envsmith.job.trainers import Trainer, known_trainers


@dataclass(frozen=True)
class GatheredJob:
    """A command with its settings, before they are given a meaning."""

    launch: Launch
    script: Script | None
    stated: JobSettings
    trainer: Trainer
    # Configs that were named and not read, each with a note.
    unread: Sequence[tuple[Setting, str]]

    @property
    def sign_of_trainer(self) -> str:
        if self.launch.trainer:
            return f"the command `{self.launch.name}`"
        return next(str(s) for s in self.stated.items if s.key in self.trainer.config_keys)

    @property
    def settings(self) -> list[Setting]:
        """Each key once. Flags win over files, and files over the script's constants."""
        first: dict[str, Setting] = {}
        for item in (*self.stated.items, *(self.script.constants if self.script else ())):
            first.setdefault(item.key, item)
        return list(first.values())

    @property
    def trusts_remote_code(self) -> bool:
        stated = (s.values[0] for s in self.settings if s.key.endswith("trust_remote_code"))
        return next(stated, self.trainer.defaults.get("trust_remote_code", "")).lower() == "true"


def gather(launch: Launch, script: Script | None, configs: Sequence[Path]) -> GatheredJob:
    stated = JobSettings(launch.folder)
    stated.add(launch.settings)
    unread = _read_files(stated, configs)
    matching = (one for one in known_trainers().values() if one.config_keys & stated.keys)
    trainer = launch.trainer or (Trainer() if script else next(matching, Trainer()))
    return GatheredJob(launch, script, stated, trainer, unread)


def _read_files(stated: JobSettings, given: Sequence[Path]) -> list[tuple[Setting, str]]:
    """Read these configs and all that they name. Return those that are missing."""
    # For each file, whether it is named as DeepSpeed's.
    queue, missing = dict.fromkeys(given, False), {}
    done: set[str] = set()
    while True:
        for item, name in ((s, name) for s in stated.all("config") for name in s.values):
            path = stated.located(name, item.file)
            if name.lower().endswith((".py", ".toml", ".ini", ".cfg", ".gin")):
                missing[name] = item, f"{name}, which is neither JSON nor YAML"
            elif path and path.is_file():
                queue.setdefault(path, names_deepspeed_file(item))
            elif name.lower() not in ("true", "false"):
                missing[name] = item, f"{name}, which {item} names and which was not found"
        fresh = next((path for path in queue if os.path.realpath(path) not in done), None)
        if fresh is None:
            return list(missing.values())
        done.add(os.path.realpath(fresh))
        stated.add(read_config(fresh, is_deepspeed=queue[fresh]))
