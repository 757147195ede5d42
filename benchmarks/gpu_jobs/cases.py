"""The jobs of cases.yaml, their files and their results."""

import hashlib
import json
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import yaml

HERE = Path(__file__).absolute().parent
_CASES = yaml.safe_load((HERE / "cases.yaml").read_text())


@dataclass(frozen=True)
class Case:
    """One job. It is laid out in ROOT/jobs, and shares its model in ROOT/models."""

    root: Path
    name: str
    command: list[str]
    env: str = "trl"
    model: str | None = None
    config: dict = field(default_factory=dict)
    rows: dict | None = None
    cause: str | None = None

    @property
    def is_sound(self):
        return self.model is not None

    @property
    def folder(self):
        return self.root / "jobs" / self.name

    @property
    def model_folder(self):
        digest = hashlib.sha1(repr((self.model, self.config)).encode()).hexdigest()
        return self.root / "models" / digest[:8]

    def path(self, step, suffix=".json"):
        return self.root / "results" / f"{self.name}.{step}{suffix}"

    def result(self, step):
        return json.loads(self.path(step).read_text()) if self.path(step).exists() else None

    def lay_out(self):
        # These need the Hub and tokenizers, which the other steps do without.
        from benchmarks.stand_ins.data import data_file
        from benchmarks.stand_ins.models import model_files

        for folder in (self.folder / "data", self.root / "results"):
            folder.mkdir(parents=True, exist_ok=True)
        for word in self.command:
            if word.endswith(".py"):
                shutil.copy(HERE / word, self.folder)
            elif word in _CASES["files"]:
                (self.folder / word).write_text(_CASES["files"][word])
        if not self.is_sound:
            return
        (self.folder / "data/train.jsonl").write_bytes(data_file("train.jsonl", **self.rows))
        files = dict(model_files(self.model))
        files["config.json"] = json.dumps(json.loads(files["config.json"]) | self.config).encode()
        self.model_folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (self.model_folder / name).write_bytes(content)
        (self.folder / "model").unlink(missing_ok=True)
        (self.folder / "model").symlink_to(Path("../../models", self.model_folder.name))


def _sound(root, name, command=None, script=None, **fields):
    words = ["python", script] if script else f"{command} {_CASES['flags']}".split()
    return Case(root, name, words, **fields)


def matching(pattern, root):
    cases = [_sound(root, name, **fields) for name, fields in _CASES["sound"].items()]
    for name, cause in _CASES["failing"].items():
        cases.append(Case(root, name, ["python", "failing.py", name], cause=cause))
    return [case for case in cases if re.search(pattern, case.name)]
