"""Variational Bayes, as another update from the same counts.

The loop is given a model whose parameters are the plain model's point estimates followed by the
rest of each posterior. Its counters add expected log-densities, and its objective is the evidence
bound: their log-sum-exp over classes, less the posteriors' divergence from the priors.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from softcount.arrays import Floats, Integers, Mask
from softcount.em.model import Model, spans
from softcount.em.parameter_map import join
from softcount.families.base import Counter, own_fields
from softcount.priors.binding import conjugates
from softcount.priors.conjugate import Conjugate, Marginal


@dataclass(frozen=True, eq=False)
class VariationalModel(Model):
    @classmethod
    def of(cls, model: Model) -> VariationalModel:
        return cls(**own_fields(replace(model, fixed=None, n=1.0)))

    @cached_property
    def plain(self) -> Model:
        return Model(
            self.classes,
            self.structure,
            self.families,
            self.labels,
            missing_codes=self.missing_codes,
            bounds=self.bounds,
        )

    @cached_property
    def _posteriors(self) -> list[tuple[Conjugate, slice, slice, slice]]:
        """Each part's conjugate, and the spans of its slots, its extras and its counts."""
        found = [c for c in conjugates(self.parts, self.n_classes, self.prior, for_all=True) if c]
        extras = spans([len(self.slots), *(conjugate.n_extra for conjugate in found)])[1:]
        return list(zip(found, self.slot_spans, extras, self.count_spans, strict=True))

    @cached_property
    def units(self) -> Floats:
        return np.append(self.plain.units, np.ones(self._posteriors[-1][2].stop - len(self.slots)))

    @cached_property
    def can_vanish(self) -> Mask:
        return np.arange(len(self.units)) >= len(self.slots)

    def check_prior(self) -> None:
        _ = self._posteriors  # building them checks them

    def counters(self, theta: Floats, packed: list[Any]) -> list[Counter]:
        pairs = zip(self._posteriors, packed, strict=True)
        return [
            posterior.counter(theta[..., s], theta[..., e], cells)
            for (posterior, s, e, _), cells in pairs
        ]

    def with_prior(
        self, objectives: Floats, counts: Floats, theta: Floats
    ) -> tuple[Floats, Floats]:
        divergences = [
            posterior.divergence(theta[..., s], theta[..., e])
            for posterior, s, e, _ in self._posteriors
        ]
        return objectives - np.sum(divergences, axis=0), counts

    def update(self, counts: Floats, theta: Floats) -> Floats:
        """`theta` may be a plain model's parameters."""
        pairs = [
            posterior.posterior(counts[..., c], theta[..., s])
            for posterior, s, _, c in self._posteriors
        ]
        return join([*(estimates for estimates, _ in pairs), *(extra for _, extra in pairs)])

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        target, slopes = self.update(counts, theta), np.empty_like(theta)
        for posterior, s, e, c in self._posteriors:
            slopes[..., s] = posterior.theta_slopes(counts[..., c], theta[..., s])
            slopes[..., e] = posterior.extra_slopes(theta[..., e], target[..., e])
        return slopes

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        estimates = [
            posterior.restore(theta[..., s], safe[..., s]) for posterior, s, *_ in self._posteriors
        ]
        extras, safe_extras = theta[..., len(self.slots) :], safe[..., len(self.slots) :]
        # Far from the update, the divergence would be a difference of huge numbers.
        return join([*estimates, np.clip(extras, safe_extras / 4, safe_extras * 4)])

    def worst_flaws(self, theta: Floats, n: float | Floats) -> Integers:
        return np.zeros(len(theta), int)  # a proper prior lets no class collapse

    def marginals(self, theta: Floats) -> list[Marginal]:
        return [
            m
            for posterior, s, e, _ in self._posteriors
            for m in posterior.marginals(theta[:, s], theta[:, e])
        ]
