"""Families that are another family with some more parameters."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from softcount.arrays import Array, Columns, Floats, Integers, Mask
from softcount.data.levels import Unseen
from softcount.data.table import Table
from softcount.families import capabilities as can
from softcount.families.base import Family, Flaw
from softcount.families.slots import Slot, own_directions, ranges

# The capabilities that involve no parameter, and so are the inner family's.
_OF_CELLS_ALONE = {
    "coordinates",
    "design_of",
    "blank",
    "decode",
    "gaps",
    "heaps",
    "n_cells",
    "outcomes",
    "informs_all",
    "fewest_rows",
    "derived_slots",
    "update_cost",
}


class Extended(Family):
    """Slots and counts are the inner family's, then this one's own, which are all free."""

    @property
    @abstractmethod
    def inner(self) -> Family: ...

    @property
    def own_slots(self) -> tuple[Slot, ...]:
        return ()

    @property
    def own_count_slots(self) -> tuple[Slot, ...]:
        return ()

    def own_update(self, counts: Floats, own: Floats) -> Floats:
        """From this family's own counts and own parameters."""
        return own

    def own_gradient(self, counts: Floats, own: Floats) -> Floats:
        return np.zeros_like(own)

    def own_random(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        return np.zeros(shape)

    def own_softened(self, own: Floats, sizes: Floats) -> Floats:
        return own

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_CELLS_ALONE:
            raise AttributeError(name)
        return getattr(self.inner, name)

    def split(self, theta: Array) -> tuple[Array, Array]:
        width = len(self.inner.slots)
        return theta[..., :width], theta[..., width:]

    def split_counts(self, counts: Floats, theta: Floats) -> tuple[Floats, Floats]:
        return counts[..., : self.inner.n_counts], counts[..., self.inner.n_counts :]

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return (*self.inner.slots, *self.own_slots)

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        return (*self.inner.count_slots, *self.own_count_slots)

    @property
    def units(self) -> Floats:
        return _join(self.inner.units, np.ones(len(self.own_slots)))

    @property
    def given_columns(self) -> tuple[str, ...]:
        return self.inner.given_columns

    @property
    def is_joint(self) -> bool:
        return self.inner.is_joint

    @property
    def n_slots(self) -> int:
        return self.inner.n_slots + len(self.own_slots)

    def n_parameters(self, n_classes: int) -> int:
        return self.inner.n_parameters(n_classes) + n_classes * len(self.own_slots)

    def read(self, table: Table, unseen: Unseen = "error") -> Columns:
        return self.inner.read(table, unseen)

    def observed(self, columns: Columns) -> list[Mask]:
        return self.inner.observed(columns)

    def update(self, counts: Floats, theta: Floats) -> Floats:
        (inner_counts, own_counts), (inner, own) = (
            self.split_counts(counts, theta),
            self.split(theta),
        )
        return _join(self.inner.update(inner_counts, inner), self.own_update(own_counts, own))

    def update_free(self, counts: Floats, theta: Floats, held: Mask) -> Floats:
        (inner_counts, own_counts), (inner, own) = (
            self.split_counts(counts, theta),
            self.split(theta),
        )
        moved = can.update_free(self.inner, inner_counts, inner, self.split(held)[0])
        moved = self.inner.update(inner_counts, inner) if moved is None else moved
        return _join(moved, self.own_update(own_counts, own))

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        (inner_counts, own_counts), (inner, own) = (
            self.split_counts(counts, theta),
            self.split(theta),
        )
        return _join(self.inner.gradient(inner_counts, inner), self.own_gradient(own_counts, own))

    def carried(self, counts: Floats, theta: Floats, moved: Floats) -> Floats:
        inner, own = np.split(counts, [self.inner.n_counts], axis=-1)
        return _join(self.inner.carried(inner, self.split(theta)[0], self.split(moved)[0]), own)

    def make_room(self, theta: Floats, before: Floats, held: Mask) -> Floats:
        (inner, own), inner_before = self.split(theta), self.split(before)[0]
        return _join(can.make_room(self.inner, inner, inner_before, self.split(held)[0]), own)

    def tangent(self, theta: Floats) -> Floats:
        inner, own = self.split(theta)
        before = np.pad(self.inner.tangent(inner), [(0, 0), (0, 0), (0, own.shape[1])])
        moves = own_directions(self.own_slots, own, np.ones(own.shape[1]))
        return np.concatenate([before, np.pad(moves, [(0, 0), (0, 0), (inner.shape[1], 0)])])

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        (inner, own), (safe_inner, safe_own) = self.split(theta), self.split(safe)
        lows, highs = ranges(self.own_slots)
        own = np.where((own >= lows) & (own <= highs), own, safe_own)
        return _join(self.inner.restore(inner, safe_inner), own)

    def complete(self, given: Floats, default: Floats) -> Floats:
        (inner, own), (inner_default, own_default) = self.split(given), self.split(default)
        return _join(self.inner.complete(inner, inner_default), super().complete(own, own_default))

    def random(self, rng: np.random.Generator, n_starts: int, n_classes: int) -> Floats:
        own = self.own_random(rng, (n_starts, n_classes, len(self.own_slots)))
        return _join(can.random(self.inner, rng, n_starts, n_classes), own)

    def generic(self, rng: np.random.Generator, n_classes: int) -> Floats:
        own = self.own_random(rng, (n_classes, len(self.own_slots)))
        return _join(can.generic(self.inner, rng, n_classes), own)

    def soften(self, theta: Floats, sizes: Floats) -> Floats:
        inner, own = self.split(theta)
        return _join(can.soften(self.inner, inner, sizes), self.own_softened(own, sizes))

    @property
    def has_penalty(self) -> bool:
        return can.has_penalty(self.inner)

    def penalty(self, theta: Floats, n: Floats) -> tuple[Floats, Floats]:
        log_density, counts = can.penalty(self.inner, self.split(theta)[0], n)
        own = np.zeros((*counts.shape[:-1], len(self.own_count_slots)))
        return log_density, np.concatenate([counts, own], axis=-1)

    def effective_parameters(self, theta: Floats, n: float) -> float:
        inner, own = self.split(theta)
        return can.effective_parameters(self.inner, inner, n) + own.size

    def derived(self, theta: Floats) -> Floats:
        return can.derived(self.inner, self.split(theta)[0])

    def flaws(self, theta: Floats, sizes: Floats) -> tuple[Integers, Integers]:
        return can.flaws(self.inner, self.split(theta)[0], sizes)

    def explain_flaw(self, flaw: Flaw, column: int, theta: Floats) -> str:
        return can.explain_flaw(self.inner, flaw, column, self.split(theta)[0])


def _join(inner: Floats, own: Floats) -> Floats:
    return np.concatenate([inner, own], axis=-1)
