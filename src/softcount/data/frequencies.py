"""A column's different values, and the rows that have each: what its shape is judged from."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from softcount.arrays import Array, Floats, Integers, Mask
from softcount.data.column import distinct_numbers

_MOST_ROWS, _GLIMPSE = 25_000, 1_000
_TIED = 8  # rows on one value, which are enough for a class to collapse onto


@lru_cache(4)
def some_rows(n_rows: int, most: int = _MOST_ROWS) -> Integers | slice:
    """Enough of them to show a shape. The steps are uneven, in case the rows go in cycles."""
    if n_rows <= most:
        return slice(None)
    return (np.arange(most) * n_rows + np.random.default_rng(0).integers(n_rows, size=most)) // most


@dataclass(frozen=True)
class Frequencies:
    values: Floats  # in order
    sizes: Floats  # in rows

    @classmethod
    def of(cls, cells: Array, weights: Floats) -> Frequencies:
        chosen = some_rows(len(cells))
        if len(cells) > _MOST_ROWS and np.isnan(cells[chosen]).mean() > 0.9:
            chosen = np.flatnonzero(~np.isnan(cells))
        cells, weights = cells[chosen].astype(np.float64), weights[chosen]
        seen = ~np.isnan(cells) & (weights > 0)
        cells, weights = cells[seen], weights[seen]
        if not len(cells) or weights.min() == weights.max():
            values, counts = np.unique_counts(cells)
            return cls(values, counts * float(weights.max(initial=1)))
        values, which = np.unique_inverse(cells)
        return cls(values, np.bincount(which, weights) / min(float(weights.mean()), 1))

    @cached_property
    def n(self) -> float:
        return float(self.sizes.sum())

    def quantiles(self, *shares: float) -> Floats:
        return self.values[np.searchsorted(self.sizes.cumsum()[:-1], np.multiply(shares, self.n))]

    def mean(self, of_values: Floats) -> float:
        return float((self.sizes * of_values).sum() / self.n)

    @cached_property
    def variance(self) -> float:
        return self.mean((self.values - self.mean(self.values)) ** 2)

    @cached_property
    def _scores(self) -> Floats:
        return (self.values - self.mean(self.values)) / math.sqrt(self.variance or 1)

    @property
    def skewness(self) -> float:
        return self.mean(self._scores**2 * self._scores)

    @property
    def kurtosis(self) -> float:
        return self.mean((self._scores**2) ** 2)

    @property
    def commonest_share(self) -> float:
        """Less what chance, or one heavy row, could have added."""
        most = float(self.sizes.max())
        return max(most - 2 * math.sqrt(most) - float(self.sizes.min()), 0) / self.n

    @cached_property
    def _is_tied(self) -> Mask:
        return self.sizes >= max(self.n / 100, _TIED)

    @property
    def rounding(self) -> float:
        """Sheppard's step² / 12, for the widest step beside a value with many ties."""
        if len(self.values) < 2 or not self._is_tied.any():
            return 0.0
        steps = np.diff(self.values)
        widths = np.minimum(np.append(steps[0], steps), np.append(steps, steps[-1]))
        return float(f"{min(widths[self._is_tied].max() ** 2, self.variance) / 12:.3g}")

    @property
    def heaping(self) -> float:
        """The variance within as much of a normal's peak as would hold the largest heap."""
        if len(self.values) < 2 or not self._is_tied.any():
            return 0.0
        sizes = self.sizes
        beside = np.maximum(np.append(0, sizes[:-1]), np.append(sizes[1:], 0))
        share = (sizes - beside - 2 * np.sqrt(sizes + beside))[self._is_tied].max() / self.n
        # To a power of 2, so that a sample of the rows gives the same.
        return (
            2.0 ** round(math.log2(math.tau / 12 * share**2 * self.variance))
            if share > 0.01
            else 0.0
        )


def may_have_ties(cells: Array) -> bool:
    """A quick look. A value with 1% of a long column's rows would repeat in this many."""
    if len(cells) <= _GLIMPSE:  # a heavy row counts as many ties
        return True
    some = cells[some_rows(len(cells), _GLIMPSE)]
    return len(distinct_numbers(some)) < len(some) - 2
