"""Classes of units, each with its own shares of the classes of rows (Vermunt 2003).

The last slots are the unit classes' shares, which every class of rows repeats.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from softcount import limits
from softcount.arrays import Columns, Floats, Integers, Mask
from softcount.data.rows import Rows
from softcount.families.base import Counter, ratio
from softcount.families.items import drawn_levels
from softcount.families.linear import floored_log, per_unit
from softcount.families.simplex import Simplices
from softcount.families.slots import Kind, Slot
from softcount.kernels import posterior, units
from softcount.kernels.layout import aligned_zeros, from_panels
from softcount.kernels.simd import PANEL
from softcount.latent.base import SHARE, Scoring
from softcount.latent.nested import Copies, Nested, NestedCounter, Owners


@dataclass(frozen=True)
class Multilevel(Nested):
    kind = "multilevel"

    n_unit_classes: int

    def __post_init__(self) -> None:
        if not 1 <= self.n_unit_classes <= limits.CHAIN_CLASSES:
            raise ValueError("it has too many classes of units, or none")
        super().__post_init__()

    @cached_property
    def copies(self) -> list[Copies]:
        names = tuple(f"{{}} in unit class {m + 1}" for m in range(self.n_unit_classes))
        return [Copies(self.law, names, 1, 1)]

    def over(self, classes: Sequence[str]) -> Self:
        return replace(self, n_classes=len(classes), law=self.law.over(classes))

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        names = (f"share of unit class {m + 1}" for m in range(self.n_unit_classes))
        return (*super().slots, *(Kind.LEVEL.slot(None, name) for name in names))

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        return (
            *super().count_slots,
            *(Slot(None, f"units {m + 1}") for m in range(self.n_unit_classes)),
        )

    @property
    def _last(self) -> slice:
        return slice(-self.n_unit_classes, None)

    def unit_shares(self, theta: Floats) -> Floats:
        return theta[..., 0, self._last]

    @property
    def cost(self) -> float:
        return self.n_unit_classes * (3 + self.law.cost)

    @property
    def can_be_bound(self) -> Mask:
        return np.zeros(self.n_slots, bool)

    def n_parameters(self, n_classes: int) -> int:
        """One class of rows leaves nothing for the units to differ in."""
        return super().n_parameters(n_classes) + (self.n_unit_classes - 1) * (n_classes > 1)

    def _with_unit_shares(self, theta: Floats, sizes: Floats) -> Floats:
        sizes = sizes.sum(axis=-2, keepdims=True)
        theta[..., self._last] = ratio(
            sizes, sizes.sum(axis=-1, keepdims=True), theta[..., :1, self._last]
        )
        return theta

    def update(self, counts: Floats, theta: Floats) -> Floats:
        return self._with_unit_shares(super().update(counts, theta), counts[..., self._last])

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        return self._with_unit_shares(super().restore(theta, safe), theta[..., self._last])

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        slopes, sizes = super().gradient(counts, theta), counts[..., self._last]
        slopes[..., self._last] = per_unit(sizes, theta[..., self._last]) - sizes.sum(
            -1, keepdims=True
        )
        return slopes

    def tangent(self, theta: Floats) -> Floats:
        own = Simplices([self.n_unit_classes]).tangent(theta[:1, self._last])
        padding = [(0, 0), (0, 0), (self.n_slots - self.n_unit_classes, 0)]
        own = np.pad(own.repeat(len(theta), axis=1), padding)[: len(own) * (len(theta) > 1)]
        return np.concatenate([super().tangent(theta), own])

    def share_slopes(self, theta: Floats, rows: Rows, directions: Floats) -> Floats:
        (c,) = self.copies
        within, moves = (c.each(values[..., c.slots])[..., SHARE] for values in (theta, directions))
        return np.asarray(self.unit_shares(theta) @ moves + self.unit_shares(directions) @ within)

    def from_shares(self, shares: Floats) -> Floats:
        theta = super().from_shares(shares)
        theta[..., self._last] = 1 / self.n_unit_classes
        return theta

    def random(self, rng: np.random.Generator, n_starts: int) -> Floats:
        """The unit classes must begin apart."""
        apart = rng.dirichlet(np.full(self.n_classes, 3.0), (n_starts, self.n_unit_classes))
        return self._changed(super().random(rng, n_starts), lambda c, _: c.law.from_shares(apart))

    def soften(self, theta: Floats, shares: Floats) -> Floats:
        (c,) = self.copies
        apart = c.each(theta[..., c.slots])[..., SHARE] * shares[:, None]
        apart /= apart.sum(axis=-1, keepdims=True)
        return self._changed(self.from_shares(shares), lambda c, _: c.law.from_shares(apart))

    def rebased(self, theta: Floats) -> Floats:
        """The largest unit class comes first."""
        order = np.argsort(-self.unit_shares(theta), kind="stable")
        theta = self._changed(theta, lambda _, own: own[order])
        return super().rebased(self._with_unit_shares(theta, theta[:, self._last][:, order]))

    def draw_classes(self, theta: Floats, like: Rows, rng: np.random.Generator) -> Integers:
        (c,), (found, owners) = self.copies, np.unique(like.nesting[0], return_inverse=True)
        kinds = drawn_levels(theta[:1, self._last], np.zeros(len(found), int), rng)[owners]
        drawn = [self.law.draw_classes(own, like, rng) for own in c.each(theta[:, c.slots])]
        return np.asarray(np.array(drawn)[kinds, np.arange(len(like))])

    def pack(self, columns: Columns) -> tuple[Owners, Any]:
        return Owners.of(columns[-1]), self.law.pack(columns[:-1])

    def counter(self, theta: Floats, packed: tuple[Owners, Any]) -> MultilevelCounter:
        return MultilevelCounter(self, theta.reshape(-1, self.n_classes, self.n_slots), *packed)


class MultilevelCounter(NestedCounter):
    """Each start becomes one for each unit class, in which the rows are independent."""

    def __init__(self, structure: Multilevel, theta: Floats, owners: Owners, packed: Any) -> None:
        super().__init__(len(theta) * structure.n_classes, structure.n_counts)
        self._copies, self._owners = structure.copies[0], owners
        self._law: Counter = self._copies.counter(theta, packed)
        self._shape = len(theta), structure.n_unit_classes, structure.n_classes, PANEL
        log_shares = floored_log(structure.unit_shares(theta)).ravel()
        self._by_unit = owners.tile(len(log_shares))
        posterior.fill_log_shares(log_shares, self._by_unit)
        self._within: dict[int, Floats] = {}

    def absorb(self, panels: slice, tile: Floats, scoring: Scoring) -> None:
        starts, m, k, _ = self._shape
        within = self._within[panels.start] = aligned_zeros(len(tile), starts * m * k, PANEL)
        self._law.add_log_density(panels, within)
        within.reshape(-1, *self._shape)[:] += tile.reshape(-1, starts, 1, k, PANEL)
        ones, logliks = np.ones((len(tile), 1, PANEL)), np.empty((len(tile), starts * m, PANEL))
        posterior.normalise(
            ones, np.zeros(starts * m, int), False, within, np.zeros(starts * m), logliks
        )
        units.add_up(self._owners.of_rows[panels], logliks, self._by_unit)

    def settle(self, scoring: Scoring) -> None:
        super().settle(scoring)
        self._owners.normalise(self._by_unit, scoring)

    @property
    def unit_posterior(self) -> Floats:
        return from_panels(self._by_unit)[: len(self._owners.heads)]

    def release(self, panels: slice, tile: Floats) -> None:
        (starts, m, k, _), within = self._shape, self._within.pop(panels.start)
        above = np.empty((len(tile), starts * m, PANEL))
        units.spread(self._owners.of_rows[panels], self._by_unit, above)
        joint = within.reshape(-1, *self._shape)
        joint *= above.reshape(-1, starts, m, 1, PANEL)
        self._law.count(panels, within)
        joint.sum(axis=2, out=tile.reshape(-1, starts, k, PANEL))

    def _fill(self, counts: Floats) -> None:
        starts, m, k, _ = self._shape
        counts[:, self._copies.counts] = self._copies.counted(self._law)
        counts[:, -m:] = self._by_unit.sum(axis=(0, 2)).reshape(starts, m).repeat(k, axis=0) / k
