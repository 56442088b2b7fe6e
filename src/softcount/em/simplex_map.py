"""Probabilities that add up to 1, when some are fixed and some are equal.

The unknowns are one value for each tie, and what each simplex has left for its free levels.
Simplices with the same ties leave the same, so they merge. Where no two of the merged ones share a
tie, the estimate is a ratio of counts (Mooijaart and van der Heijden 1992, Psychometrika 57).
"""

from collections.abc import Sequence

import numpy as np

from softcount.arrays import Floats, Integers
from softcount.families.base import EMPTY, ratio
from softcount.families.simplex import Simplices

_NEWTON_STEPS = 60
_LEAST_COUNT = 1e-14  # of the total, to keep Newton's steps inside the boundary


class SimplexMap:
    def __init__(self, sizes: Sequence[int], fixed: Floats, ties: Integers) -> None:
        """`fixed` is NaN where a level is not, and `ties` numbers each level's tie, or is -1."""
        self.runs, self._known = Simplices(sizes), np.nan_to_num(fixed)
        self._is_tied, self._is_free = ties >= 0, np.isnan(fixed) & (ties < 0)
        self.has_tie = self.runs.totals(1.0 * self._is_tied) > 0
        run_of, firsts = np.repeat(np.arange(len(sizes)), sizes), self.runs.firsts
        found, tie_of = np.unique(ties[self._is_tied], return_inverse=True)
        uses = np.zeros((len(sizes), len(found)))
        np.add.at(uses, (run_of[self._is_tied], tie_of), 1)
        has_rest = np.add.reduceat(self._is_free, firsts) > 0
        left = np.maximum(1 - np.add.reduceat(self._known, firsts), 0)
        merged, merged_of = np.unique(np.c_[uses, has_rest, left], axis=0, return_inverse=True)

        unknown_of = len(found) + merged_of[run_of]
        unknown_of[self._is_tied] = tie_of
        self._is_open = self._is_tied | self._is_free
        used, self._unknown_of = np.unique(unknown_of[self._is_open], return_inverse=True)
        sums = np.c_[merged[:, :-2], np.eye(len(merged))][:, used]
        self._sums, self._left = sums[sums.any(axis=1)], merged[sums.any(axis=1), -1]
        self._is_regular = bool((np.count_nonzero(self._sums, axis=0) == 1).all())
        self._order = np.flatnonzero(self._is_open)[np.argsort(self._unknown_of, kind="stable")]
        self._firsts = np.searchsorted(np.sort(self._unknown_of), np.arange(len(used)))
        self._copies = np.append(uses.sum(axis=0), np.bincount(merged_of))[used]

    def _gathered(self, values: Floats) -> Floats:
        """Each unknown's sum over its levels."""
        return np.add.reduceat(values[..., self._order], self._firsts, axis=-1)

    def _spread(self, values: Floats) -> Floats:
        by_level = np.zeros((*values.shape[:-1], len(self._known)))
        by_level[..., self._is_open] = values[..., self._unknown_of]
        return by_level

    def _parts(self, values: Floats) -> Floats:
        """Each level's part of its unknown."""
        free = (values + 1e-100) * self._is_free
        return self.runs.normalised(free, free) + self._is_tied

    def estimate(self, counts: Floats) -> Floats:
        """The likeliest probabilities. Ones that already obey the map are their own estimate."""
        pooled = self._gathered(counts + 1e-100)
        if self._is_regular:
            prices = pooled @ (self._sums > 0).T / np.maximum(self._left, EMPTY)
            values = pooled / (prices @ self._sums)
        else:
            values = self._by_newton(np.nan_to_num(pooled / pooled.sum(axis=-1, keepdims=True)))
        return np.asarray(self._known + self._spread(values) * self._parts(counts))

    def _multipliers(self, weights: Floats, targets: Floats) -> Floats:
        """Solve sums · diag(weights) · sums' · x = targets. Some of the sums may be redundant."""
        diagonal = weights @ self._sums.T**2 + EMPTY
        if self._is_regular:
            return np.asarray(targets / diagonal)
        matrix = (self._sums * weights[..., None, :]) @ self._sums.T
        np.einsum("...ii->...i", matrix)[:] = diagonal * (1 + 1e-13)
        return np.linalg.solve(np.nan_to_num(matrix), targets[..., None])[..., 0]

    def _by_newton(self, counts: Floats) -> Floats:
        """At the optimum, each value times its price is its count. Both are kept positive."""
        counts, left = np.maximum(counts, _LEAST_COUNT), np.maximum(self._left, _LEAST_COUNT)
        prices = counts @ (self._sums > 0).T / left @ self._sums
        values = counts / prices
        for _ in range(_NEWTON_STEPS):
            wanted = counts / prices
            by_price = self._multipliers(values / prices, wanted @ self._sums.T - left) @ self._sums
            by_value = wanted - values - values * by_price / prices
            fall = np.maximum(-by_value / values, -by_price / prices).max(axis=-1, keepdims=True)
            length = 1 / np.maximum(fall / 0.99, 1)
            values, prices = values + length * by_value, prices + length * by_price
            if not (np.abs(by_value) > 1e-13).any():
                break
        return np.asarray(values)

    def gradient(self, slopes: Floats, theta: Floats) -> Floats:
        """The slopes after `estimate`, which takes each move back onto the map."""
        weighted = slopes * self._parts(theta)
        own = self._gathered(weighted)
        weights = np.asarray(self._gathered(theta) / self._copies**2, np.float64)
        own = own - self._multipliers(weights, (own * weights) @ self._sums.T) @ self._sums
        within = np.where(self._is_free, slopes - self.runs.totals(weighted * self._is_free), 0)
        return self._spread(own / self._copies) + within

    def counts(self, theta: Floats, moved: Floats, slopes: Floats, sizes: Floats) -> Floats:
        """The counts behind an M step from `theta` to `moved`, where simplices must be weighed.

        A simplex's total is the ratio of its slopes to its step, or else its class's size.
        """
        step = moved - theta
        squares = self.runs.totals(step**2)
        totals = ratio(self.runs.totals(theta * slopes * step), squares * (squares > 1e-24), sizes)
        return np.maximum(theta * (slopes + np.abs(totals)), 0)
