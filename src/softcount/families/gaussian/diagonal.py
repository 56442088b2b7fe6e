"""Gaussian columns that are independent within a class."""

from functools import cached_property

import numpy as np

from softcount.arrays import Columns, Floats, Integers, Mask
from softcount.families.base import EMPTY, with_gaps
from softcount.families.gaussian.base import GaussianFamily
from softcount.families.gaussian.counters import DiagonalCounter, Measurements
from softcount.families.slots import Slot, each_column


class DiagonalFamily(GaussianFamily):
    kind = "diagonal gaussian"

    @cached_property
    def pairs(self) -> tuple[Integers, Integers]:
        return np.arange(self.d), np.arange(self.d)

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        return each_column(self.columns, "rows", "deviation", "squared deviation")

    @property
    def cost(self) -> float:
        return 0.1 * self.d

    def counter(self, theta: Floats, packed: Measurements) -> DiagonalCounter:
        return DiagonalCounter(theta, packed)

    def split_counts(self, counts: Floats) -> tuple[Floats, Floats, Floats]:
        d = self.d
        return counts[..., :d], counts[..., d : 2 * d], counts[..., 2 * d :]

    def first_flat(self, theta: Floats, margin: float) -> Integers:
        is_flat = ~(theta[..., self.d :] > margin * self.floors)
        return np.where(is_flat.any(axis=-1), is_flat.argmax(axis=-1), -1)

    def floored(self, theta: Floats) -> Floats:
        return self._with_spreads(theta, np.maximum(theta[..., self.d :], self.floors))

    def _structured(self, scatter: Floats, rows: Floats, previous: Floats) -> Floats:
        # Columns with fewer rows are topped up with what their gaps are expected to hold.
        most = rows.max(axis=-1, keepdims=True)
        scatter = np.maximum(scatter + (most - rows) * previous, most * self.floors / 2)
        return self.structure.eigenvalues(scatter, most, previous)

    def _projected(self, spreads: Floats) -> Floats:
        return np.exp(self.structure.projected(np.log(spreads)))

    def _own_moves(self, theta: Floats) -> Floats:
        return np.diag(np.concatenate([np.sqrt(theta[self.d :]), theta[self.d :]]))

    def _structured_moves(self, spreads: Floats) -> Floats:
        return self.structure.log_moves(*spreads.shape) * spreads

    def _thinness(self, theta: Floats, pooled: Floats) -> tuple[Floats, Integers]:
        shares = theta[:, self.d :] / pooled[:, self.d :]
        return shares.min(axis=1), shares.argmin(axis=1)

    def update_free(self, counts: Floats, theta: Floats, held: Mask) -> Floats:
        rows, first, second = self.split_counts(counts)
        shift = first / np.maximum(rows, EMPTY) * ~held[:, : self.d]
        return self.moved(theta, shift, second - shift * first, rows)

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        rows, first, second = self.split_counts(counts)
        variances = theta[..., self.d :]
        by_log: Floats = (second / variances - rows) / 2
        if not self.structure.is_linear:
            by_log = self.structure.projected(by_log)
        return np.concatenate([first / variances, by_log / variances], axis=-1)

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        means, deviations = theta.T[: self.d], np.sqrt(theta.T[self.d :])
        drawn = (rng.normal(means[j][classes], deviations[j][classes]) for j in range(self.d))
        return list(map(with_gaps, drawn, like, strict=True))
