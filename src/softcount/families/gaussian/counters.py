"""Gaussian moments, counted around each class's current mean.

Raw moments would lose the variance of a tight class that lies far from zero.
"""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from softcount.arrays import Columns, Floats
from softcount.families.base import Counter
from softcount.families.scatter import ScatterCounter
from softcount.kernels import cholesky, conditional, correlated, diagonal
from softcount.kernels.layout import (
    aligned_zeros,
    from_lane_major,
    lane_major_zeros,
    to_lane_major,
    to_panels,
)
from softcount.kernels.simd import OCTET, PANEL


class Measurements(NamedTuple):
    values: Floats
    has_gaps: bool

    @classmethod
    def of(cls, columns: Columns) -> Measurements:
        values = to_panels(columns)
        return cls(values, bool(np.isnan(values.sum())))


class GaussianCounter(Counter):
    @abstractmethod
    def shift_log_peaks(self, offsets: Floats) -> None:
        """Add to each lane's log-density, for each independent block of columns that a row has."""


class DiagonalCounter(GaussianCounter):
    """Counts each column's rows, then first moments, then second moments."""

    def __init__(self, theta: Floats, packed: Measurements) -> None:
        self._values, self._has_gaps = packed
        self._terms = diagonal.prepare(theta)
        self._counts = np.zeros((len(theta), 3 * self._values.shape[1]))

    def shift_log_peaks(self, offsets: Floats) -> None:
        self._terms[..., 2] += offsets
        self._terms[..., 3] += offsets.cumsum(axis=1)

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        diagonal.add_log_density(self._values[panels], self._has_gaps, self._terms, tile)

    def count(self, panels: slice, tile: Floats) -> None:
        diagonal.count(self._values[panels], self._has_gaps, self._terms, tile, self._counts)

    def counts(self) -> Floats:
        return self._counts


class CorrelatedCounter(GaussianCounter):
    """Counts rows, then first moments, then the lower triangle of second moments."""

    def __init__(self, theta: Floats, packed: Measurements, floors: Floats) -> None:
        self._theta, self._values, self._d = theta, packed.values, len(floors)
        self._scatter = ScatterCounter(packed.values, theta)
        side = self._scatter.side
        self._inverses, self._log_peaks = np.zeros((len(theta), side, side)), np.empty(len(theta))
        cholesky.whiten(
            theta, floors, self._inverses, self._log_peaks, cholesky.scratch_for(self._d)
        )

    def shift_log_peaks(self, offsets: Floats) -> None:
        self._log_peaks += offsets[:, 0]

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        values, scratch = self._values[panels], self._scatter.scratch
        correlated.add_log_density(
            values, self._theta, self._inverses, self._log_peaks, scratch, tile
        )

    def count(self, panels: slice, tile: Floats) -> None:
        self._scatter.count(panels, tile)

    def counts(self) -> Floats:
        return self._scatter.moments()


class ConditionalCounter(CorrelatedCounter):
    """Adds the conditional moments of missing cells."""

    def __init__(self, theta: Floats, packed: Measurements, floors: Floats) -> None:
        super().__init__(theta, packed, floors)
        d, lanes = self._d, len(theta)
        inverses = self._inverses[:, :d, :d]
        self._means = to_lane_major(theta[:, :d].copy())
        self._precisions = to_lane_major((inverses.mT @ inverses).reshape(lanes, -1))
        self._workspace = aligned_zeros(d + conditional.SPARE_LINES, max(d, PANEL), OCTET)
        self._expected = lane_major_zeros(lanes, 1 + theta.shape[1])

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        super().add_log_density(panels, tile)
        conditional.add_log_density(
            self._values[panels], self._means, self._precisions, self._workspace, tile
        )

    def count(self, panels: slice, tile: Floats) -> None:
        super().count(panels, tile)
        values = self._values[panels]
        conditional.count(
            values, self._means, self._precisions, tile, self._workspace, self._expected
        )

    def counts(self) -> Floats:
        return super().counts() + from_lane_major(self._expected, len(self._theta))
