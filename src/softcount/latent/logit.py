"""A multinomial logit on covariates, with the first class as the reference.

The update is one Newton step for each class on the logit's Poisson form, whose information,
the sum of prior × x x', bounds the logit's own. The share slot is no parameter: it follows the
classes' soft counts, which at an optimum add up to the same as their priors.

A row with a missing covariate keeps its place in the fit, but says nothing about the coefficients:
it counts as an average row, with an offset of its own kind.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from softcount.arrays import Columns, Floats, Mask
from softcount.data.levels import Unseen
from softcount.data.rows import Rows
from softcount.data.table import Table
from softcount.families.base import EMPTY, Counter
from softcount.families.design import Design
from softcount.families.linear import floored_log
from softcount.families.simplex import Simplices
from softcount.families.slots import Kind, Slot
from softcount.families.softmax import SoftmaxCounter
from softcount.kernels.layout import to_panels
from softcount.latent.base import SHARE, SHARE_SLOT, LatentStructure

INTERCEPT = 1  # its slot
_ENDLESS = 50.0  # a standard error beyond this, in log odds, is that of a separated coefficient


@dataclass(frozen=True)
class Logit(LatentStructure):
    """Counts are responsibilities × features, then priors × products of features."""

    kind = "logit"

    design: Design

    @property
    def given_columns(self) -> tuple[str, ...]:
        return self.design.columns

    @property
    def covariates(self) -> tuple[str, ...]:
        return self.design.columns

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        names = (
            Kind.COEFFICIENT.slot(column, None if level is None else f"coefficient({level})")
            for column, level in self.design.names
        )
        gaps = [Kind.COEFFICIENT.slot(None, "missing covariate")] * self.design.has_gaps
        return (SHARE_SLOT, Kind.COEFFICIENT.slot(None, "intercept"), *names, *gaps)

    @cached_property
    def count_slots(self) -> tuple[Slot, ...]:
        moments = (Slot(slot.column, "standardised sum") for slot in self.slots[INTERCEPT + 1 :])
        return (Slot(None, "rows"), *moments, *self.design.product_slots(None))

    @property
    def cost(self) -> float:
        return 1.8 + 0.02 * self.design.width * (self.design.width + 10)

    def n_parameters(self, n_classes: int) -> int:
        return (n_classes - 1) * self.design.width

    def read(self, table: Table, unseen: Unseen = "error") -> Columns:
        return self.design.read(table, unseen)

    def pack(self, columns: Columns) -> tuple[Floats, Floats | None]:
        gaps = self.design.gaps(columns)
        is_new_kind = gaps.any() and not self.design.has_gaps
        return to_panels(self.design.features(columns)), to_panels([gaps]) if is_new_kind else None

    def counter(self, theta: Floats, packed: tuple[Floats, Floats | None]) -> Counter:
        return _LogitCounter(self, theta, *packed)

    def _slope_and_information(self, counts: Floats) -> tuple[Floats, Floats]:
        information = self.design.matrices(counts[..., self.design.width :])
        return counts[..., : self.design.width] - information[..., 0], information

    def update(self, counts: Floats, theta: Floats) -> Floats:
        step = self.design.newton_step(*self._slope_and_information(counts), is_exact=False)
        moved = np.concatenate([counts[..., :1], theta[..., INTERCEPT:] + step], axis=-1)
        return self.restore(moved, theta)

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        slopes = self.design.natural_slopes(self._slope_and_information(counts)[0])
        return np.concatenate([np.zeros_like(slopes[..., :1]), slopes], axis=-1)

    def carried(self, counts: Floats, theta: Floats, moved: Floats) -> Floats:
        """As if the update had brought the expected sums to the observed ones."""
        observed, products = np.split(counts, [self.design.width], axis=-1)
        products = products * observed[..., :1] / np.maximum(products[..., :1], EMPTY)
        return np.concatenate([self.design.matrices(products)[..., 0], products], axis=-1)

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        shares = theta[..., :1] / theta[..., :1].sum(axis=-2, keepdims=True)
        return np.concatenate([shares, (theta - theta[..., :1, :])[..., INTERCEPT:]], axis=-1)

    def tangent(self, theta: Floats) -> Floats:
        moves = np.pad(self.design.to_natural, [(0, 0), (INTERCEPT, 0)])
        return np.kron(np.eye(len(theta))[1:], moves).astype(np.float64).reshape(-1, *theta.shape)

    def complete(self, given: Floats, default: Floats) -> Floats:
        shares = Simplices([len(given)]).complete(given.T[:1], default.T[:1], ["shares"])
        theta = np.where(np.isnan(given), self.from_shares(shares)[0], given)
        theta[:, SHARE], theta[:, INTERCEPT:] = shares[0], (theta - theta[0])[:, INTERCEPT:]
        return theta

    def from_shares(self, shares: Floats) -> Floats:
        theta = np.zeros((*shares.shape, len(self.slots)))
        theta[..., SHARE], theta[..., INTERCEPT] = shares, floored_log(shares)
        return self.restore(theta, theta)

    def generic(self, rng: np.random.Generator) -> Floats:
        theta = super().generic(rng)
        slopes = rng.normal(0, 1 / np.sqrt(self.design.width), theta[1:, INTERCEPT:].shape)
        theta[1:, INTERCEPT:] += slopes @ self.design.to_natural
        return theta

    def split(self, theta: Floats, k: int) -> Floats:
        halved = super().split(theta, k)
        halved[[k, -1], INTERCEPT] -= np.log(2)
        return self.restore(halved, halved)

    def priors(self, theta: Floats, columns: Columns) -> Floats:
        features = np.stack(self.design.features(columns), axis=1)
        odds = features @ self.design.standardised(theta[:, INTERCEPT:]).T
        odds = np.exp(odds - odds.max(axis=1, keepdims=True))
        chances: Floats = odds / odds.sum(axis=1, keepdims=True)
        return chances

    def information(self, theta: Floats, columns: Columns, weights: Floats) -> Floats:
        """The logit's information in standardised coefficients: shape (K, width, K, width)."""
        features = np.stack(self.design.features(columns), axis=1)
        priors, (k, width) = self.priors(theta, columns), (len(theta), self.design.width)
        information = np.empty((k, width, k, width))
        for a, b in zip(*np.triu_indices(k), strict=True):
            spread = weights * priors[:, a] * ((a == b) - priors[:, b])
            information[a, :, b] = information[b, :, a] = (features.T * spread) @ features
        return information

    def share_slopes(self, theta: Floats, rows: Rows, directions: Floats) -> Floats:
        curvature = rows.total(lambda some: self.information(theta, some.covariates, some.weights))
        moves, n = (
            self.design.standardised(directions[..., INTERCEPT:]),
            rows.effective_n * rows.unit,
        )
        return np.asarray(np.einsum("dlj,klj->dk", moves, curvature[:, 0]) / n)

    @property
    def can_be_bound(self) -> Mask:
        return np.zeros(self.n_slots, bool)

    @property
    def largest_errors(self) -> Floats:
        return np.append(np.inf, _ENDLESS * np.linalg.norm(self.design.to_natural, axis=0))

    def features(self, columns: Columns) -> Columns:
        return self.design.features(columns)[1:]

    def blank(self, n_rows: int, rng: np.random.Generator) -> Columns:
        return self.design.draw(n_rows, rng)

    def decode(self, columns: Columns) -> list[pl.Series]:
        return self.design.decode(columns)


class _LogitCounter(SoftmaxCounter):
    def __init__(self, logit: Logit, theta: Floats, features: Floats, new_gaps: Floats | None):
        super().__init__(logit.n_classes, logit.design.standardised(theta[:, INTERCEPT:]), features)
        self._shares, self._new_gaps = theta[:, :1], new_gaps

    def fill_log_odds(self, panels: slice, tile: Floats) -> None:
        super().fill_log_odds(panels, tile)
        if self._new_gaps is not None:  # the fit saw no such row, so it gets the overall shares
            np.copyto(tile, floored_log(self._shares), where=self._new_gaps[panels] > 0)
