"""A plan's folder: plan.json, the locks, and what each stage left. CI carries it between jobs."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from envsmith.errors import MALFORMED, UsageError
from envsmith.findings import Finding
from envsmith.smoke.backends import BACKENDS, BackendInfo
from envsmith.smoke.report import json_with_keys
from envsmith.util.files import read_text, refuse_foreign, write_json

FORMAT_VERSION = 1
_PLAN = "plan.json"
_RESULT_NAME = re.compile(r"[\w-]+\.(build|smoke-\w+|publish)\.json")
_is_plan = json_with_keys("format", "repository", "bytecode", "cells", "omitted")
_is_result = json_with_keys("schema", "findings", "seconds")


@dataclass(frozen=True)
class SmokeJob:
    """The smoke test of a cell on one of its GPU architectures."""

    gpu: str
    arch: str
    # The labels of its GitHub runner.
    runner: list[str]
    # Each back end's options for this GPU, by the key of the matrix file.
    options: Mapping[str, Sequence[str]]

    @property
    def stage(self) -> str:
        return f"smoke-{self.arch}"

    def options_for(self, info: BackendInfo) -> tuple[str, ...]:
        options = tuple(self.options.get(info.matrix_key or "", ()))
        return options[:1] if info.single_plan_key else options

    def to_json(self) -> dict[str, Any]:
        keys: dict[str, Any] = {"gpu": self.gpu, "arch": self.arch, "runner": self.runner}
        for info in BACKENDS:
            options = list(self.options_for(info))
            if info.single_plan_key:
                keys[info.single_plan_key] = options[0] if options else None
            elif info.matrix_key:
                keys[info.matrix_key] = options
        return keys

    @classmethod
    def from_json(cls, keys: dict[str, Any]) -> SmokeJob:
        options = {}
        for info in BACKENDS:  # A plan that is older than a back end lacks its key.
            value = keys.pop(info.single_plan_key or info.matrix_key or "", None)
            if value and info.matrix_key:
                options[info.matrix_key] = [value] if info.single_plan_key else value
        return cls(**keys, options=options)


@dataclass(frozen=True)
class Cell:
    """One image of the matrix, which is built, tested and published."""

    name: str
    stack: str
    gpus: list[str]
    cuda: str
    torch: str
    python: str
    machine: str
    tags: list[str]
    lock_digest: str
    smokes: list[SmokeJob]

    @property
    def stages(self) -> list[str]:
        return ["build", *(job.stage for job in self.smokes), "publish"]

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "smokes": [job.to_json() for job in self.smokes]}


@dataclass(frozen=True)
class OmittedCell:
    """A combination, or a whole cell, that is not to be built."""

    name: str
    status: Literal["impossible", "failed", "verified"]
    reason: str
    cause: str | None = None
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class StageResult:
    """What one stage of one cell left in the plan's folder."""

    findings: tuple[Finding, ...]
    keys: dict[str, Any]
    seconds: float

    @property
    def error(self) -> Finding | None:
        return next((found for found in self.findings if found.severity == "error"), None)


@dataclass(frozen=True)
class MatrixPlan:
    """The cells to build and those left out, with the folder that holds their files."""

    folder: Path
    repository: str | None
    bytecode: bool
    cells: tuple[Cell, ...]
    omitted: tuple[OmittedCell, ...]

    @property
    def is_all_impossible(self) -> bool:
        return not self.cells and all(omitted.status == "impossible" for omitted in self.omitted)

    def to_json(self) -> dict[str, Any]:
        omitted = list(map(asdict, self.omitted))
        return {
            "repository": self.repository,
            "include": [{**c.to_json(), "lock": str(self.lock_path(c))} for c in self.cells],
            "dropped": [cell for cell in omitted if cell["status"] == "impossible"],
            "skipped": [cell for cell in omitted if cell["status"] == "verified"],
            "failed": [cell for cell in omitted if cell["status"] == "failed"],
        }

    def save(self, *, force: bool) -> None:
        """Remove an earlier plan's results too. The user's own files in the folder stay."""
        needed = [self.result_path(cell, stage) for cell in self.cells for stage in cell.stages]
        for path in needed:
            refuse_foreign(path, _is_result, force=force)
        for path in (*needed, *filter(_holds_a_result, self.folder.glob("results/*.json"))):
            path.unlink(missing_ok=True)
        fields = asdict(self) | {"cells": [cell.to_json() for cell in self.cells]}
        del fields["folder"]
        write_json(self.folder / _PLAN, {**fields, "format": FORMAT_VERSION})

    @staticmethod
    def refuse_foreign(folder: Path, *, force: bool) -> None:
        refuse_foreign(folder / _PLAN, _is_plan, force=force)

    @classmethod
    def load(cls, folder: Path) -> MatrixPlan:
        path, fix = folder / _PLAN, "Run `envsmith matrix plan`, or name its folder with --dir."
        if not path.exists():
            raise UsageError.because("bad-input", f"there is no plan in {folder}", fix)
        try:
            saved = json.loads(read_text(path))
            if saved["format"] > FORMAT_VERSION:
                raise ValueError("it is of a later format")
            for cell in saved["cells"]:
                cell["smokes"] = list(map(SmokeJob.from_json, cell["smokes"]))
            cells = [Cell(**cell) for cell in saved["cells"]]
            names = (name for c in cells for name in (c.name, *(s.arch for s in c.smokes)))
            if not all(re.fullmatch(r"[\w-]+", name) for name in names):
                raise ValueError("a cell has no usable name")
            omitted = tuple(OmittedCell(**row) for row in saved["omitted"])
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

    def forget(self, cell: Cell, stage: str) -> None:
        path = self.result_path(cell, stage)
        if path.exists() and not _holds_a_result(path):
            message = f"{path} exists, and envsmith did not write it"
            raise UsageError.because("would-overwrite", message, "Move it away.")
        path.unlink(missing_ok=True)

    def result(self, cell: Cell, stage: str) -> StageResult | None:
        try:
            keys = json.loads(self.result_path(cell, stage).read_bytes())
            findings = tuple(map(Finding.from_dict, keys.pop("findings")))
            return StageResult(findings, keys, float(keys["seconds"]))
        except (FileNotFoundError, *MALFORMED):
            return None


def _holds_a_result(path: Path) -> bool:
    try:
        return bool(_RESULT_NAME.fullmatch(path.name)) and _is_result(read_text(path))
    except UsageError:
        return False


def lock_in(folder: Path, name: str) -> Path:
    return folder / "locks" / f"pylock.{name}.toml"
