"""A regression with normal errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from softcount.arrays import Array, Columns, Floats, Integers, Mask
from softcount.data.column import Column
from softcount.errors import InputError
from softcount.families.base import Flaw, ratio
from softcount.families.design import Design
from softcount.families.gaussian import flaws as rules
from softcount.families.gaussian.measures import measure
from softcount.families.glm import RegressionFamily
from softcount.families.slots import Kind, Slot


@dataclass(frozen=True)
class LinearRegressionFamily(RegressionFamily):
    """The last slot is the residual variance."""

    kind = "linear regression"

    resolution: float
    is_tied: bool = False  # whether the classes share their variances

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1e-130 < self.resolution < 1e130:
            raise ValueError("a regression's resolution must be positive")

    @classmethod
    def learn(cls, response: Column, design: Design) -> RegressionFamily:
        return cls((response.name,), design, *measure(response.name, response.numbers()))

    @property
    def _floor(self) -> float:
        return (self.resolution * rules.FLOOR_IN_STEPS) ** 2

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return (*super().slots, Kind.VARIANCE.slot(self.columns[0]))

    @cached_property
    def units(self) -> Floats:
        return np.append(super().units, self.scale**2)

    def n_parameters(self, n_classes: int) -> int:
        width = self.design.width
        return n_classes * width + (1 if self.is_tied else n_classes) * (self.n_slots - width)

    def _pooled(self, values: Floats) -> Floats:
        """With tied variances, each class gets the mean of all."""
        return (
            np.broadcast_to(values.mean(-2, keepdims=True), values.shape)
            if self.is_tied
            else values
        )

    def _tied(self, theta: Floats) -> Floats:
        coefficients, spreads = np.split(theta, [self.design.width], axis=-1)
        return np.concatenate([coefficients, self._pooled(spreads)], axis=-1)

    def _spread_moves(self, theta: Floats) -> Floats:
        """One class's directions in the slots after the coefficients."""
        return theta[None, -1:]

    def mean_and_variance(self, predicted: Floats) -> tuple[Floats, float]:
        return predicted, 1.0

    def log_density(self, response: Floats, predicted: Floats, theta: Floats) -> Floats:
        variances = theta[:, -1:]
        return (response - predicted) ** 2 / (-2 * variances) - np.log(2 * np.pi * variances) / 2

    def _drawn(self, means: Floats, theta: Floats, rng: np.random.Generator) -> Array:
        return rng.normal(means, np.sqrt(theta[:, -1]))

    def update_free(self, counts: Floats, theta: Floats, held: Mask | None) -> Floats:
        slopes, information, squares = self._split_counts(counts)
        held = None if held is None else held[:, :-1]
        step = self.design.newton_step(slopes, information, is_exact=True, held=held)
        squares = squares - (self.design.standardised(step) * slopes).sum(axis=-1, keepdims=True)
        variances = ratio(
            self._pooled(squares), self._pooled(information[..., 0, :1]), theta[..., -1:]
        )
        return np.concatenate([theta[..., :-1] + step, np.maximum(variances, self._floor)], axis=-1)

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        (_, information, squares), variances = self._split_counts(counts), theta[..., -1:]
        by_log = (squares / variances - information[..., 0, :1]) / 2
        return np.concatenate([super().gradient(counts, theta), by_log], axis=-1) / variances

    def tangent(self, theta: Floats) -> Floats:
        width, n = self.design.width, theta.shape[1]
        directions = np.zeros((len(theta), n, *theta.shape))
        for k, own in enumerate(theta):
            directions[k, :width, k, :width] = np.sqrt(own[-1]) * self.design.to_natural
            directions[k, width:, slice(None) if self.is_tied else slice(k, k + 1), width:] = (
                self._spread_moves(own)[:, None]
            )
        is_kept = np.ones((len(theta), n), bool)
        is_kept[1:, width:] = not self.is_tied
        return directions[is_kept]

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        return self._tied(np.where(theta[..., -1:] > rules.AT_FLOOR * self._floor, theta, safe))

    def make_room(self, theta: Floats, before: Floats, held: Mask) -> Floats:
        """A tied variance that is held in one class is held in all."""
        for slot in np.flatnonzero(held.any(axis=0)) if self.is_tied else ():
            if slot >= self.design.width:
                theta[..., slot] = theta[..., held[:, slot].argmax(), slot, None]
        return super().make_room(theta, before, held)

    def complete(self, given: Floats, default: Floats) -> Floats:
        if not (theta := super().complete(given, default))[:, -1].all():
            raise InputError(f"The variances of {self.columns[0]!r} must be above 0.")
        return theta

    def random(self, rng: np.random.Generator, n_starts: int, n_classes: int) -> Floats:
        variances = np.full((n_starts, n_classes, 1), self.scale**2)
        return np.concatenate([super().random(rng, n_starts, n_classes), variances], axis=-1)

    def soften(self, theta: Floats, sizes: Floats) -> Floats:
        theta, spare = theta.copy(), self.design.width + 1
        pooled = np.average(theta[..., -1], axis=1, weights=sizes, keepdims=True)
        theta[..., -1] += (pooled - theta[..., -1]) * spare / (sizes + spare)
        return self._tied(theta)

    def moments(self, theta: Floats, columns: Columns) -> list[tuple[Array, Array]]:
        return [(self._predicted(theta, columns)[0], theta[-1])]

    @property
    def fewest_rows(self) -> int:
        return 2 * (self.design.width + 1)

    def flaws(self, theta: Floats, sizes: Floats) -> tuple[Integers, Integers]:
        variances, weights = theta[..., -1], np.minimum(sizes, 1e100) + 1e-9
        is_thin = variances < rules.THIN * np.average(variances, 1, weights, keepdims=True)
        reasons = {
            Flaw.COLLAPSED: variances < rules.AT_FLOOR * self._floor,
            Flaw.THIN: is_thin & (sizes < rules.CONVINCING * self.fewest_rows),
            Flaw.TOO_FEW_ROWS: sizes < self.fewest_rows - 1e-6,
        }
        return np.select(list(reasons.values()), list(reasons)), np.zeros(sizes.shape, int)

    def explain_flaw(self, flaw: Flaw, column: int, theta: Floats) -> str:
        names = self.columns
        return rules.explain(flaw, names[0], names, self.fewest_rows, "Fit fewer classes")
