"""The Normal-inverse-Wishart prior.

A correlated family is one block of d columns, and a diagonal one is d blocks of one. Where the
structure makes covariances equal, each copy carries its part of their one prior.
"""

from typing import Any

import numpy as np

from softcount.arrays import Floats
from softcount.errors import InputError, listing
from softcount.families.base import Counter
from softcount.families.gaussian.base import GaussianFamily
from softcount.families.gaussian.correlated import CorrelatedFamily
from softcount.families.special import digamma, log_gamma, trigamma
from softcount.priors.conjugate import Conjugate, Marginal, over_classes, positive
from softcount.priors.specs import NormalInverseWishart


class GaussianPrior(Conjugate):
    """In variational Bayes, the spreads are the inverse of the expected precision, and `extra` is
    each block's soft rows plus the prior's strength."""

    def __init__(self, family: GaussianFamily, spec: NormalInverseWishart, n_classes: int) -> None:
        self._family, d = family, family.d
        self._side = d if family.is_joint else 1
        self._strength = float(positive("strength", spec.strength))
        self._df = float(positive("df", self._side + 2 if spec.df is None else spec.df))
        try:
            self._mean = (
                np.broadcast_to(family.centres if spec.mean is None else spec.mean, d) * 1.0
            )
            scale = (
                np.square(family.scales) / n_classes ** (2 / d)
                if spec.scale is None
                else np.array(spec.scale)
            )
            matrix = scale * (np.ones((d, d)) if scale.ndim == 2 else np.eye(d))
            np.linalg.cholesky(matrix)
            is_valid = (
                np.allclose(matrix, matrix.T) and np.abs([*self._mean, *matrix.flat]).max() < 1e200
            )
        except ValueError:
            is_valid = False
        if not is_valid or self._df <= self._side - 1:
            raise InputError(
                f"The prior for {listing(family.columns)} needs {d} means, a positive definite "
                f"scale of that size, and df above {self._side - 1}."
            )
        self._scale = matrix[family.pairs]
        self._part = 1.0
        if family.structure.is_linear:
            self._scale = family.structure.averaged(self._scale[None])[0]
            self._part = 1 / float(family.structure.shared(np.ones((n_classes, d)))[0, 0])

    def _blocks(self, spreads: Floats) -> Floats:
        family = self._family
        if isinstance(family, CorrelatedFamily):
            return family.matrices(spreads)[..., None, :, :]
        return spreads[..., None, None]

    def _terms(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """For each block: log det Σ, the trace of scale / Σ, and the mean's squared distance."""
        d = self._family.d
        covariances = self._blocks(theta[..., d:])
        # In units of each column's own spread, so that their scales cannot matter.
        sizes = np.sqrt(np.einsum("...ii->...i", covariances))
        units = sizes[..., None] * sizes[..., None, :]
        strengths, axes = np.linalg.eigh(np.nan_to_num(covariances / units))
        strengths = np.maximum(strengths, 1e-300)
        precisions = (axes / strengths[..., None, :]) @ axes.mT / units
        gaps = (theta[..., :d] - self._mean).reshape(sizes.shape)
        return (
            np.log(strengths * sizes**2).sum(axis=-1),
            (precisions * self._blocks(self._scale)).sum(axis=(-2, -1)),
            np.einsum("...i,...ij,...j->...", gaps, precisions, gaps),
        )

    def _over_sides(self, function: Any, df: Floats) -> Floats:
        sums: Floats = function((df[..., None] - np.arange(self._side)) / 2).sum(axis=-1)
        return sums

    def _log_normaliser(self, df: Floats, log_det_scale: Floats) -> Floats:
        side = self._side
        gammas = self._over_sides(log_gamma, df) + side * (side - 1) / 4 * np.log(np.pi)
        normaliser: Floats = df / 2 * (log_det_scale - side * np.log(2)) - gammas
        return normaliser

    def _prior_normaliser(self) -> Floats:
        return self._log_normaliser(
            np.array(self._df), np.linalg.slogdet(self._blocks(self._scale))[1]
        )

    def _moments(self, theta: Floats) -> tuple[Floats, Floats]:
        gaps = self._mean - theta[..., : self._family.d]
        return (
            self._strength * gaps,
            self._part * self._scale + self._strength * self._family.products(gaps, gaps),
        )

    def _counts(self, theta: Floats, spread_rows: float) -> Floats:
        rows = np.full((*theta.shape[:-1], self.n_extra), spread_rows)
        spare = np.full_like(rows, max(self._strength - spread_rows, 0))
        return self._family.as_counts(theta, rows, spare, *self._moments(theta))

    def check_mode(self) -> None:
        pass

    def pseudo_counts(self, theta: Floats) -> Floats:
        return self._counts(theta, 1 + self._part * (self._df + self._side + 1))

    def log_density(self, theta: Floats) -> Floats:
        log_det, trace, distance = self._terms(theta)
        wishart = self._prior_normaliser() - ((self._df + self._side + 1) * log_det + trace) / 2
        normal = (
            self._side * np.log(self._strength / (2 * np.pi)) - log_det - self._strength * distance
        )
        return over_classes(self._part * wishart + normal / 2)

    @property
    def n_extra(self) -> int:
        return self._family.d // self._side

    def _posterior_df(self, extra: Floats) -> Floats:
        rows = self._family.structure.shared(extra - self._strength)
        return np.broadcast_to(np.maximum(rows, 0) + self._df, extra.shape)

    def posterior(self, counts: Floats, theta: Floats) -> tuple[Floats, Floats]:
        family = self._family
        (rows, first, second), (prior_first, prior_second) = (
            family.split_counts(counts),
            self._moments(theta),
        )
        shift = (first + prior_first) / (rows + self._strength)
        scatter = second + prior_second - family.products(shift, first + prior_first)
        return family.moved(
            theta, shift, scatter, rows + self._part * self._df
        ), rows + self._strength

    def _log_det_bias(self, df: Floats) -> Floats:
        """The expected log det of the precision, less the log det of its expectation."""
        bias: Floats = self._over_sides(digamma, df) + self._side * np.log(2 / df)
        return bias

    def counter(self, theta: Floats, extra: Floats, packed: Any) -> Counter:
        counter = self._family.counter(theta.reshape(-1, theta.shape[-1]).copy(), packed)
        offsets = (self._log_det_bias(self._posterior_df(extra)) - self._side / extra) / 2
        counter.shift_log_peaks(offsets.reshape(-1, self.n_extra))
        return counter

    def divergence(self, theta: Floats, extra: Floats) -> Floats:
        (log_det, trace, distance), df, side = (
            self._terms(theta),
            self._posterior_df(extra),
            self._side,
        )
        wishart = self._log_normaliser(df, log_det + side * np.log(df)) - self._prior_normaliser()
        wishart += ((df - self._df) * (self._log_det_bias(df) - log_det) + trace - df * side) / 2
        shrinkage = self._strength / extra
        normal = side * (shrinkage - 1 - np.log(shrinkage)) + self._strength * distance
        return over_classes(self._part * wishart + normal / 2)

    def extra_slopes(self, extra: Floats, target: Floats) -> Floats:
        df = self._posterior_df(extra)
        by_df = (self._over_sides(trigamma, df) / 2 - self._side / df) / 2
        slopes: Floats = self._side / 2 * (target - extra) / extra**2
        return slopes + by_df * (self._posterior_df(target) - df)

    def theta_slopes(self, counts: Floats, theta: Floats) -> Floats:
        return self._family.gradient(counts + self._counts(theta, self._part * self._df), theta)

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        return self._family.restore(theta, safe)

    def marginals(self, theta: Floats, extra: Floats) -> list[Marginal]:
        family, df = self._family, self._posterior_df(extra)
        spreads, free = theta[:, family.d :], df - self._side + 1
        variances = spreads[:, family.is_variance]
        found = [
            Marginal("t", theta[:, : family.d], np.sqrt(variances * df / (extra * free)), free)
        ]
        for slot, (i, j) in enumerate(zip(*family.pairs, strict=True)):
            value, block = spreads[:, [slot]], [i // self._side]
            if i == j:
                found.append(
                    Marginal("inverse gamma", free[:, block] / 2, value * df[:, block] / 2)
                )
            else:  # no standard form; this has the large-sample variance
                spread = np.sqrt((value**2 + variances[:, [i]] * variances[:, [j]]) / free)
                found.append(Marginal("t", value, spread, free))
        return found
