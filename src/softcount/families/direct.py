"""An item on which predictors act directly, by the same slopes in every class.

The chance of level c in class k is in proportion to p(k, c) exp(b(c) x), for centred predictors x.
The update is a Newton step on the logit's Poisson form, with each class's p solved for exactly.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from softcount.arrays import Columns, Floats, Integers, Mask
from softcount.data.column import MISSING
from softcount.data.levels import Unseen
from softcount.data.table import Table
from softcount.errors import InputError, listing
from softcount.families.base import EMPTY, Counter, require_lengths
from softcount.families.design import Design
from softcount.families.items import ItemFamily
from softcount.families.linear import floored_log, per_unit
from softcount.families.slots import Kind, Slot
from softcount.families.softmax import SoftmaxCounter
from softcount.kernels.layout import to_panels
from softcount.kernels.simd import PANEL


@dataclass(frozen=True)
class DirectEffectFamily(ItemFamily):
    """Slots are the levels' chances in an average row, then each later level's slopes."""

    name = "categorical"
    kind = "categorical with direct effects"
    rounds_to_estimate = 3
    design: Design

    def __post_init__(self) -> None:
        super().__post_init__()
        require_lengths(1, self.columns)
        if self._size < 2:
            raise InputError(f"Column {self.columns[0]!r} does not vary, so nothing predicts it.")

    @property
    def description(self) -> str:
        return f"{self.kind} of {listing(self.design.columns)}"

    @property
    def given_columns(self) -> tuple[str, ...]:
        return self.design.columns

    @property
    def _size(self) -> int:
        return len(self.levels[0])

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        names = [*self.design.coefficient_names, *["missing predictor"] * self.design.has_gaps]
        slopes = (
            Kind.COEFFICIENT.slot(self.columns[0], name + f" for {level}" * (self._size > 2))
            for level in self.levels[0][1:]
            for name in names
        )
        return (*self.level_slots, *slopes)

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        (name,) = self.columns
        sums = [Slot(name, f"feature {j}") for j in range(self.design.width)]
        return tuple(
            Slot(name, f"{level}: {slot.parameter}")
            for level in self.levels[0]
            for slot in (*sums, *self.design.product_slots(name))
        )

    @cached_property
    def _scales(self) -> Floats:
        return np.asarray(1 / np.diag(self.design.to_natural)[1:])

    @cached_property
    def units(self) -> Floats:
        return np.append(np.ones(self._size), np.tile(1 / self._scales, self._size - 1))

    @property
    def cost(self) -> float:
        return self._size * (3 + 0.02 * self.design.width * (self.design.width + 10))

    def n_parameters(self, n_classes: int) -> int:
        return (self._size - 1) * (n_classes + self.design.width - 1)

    def chances(self, theta: Floats) -> Floats:
        return theta[..., : self._size]

    def coefficients(self, theta: Floats) -> Floats:
        """Of the standardised features: shape (..., levels, width)."""
        found = np.zeros((*theta.shape[:-1], self._size, self.design.width))
        found[..., 0] = floored_log(self.chances(theta))
        found[..., 1:, 1:] = theta[..., self._size :].reshape(found[..., 1:, 1:].shape)
        found[..., 1:] *= self._scales
        return found

    def read(self, table: Table, unseen: Unseen = "error") -> Columns:
        (codes,) = super().read(table, unseen)
        return [codes, *self.design.read(table, unseen, needed=codes != MISSING)]

    def pack(self, columns: Columns) -> tuple[Floats, Floats]:
        answers = [columns[0] == level for level in range(self._size)]
        return to_panels(self.design.features(columns[1:])), to_panels(answers)

    def counter(self, theta: Floats, packed: tuple[Floats, Floats]) -> Counter:
        return _DirectCounter(self.coefficients(theta), *packed)

    def _split_counts(self, counts: Floats) -> tuple[Floats, Floats]:
        """Each level's observed sums of features, and its expected products of them."""
        by_level = counts.reshape(*counts.shape[:-1], self._size, -1)
        sums, products = np.split(by_level, [self.design.width], axis=-1)
        return sums, self.design.matrices(products)

    def update(self, counts: Floats, theta: Floats) -> Floats:
        sums, products = self._split_counts(counts)
        rows, expected = sums[..., :1], np.maximum(products[..., 0, :1], EMPTY)
        moments = products[..., 1:, :] / expected[..., None]
        means = moments[..., 0]
        scatter = rows[..., None] * (moments[..., 1:] - means[..., None] * means[..., None, :])
        information, slopes = scatter.sum(axis=-4), (sums[..., 1:] - rows * means).sum(axis=-3)
        ridge = 1e-10 * np.abs(rows).sum(axis=-3)[..., None] + EMPTY
        information = np.nan_to_num(information) + ridge * np.eye(len(self._scales))
        steps = np.linalg.solve(information, slopes[..., None])[..., 0]
        # Within this reach, the exponential bends too little for the step to lose likelihood.
        steps /= np.maximum(np.abs(steps) @ self.design.reaches[1:], 1)[..., None]
        steps = steps[..., None, :, :]
        odds = self.chances(theta) * (rows / expected)[..., 0] * np.exp(-(steps * means).sum(-1))
        moves = ((steps - steps[..., :1, :])[..., 1:, :] / self._scales).reshape(len(theta), 1, -1)
        chances = self.runs.normalised(odds, self.chances(theta))
        return np.concatenate([chances, theta[..., self._size :] + moves], axis=-1)

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        sums, products = self._split_counts(counts)
        residuals = sums - products[..., 0]
        slopes = (residuals[..., 1:, 1:] * self._scales).reshape(*theta.shape[:-1], -1)
        return np.concatenate([per_unit(residuals[..., 0], self.chances(theta)), slopes], axis=-1)

    def carried(self, counts: Floats, theta: Floats, moved: Floats) -> Floats:
        """The expected sums follow the coefficients, to first order."""
        sums, products = self._split_counts(counts)
        step = np.clip(self.coefficients(moved) - self.coefficients(theta), -1, 1)
        expected = products[..., 0, :1]
        step = step - (expected * step).sum(-2, keepdims=True) / (
            expected.sum(-2, keepdims=True) + EMPTY
        )
        products[..., 0] += (products @ step[..., None])[..., 0]
        triangle = products[..., *np.tril_indices(self.design.width)]
        return np.concatenate([sums, triangle], axis=-1).reshape(*step.shape[:-2], -1)

    def tangent(self, theta: Floats) -> Floats:
        levels = self.runs.tangent(self.chances(theta))
        slopes = np.diag(self.units)[self._size :, None].repeat(len(theta), axis=1)
        return np.concatenate([np.pad(levels, [(0, 0), (0, 0), (0, len(slopes))]), slopes])

    def _with_chances(self, theta: Floats, chances: Floats) -> Floats:
        slopes = theta[..., self._size :]
        shared = np.broadcast_to(slopes.mean(axis=-2, keepdims=True), slopes.shape)
        return np.concatenate([chances, shared], axis=-1)

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        safe = np.broadcast_to(self.chances(safe), self.chances(theta).shape)
        return self._with_chances(theta, self.runs.normalised(self.chances(theta), safe))

    def complete(self, given: Floats, default: Floats) -> Floats:
        names = [f"probabilities of {self.columns[0]!r}"]
        chances = self.runs.complete(self.chances(given), self.chances(default), names)
        return self._with_chances(super().complete(given, default), chances)

    def random(self, rng: np.random.Generator, n_starts: int, n_classes: int) -> Floats:
        theta = 0.3 * self.units * rng.standard_normal((n_starts, n_classes, self.n_slots))
        return self._with_chances(theta, self.runs.random(rng, n_starts, n_classes))

    def soften(self, theta: Floats, sizes: Floats) -> Floats:
        return self._with_chances(theta, self.runs.softened(self.chances(theta), sizes))

    def _by_row(self, theta: Floats, columns: Columns) -> Floats:
        features = np.stack(self.design.features(columns[1:]), axis=1)
        odds = (self.coefficients(theta) * features[:, None]).sum(axis=-1)
        odds = np.exp(odds - odds.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def expected(self, theta: Floats, columns: Columns) -> Columns:
        return [self._by_row(theta, columns)]

    def simulate(
        self, theta: Floats, classes: Integers, like: Columns, rng: np.random.Generator
    ) -> Columns:
        chances = self._by_row(theta[classes], like)
        return [*super().simulate(chances, np.arange(len(classes)), like[:1], rng), *like[1:]]

    def blank(self, n_rows: int, rng: np.random.Generator) -> Columns:
        return [*super().blank(n_rows, rng), *self.design.draw(n_rows, rng)]

    def decode(self, columns: Columns) -> list[pl.Series]:
        return [*super().decode(columns[:1]), *self.design.decode(columns[1:])]

    def gaps(self, columns: Columns) -> list[Mask]:
        return super().gaps(columns[:1])

    def observed(self, columns: Columns) -> list[Mask]:
        return super().observed(columns[:1])

    def coordinates(self, columns: Columns) -> Columns:
        return columns[:1]


class _DirectCounter(Counter):
    """Each lane becomes one for each level."""

    def __init__(self, coefficients: Floats, features: Floats, answers: Floats) -> None:
        self._lanes, size, width = coefficients.shape
        self._logit = SoftmaxCounter(size, coefficients.reshape(-1, width), features)
        self._answers = answers

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        logs = np.empty((len(tile), self._lanes, self._answers.shape[1], PANEL))
        self._logit.add_log_density(panels, logs.reshape(len(tile), -1, PANEL))
        tile += np.einsum("plcr,pcr->plr", logs, self._answers[panels])

    def count(self, panels: slice, tile: Floats) -> None:
        by_level = tile[:, :, None] * self._answers[panels, None]
        self._logit.count(panels, by_level.reshape(len(tile), -1, PANEL))

    def counts(self) -> Floats:
        return self._logit.counts().reshape(self._lanes, -1)
