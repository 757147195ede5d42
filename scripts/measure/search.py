"""Choose the cell of a pair to run next."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, product

import numpy as np
from packaging.version import Version

from .grid import FAILS, Cell, Grid
from .pairs import CONTEXT
from .survey import Survey

# Users mostly combine releases of about the same time, so a cell's weight halves at this distance.
_DAYS_TO_HALF = 120
# Most breaks come with a new minor release, so the cells on either side of one are tried first.
_EDGE_OF_SERIES = 1.3
# The search starts from this many pairs of contemporaries.
_FIRST_RUNS = 5
# Contemporaries that are said to train are at most this share of the grid's side from a run.
_WIDEST_GAP = 0.05

# A cell, and the checks to run in it.
Choice = tuple[Cell, list[str]]
Grids = dict[str, Grid]


class Search:
    """Takes turns between settling unknown cells and looking for breaks where none is known."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self._pair = survey, survey.pair
        self._weights = 1 / (1 + survey.days_apart / _DAYS_TO_HALF)
        self._series = [[Version(v).release[:2] for v in axis] for axis in survey.releases]
        self._edges = np.outer(*map(_edges_of_series, self._series))
        # A cell leaves this if it cannot be installed. The next measuring tries it again.
        self.open = survey.allowed.copy()
        self._turn = 0
        self._last: Cell | None = None

    def next(self) -> Choice | None:
        """Return None if nothing is left to learn."""
        grids = {check: self.survey.grid(check) for check in self._pair.checks}
        ran = np.any([grid.ran for grid in grids.values()], axis=0)
        settling, contemporary = self._most_telling(grids, self.open), self._new_release(grids, ran)
        turns = [settling, contemporary, settling, self._around_islands(grids)]
        turns += [settling, contemporary, settling, self._far_from_any_run(grids, ran)]
        first = contemporary if ran.sum() < _FIRST_RUNS else turns[self._turn % len(turns)]
        self._turn += 1
        doubts = (self._beside_a_failure, self._where_rules_say, self._a_patch_from_a_failure)
        hints = chain.from_iterable(doubt(grids) for doubt in doubts)
        searches = chain(self._along_a_costly_release(grids), hints, first, *turns)
        choice = next((c for c in searches if self.open[c[0]]), None)
        self._last = choice and choice[0]
        return choice

    def _along_a_costly_release(self, grids: Grids) -> Iterator[Choice]:
        if self._pair.costly and self._last:
            axis = self._pair.packages.index(self._pair.costly)
            line = np.indices(self.open.shape)[axis] == self._last[axis]
            yield from self._most_telling(grids, self.open & line)

    def _beside_a_failure(self, grids: Grids) -> Iterator[Choice]:
        """What breaks one check may break another, so try that once for each error."""
        for grid, (check, other) in product(grids.values(), grids.items()):
            for ending, region in grid.regions.items():
                said_to_train = region & other.trains
                if ending.startswith(FAILS) and not (said_to_train & other.ran).any():
                    yield from ((c, [check]) for c in self._best(self._weights * said_to_train))

    def _a_patch_from_a_failure(self, grids: Grids) -> Iterator[Choice]:
        """A patch release seldom mends a break, so it is not taken on trust that one did."""
        for check, grid in grids.items():
            failed = [cell for cell, ending in grid.endings.items() if ending.startswith(FAILS)]
            for cell, axis, step in product(failed, (0, 1), (-1, 1)):
                series, place = self._series[axis], cell[axis] + step
                there = (place, cell[1]) if axis == 0 else (cell[0], place)
                is_a_patch = 0 <= place < len(series) and series[place] == series[cell[axis]]
                if is_a_patch and grid.trains[there] and not grid.ran[there]:
                    yield there, [check]

    def _where_rules_say(self, grids: Grids) -> Iterator[Choice]:
        """Run a cell that a written rule calls broken, if it is only inferred to train."""
        for rule in CONTEXT.matrix.conflicts:
            if rule.when.keys() == set(self._pair.packages):
                axes = zip(self._pair.packages, self.survey.releases, strict=True)
                inside = np.outer(*([v in rule.when[name] for v in axis] for name, axis in axes))
                for check, grid in grids.items():
                    doubtful = inside & grid.trains
                    if not (doubtful & grid.ran).any():
                        yield from ((c, [check]) for c in self._best(self._weights * doubtful))

    def _around_islands(self, grids: Grids) -> Iterator[Choice]:
        for grid in grids.values():
            for cell in grid.edges_of_islands():
                yield cell, [check for check in grids if not grids[check].ran[cell]]

    def _most_telling(self, grids: Grids, among: np.ndarray) -> Iterator[Choice]:
        worth = sum(grid.worth(self._weights * among) for grid in grids.values())
        for cell in self._best(worth * self._edges * among):
            yield cell, [check for check, grid in grids.items() if grid.unknown[cell]]

    def _new_release(self, grids: Grids, ran: np.ndarray) -> Iterator[Choice]:
        """Run each release with its contemporary, since no search finds one bad release."""
        trained = np.any([grid.ran & grid.trains for grid in grids.values()], axis=0)
        weights = self._weights * self.open
        for axis in (1, 0) if self._pair.every_first else (1,):
            across = 1 - axis
            contemporaries = np.zeros_like(ran)
            np.put_along_axis(contemporaries, weights.argmax(across, keepdims=True), True, across)
            untried = contemporaries & ~ran & ~trained.any(across, keepdims=True)
            places = np.indices(ran.shape)[axis]
            gaps = np.abs(places[..., None] - [*places[ran], -ran.shape[axis]]).min(-1)
            yield from ((cell, [*grids]) for cell in self._best(untried * (gaps + 1)))

    def _far_from_any_run(self, grids: Grids, ran: np.ndarray) -> Iterator[Choice]:
        """A break that a later release mended hides between runs that trained."""
        cells = np.argwhere(np.ones_like(ran))
        runs = np.array([*np.argwhere(ran), np.negative(ran.shape)])
        gaps = np.abs((cells[:, None] - runs) / ran.shape).max(-1).min(-1).reshape(ran.shape)
        trains = np.any([grid.trains for grid in grids.values()], axis=0)
        excess = np.maximum(gaps * np.sqrt(self._weights) - _WIDEST_GAP, 0) * trains
        for cell in self._best(excess):
            yield cell, [check for check, grid in grids.items() if grid.trains[cell]]

    def _best(self, scores: np.ndarray) -> Iterator[Cell]:
        if (scores := scores * self.open).any():
            first, second = np.unravel_index(scores.argmax(), scores.shape)
            yield int(first), int(second)


def _edges_of_series(series: list[tuple[int, ...]]) -> np.ndarray:
    padded = [None, *series, None]
    is_inside = [len({*padded[place : place + 3]}) == 1 for place in range(len(series))]
    return np.where(is_inside, 1, _EDGE_OF_SERIES)
