"""The counter for families whose log-density is linear in features of the row."""

import math

import numpy as np

from softcount.arrays import Array, Floats
from softcount.data.column import distinct_numbers
from softcount.families.base import Counter
from softcount.kernels import linear
from softcount.kernels.elementary import TINY


class LinearCounter(Counter):
    """Counts the features that have coefficients. The next one is the row's own constant."""

    def __init__(self, coefficients: list[Floats], features: Floats) -> None:
        lanes = len(coefficients[0])
        self._coefficients = np.concatenate([*coefficients, np.ones((lanes, 1))], axis=1)
        self._features = features
        self._counts = np.zeros((lanes, self._coefficients.shape[1] - 1))

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        linear.add_products(self._features[panels], self._coefficients, tile)

    def count(self, panels: slice, tile: Floats) -> None:
        linear.count(self._features[panels], tile, self._counts)

    def counts(self) -> Floats:
        return self._counts


def floored_log(values: Floats) -> Floats:
    """A finite stand-in for log 0, so that a count of 0 times it is 0."""
    logs: Floats = np.log(np.maximum(values, TINY))
    return logs


def per_unit(counts: Floats, values: Floats) -> Floats:
    """The slope of counts × log(values)."""
    slopes: Floats = counts / np.maximum(values, TINY)
    return slopes


def zero_filled(values: Array) -> Floats:
    return np.where(np.isnan(values), 0.0, values.astype(np.float64))


def log_factorial(counts: Floats) -> Floats:
    # SciPy's would add its import to every run, and counts have few different values.
    distinct = distinct_numbers(counts)
    logs: Floats = np.array([math.lgamma(count + 1) for count in distinct.tolist()])
    return logs[np.searchsorted(distinct, counts)]


def thirds(trials: Floats) -> list[Floats]:
    """Split each row's trials into three nearly equal whole numbers."""
    return [(trials + extra) // 3 for extra in (2, 1, 0)]


def typical_trials(trials: Array) -> int:
    """The median of the rows that have any."""
    positive = trials[trials > 0]
    return math.ceil(np.median(positive)) if len(positive) else 1
