"""What the structures with several rows a unit share.

Each is made of laws: structures for independent rows, which here draw a unit's class, a first state
or a next one. So shares, groups and covariates work at every level, and are written once.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from softcount.arrays import Array, Columns, Floats, Integers
from softcount.data.levels import Unseen
from softcount.data.table import Table
from softcount.data.unit_rows import heads_of
from softcount.families.base import EMPTY, Counter
from softcount.families.slots import Kind, Slot
from softcount.kernels import posterior, units
from softcount.kernels.layout import aligned_zeros, to_panels
from softcount.kernels.simd import PANEL
from softcount.latent.base import SHARE, SHARE_SLOT, LatentStructure, Scoring, Tiles


class Copies(NamedTuple):
    """A law, once for each of some names. They follow each other in the slots and the counts."""

    law: LatentStructure
    names: tuple[str, ...]  # each has {} for the name of a law's parameter
    first_slot: int
    first_count: int

    @property
    def slots(self) -> slice:
        return slice(self.first_slot, self.first_slot + len(self.names) * self.law.n_slots)

    @property
    def counts(self) -> slice:
        return slice(self.first_count, self.first_count + len(self.names) * self.law.n_counts)

    def each(self, values: Array) -> Array:
        """From shape (..., K, all their slots) to (..., copies, K, a law's)."""
        width = values.shape[-1] // len(self.names)
        return values.reshape(*values.shape[:-1], len(self.names), width).swapaxes(-2, -3)

    def named(self, slots: tuple[Slot, ...]) -> Iterator[Slot]:
        for name in self.names:
            yield from (s._replace(parameter=name.replace("{}", s.parameter, 1)) for s in slots)

    def counter(self, theta: Floats, packed: Any) -> Counter:
        """`theta` has shape (starts, K, slots), and the counter's lanes are (starts, copies, K)."""
        lanes = self.each(theta[..., self.slots]).reshape(-1, self.law.n_slots)
        return self.law.counter(np.ascontiguousarray(lanes), packed)

    def counted(self, counter: Counter) -> Floats:
        counts = counter.counts().reshape(
            -1, len(self.names), self.law.n_classes, self.law.n_counts
        )
        return side_by_side(counts).reshape(len(counts) * self.law.n_classes, -1)


def side_by_side(values: Floats) -> Floats:
    """Undoes `Copies.each`."""
    *lead, n_copies, k, width = values.shape
    return values.swapaxes(-2, -3).reshape(*lead, k, n_copies * width)


@dataclass(frozen=True)
class Nested(LatentStructure):
    """`pack` gets each row's unit, and its time if it has one, after the columns that were read."""

    law: LatentStructure

    def __post_init__(self) -> None:
        if any(isinstance(c.law, Nested) or c.law.n_classes != self.n_classes for c in self.copies):
            raise ValueError("its levels of classes disagree")

    @property
    @abstractmethod
    def copies(self) -> list[Copies]: ...

    @property
    def given_columns(self) -> tuple[str, ...]:
        return self.law.given_columns

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for c in self.copies for name in c.law.covariates))

    @property
    def first_law(self) -> tuple[LatentStructure, slice]:
        first = self.copies[0].first_slot
        return self.law, slice(first, first + self.law.n_slots)

    @property
    def averages_priors(self) -> bool:
        return False

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        lead = [SHARE_SLOT] * self.copies[0].first_slot
        return (*lead, *(slot for c in self.copies for slot in c.named(c.law.slots)))

    @property
    def count_slots(self) -> tuple[Slot, ...]:
        lead = [Slot(None, "rows")] * self.copies[0].first_count
        return (*lead, *(slot for c in self.copies for slot in c.named(c.law.count_slots)))

    @property
    def cost(self) -> float:
        return 1.0 + self.law.cost

    def n_parameters(self, n_classes: int) -> int:
        return sum(len(c.names) * c.law.n_parameters(n_classes) for c in self.copies)

    def read(self, table: Table, unseen: Unseen = "error") -> Columns:
        return self.law.read(table, unseen)

    def blank(self, n_rows: int, rng: np.random.Generator) -> Columns:
        return self.law.blank(n_rows, rng)

    def decode(self, columns: Columns) -> list[pl.Series]:
        return self.law.decode(columns)

    def expect(
        self, counter: Counter, tiles: Tiles, scoring: Scoring
    ) -> Iterator[tuple[slice, Floats]]:
        assert isinstance(counter, NestedCounter)
        seen = []
        for panels, tile in tiles:
            counter.absorb(panels, tile, scoring)
            seen.append((panels, tile))
        counter.settle(scoring)
        for panels, tile in reversed(seen):
            counter.release(panels, tile)
            yield panels, tile

    def _changed(self, theta: Floats, change: Callable[[Copies, Floats], Floats]) -> Floats:
        """With each law's slots as `change` makes them, from shape (..., copies, K, slots)."""
        theta = theta.copy()
        for c in self.copies:
            theta[..., c.slots] = side_by_side(change(c, c.each(theta[..., c.slots])))
        return theta

    def update(self, counts: Floats, theta: Floats) -> Floats:
        def updated(c: Copies, own: Floats) -> Floats:
            taken = c.each(counts[..., c.counts])
            has_rows = taken[..., :1].sum(axis=-2, keepdims=True) > EMPTY
            with np.errstate(invalid="ignore"):
                return np.where(has_rows, c.law.update(taken, own), own)

        theta = self._changed(theta, updated)
        if self.copies[0].first_slot:  # the first slot only follows the rows' soft counts
            theta[..., SHARE] = counts[..., SHARE] / counts[..., SHARE].sum(axis=-1, keepdims=True)
        return theta

    def gradient(self, counts: Floats, theta: Floats) -> Floats:
        slopes = self._changed(
            theta, lambda c, own: c.law.gradient(c.each(counts[..., c.counts]), own)
        )
        slopes[..., : self.copies[0].first_slot] = 0
        return slopes

    def restore(self, theta: Floats, safe: Floats) -> Floats:
        theta = self._changed(theta, lambda c, own: c.law.restore(own, c.each(safe[..., c.slots])))
        theta[..., SHARE] /= theta[..., SHARE].sum(axis=-1, keepdims=True)
        return theta

    def rebased(self, theta: Floats) -> Floats:
        # A class that was removed may have had every chance of some law.
        is_share = np.array([slot.kind is Kind.SHARE for slot in self.slots])
        is_lost = is_share & (theta.sum(axis=0) < 1e-12)
        return super().rebased(np.where(is_lost, 1.0, theta))

    def summarised(self, theta: Floats) -> Floats:
        return self._changed(theta, lambda c, own: c.law.summarised(own))

    def complete(self, given: Floats, default: Floats) -> Floats:
        def completed(c: Copies, own: Floats) -> Floats:
            return np.array(
                list(map(c.law.complete, own, c.each(default[:, c.slots]), strict=True))
            )

        theta = self._changed(given, completed)
        return np.where(np.isnan(theta), default, theta)

    def tangent(self, theta: Floats) -> Floats:
        pieces = []
        for c in self.copies:
            for i, own in enumerate(c.each(theta[:, c.slots])):
                before = c.first_slot + i * c.law.n_slots
                padding = [(0, 0), (0, 0), (before, self.n_slots - before - c.law.n_slots)]
                pieces.append(np.pad(c.law.tangent(own), padding))
        return np.concatenate(pieces)

    def from_shares(self, shares: Floats) -> Floats:
        theta = shares[..., None].repeat(self.n_slots, axis=-1)
        return self._changed(theta, lambda c, own: c.law.from_shares(own[..., SHARE]))

    def generic(self, rng: np.random.Generator) -> Floats:
        def drawn(c: Copies, own: Floats) -> Floats:
            apart = [c.law.generic(rng) for _ in c.names]
            is_share = [slot.kind is Kind.SHARE for slot in c.law.slots]
            return c.law.restore(np.where(is_share, own * apart, own + apart), own)

        return self._changed(self.random(rng, 1)[0], drawn)

    def split(self, theta: Floats, k: int) -> Floats:
        lead = self.copies[0].first_slot
        halved = [
            np.hstack([c.law.split(own, k) for own in c.each(theta[:, c.slots])])
            for c in self.copies
        ]
        whole = super().split(theta, k)
        whole[:, lead : self.copies[-1].slots.stop] = np.hstack(halved)
        return whole[:, self.slot_order([*range(len(theta)), k])]

    def priors(self, theta: Floats, columns: Columns) -> Floats:
        return theta[None, :, SHARE]

    @property
    def can_be_bound(self) -> Array:
        lead = np.zeros(self.copies[0].first_slot, bool)
        return np.concatenate(
            [lead, *(np.tile(c.law.can_be_bound, len(c.names)) for c in self.copies)]
        )

    @property
    def largest_errors(self) -> Floats:
        found = np.full(self.n_slots, np.inf)
        for c in self.copies:
            found[c.slots] = np.tile(c.law.largest_errors, len(c.names))
        return found


class Owners(NamedTuple):
    """The units of a chunk's rows. Its padding belongs to one more, which has no weight."""

    of_rows: Integers  # in panels
    heads: Integers
    portions: Floats  # each row's part of its unit, in panels

    @classmethod
    def of(cls, units: Integers) -> Owners:
        heads = heads_of(units)
        lengths = np.diff(heads, append=len(units))
        owners = to_panels([np.arange(len(heads)).repeat(lengths)], np.uint32, len(heads))
        return cls(owners, heads, to_panels([1 / lengths.repeat(lengths)], padding=0))

    def tile(self, lanes: int) -> Floats:
        return aligned_zeros(len(self.heads) // PANEL + 1, lanes, PANEL)

    def at_heads(self, columns: Columns) -> Columns:
        return [cells[np.append(self.heads, 0)] for cells in columns]

    def normalise(self, by_unit: Floats, scoring: Scoring) -> None:
        """Bayes' rule for units. Each row gets an equal part of its unit's log-likelihood."""
        known, sets, logliks, by_row = scoring
        assert known.unit_weights is not None
        own = self.tile(len(logliks)) if len(by_row) else by_row
        posterior.normalise(known.unit_weights, sets, known.is_unweighted, by_unit, logliks, own)
        if len(by_row):
            units.spread(self.of_rows, own, by_row)
            by_row *= self.portions


class NestedCounter(Counter):
    """It sees all a chunk's densities before it gives any responsibility, and counts by itself.

    Without an E step, as for a partition, it counts only each class's rows.
    """

    def __init__(self, n_lanes: int, n_counts: int) -> None:
        self._counts, self._sizes = np.zeros((n_lanes, n_counts)), np.zeros((n_lanes, 1))
        self._is_settled = False

    def add_log_density(self, panels: slice, tile: Floats) -> None:
        tile.fill(0)

    @abstractmethod
    def absorb(self, panels: slice, tile: Floats, scoring: Scoring) -> None: ...

    def settle(self, scoring: Scoring) -> None:
        self._is_settled = True

    @abstractmethod
    def release(self, panels: slice, tile: Floats) -> None:
        """Fill a tile with weighted responsibilities. They come last first."""

    @abstractmethod
    def _fill(self, counts: Floats) -> None:
        """Put in the laws' counts."""

    def count(self, panels: slice, tile: Floats) -> None:
        posterior.count_rows(tile, self._sizes)

    def counts(self) -> Floats:
        self._counts[:, :1] = self._sizes
        if self._is_settled:
            self._fill(self._counts)
        return self._counts
