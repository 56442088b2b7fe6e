"""Gaussian columns with a covariance matrix within each class."""

from functools import cached_property

import numpy as np

from softcount import limits
from softcount.arrays import Columns, Floats, Integers, Mask
from softcount.errors import InputError
from softcount.families.base import EMPTY, with_gaps
from softcount.families.gaussian.base import GaussianFamily
from softcount.families.gaussian.counters import ConditionalCounter, CorrelatedCounter, Measurements
from softcount.families.gaussian.oriented import Oriented
from softcount.families.scatter import triangle_positions
from softcount.families.slots import Slot, each_column
from softcount.kernels import cholesky

_HALVINGS = 30


class CorrelatedFamily(GaussianFamily):
    kind = "correlated gaussian"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.d > limits.CORRELATED_COLUMNS:
            raise ValueError("a covariance matrix has too many columns")
        wide, narrow = np.argmax(self.scales), np.argmin(self.scales)
        is_uneven = self.scales[wide] > limits.SPREAD_RATIO * self.scales[narrow]
        if is_uneven and self.structure.has_axes_in_units:
            raise InputError(
                f"Column {self.columns[wide]!r} varies over {limits.SPREAD_RATIO:,} times as much "
                f"as {self.columns[narrow]!r}, and a {self.covariance} covariance depends on their "
                "units. Put the columns on like scales."
            )

    @cached_property
    def pairs(self) -> tuple[Integers, Integers]:
        below, beside = np.tril_indices(self.d)
        return below, beside

    @property
    def n_slots(self) -> int:
        return self.d * (self.d + 3) // 2

    @property
    def is_joint(self) -> bool:
        return True

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        names = self.columns
        products = (
            Slot(names[i], "squared deviation" if i == j else f"deviation × that of {names[j]}")
            for i, j in zip(*self.pairs, strict=True)
        )
        return (Slot(names[0], "rows"), *each_column(names, "deviation"), *products)

    @property
    def cost(self) -> float:
        return 0.025 * self.d * (self.d + 8)

    @property
    def update_cost(self) -> float:
        return 0.8 * self.d**3

    @cached_property
    def _oriented(self) -> Oriented:
        return Oriented(self.structure, np.array(self.scales))

    @cached_property
    def _unpacking(self) -> Integers:
        return triangle_positions(self.d)

    @cached_property
    def _packing(self) -> Integers:
        return np.asarray(self.pairs[0] * self.d + self.pairs[1])

    def matrices(self, spreads: Floats) -> Floats:
        return spreads.take(self._unpacking, axis=-1)

    def triangles(self, matrices: Floats) -> Floats:
        return matrices.reshape(*matrices.shape[:-2], self.d**2).take(self._packing, axis=-1)

    def whiteners(self, theta: Floats) -> Floats:
        """The inverse of each covariance's Cholesky factor."""
        lanes = theta.reshape(-1, theta.shape[-1]).copy()
        inverses = np.zeros((len(lanes), self.d, self.d))
        cholesky.whiten(
            lanes, self.floors, inverses, np.empty(len(lanes)), cholesky.scratch_for(self.d)
        )
        return inverses.reshape(*theta.shape[:-1], self.d, self.d)

    def precisions(self, theta: Floats) -> Floats:
        whiteners = self.whiteners(theta)
        return whiteners.mT @ whiteners

    def counter(self, theta: Floats, packed: Measurements) -> CorrelatedCounter:
        counter = ConditionalCounter if packed.has_gaps else CorrelatedCounter
        return counter(theta, packed, self.floors)

    def split_counts(self, counts: Floats) -> tuple[Floats, Floats, Floats]:
        return counts[..., :1], counts[..., 1 : 1 + self.d], counts[..., 1 + self.d :]

    def first_flat(self, theta: Floats, margin: float) -> Integers:
        lanes = theta.reshape(-1, theta.shape[-1]).copy()
        scratch = cholesky.scratch_for(self.d)
        return cholesky.first_flat(lanes, self.floors, float(margin), scratch).reshape(
            theta.shape[:-1]
        )

    def floored(self, theta: Floats) -> Floats:
        is_flat = self.first_flat(theta, 0.98) >= 0
        if not is_flat.any():
            return theta
        # Raising a constant column's variance alone keeps the M step exact for the others.
        theta, at = theta.copy(), self.d + np.flatnonzero(self.is_variance)
        theta[..., at] = np.maximum(theta[..., at], self.floors)
        lifted = theta[is_flat := self.first_flat(theta, 0.98) >= 0]
        spreads = lifted[:, self.d :]
        variances = np.maximum(spreads[:, self.is_variance], 0)
        ridge = np.maximum(self.floors, cholesky.PIVOT_PRECISION * variances)
        spreads[:, self.is_variance] = variances + ridge
        spreads[self.first_flat(lifted, 0.98) >= 0] *= self.is_variance  # lost to rounding
        theta[is_flat] = lifted
        return theta

    def _structured(self, scatter: Floats, rows: Floats, previous: Floats) -> Floats:
        return self.triangles(
            self._oriented.estimate(self.matrices(scatter), rows, self.matrices(previous))
        )

    def _projected(self, spreads: Floats) -> Floats:
        return self.triangles(self._oriented.projected(self.matrices(spreads)))

    def _own_moves(self, theta: Floats) -> Floats:
        axes, (below, beside), d = (
            np.linalg.cholesky(self.matrices(theta[self.d :])).T,
            self.pairs,
            self.d,
        )
        moves = np.zeros((len(theta), len(theta)))
        moves[:d, :d] = axes
        moves[d:, d:] = self.products(axes[below], axes[beside]) + self.products(
            axes[beside], axes[below]
        )
        return moves

    def _structured_moves(self, spreads: Floats) -> Floats:
        return self.triangles(self._oriented.moves(self.matrices(spreads)))

    def _thinness(self, theta: Floats, pooled: Floats) -> tuple[Floats, Integers]:
        whiteners = self.whiteners(pooled)
        shares, axes = np.linalg.eigh(whiteners @ self.matrices(theta[:, self.d :]) @ whiteners.mT)
        loadings = (whiteners.mT @ axes[..., :1])[..., 0]
        deviations = np.sqrt(pooled[:, self.d :][:, self.is_variance])
        return shares[:, 0], np.abs(loadings * deviations).argmax(axis=1)

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        rows, first, second = self.split_counts(counts)
        precisions, spreads = self.precisions(theta), theta[..., self.d :]
        slopes: Floats = precisions @ self.matrices(second - rows * spreads) @ precisions
        if not self.structure.is_linear:
            slopes = self._oriented.projected_slopes(slopes, self.matrices(spreads))
        by_spread = self.triangles(slopes) / (1 + self.is_variance)
        return np.concatenate([(precisions @ first[..., None])[..., 0], by_spread], axis=-1)

    def make_room(self, theta: Floats, before: Floats, held: Mask) -> Floats:
        theta, is_free = super().make_room(theta, before, held), ~held[:, self.d :]
        # The free entries give way until the matrix is possible again.
        easing = np.where(is_free, np.where(self.is_variance, 2.0, 0.25), 1.0)
        for _ in range(_HALVINGS * (not is_free.all())):
            if not (is_flat := self.first_flat(theta, 0) >= 0).any():
                break
            theta[..., self.d :] *= np.where(is_flat[..., None], easing, 1.0)
        return theta

    def update_free(self, counts: Floats, theta: Floats, held: Mask) -> Floats:
        """The free means given the covariance, then the free spreads given the means."""
        (rows, first, second), d = self.split_counts(counts), self.d
        precisions, is_free = self.precisions(theta), ~held[:, :d]
        pull = (precisions @ (first / np.maximum(rows, EMPTY))[..., None]) * is_free[..., None]
        system = np.where(is_free[:, :, None] & is_free[:, None, :], precisions, np.eye(d))
        shift = np.linalg.solve(system + (system == 0) * np.eye(d), pull)[..., 0]
        scatter = second - self.products(shift, first) - self.products(first - rows * shift, shift)
        moved = self.moved(theta, shift, scatter, rows)
        for k in np.flatnonzero(held[:, d:].any(axis=1)):
            moved[:, k, d:] = self._scored(theta[:, k], moved[:, k, d:], held[k, d:])
        return self.floored(moved)

    def _scored(self, theta: Floats, sample: Floats, held: Mask) -> Floats:
        """A Fisher-scoring step towards a sample covariance, with some entries held."""
        spreads, (a, b) = theta[:, self.d :], (index[held] for index in self.pairs)
        columns = self.matrices(spreads)
        undoing = self.products(columns[:, a], columns[:, b]) + self.products(
            columns[:, b], columns[:, a]
        )
        step = sample - spreads
        step -= (np.linalg.solve(undoing[..., held], step[:, held, None]).mT @ undoing)[:, 0]

        def misfit(spreads: Floats) -> Floats:
            whiteners = self.whiteners(self._with_spreads(theta, spreads))
            with np.errstate(divide="ignore"):  # an impossible matrix has no whitener
                log_det = -2 * np.log(np.einsum("...ii->...i", whiteners)).sum(axis=-1)
            found: Floats = log_det + np.einsum(
                "...ij,...ij", whiteners @ self.matrices(sample), whiteners
            )
            return found

        before = misfit(spreads)
        for _ in range(_HALVINGS):
            if not (is_worse := misfit(spreads + step) > before + 1e-13).any():
                break
            step[is_worse] /= 2
        scored: Floats = spreads + step
        return scored

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        drawn = rng.standard_normal((len(classes), self.d))
        for k, factor in enumerate(np.linalg.cholesky(self.matrices(theta[:, self.d :]))):
            members = classes == k
            drawn[members] = theta[k, : self.d] + drawn[members] @ factor.T
        return list(map(with_gaps, drawn.T, like, strict=True))

    def conditional_moments(self, theta: Floats, columns: Columns) -> tuple[Floats, Floats]:
        values, precision = np.stack(columns, axis=1, dtype=np.float64), self.precisions(theta)
        gaps, variances = np.isnan(values), np.zeros(values.shape)
        centred = np.where(gaps, 0, values - theta[: self.d])
        pulls, n_gaps = centred @ precision, gaps.sum(axis=1)
        for count in np.unique(n_gaps[n_gaps > 0]):
            rows = np.flatnonzero(n_gaps == count)[:, None]
            where = np.nonzero(gaps[rows[:, 0]])[1].reshape(-1, count)
            blocks = np.linalg.inv(precision[where[:, :, None], where[:, None, :]])
            centred[rows, where] = -(blocks @ pulls[rows, where, None])[..., 0]
            variances[rows, where] = np.einsum("rii->ri", blocks)
        return (centred + theta[: self.d]).T, variances.T

    def informs_all(self, columns: Columns) -> bool:
        seen = np.array(self.observed(columns), dtype=np.float32)
        return bool((seen @ seen.T).all())
