"""What a conjugate prior on one part of a model must do.

For the posterior mode, it adds pseudo-counts. For variational Bayes, the part's parameters hold a
point estimate, and some further numbers for each class, `extra`, complete the posterior.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from softcount.arrays import Floats
from softcount.errors import InputError
from softcount.families.base import Counter


class Marginal(NamedTuple):
    """The posterior of some slots, each array of shape (K, slots).

    beta(a, b); gamma(shape a, rate b); inverse gamma(shape a, scale b); t(centre a, scale b, df c).
    """

    distribution: str
    a: Floats
    b: Floats
    c: Floats | float = 0.0


class Conjugate(ABC):
    @abstractmethod
    def check_mode(self) -> None:
        """Refuse a prior whose density is infinite at the boundary."""

    @abstractmethod
    def pseudo_counts(self, theta: Floats) -> Floats:
        """What to add to the counts, so that the M step and the gradient include the prior."""

    @abstractmethod
    def log_density(self, theta: Floats) -> Floats:
        """For each start."""

    @property
    @abstractmethod
    def n_extra(self) -> int: ...

    @abstractmethod
    def posterior(self, counts: Floats, theta: Floats) -> tuple[Floats, Floats]:
        """The variational update: the new point estimate, and `extra`."""

    @abstractmethod
    def counter(self, theta: Floats, extra: Floats, packed: Any) -> Counter:
        """Of the expected log-density. Both arrays have shape (starts, K, ...)."""

    @abstractmethod
    def divergence(self, theta: Floats, extra: Floats) -> Floats:
        """Kullback and Leibler's, of each start's posterior from the prior."""

    @abstractmethod
    def extra_slopes(self, extra: Floats, target: Floats) -> Floats:
        """The evidence bound's slopes in `extra`, when the update would take it to `target`."""

    def theta_slopes(self, counts: Floats, theta: Floats) -> Floats:
        """And in the point estimate. By default that only follows `extra`."""
        return np.zeros_like(theta)

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        return safe

    @abstractmethod
    def marginals(self, theta: Floats, extra: Floats) -> list[Marginal]:
        """Of one start; together they cover the slots in order."""


def positive(name: str, values: Any) -> Floats:
    numbers = np.array(values, dtype=np.float64)
    if not ((numbers > 0) & (numbers < 1e100)).all():
        raise InputError(f"A prior's {name} must be above 0, not {values!r}.")
    return numbers


def require_mode(name: str, values: Floats) -> None:
    if values.min() < 1:
        raise InputError(
            f"With a {name} under 1, the posterior is infinite at 0 and has no mode. Use at least "
            '1, or method="variational".'
        )


def over_classes(values: Floats) -> Floats:
    """Add up all but the axis of starts."""
    sums: Floats = values.reshape(len(values), -1).sum(axis=1)
    return sums
