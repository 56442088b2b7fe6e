"""Partitions of the rows around random seed rows, as starting points for EM.

`points` has shape (panels, columns, 32), with NaN for gaps. Two different values in a nominal
column are as far apart as two typical values of a standardised one.
"""

import numpy as np

from softcount.arrays import Array, Floats, Mask
from softcount.kernels.compile import inlined, kernel
from softcount.kernels.simd import PANEL, Vector, full, if_equal, if_less, load, store, total


@inlined
def _distance(points: Floats, is_nominal: Mask, seed: int, panel: int) -> Vector:
    distance = full(0.0, PANEL)
    for j in range(points.shape[1]):
        gap = load(points, (panel, j), PANEL) - points[seed // PANEL, j, seed % PANEL]
        square = if_equal(gap, 0.0, 0.0, 3.0) if is_nominal[j] else gap * gap
        distance += if_equal(gap, gap, square, 1.0)
    return distance


@inlined
def _draw(weights: Floats, nearest: Floats, by_distance: bool, chance: float) -> int:
    """A row, in proportion to its weight, times its distance if asked."""
    mass = full(0.0, PANEL)
    for panel in range(len(weights)):
        weight = load(weights, (panel,), PANEL)
        mass += weight * load(nearest, (panel,), PANEL) if by_distance else weight
    rest, drawn = chance * total(mass), 0
    for panel in range(len(weights)):
        weight = load(weights, (panel,), PANEL)
        in_panel = total(weight * load(nearest, (panel,), PANEL) if by_distance else weight)
        if in_panel <= rest:
            rest -= in_panel
            continue
        for row in range(PANEL):
            share = weights[panel, row] * (nearest[panel, row] if by_distance else 1.0)
            drawn = panel * PANEL + row if share > 0 and rest >= 0 else drawn
            rest -= share
        break
    return drawn


@kernel
def partition(
    points: Floats, is_nominal: Mask, weights: Floats, given: Array, chances: Floats,
    spread_out: bool, nearest: Floats, owners: Floats,
) -> None:  # fmt: skip
    """Write each row's nearest seed to `owners`, and its squared distance to `nearest`.

    Class k's seed is row `given[k]`, or is drawn if that is negative. To `spread_out` is greedy
    k-means++: each of `chances[k]` draws a row by distance, and the most useful one is kept.
    """
    for panel in range(len(points)):
        store(nearest, (panel,), full(1e300, PANEL))
    for k in range(len(given)):
        seed, least = given[k], 1e308
        by_distance = spread_out and k > 0
        n_trials = 0 if seed >= 0 else chances.shape[1] if by_distance else 1
        for trial in range(n_trials):
            candidate = _draw(weights, nearest, by_distance, chances[k, trial])
            left = full(0.0, PANEL)
            for panel in range(len(points) if n_trials > 1 else 0):
                new = _distance(points, is_nominal, candidate, panel)
                old = load(nearest, (panel,), PANEL)
                left += load(weights, (panel,), PANEL) * if_less(new, old, new, old)
            if trial == 0 or total(left) < least:
                seed, least = candidate, total(left)
        for panel in range(len(points)):
            new, old = _distance(points, is_nominal, seed, panel), load(nearest, (panel,), PANEL)
            store(nearest, (panel,), if_less(new, old, new, old))
            store(owners, (panel,), if_less(new, old, k, load(owners, (panel,), PANEL)))


@kernel
def assign(
    points: Floats, weights: Floats, centres: Floats, nearest: Floats, owners: Floats
) -> Floats:
    """One step of k-means on complete rows. Writes as `partition` does, and returns each centre's
    weighted sums of the columns, then its weight."""
    d = points.shape[1]
    sums = np.zeros((len(centres), d + 1))
    for panel in range(len(points)):
        least, owner = full(1e300, PANEL), full(0.0, PANEL)
        for k in range(len(centres)):
            distance = full(0.0, PANEL)
            for j in range(d):
                gap = load(points, (panel, j), PANEL) - centres[k, j]
                distance += gap * gap
            owner = if_less(distance, least, k, owner)
            least = if_less(distance, least, distance, least)
        store(nearest, (panel,), least)
        store(owners, (panel,), owner)
        for row in range(PANEL):
            k, weight = int(owners[panel, row]), weights[panel, row]
            sums[k, d] += weight
            for j in range(d):
                sums[k, j] += weight * points[panel, j, row]
    return sums
