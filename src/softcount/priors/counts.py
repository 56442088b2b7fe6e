"""Conjugate priors for shares, coins, dice and rates."""

from typing import Any

import numpy as np

from softcount.arrays import Floats
from softcount.errors import InputError
from softcount.families.base import Counter, Part
from softcount.families.linear import LinearCounter, floored_log
from softcount.families.simplex import SimplexFamily, Simplices
from softcount.families.special import digamma, log_gamma, trigamma
from softcount.latent.shares import SharesCounter
from softcount.priors.conjugate import Conjugate, Marginal, over_classes, require_mode


class _Dirichlets(Conjugate):
    """`extra` is the posterior's concentrations, laid out as the counts are."""

    def __init__(self, concentrations: Floats) -> None:
        self._prior = concentrations  # (K, n_counts)

    def _totals(self, values: Floats) -> Floats:
        """By default, pairs: the first half of the counts with the second."""
        half = values.shape[-1] // 2
        return np.tile(values[..., :half] + values[..., half:], 2)

    def _log_normalisers(self, concentrations: Floats) -> Floats:
        totals = self._totals(concentrations)
        return log_gamma(totals) * concentrations / totals - log_gamma(concentrations)

    def _expected_logs(self, extra: Floats) -> Floats:
        return digamma(extra) - digamma(self._totals(extra))

    def _chances(self, theta: Floats) -> Floats:
        return theta

    def check_mode(self) -> None:
        require_mode("concentration", self._prior)

    def pseudo_counts(self, theta: Floats) -> Floats:
        return self._prior - 1

    def log_density(self, theta: Floats) -> Floats:
        logs = floored_log(self._chances(theta))
        return over_classes((self._prior - 1) * logs + self._log_normalisers(self._prior))

    @property
    def n_extra(self) -> int:
        return int(self._prior.shape[-1])

    def posterior(self, counts: Floats, theta: Floats) -> tuple[Floats, Floats]:
        extra = counts + self._prior
        return (extra / self._totals(extra))[..., : theta.shape[-1]], extra

    def divergence(self, theta: Floats, extra: Floats) -> Floats:
        normalisers = self._log_normalisers(extra) - self._log_normalisers(self._prior)
        return over_classes(normalisers + (extra - self._prior) * self._expected_logs(extra))

    def extra_slopes(self, extra: Floats, target: Floats) -> Floats:
        change = target - extra
        return trigamma(extra) * change - trigamma(self._totals(extra)) * self._totals(change)

    def marginals(self, theta: Floats, extra: Floats) -> list[Marginal]:
        own = slice(theta.shape[-1])
        return [Marginal("beta", extra[:, own], (self._totals(extra) - extra)[:, own])]


def _lanes(values: Floats) -> Floats:
    return values.reshape(-1, values.shape[-1])


class LevelsPrior(_Dirichlets):
    def __init__(self, family: SimplexFamily, concentrations: Floats) -> None:
        super().__init__(concentrations)
        self._family: Part = family
        self._simplices: Simplices = family.simplices

    def _totals(self, values: Floats) -> Floats:
        return self._simplices.totals(values)

    def counter(self, theta: Floats, extra: Floats, packed: Any) -> Counter:
        if getattr(packed, "observed", None) is not None:
            raise InputError(
                "A multinomial with missing cells has no conjugate posterior, so variational Bayes "
                "cannot fit it. Use the default method."
            )
        return self._family.counter(_lanes(np.exp(self._expected_logs(extra))), packed)


class CoinsPrior(_Dirichlets):
    def _chances(self, theta: Floats) -> Floats:
        return np.concatenate([theta, 1 - theta], axis=-1)

    def counter(self, theta: Floats, extra: Floats, packed: Any) -> Counter:
        return LinearCounter([_lanes(self._expected_logs(extra))], packed)


class SharesPrior(_Dirichlets):
    def _totals(self, values: Floats) -> Floats:
        return np.broadcast_to(values.sum(axis=-2, keepdims=True), values.shape)

    def counter(self, theta: Floats, extra: Floats, packed: Any) -> Counter:
        return SharesCounter(self._expected_logs(extra).ravel())


class StickBreakingPrior(_Dirichlets):
    """Each class takes a Beta(1, concentration) part of what the earlier ones left."""

    def __init__(self, concentration: float, n_classes: int) -> None:
        super().__init__(np.tile([1.0, concentration], (n_classes, 1)))

    def check_mode(self) -> None:
        raise InputError('A Dirichlet process needs method="variational".')

    @staticmethod
    def _broken(logs: Floats) -> Floats:
        """From the logs of what each stick takes and leaves, the log of each class's part."""
        parts: Floats = logs[..., 0] + np.cumsum(logs[..., 1], axis=-1) - logs[..., 1]
        return parts

    def posterior(self, counts: Floats, theta: Floats) -> tuple[Floats, Floats]:
        later = np.cumsum(counts[..., ::-1, :], axis=-2)[..., ::-1, :] - counts
        extra = np.concatenate([counts, np.maximum(later, 0)], axis=-1) + self._prior
        shares = np.exp(self._broken(np.log(extra / self._totals(extra))))
        return (shares / shares.sum(axis=-1, keepdims=True))[..., None], extra

    def counter(self, theta: Floats, extra: Floats, packed: Any) -> Counter:
        return SharesCounter(self._broken(self._expected_logs(extra)).ravel())

    def marginals(self, theta: Floats, extra: Floats) -> list[Marginal]:
        """A product of betas is no beta; this one has the same coefficient of variation."""
        totals = self._totals(extra)
        excess = np.expm1(self._broken(np.log((extra + 1) / (totals + 1) * totals / extra)))[
            :, None
        ]
        size = np.maximum((1 - theta) / (theta * excess + 1e-200) - 1, 1e-6)
        return [Marginal("beta", theta * size, (1 - theta) * size)]


class RatesPrior(Conjugate):
    """`extra` is the posterior's shapes, then its rates. A rate of 0 stands for no prior."""

    def __init__(self, shapes_and_rates: Floats) -> None:
        self._prior = shapes_and_rates
        self._shapes, self._rates = np.split(shapes_and_rates, 2, axis=-1)

    def check_mode(self) -> None:
        require_mode("shape", self._shapes)

    def pseudo_counts(self, theta: Floats) -> Floats:
        return np.concatenate([self._shapes - 1, self._rates], axis=-1)

    def _log_prior(self, logs: Floats, means: Floats) -> Floats:
        constants = self._shapes * np.log(self._rates + (self._rates == 0)) - log_gamma(
            self._shapes
        )
        return over_classes(constants + (self._shapes - 1) * logs - self._rates * means)

    def log_density(self, theta: Floats) -> Floats:
        return self._log_prior(floored_log(theta), theta)

    @property
    def n_extra(self) -> int:
        return int(self._prior.shape[-1])

    def posterior(self, counts: Floats, theta: Floats) -> tuple[Floats, Floats]:
        extra = counts + self._prior
        return np.divide(*np.split(extra, 2, axis=-1)), extra

    def counter(self, theta: Floats, extra: Floats, packed: Any) -> Counter:
        shapes, rates = np.split(_lanes(extra), 2, axis=-1)
        return LinearCounter([digamma(shapes) - np.log(rates), -shapes / rates], packed)

    def divergence(self, theta: Floats, extra: Floats) -> Floats:
        shapes, rates = np.split(extra, 2, axis=-1)
        entropy = shapes - np.log(rates) + log_gamma(shapes) + (1 - shapes) * digamma(shapes)
        return -over_classes(entropy) - self._log_prior(
            digamma(shapes) - np.log(rates), shapes / rates
        )

    def extra_slopes(self, extra: Floats, target: Floats) -> Floats:
        (shapes, rates), (by_shape, by_rate) = (
            np.split(v, 2, axis=-1) for v in (extra, target - extra)
        )
        slopes = (
            trigamma(shapes) * by_shape - by_rate / rates,
            (shapes * by_rate / rates - by_shape) / rates,
        )
        return np.concatenate(slopes, axis=-1)

    def marginals(self, theta: Floats, extra: Floats) -> list[Marginal]:
        shapes, rates = np.split(extra, 2, axis=-1)
        return [Marginal("gamma", shapes, rates)]
