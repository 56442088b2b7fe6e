"""The second step: what each method carries over about a row's class, as K numbers a row.

| Method | The numbers | Source |
|---|---|---|
| two-step | The log-likelihood of the row's answers in each class | Bakk and Kuha 2018 |
| ml | The log of the chance of its assignment in each class | Vermunt 2010 |
| bch | Its weight in each class, from the inverse of the error matrix | Bolck et al. 2004 |

Covariates take the place of the shares, so their numbers leave the shares out. Outcomes keep them.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from softcount.arrays import Floats, Integers, Mask
from softcount.errors import InputError
from softcount.inference.three_step.first import FirstStep

_TINY = 1e-300
_SINGULAR = 1e-6  # an error matrix's least singular value
_WEAKEST = 0.25  # of the best group's; one row's weights then have 16 times the variance


class Link(ABC):
    """Rows with one key share a line of `values`."""

    is_weights: ClassVar[bool] = False  # or offsets to the log-likelihood
    keys: Integers  # of the first step's distinct rows
    values: Floats  # (keys, K)

    def __init__(self, first: FirstStep, *, keeps_shares: bool) -> None:
        self.first, self._keeps_shares = first, keeps_shares
        self.is_used: Mask = np.ones(len(first.rows), bool)

    @abstractmethod
    def influences(self, sensitivity: Floats) -> Floats:
        """Each distinct row's influence on Σ sensitivity × values."""


class OwnLikelihood(Link):
    def __init__(self, first: FirstStep, *, keeps_shares: bool) -> None:
        super().__init__(first, keeps_shares=keeps_shares)
        odds = first.posterior / (1 if keeps_shares else np.maximum(first.priors, _TINY))
        self.keys, self.values = np.arange(len(odds)), np.log(np.maximum(odds, _TINY))

    def influences(self, sensitivity: Floats) -> Floats:
        # A line of sensitivities adds to 0, so the posterior's denominator drops out.
        return self.first.influences(sensitivity, of_items_alone=not self._keeps_shares)


class _Assignment(Link):
    """A row's key is its group and its likeliest class."""

    def __init__(self, first: FirstStep, *, keeps_shares: bool) -> None:
        super().__init__(first, keeps_shares=keeps_shares)
        k = first.model.n_classes
        self.keys = first.groups * k + first.assigned
        self._weighted = first.posterior * first.rows.weights[:, None]
        sums = [np.bincount(self.keys, cells, first.n_groups * k) for cells in self._weighted.T]
        self._joint = np.stack(sums, axis=1).reshape(-1, k, k)  # [group, assigned, true]
        self._sizes = np.maximum(self._joint.sum(axis=1, keepdims=True), _TINY)
        self._errors = self._joint / self._sizes
        self._strengths = np.linalg.svdvals(self._errors)[:, -1]
        if self._strengths.max() < _SINGULAR:
            raise InputError(
                "The classes overlap too much for a three-step analysis: some class is hardly ever "
                "a row's likeliest. Fit fewer classes, or use covariates= in one step."
            )

    @abstractmethod
    def _by_joint(self, sensitivity: Floats) -> Floats:
        """From a sensitivity to the values, that to the joint table; both have its shape."""

    def influences(self, sensitivity: Floats) -> Floats:
        by_joint = self._by_joint(sensitivity.reshape(self._joint.shape))
        by_row = by_joint.reshape(sensitivity.shape)[self.keys]
        direct: Floats = (by_row * self.first.posterior).sum(axis=1)
        return direct + self.first.influences(self._weighted * (by_row - direct[:, None]))


class AssignmentLikelihood(_Assignment):
    def __init__(self, first: FirstStep, *, keeps_shares: bool) -> None:
        super().__init__(first, keeps_shares=keeps_shares)
        chances = self._joint if keeps_shares else self._errors
        self.values = np.log(np.maximum(chances, _TINY)).reshape(-1, first.model.n_classes)

    def _by_joint(self, sensitivity: Floats) -> Floats:
        slopes = np.divide(
            sensitivity, self._joint, np.zeros_like(sensitivity), where=self._joint > 1e-100
        )
        by_size = 0 if self._keeps_shares else sensitivity.sum(axis=1, keepdims=True) / self._sizes
        return np.asarray(slopes - by_size)


class InverseErrors(_Assignment):
    is_weights = True

    def __init__(self, first: FirstStep, *, keeps_shares: bool) -> None:
        super().__init__(first, keeps_shares=keeps_shares)
        is_usable = self._strengths >= _WEAKEST * self._strengths.max()
        self._inverses = np.zeros_like(self._errors)
        self._inverses[is_usable] = np.linalg.inv(self._errors[is_usable]).mT
        self.values = self._inverses.reshape(-1, first.model.n_classes)
        self.is_used = is_usable[first.groups]

    def _by_joint(self, sensitivity: Floats) -> Floats:
        by_errors = -self._inverses @ sensitivity.mT @ self._inverses
        mean = (by_errors * self._errors).sum(axis=1, keepdims=True)
        return np.asarray((by_errors - mean) / self._sizes)


LINKS: dict[str, type[Link]] = {
    "bch": InverseErrors,
    "ml": AssignmentLikelihood,
    "two-step": OwnLikelihood,
}
