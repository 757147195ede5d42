"""The packages that a job's settings and imports call for, by the rules in needs.yaml."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from envsmith.job.gather import GatheredJob
from envsmith.job.settings import Setting, setting_of
from envsmith.job.trainers import known_trainers
from envsmith.model.job_files import ModelFacts
from envsmith.util.yaml_convert import convert
from envsmith.util.yaml_nodes import read_yaml

_EMPTY = ("", "none", "null", "~")
_OFF = (*_EMPTY, "0", "auto", "false", "no", "off")


@dataclass(frozen=True)
class Need:
    """A package that a job needs, and the key or line that says so."""

    package: str
    reason: str
    is_trainer: bool = False


@dataclass(frozen=True)
class Rule:
    """When a job needs a package."""

    # Patterns for a whole key or for its last parts; and names from keys.yaml.
    keys: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    # What a value must hold, as a regular expression. Without one it must not be off or empty.
    value: str | None = None
    # It holds only for these. With no keys or settings, it is their default.
    trainers: tuple[str, ...] = ()
    # It does not hold if one of these keys has such a value.
    unless: Mapping[str, str] = field(default_factory=dict)

    def reason_in(self, settings: Sequence[Setting], trainers: Collection[str]) -> str | None:
        own = [name for name in self.trainers if name in trainers]
        if self.trainers and not own:
            return None
        for key, value in self.unless.items():
            if Rule(keys=(key,), value=value).reason_in(settings, trainers):
                return None
        if not (self.keys or self.settings):
            return f"{own[0]}'s defaults"
        return next(filter(None, map(self._reason, settings)), None)

    def _reason(self, item: Setting) -> str | None:
        if setting_of(item.key) not in self.settings and not has_key(item, self.keys):
            return None
        if self.value is None:  # The value may be a token, so it is not repeated.
            return str(item) if is_on(item) else None
        given = (text for text in item.values if text.lower() not in _EMPTY)
        matches = (re.search(self.value, text, re.IGNORECASE) for text in given)
        return next((f"{item} ({match[0]})" for match in matches if match), None)


@dataclass(frozen=True)
class NeedFacts:
    """The contents of needs.yaml, whose comments describe each part."""

    packages: Mapping[str, tuple[Rule, ...]]
    extras: Mapping[str, Mapping[str, str]]
    lower_bounds: Mapping[str, str]
    substitutes: Mapping[str, str]
    other_models: tuple[str, ...]
    modules: frozenset[str]
    renamed_modules: Mapping[str, str]

    def package_of(self, module: str) -> str | None:
        if trainer := known_trainers().get(module):
            return trainer.package or module
        name = module.replace("_", "-")
        is_same = module in self.modules or name in self.packages
        return name if is_same else self.renamed_modules.get(module)


@cache
def need_facts() -> NeedFacts:
    return convert(read_yaml(Path(__file__).with_name("needs.yaml"), trusted=True), NeedFacts)


def is_on(item: Setting) -> bool:
    return any(text.lower() not in _OFF for text in item.values)


def has_key(item: Setting, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(f".{item.key}", f"*.{pattern}") for pattern in patterns)


def needs_of(job: GatheredJob) -> list[Need]:
    """List what the job needs, each package once and its trainer first."""
    imports, facts = job.script.imports if job.script else {}, need_facts()
    trainers = {
        name: f"the import at {imports[name]}" for name in known_trainers() if name in imports
    }
    if job.trainer.name:
        trainers = {job.trainer.name: job.sign_of_trainer, **trainers}
    needs = [Need(facts.package_of(name) or name, why, True) for name, why in trainers.items()]
    if (launcher := job.launch.launcher) and launcher in facts.packages:
        needs.append(Need(launcher, f"the command `{launcher}`"))
    needs += _by_rules(job.settings, trainers)
    for module, place in imports.items():
        if package := facts.package_of(module):
            needs.append(Need(package, f"the import at {place}"))
    return distinct(needs)


def needs_of_model(model: ModelFacts) -> list[Need]:
    """List what its stored weights need to be loaded."""
    found = _by_rules([Setting("quant_method", (model.quantization,))], ())
    return [Need(need.package, f"the quantized weights of {model.name}") for need in found]


def distinct(needs: Iterable[Need]) -> list[Need]:
    first: dict[str, Need] = {}
    for need in needs:
        first.setdefault(need.package, need)
    return list(first.values())


def _by_rules(settings: Sequence[Setting], trainers: Collection[str]) -> Iterator[Need]:
    for package, rules in need_facts().packages.items():
        if reason := next(filter(None, (r.reason_in(settings, trainers) for r in rules)), None):
            yield Need(package, reason)
