"""Encoded rows that belong to units. A unit is arranged, collapsed and drawn as a whole."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from softcount.arrays import Array, Columns, Integers
from softcount.data.rows import Rows

_FEWEST_DRAWN = 40  # units in a subsample; longer ones are cut up to make so many


@dataclass(frozen=True, kw_only=True)
class UnitRows(Rows):
    """Every row of a unit has the unit's weight."""

    units: Integers
    times: Integers | None = None

    @property
    def _kind(self) -> type[Rows]:
        return UnitRows

    @property
    def _marks(self) -> dict[str, Integers]:
        times = {} if self.times is None else {"times": self.times}
        return super()._marks | {"units": self.units} | times

    @property
    def _columns(self) -> Columns:
        return [*super()._columns, *self.nesting[1:]]

    @property
    def nesting(self) -> Columns:
        return [self.units] if self.times is None else [self.units, self.times]

    @cached_property
    def heads(self) -> Integers:
        return heads_of(self.units)

    @property
    def _lengths(self) -> Integers:
        return np.diff(self.heads, append=len(self))

    def arranged(self) -> tuple[UnitRows, Integers | None]:
        keys = (
            self.units if self.times is None else self.units * (self.times.max() + 1) + self.times
        )
        if (np.diff(keys) >= 0).all():
            return self, None
        order = np.argsort(keys, kind="stable")
        return self._taken(order), order

    def _taken(self, chosen: Integers) -> UnitRows:
        rows = self.take(chosen)
        assert isinstance(rows, UnitRows)
        return rows

    def _of_units(self, chosen: Integers, weights: Array) -> UnitRows:
        """Some of these arranged units, in that order and numbered so."""
        lengths = self._lengths[chosen]
        offsets = (self.heads[chosen] - np.cumsum(lengths) + lengths).repeat(lengths)
        rows = self._taken(offsets + np.arange(len(offsets)))
        return replace(
            rows, weights=weights.repeat(lengths), units=np.arange(len(chosen)).repeat(lengths)
        )

    def collapsed(self) -> Rows:
        return (self if self.weights.all() else self.take(np.flatnonzero(self.weights))).distinct()[
            0
        ]

    def distinct(self, hashes: Array | None = None) -> tuple[Rows, Integers]:
        """Each distinct unit once, in an order that does not depend on the table's."""
        hashes = self._hashes()
        hashes ^= hashes >> np.uint64(29)
        order: Integers
        if self.times is None:
            bits = np.uint64(int(self.units.max()).bit_length() + 1)
            order = np.argsort((self.units.astype(np.uint64) << (64 - bits)) | (hashes >> bits))
            rows = self._taken(order)
        else:
            rows, moved = self.arranged()
            order = np.arange(len(self)) if moved is None else moved
        # Units whose 64-bit sums agree are taken to be the same.
        sums = np.add.reduceat(hashes[order], rows.heads)
        if rows.groups is not None:  # the top byte puts each group's units together
            sums = (sums >> np.uint64(8)) | (
                rows.groups[rows.heads].astype(np.uint64) << np.uint64(56)
            )
        _, firsts, kinds = np.unique(sums, return_index=True, return_inverse=True)
        kept = rows._of_units(firsts, np.bincount(kinds, rows.weights[rows.heads]))
        places = np.empty_like(order)
        places[order] = (kept.heads[kinds] - rows.heads).repeat(rows._lengths) + np.arange(
            len(self)
        )
        return kept, places

    def repeated(self) -> Rows:
        rows = self.arranged()[0]
        chosen = np.repeat(np.arange(len(rows.heads)), rows.weights[rows.heads].astype(int))
        return rows._of_units(chosen, np.ones(len(chosen)))

    def subsample(self, size: int, rng: np.random.Generator) -> Rows:
        rows = self.arranged()[0].cut(max(size // _FEWEST_DRAWN, 2))
        weights = rows.weights[rows.heads]
        n_units = max(round(size * weights.sum() / rows.weights.sum()), 1)
        drawn = Rows([[np.arange(len(weights))]], weights).subsample(n_units, rng)
        return rows._of_units(drawn.covariates[0], drawn.weights)

    def cut(self, longest: int) -> UnitRows:
        """These arranged rows, with each longer unit as several. A piece begins a new chain."""
        within = np.arange(len(self)) - self.heads.repeat(self._lengths)
        if within.max() < longest:
            return self
        rows = replace(self, units=np.cumsum(within % longest == 0) - 1)
        if self.times is None:
            return rows
        begun = (self.times * (within > 0))[rows.heads].repeat(rows._lengths)
        return replace(rows, times=self.times - begun)


def heads_of(units: Integers) -> Integers:
    return np.flatnonzero(np.diff(units, prepend=-1))
