"""What the runs of one check say of the cells that were not run, and which cell to run next.

A break sets in when one package grows newer or the other older, and then lasts. So if two runs
end alike, and one has the newer first package and the older second, the cells between them end
alike too, unless a run among them says otherwise.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

TRAINS, FAILS = "trains", "fails"
# The places of the two releases in their lists.
Cell = tuple[int, int]
# The first and last place along each axis.
Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Grid:
    """The cells of one check of one pair, and how each that was run ended."""

    allowed: np.ndarray
    endings: Mapping[Cell, str]

    @cached_property
    def _runs(self) -> dict[str, np.ndarray]:
        kinds = dict.fromkeys(self.endings.values())
        return {k: np.array([c for c, e in self.endings.items() if e == k]) for k in kinds}

    def _marked(self, cells: np.ndarray) -> np.ndarray:
        marks = np.zeros(self.allowed.shape, dtype=bool)
        marks[tuple(cells.T)] = True
        return marks

    def _boxes(self, cells: np.ndarray, ending: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the box from each cell to each run with this ending, and whether it is sound."""
        ours, runs = cells[:, None], self._runs[ending][None]
        low, high = np.minimum(ours, runs), np.maximum(ours, runs)
        boxes = np.stack([low[..., 0], high[..., 0], low[..., 1], high[..., 1]])
        others = self.ran & ~self._marked(self._runs[ending])
        return boxes, ((ours - runs).prod(-1) <= 0) & (_sums(others, boxes) == 0)

    @cached_property
    def regions(self) -> dict[str, np.ndarray]:
        """Map each ending to its cells.

        A cell that two endings claim belongs to neither, unless both are failures: then it has
        both faults, and the first is told.
        """
        claims = {}
        for ending, runs in self._runs.items():
            boxes, is_sound = self._boxes(runs, ending)
            claims[ending] = _covered(self.allowed.shape, boxes[:, is_sound])
        failing = np.zeros_like(self.allowed)
        for ending, claim in claims.items():
            if ending.startswith(FAILS):
                claim &= ~failing
                failing |= claim
        undisputed = sum(claims.values(), np.zeros(self.allowed.shape)) == 1
        return {ending: claim & undisputed for ending, claim in claims.items()}

    @cached_property
    def unknown(self) -> np.ndarray:
        return self.allowed & ~np.any([~self.allowed, *self.regions.values()], axis=0)

    @property
    def trains(self) -> np.ndarray:
        return self.regions.get(TRAINS, np.zeros_like(self.allowed))

    @cached_property
    def ran(self) -> np.ndarray:
        return self._marked(np.array(list(self.endings), dtype=int).reshape(-1, 2))

    def worth(self, weights: np.ndarray) -> np.ndarray:
        """Estimate the weight of the unknown cells that running each cell would settle."""
        cells, open_weights = np.argwhere(self.unknown), weights * self.unknown
        gain, chances = np.zeros(len(cells)), np.full(len(cells), 1e-9)
        for ending, runs in self._runs.items():
            boxes, is_sound = self._boxes(cells, ending)
            settled = _sums(open_weights, boxes) * is_sound
            offsets = cells[:, None] - runs[None]
            is_beyond = offsets[..., 0] > offsets[..., 1]
            # The nearer a run, the likelier its ending.
            chance = np.abs(offsets / self.allowed.shape).sum(-1).min(1) ** -2
            gain += chance * ((settled * is_beyond).max(1) + (settled * ~is_beyond).max(1))
            chances += chance
        worth = open_weights.astype(float)
        worth[tuple(cells.T)] += gain / chances
        return worth

    def edges_of_islands(self) -> Iterator[Cell]:
        """Yield cells that would bound a break that came and went, as a bad release does."""
        sound = self._runs.get(TRAINS, np.empty((0, 2)))
        for ending, runs in self._runs.items():
            # One error may have several islands, each with edges of its own.
            for left, right, top, bottom in largest_boxes(self.regions[ending]):
                inside = runs[((left, top) <= runs).all(1) & (runs <= (right, bottom)).all(1)]
                sides = [(inside[:, None] - sound[None]) * sign for sign in ((1, -1), (-1, 1))]
                is_amid = np.all([(side >= 0).all(-1).any(-1) for side in sides], axis=0)
                if ending != TRAINS and is_amid.any():
                    for axis, step in product((0, 1), (-1, 1)):
                        yield from self._next_outwards(inside, axis, step)

    def _next_outwards(self, runs: np.ndarray, axis: int, step: int) -> Iterator[Cell]:
        """Go twice as far each time, and then halve the gap to the first run that differs."""
        cell = max(runs.tolist(), key=lambda run: run[axis] * step)
        free = []
        for place in range(cell[axis] + step, self.allowed.shape[axis] if step > 0 else -1, step):
            there = (place, cell[1]) if axis == 0 else (cell[0], place)
            if there in self.endings:
                yield from free[len(free) // 2 :][:1]
                return
            if self.allowed[there]:
                free.append(there)
        yield from free[: 2 * np.ptp(runs[:, axis]) + 1][-1:]


def largest_boxes(region: np.ndarray) -> list[Box]:
    """Cover a region with boxes that each reach as far as it lets them."""
    boxes: dict[Box, None] = {}
    for row in range(region.shape[1]):
        edges = np.flatnonzero(np.diff(region[:, row], prepend=False, append=False))
        for start, end in edges.reshape(-1, 2).tolist():
            gaps = np.flatnonzero(~region[start:end].all(0)).tolist()
            first = max((gap + 1 for gap in gaps if gap < row), default=0)
            last = min((gap - 1 for gap in gaps if gap > row), default=region.shape[1] - 1)
            boxes[start, end - 1, first, last] = None
    return sorted(boxes)


def _sums(values: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    totals = np.pad(values.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    left, right, top, bottom = boxes[0], boxes[1] + 1, boxes[2], boxes[3] + 1
    return totals[right, bottom] - totals[left, bottom] - totals[right, top] + totals[left, top]


def _covered(shape: tuple[int, ...], boxes: np.ndarray) -> np.ndarray:
    changes = np.zeros((shape[0] + 1, shape[1] + 1), dtype=int)
    left, right, top, bottom = boxes[0], boxes[1] + 1, boxes[2], boxes[3] + 1
    for x, y, sign in ((left, top, 1), (right, top, -1), (left, bottom, -1), (right, bottom, 1)):
        np.add.at(changes, (x, y), sign)
    return changes.cumsum(0).cumsum(1)[:-1, :-1] > 0
