"""One pair's releases, and what its runs say of them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from .grid import FAILS, TRAINS, Cell, Grid, largest_boxes
from .pairs import Pair, Versions, allowed_cells, days_of, releases_from
from .runs import Run, Runs


class Survey:
    """The grid of one pair: its first package along one axis, and its second along the other."""

    def __init__(self, pair: Pair, runs: Runs, store: Path) -> None:
        self.pair, self._runs = pair, runs
        self.releases = [releases_from(name, oldest) for name, oldest in pair.releases.items()]
        self.allowed = allowed_cells(pair, self.releases, store)
        first, second = (
            np.array([days_of(name)[version].toordinal() for version in versions])
            for name, versions in zip(pair.packages, self.releases, strict=True)
        )
        self.days_apart = np.abs(first[:, None] - second[None])

    def versions(self, cell: Cell) -> Versions:
        return self.releases[0][cell[0]], self.releases[1][cell[1]]

    def runs(self, check: str) -> dict[Cell, Run]:
        first, second = ({v: place for place, v in enumerate(axis)} for axis in self.releases)
        return {
            (first[run.versions[0]], second[run.versions[1]]): run
            for run in self._runs.of(self.pair, check)
            if run.versions[0] in first and run.versions[1] in second
        }

    def grid(self, check: str) -> Grid:
        return Grid(self.allowed, {cell: run.ending for cell, run in self.runs(check).items()})

    def to_json(self) -> dict[str, Any]:
        checks = {check: self._check_to_json(check) for check in self.pair.checks}
        return {"packages": self.pair.packages, "releases": self.releases, "checks": checks}

    def _check_to_json(self, check: str) -> dict[str, Any]:
        def boxes(region: np.ndarray) -> list[list[str]]:
            first, second = self.releases
            return [
                [first[a], first[b], second[c], second[d]] for a, b, c, d in largest_boxes(region)
            ]

        grid, runs = self.grid(check), self.runs(check)
        errors = {run.ending: run.error for run in runs.values() if run.result == FAILS}
        return {
            "trains": boxes(grid.trains),
            "fails": [
                {"error": errors[end], "boxes": boxes(grid.regions[end])} for end in sorted(errors)
            ],
            "ran": [runs[c].versions for c in sorted(runs) if runs[c].result in (TRAINS, FAILS)],
        }
