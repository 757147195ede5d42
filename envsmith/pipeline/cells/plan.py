"""A plan's folder: plan.json, the locks, and what each stage left. CI carries it between jobs."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from envsmith.errors import MALFORMED, UsageError
from envsmith.files import read_text, write_json
from envsmith.findings import Finding

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Smoke:
    """One for each GPU architecture of a cell."""

    gpu: str
    arch: str
    runner: list[str]
    docker_host: str | None
    slurm: list[str]


@dataclass(frozen=True)
class Cell:
    name: str
    stack: str
    gpus: list[str]
    cuda: str
    torch: str
    python: str
    machine: str
    tags: list[str]
    lock_digest: str
    smokes: list[Smoke]


@dataclass(frozen=True)
class Omitted:
    """A combination, or a whole cell, that is not to be built."""

    name: str
    status: Literal["impossible", "failed", "verified"]
    reason: str
    cause: str | None = None
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """Of one stage of one cell."""

    findings: tuple[Finding, ...]
    keys: dict[str, Any]
    seconds: float

    @property
    def error(self) -> Finding | None:
        return next((found for found in self.findings if found.severity == "error"), None)


@dataclass(frozen=True)
class Plan:
    folder: Path
    repository: str | None
    bytecode: bool
    cells: tuple[Cell, ...]
    omitted: tuple[Omitted, ...]

    def to_json(self) -> dict[str, Any]:
        def with_status(status: str) -> list[dict[str, Any]]:
            return [asdict(omitted) for omitted in self.omitted if omitted.status == status]

        return {
            "repository": self.repository,
            "include": [{**asdict(cell), "lock": str(self.lock_path(cell))} for cell in self.cells],
            "dropped": with_status("impossible"),
            "skipped": with_status("verified"),
            "failed": with_status("failed"),
        }

    def save(self) -> None:
        fields = {**asdict(self), "format": FORMAT_VERSION}
        write_json(self.folder / "plan.json", {k: v for k, v in fields.items() if k != "folder"})
        for stale in self.folder.glob("results/*.json"):
            stale.unlink()

    @classmethod
    def load(cls, folder: Path) -> Plan:
        path, fix = (
            folder / "plan.json",
            "Run `envsmith matrix plan`, or name its folder with --dir.",
        )
        if not path.exists():
            raise UsageError.because("bad-input", f"there is no plan in {folder}", fix)
        try:
            saved = json.loads(read_text(path))
            if saved["format"] > FORMAT_VERSION:
                raise ValueError("it is of a later format")
            cells = [
                Cell(**{**c, "smokes": [Smoke(**s) for s in c["smokes"]]}) for c in saved["cells"]
            ]
            names = (name for c in cells for name in (c.name, *(s.arch for s in c.smokes)))
            if not all(re.fullmatch(r"[\w-]+", name) for name in names):
                raise ValueError("a cell has no usable name")
            omitted = tuple(Omitted(**row) for row in saved["omitted"])
            return cls(folder, saved["repository"], saved["bytecode"], tuple(cells), omitted)
        except MALFORMED as error:
            raise UsageError.because("bad-input", f"{path} is damaged: {error}", fix) from error

    def cell(self, name: str) -> Cell:
        if cell := next((cell for cell in self.cells if cell.name == name), None):
            return cell
        names = ", ".join(cell.name for cell in self.cells) or "none"
        raise UsageError.because("bad-input", f"the plan has no cell {name}", f"It has: {names}.")

    def lock_path(self, cell: Cell) -> Path:
        return lock_in(self.folder, cell.name)

    def result_path(self, cell: Cell, stage: str) -> Path:
        return self.folder / "results" / f"{cell.name}.{stage}.json"

    def outcome(self, cell: Cell, stage: str) -> Outcome | None:
        try:
            keys = json.loads(self.result_path(cell, stage).read_bytes())
            findings = tuple(map(Finding.from_dict, keys["findings"]))
            return Outcome(findings, keys, float(keys["seconds"]))
        except (FileNotFoundError, *MALFORMED):
            return None


def smoke_stage(smoke: Smoke) -> str:
    return f"smoke-{smoke.arch}"


def lock_in(folder: Path, name: str) -> Path:
    return folder / "locks" / f"pylock.{name}.toml"
