"""Weighted sums of products of columns, for each lane."""

import numpy as np

from softcount.arrays import Floats, Integers
from softcount.kernels import correlated
from softcount.kernels.layout import aligned_zeros, round_up


def triangle_positions(side: int) -> Integers:
    """For each entry of a symmetric matrix, its place in the lower triangle, row by row."""
    below, beside = np.tril_indices(side)
    positions = np.empty((side, side), int)
    positions[below, beside] = positions[beside, below] = np.arange(len(below))
    return positions


class ScatterCounter:
    """Moments of `values` around each lane's centre, which is the start of its row of `centres`."""

    def __init__(self, values: Floats, centres: Floats) -> None:
        self._values, self._centres, self._d = values, centres, values.shape[1]
        lanes, self.side = len(centres), round_up(self._d, correlated.SIDE)
        self.scratch = aligned_zeros(2, self.side, correlated.SCRATCH_LINE)
        self._counts = np.zeros((lanes, (self._d + 1) * (self._d + 2) // 2))
        self._scatter = np.zeros((lanes, self.side, self.side))

    def count(self, panels: slice, tile: Floats) -> None:
        correlated.count(
            self._values[panels], self._centres, tile, self.scratch, self._counts, self._scatter
        )

    def moments(self) -> Floats:
        """Rows, then first moments, then the lower triangle of second moments."""
        correlated.pack_scatter(self._scatter, self._d, self._counts)
        return self._counts

    def products(self) -> Floats:
        """The lower triangle alone."""
        return self.moments()[:, 1 + self._d :]
