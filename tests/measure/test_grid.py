"""The search for edges, on grids whose every cell is known to the test."""

import numpy as np
import pytest

from scripts.measure.grid import TRAINS, Grid, largest_boxes

SHAPE = 40, 24
EVERY_CELL = np.ones(SHAPE, dtype=bool)
CONTEMPORARIES = [(0, 0), (10, 6), (20, 12), (30, 18), (39, 23)]


def truth_of(*breaks):
    endings = np.full(SHAPE, TRAINS, dtype=object)
    for ending, cells in reversed(breaks):
        endings[cells] = ending
    return endings


def searched(truth, first_runs=CONTEMPORARIES):
    endings = {cell: truth[cell] for cell in first_runs}
    while True:
        grid = Grid(EVERY_CELL, dict(endings))
        cell = next(grid.edges_of_islands(), None)
        if cell is None and not grid.unknown.any():
            return grid
        cell = cell or np.unravel_index(grid.worth(np.ones(SHAPE)).argmax(), SHAPE)
        assert cell not in endings
        endings[tuple(map(int, cell))] = truth[cell]


@pytest.mark.parametrize(
    "breaks",
    [
        [],
        [("removed", np.s_[25:, :9])],
        [("too old", np.s_[:7, 15:]), ("removed", np.s_[33:, :17]), ("renamed", np.s_[22:, :11])],
    ],
)
def test_a_tenth_of_the_cells_gives_every_edge(breaks):
    truth = truth_of(*breaks)
    grid = searched(truth)
    assert len(grid.endings) < truth.size / 10
    for ending, region in grid.regions.items():
        assert (region == (truth == ending)).all()


def test_one_run_of_a_bad_release_leads_to_its_whole_row():
    truth = truth_of(("bad release", np.s_[:, 12]))
    assert (searched(truth).regions["bad release"] == (truth == "bad release")).all()


def test_an_error_that_came_twice_has_the_edges_of_both_islands():
    truth = truth_of(("error", np.s_[:2, 6]), ("error", np.s_[:3, 12:16]))
    grid = searched(truth, [*CONTEMPORARIES, (0, 6), (2, 13), (0, 9), (0, 23), (39, 0)])
    assert (grid.regions["error"] == (truth == "error")).all()


def test_nothing_is_inferred_between_runs_in_which_both_releases_grew_newer():
    grid = Grid(EVERY_CELL, {(0, 0): TRAINS, (5, 5): TRAINS})
    assert np.argwhere(grid.trains).tolist() == [[0, 0], [5, 5]]


def test_two_different_errors_say_nothing_of_the_cells_between_them():
    grid = Grid(EVERY_CELL, {(10, 5): "one", (20, 5): "another"})
    assert grid.unknown[11:20, 5].all()


def test_cells_that_two_endings_claim_are_unknown():
    endings = {(5, 10): TRAINS, (15, 10): TRAINS, (10, 5): "error", (10, 15): "error"}
    grid = Grid(EVERY_CELL, endings)
    assert grid.unknown[10, 10]
    assert grid.trains[9, 10]


def test_a_cell_that_two_failures_claim_fails():
    endings = {(5, 10): "fails: A", (15, 10): "fails: A", (10, 5): "fails: B", (10, 15): "fails: B"}
    regions = Grid(EVERY_CELL, endings).regions
    assert [ending for ending, region in regions.items() if region[10, 10]] == ["fails: A"]
    assert regions["fails: B"][10, 9]


def test_boxes_cover_a_region_and_no_more():
    region = np.random.default_rng(0).random(SHAPE) < 0.7
    covered = np.zeros(SHAPE, dtype=bool)
    for left, right, top, bottom in largest_boxes(region):
        covered[left : right + 1, top : bottom + 1] = True
    assert (covered == region).all()
